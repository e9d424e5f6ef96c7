"""What a failed transfer means: whether to try again, when, and what to raise."""

import random
import re
from http import HTTPStatus

import pycurl

from asyncloader.storage import errors
from asyncloader.storage.http.curl import Transfer
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import redact

LONGEST_RETRY_AFTER = 300

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_UNREACHABLE = {
    pycurl.E_COULDNT_RESOLVE_HOST,
    pycurl.E_COULDNT_RESOLVE_PROXY,
    pycurl.E_COULDNT_CONNECT,
    pycurl.E_SSL_CONNECT_ERROR,
    pycurl.E_OPERATION_TIMEDOUT,
}
_PASSING = _UNREACHABLE | {
    pycurl.E_SEND_ERROR,
    pycurl.E_RECV_ERROR,
    pycurl.E_GOT_NOTHING,
    pycurl.E_PARTIAL_FILE,
    pycurl.E_FTP_WEIRD_SERVER_REPLY,  # despite its name, any malformed reply
}
_BAD_TRUST = {pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE}
_KINDS = {
    401: errors.AccessDeniedError,
    403: errors.AccessDeniedError,
    404: errors.NotFoundError,
    410: errors.NotFoundError,
}
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_BUCKET_CODE = re.compile(rb"<Code>(\w{1,64})</Code>")
_USED_UP = re.compile(r";\s*r=0+\b")
_RESET = re.compile(r";\s*t=(\d{1,9})\b", re.ASCII)
_SECONDS = re.compile(r"(\d{1,9})", re.ASCII)  # a longer number is a date
_jitter = random.SystemRandom()  # leaves the user's generator alone, and differs between forks


def is_throttled(reply: Transfer) -> bool:
    return reply.status in (429, 503) or (reply.status >= 400 and reply.retry_after > 0)


def note_announced_wait(reply: Transfer) -> None:
    """Without `Retry-After`, the `RateLimit` headers may say when a used-up quota is renewed."""
    if reply.status == 429 and not reply.retry_after:
        quotas = reply.header("ratelimit").split(",")
        waits = [_RESET.search(quota) for quota in quotas if _USED_UP.search(quota)]
        waits.append(_SECONDS.fullmatch(reply.header("ratelimit-reset")))
        reply.retry_after = max((int(wait[1]) for wait in waits if wait), default=0)


def is_unreachable(reply: Transfer) -> bool:
    return reply.fault in _UNREACHABLE


def has_unknown_encoding(reply: Transfer) -> bool:
    """Objects are often stored with a Content-Encoding, such as "UTF-8", that is not one."""
    return reply.fault == pycurl.E_BAD_CONTENT_ENCODING and "Unrecognized content" in reply.detail


def may_pass(reply: Transfer) -> bool:
    if reply.status >= 400:
        return reply.status in (408, 429) or reply.status >= 500 or reply.is_transient
    return reply.fault in _PASSING


def pause_before_retry(reply: Transfer, failures: int) -> float:
    longest = min(_FIRST_PAUSE * 2.0 ** min(failures - 1, 16), _LONGEST_PAUSE)
    return reply.retry_after + _jitter.uniform(longest / 2, longest)


def error_for(
    reply: Transfer, uri: str, options: ReadOptions, failures: int, hint: str = "", why: str = ""
) -> errors.ReadError:
    kind = errors.ReadError
    refused = reply.status >= 300 or not reply.fault
    if refused:
        kind = _KINDS.get(reply.status, kind)
        cause = f"HTTP {reply.status} {_PHRASES.get(reply.status, '')}".strip()
        if reply.reason:
            cause += f" ({reply.reason})"
        elif code := reply.parts and _BUCKET_CODE.search(reply.parts[0]):
            cause += f" ({code[1].decode()})"
        if reply.retry_after > LONGEST_RETRY_AFTER:
            cause += f", and the server asks for a wait of {reply.retry_after} s"
        if hint and reply.status in (400, 401, 403, 404):
            cause += f"; {hint}"
    elif reply.fault == pycurl.E_FILESIZE_EXCEEDED or reply.size > reply.max_bytes:
        return errors.too_large(uri, reply.max_bytes)
    elif reply.fault == pycurl.E_OPERATION_TIMEDOUT:
        is_early = 0 < reply.waited < options.timeout
        limit = f"{reply.waited:.1f} s" if is_early else f"timeout={options.timeout:g} s"
        kind, cause = errors.ReadTimeoutError, f"not answered within {limit}"
    elif reply.fault in (pycurl.E_BAD_CONTENT_ENCODING, pycurl.E_WRITE_ERROR):
        kind = errors.EncodingError
        cause = "its body is not the one whole compressed stream that its Content-Encoding promises"
    elif reply.fault in _BAD_TRUST:
        cause = f"{reply.detail}; ca_certs or SSL_CERT_FILE names the certificates to trust"
    else:  # libcurl's details may quote a proxy's password
        cause = pycurl.easy_strerror(reply.fault)
    if failures > 1:
        cause += f" (tried {failures} times)"
    if why:
        cause += f"; {why}"
    error = kind(f"cannot read {redact(uri)}: {cause}")
    error.status = reply.status if refused else None
    return error
