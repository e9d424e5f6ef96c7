"""What to send to one web server or bucket."""

import encodings.idna  # noqa: F401  (a fork must not meet its import on first use)
import math
import os
import re
import ssl
from collections.abc import Mapping, Sequence
from time import monotonic
from urllib.parse import quote_from_bytes, urlsplit

import pycurl

from asyncloader.storage.errors import ReadError
from asyncloader.storage.forks import no_fork
from asyncloader.storage.http.curl import Settings, Transfer
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import redact, root_of

_UNSENDABLE = re.compile(r"[^!-~]+")
_LOWER_CASE_ESCAPE = re.compile(r"%\w?[a-f]")
_HOST_LABEL = re.compile(r"[^/@.:]+(?=[^@]*$)")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Host:
    """A web server. `root` is its scheme and host."""

    renew_at = math.inf
    """When `prepare` must next be awaited, on the monotonic clock."""

    needs_headers = False
    """Whether `interpret` needs the headers of every reply."""

    def __init__(self, root: str, options: ReadOptions) -> None:
        self.root = root
        self.options = options
        self.has_answered = False
        # Replies' headers cost time, and are of use only until the first success or to a redirect.
        self.has_served = self.has_redirected = False
        self.hint = ""
        self._changed_at = -math.inf
        self.headers: Mapping[str, str] = {}
        if origin_of(root) == origin_of(options.origin):
            self.headers = options.headers
        elif options.headers:
            given_for = redact(options.origin) or "a remote origin, and none was given"
            self.hint = f"headers were not sent, as they go only to {given_for} (see origin=)"
        self.has_own_range = any(name.lower() == "range" for name in self.headers)
        """Whether the user asks for a part. That part then stands for the whole file."""
        self.configure(root, {})

    def configure(self, url: str, headers: Mapping[str, str], extra: Settings = ()) -> None:
        # libcurl takes "Name:" as an order to drop the header, and "Name;" as an empty one.
        fields = {**self.headers, **headers}.items()
        self._lines = [(f"{k}: {v}" if v.strip() else f"{k};").encode() for k, v in fields]
        self._configuration = url, headers, extra
        self._environment = _from_environment(url)
        self.settings: Settings = (
            (pycurl.HTTPHEADER, self._lines),
            (pycurl.MAXFILESIZE_LARGE, self.options.max_bytes),
            *self._environment,
            *extra,
        )

    def settings_for(self, url: str, more_headers: Sequence[str] | None) -> Settings:
        settings = self.settings
        if more_headers:
            if self.has_own_range:
                more_headers = [line for line in more_headers if not line.startswith("Range:")]
            lines = self._lines + [line.encode("latin-1") for line in more_headers]
            settings += ((pycurl.HTTPHEADER, lines),)
        if "%" in url and _LOWER_CASE_ESCAPE.search(url.partition("?")[0]):
            settings += ((pycurl.REQUEST_TARGET, _target(url)),)  # or libcurl would capitalise it
        return settings

    def url_for(self, uri: str) -> str:
        """`uri` byte for byte, but for the characters that no request line can hold."""
        if not _UNSENDABLE.search(uri):
            return uri
        try:
            root = _HOST_LABEL.sub(lambda label: label[0].encode("idna").decode(), self.root)
        except UnicodeError:
            root = self.root  # libcurl will refuse it
        return _UNSENDABLE.sub(_escape, root + uri[len(self.root) :])

    async def prepare(self) -> None:
        """Bring `settings` up to date."""

    def interpret(self, reply: Transfer) -> None:
        """Note on a reply what it means in this server's own dialect."""

    async def recover(self, reply: Transfer, sent_at: float) -> bool:
        """Try to put right what a refusal complains of; say whether to ask again."""
        url = self._configuration[0]
        # Someone who is told to set SSL_CERT_FILE does so, and tries again in the same process.
        if reply.fault and _from_environment(url) != self._environment:
            self.configure(*self._configuration)
            self._changed_at = monotonic()
        return self._changed_at > sent_at


def origin_of(root: str) -> tuple[str, str | None, int | None]:
    try:
        parts = urlsplit(root)
        return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        pass  # its message may quote a password
    raise ReadError("a URL's host or port is malformed; in a password, escape / ? and # with %")


def _escape(match: re.Match[str]) -> str:
    return quote_from_bytes(match[0].encode(errors="surrogateescape"))


def _target(url: str) -> str:
    """What follows GET. A proxy for plain HTTP needs the whole URL, which servers accept too."""
    root = root_of(url)
    path = url[len(root) :].partition("#")[0]
    proxies = map(os.environ.get, ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"))
    return redact(root) + path if root.lower().startswith("http:") and any(proxies) else path


def _from_environment(url: str) -> Settings:
    return _trust() if url.lower().startswith("https") else _plain_proxy()


def _trust() -> Settings:
    """One source of certificates: given a folder too, libcurl would reload the file every time."""
    bundle = next(filter(None, map(os.environ.get, _BUNDLE_VARIABLES)), None)
    if not bundle and (folder := os.environ.get("SSL_CERT_DIR")):
        return (pycurl.CAINFO, None), (pycurl.CAPATH, os.fsencode(folder))
    if not (bundle := bundle or ssl.get_default_verify_paths().cafile):
        with no_fork:
            import certifi

            bundle = certifi.where()
    return (pycurl.CAINFO, os.fsencode(bundle)), (pycurl.CAPATH, None)


def _plain_proxy() -> Settings:
    """libcurl reads every proxy variable but this, which Python honours outside CGI."""
    proxy = os.environ.get("HTTP_PROXY")
    if proxy and not {"http_proxy", "REQUEST_METHOD"} & os.environ.keys():
        return ((pycurl.PROXY, proxy),)
    return ()
