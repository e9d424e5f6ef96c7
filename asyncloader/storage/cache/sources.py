"""What the cache calls a remote file, and whose reply it keeps."""

import functools
import hashlib
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from asyncloader.storage.backend import Identity
from asyncloader.storage.cache import release_0_1
from asyncloader.storage.cache.signatures import split_signature
from asyncloader.storage.connection import ConnectionOptions
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import is_bucket, redact, root_of

# Only whether to ask or to download hangs on this: `Source.credential` covers every header.
_LIKE_A_CREDENTIAL = re.compile(
    r"auth|cookie|token|key|secret|password|credential|session|jwt|bearer|signature|assertion"
    r"|connection_string",
    re.IGNORECASE,
)
_USERINFO = re.compile(r"(?<=//)[^/]*@")


class Source(NamedTuple):
    name: str
    """The same for every credential."""

    name_in_0_1: str
    endpoint: str
    """A digest of where a bucket is. An ETag means nothing at another one."""

    credential: str
    """A digest of everything that may tell the server who asks."""


class Sources:
    """Makes a reader's `Source`s. Its methods never block, and it pickles."""

    def __init__(self, options: ReadOptions) -> None:
        settings = {**options.headers, **options.storage_options}
        self._scope = _scope(settings, _LIKE_A_CREDENTIAL)
        self._scope_in_0_1 = _scope(settings, release_0_1.LIKE_A_CREDENTIAL)
        # Each process gets its own tokens, but those of one dataset stand for one user.
        self._token_holder = secrets.token_hex(8)
        self._headers = _asker(options, self._token_holder)

    def name_of(self, uri: str) -> str:
        if "?" in uri or "@" in uri:
            uri = _without_secrets(uri) if is_bucket(uri) else _split_url(uri)[0]
        return f"{self._scope} {uri}"

    def of_url(self, url: str) -> Source:
        bare, credential, in_0_1 = url, self._headers, url
        if "?" in url or "@" in url:
            bare, secret, in_0_1 = _split_url(url)
            credential = digest((credential, secret)) if secret else credential
        return Source(f"{self._scope} {bare}", f"{self._scope_in_0_1} {in_0_1}", "", credential)

    def in_bucket(self, uri: str, identity: Identity) -> Source:
        names = self.name_of(uri), f"{self._scope_in_0_1} {uri}"
        return Source(*names, *_digests(identity, self._headers, self._token_holder))


def digest(value: object) -> str:
    """Secrets reach the disk only through this."""
    return hashlib.blake2b(ascii(value).encode(), digest_size=8).hexdigest()


def _asker(options: ReadOptions, token_holder: str) -> str:
    """A digest of the options that a server may know the reader by, or that say which to trust."""
    headers = token_holder if options.header_function else sorted(options.headers.items())
    asker: object = (options.origin, headers) if options.has_secrets else None
    if (connection := options.connection) != ConnectionOptions():
        certificate = connection.client_cert and Path(connection.client_cert).read_bytes()
        asker = asker, connection.user_agent, connection.ca_certs, certificate
    return digest(asker)


def _scope(settings: Mapping[str, Any], left_out: re.Pattern[str]) -> str:
    """How names begin: a digest of the settings that select content, as an Accept header does."""
    selecting = [
        (name, value)
        for name, value in sorted(settings.items())
        if isinstance(value, str) and not left_out.search(name)
    ]
    return xxhash.xxh3_64_hexdigest(ascii(selecting).encode())


@functools.lru_cache(maxsize=256)
def _digests(identity: Identity, headers: str, token_holder: str) -> tuple[str, str]:
    secret = token_holder if identity.secret is None else identity.secret
    return digest(identity.endpoint), digest((identity.endpoint, secret, headers))


def _without_secrets(uri: str) -> str:
    """Among fsspec's schemes, a user or a query may be a password, or may select the content."""
    return uri if (shown := redact(uri)) == uri else f"{shown} {digest(uri)}"


@functools.lru_cache(maxsize=4096)  # a sample asks several times
def _split_url(url: str) -> tuple[str, str, str]:
    """The URL without its user, password and signature; those as one text; and its earlier name."""
    root = root_of(url)
    rest, hash_sign, fragment = url[len(root) :].partition("#")
    path, question_mark, query = rest.partition("?")
    query, signer = split_signature(query)
    if signer and not query:
        question_mark = ""
    host = _USERINFO.sub("", root)
    bare = "".join([host, path, question_mark, query, hash_sign, fragment])
    secret = ascii((root, signer)) if signer or host != root else ""
    return bare, secret, release_0_1.without_signature(url)
