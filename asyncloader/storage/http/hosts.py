"""What to send to one web server or bucket."""

import encodings.idna  # noqa: F401  (a fork must not meet its import on first use)
import math
import os
import re
import ssl
import sys
from collections.abc import Mapping, Sequence
from time import monotonic
from urllib.parse import quote_from_bytes, urlsplit

import pycurl

from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.errors import AccessDeniedError, ReadError
from asyncloader.storage.forks import no_fork
from asyncloader.storage.http.curl import Settings, Transfer
from asyncloader.storage.http.header_function import RenewedHeaders
from asyncloader.storage.http.public_address import PublicAddress
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import Location, redact, root_of

_UNSENDABLE = re.compile(r"[^!-~]+")
_LOWER_CASE_ESCAPE = re.compile(r"%\w?[a-f]")
_HOST_LABEL = re.compile(r"[^/@.:]+(?=[^@]*$)")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_CERTIFICATE_REFUSED = re.compile(r"alert (?:\w+ )?(?:certificate|unknown ca)")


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
        self._renewed_headers: RenewedHeaders | None = None
        self._certificate: Settings = ()
        if origin_of(root) == origin_of(options.origin):
            self.headers = options.headers
            self._certificate = _client_certificate(options.connection)
            if options.header_function:
                self._renewed_headers = RenewedHeaders(options.header_function, options.timeout)
        elif options.has_secrets:
            kept = "headers and client_cert" if options.connection.client_cert else "headers"
            given_for = redact(options.origin) or "a remote origin, and none was given"
            self.hint = f"{kept} were not sent, as they go only to {given_for} (see origin=)"
        self.has_own_range = any(name.lower() == "range" for name in self.headers)
        """Whether the user asks for a part. That part then stands for the whole file."""
        name = options.allow and options.allow.host_to_keep_public(root)
        self._public_address = PublicAddress(name, options.timeout) if name else None
        self._connect_to: Settings = ()
        self.has_request_hooks = bool(options.allow or self._renewed_headers)
        """Whether `before_request` has anything to do."""
        self.configure(root, {})

    def configure(self, url: str, headers: Mapping[str, str], extra: Settings = ()) -> None:
        # libcurl takes "Name:" as an order to drop the header, and "Name;" as an empty one.
        fields = {**self.headers, **headers}.items()
        self._lines = [(f"{k}: {v}" if v.strip() else f"{k};").encode() for k, v in fields]
        self._configuration = url, headers, extra
        self._environment = _from_environment(url, self.options.connection)
        self.settings: Settings = (
            (pycurl.HTTPHEADER, self._lines),
            (pycurl.MAXFILESIZE_LARGE, self.options.max_bytes),
            (pycurl.USERAGENT, self.options.connection.user_agent),
            *self._environment,
            *self._certificate,
            *self._connect_to,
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
        if uri.isascii() and uri.isprintable() and " " not in uri:
            return uri
        try:
            root = _HOST_LABEL.sub(lambda label: label[0].encode("idna").decode(), self.root)
        except UnicodeError:
            root = self.root  # libcurl will refuse it
        return _UNSENDABLE.sub(_escape, root + uri[len(self.root) :])

    async def before_request(self, uri: str) -> None:
        """Refuse what `allow` does not name, and settle the address and the user's headers."""
        if self.options.allow and not self.is_own(uri):
            self.options.allow.check_remote(uri)
        if self._renewed_headers:
            self._use_headers(await self._renewed_headers.current())
        if self._public_address:
            connect_to = await self._public_address.settings()
            if connect_to != self._connect_to:
                self._connect_to = connect_to
                self.configure(*self._configuration)

    async def after_failure(self, reply: Transfer, sent_at: float) -> bool:
        """Whether to ask again at once, since something has been put right."""
        if reply.fault and (alert := _CERTIFICATE_REFUSED.search(reply.detail)):
            problem = "refuses client_cert" if self._certificate else "wants a client certificate"
            advice = self.hint or "see connection="
            raise AccessDeniedError(f"{redact(self.root)} {problem} (TLS {alert[0]}); {advice}")
        if self._public_address and not reply.status:
            self._public_address.try_another(sent_at)
        if self._renewed_headers and reply.status in (401, 403):
            if self._changed_at <= sent_at:
                self._use_headers(await self._renewed_headers.after_refusal(self.headers))
            if self._changed_at >= sent_at:
                return True
        return await self.recover(reply, sent_at)

    def _use_headers(self, headers: Mapping[str, str]) -> None:
        if headers != self.headers:
            self.headers, self._changed_at = headers, monotonic()
            self.configure(*self._configuration)

    async def prepare(self) -> None:
        """Bring `settings` up to date."""

    def is_own(self, url: str) -> bool:
        """Whether this host, with its credentials, follows a redirect to `url` itself."""
        return False

    def interpret(self, reply: Transfer) -> None:
        """Note on a reply what it means in this server's own dialect."""

    async def recover(self, reply: Transfer, sent_at: float) -> bool:
        """Try to put right what a refusal complains of; say whether to ask again."""
        url = self._configuration[0]
        # Someone who is told to set SSL_CERT_FILE does so, and tries again in the same process.
        if reply.fault and _from_environment(url, self.options.connection) != self._environment:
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


def _client_certificate(connection: ConnectionOptions) -> Settings:
    given = {
        pycurl.SSLCERT: connection.client_cert,
        pycurl.SSLKEY: connection.client_key,
        pycurl.KEYPASSWD: connection.key_password,
    }
    return tuple((option, os.fsencode(value)) for option, value in given.items() if value)


def _from_environment(url: str, connection: ConnectionOptions) -> Settings:
    return (
        trust_settings(connection.ca_certs) if url.lower().startswith("https") else _plain_proxy()
    )


def trust_settings(given: Location | None) -> Settings:
    """One source of certificates: given a folder too, libcurl would reload the file every time."""
    bundle = given or next(filter(None, map(os.environ.get, _BUNDLE_VARIABLES)), None)
    if sys.platform == "win32":
        return _trust_on_windows(bundle)
    folder = bundle or os.environ.get("SSL_CERT_DIR")
    if folder and os.path.isdir(folder):
        return (pycurl.CAINFO, None), (pycurl.CAPATH, os.fsencode(folder))
    if not (bundle := bundle or ssl.get_default_verify_paths().cafile):
        with no_fork:
            import certifi

            bundle = certifi.where()
    return (pycurl.CAINFO, os.fsencode(bundle)), (pycurl.CAPATH, None)


def _trust_on_windows(bundle: Location | None) -> Settings:
    """libcurl uses Windows' own TLS there, and without a bundle, Windows' own certificates."""
    # No other system asks for revocations, and a private authority has nowhere to ask.
    settings: Settings = ((pycurl.SSL_OPTIONS, pycurl.SSLOPT_NO_REVOKE),)
    if bundle and os.path.isdir(bundle):
        raise ValueError(f"on Windows, trusted certificates must be in one file, not in {bundle}")
    return (*settings, (pycurl.CAINFO, os.fsencode(bundle))) if bundle else settings


def _plain_proxy() -> Settings:
    """libcurl reads every proxy variable but this, which Python honours outside CGI."""
    proxy = os.environ.get("HTTP_PROXY")
    if proxy and not {"http_proxy", "REQUEST_METHOD"} & os.environ.keys():
        return ((pycurl.PROXY, proxy),)
    return ()
