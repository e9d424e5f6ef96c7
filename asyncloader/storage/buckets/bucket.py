"""A bucket as a host: its credentials are found, kept fresh, and sought again after a refusal."""

import asyncio
import contextlib
import copy
import math
import re
import string
from collections.abc import Sequence
from time import monotonic
from typing import Any
from urllib.parse import quote

from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.backend import Identity
from asyncloader.storage.buckets.provider import Access, Provider
from asyncloader.storage.errors import AccessDeniedError
from asyncloader.storage.forks import no_fork
from asyncloader.storage.http.curl import Settings, Transfer
from asyncloader.storage.http.hosts import Host, trust_settings
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import is_bucket

# The clouds' libraries refresh credentials some minutes before they expire, if they are asked.
_RENEW_EVERY = 30.0
_SEARCH_EVERY = 5.0
_ABOUT_CREDENTIALS = (400, 401, 403, 409)
_DOT_PART = re.compile(r"/\.\.?(?:/|$)")


class Bucket(Host):
    def __init__(self, root: str, options: ReadOptions, provider: Provider) -> None:
        super().__init__(root, options)
        self.provider = provider
        self.renew_at = -math.inf
        self._access = Access("", anonymous=True)
        self._identity: Identity | None = None
        self._lock = asyncio.Lock()
        self._searched_at = -math.inf
        self._failure: Exception | None = None
        self._usual_hint = self.hint

    def url_for(self, uri: str) -> str:
        if not is_bucket(uri):  # a redirect that stays with the provider
            return quote(uri, safe=string.punctuation, errors="surrogateescape")
        if not (key := uri[len(self.root) + 1 :]):
            raise IsADirectoryError(f"{uri} is a bucket, not a file in it")
        return self.provider.object_url(self._access, key)

    def settings_for(self, url: str, more_headers: Sequence[str] | None) -> Settings:
        """libcurl would sign and read `a/../b` as `b`, which is another key."""
        access = self._access
        if not (access.sign and "/." in url and _DOT_PART.search(url)):
            return super().settings_for(url, more_headers)
        settings = super().settings_for(url, [*access.sign(url), *(more_headers or ())])
        return tuple(setting for setting in settings if setting not in access.signing)

    def page_url(self, prefix: str, token: str, recursive: bool) -> str:
        return self.provider.page_url(self._access, prefix, token, recursive)

    async def identity(self) -> Identity:
        """Known even if no token can be had, so that a cache can serve without a network."""
        if self._identity is None:
            with contextlib.suppress(AccessDeniedError):
                await self.prepare()
        if self._identity is None:
            raise self._explained_failure() from self._failure
        return self._identity

    async def prepare(self) -> None:
        if self._access.url:
            # One read renews the access, while the others go on with the one that they have.
            self.renew_at = monotonic() + _RENEW_EVERY
            if not self._lock.locked():
                async with self._lock:
                    await self._renew(search=False)
            return
        async with self._lock:
            # After a failed search, the reads that queued behind it do not each repeat it.
            if not self._access.url and self._may_search():
                await self._renew(search=True)
        if not self._access.url:
            raise self._explained_failure() from self._failure

    def is_own(self, url: str) -> bool:
        return self.provider.is_own(url)

    def interpret(self, reply: Transfer) -> None:
        self.provider.interpret(reply)

    async def recover(self, reply: Transfer, sent_at: float) -> bool:
        if reply.status < 300 or reply.is_transient:
            return bool(reply.fault) and await super().recover(reply, sent_at)
        is_refusal = reply.status in _ABOUT_CREDENTIALS
        if not (is_refusal or reply.status in (301, 302, 307)):
            return False
        async with self._lock:
            learnt = self._changed_at <= sent_at and self.provider.learn_from(reply)
            if learnt:
                await self._renew(search=False)
            is_unchanged = is_refusal and self._changed_at <= sent_at
            if is_unchanged and not self.provider.anonymous and self._may_search():
                await self._renew(search=True)  # the user may have logged in, or got new keys
        return learnt or self._changed_at > sent_at

    def _may_search(self) -> bool:
        return monotonic() - self._searched_at >= _SEARCH_EVERY

    async def _renew(self, search: bool) -> None:
        try:
            if search:
                await self._search()
            else:
                self._use(await blocking_pool.run(_new_access, self.provider))
        except Exception as error:  # the access that we have, if any, is good for some minutes
            self._failure = error
        else:
            self._failure = None
        if search:
            self._searched_at = monotonic()
        if self._access.url:
            self.renew_at = monotonic() + _RENEW_EVERY
        if self._failure:
            self.hint = f"renewing the credentials raised {type(self._failure).__name__}"
        elif self._access.anonymous and not self.provider.anonymous:
            advice = self.provider.how_to_log_in
            self.hint = f"no credentials were found, so none were sent ({advice})"
        else:
            self.hint = self._usual_hint

    async def _search(self) -> None:
        """On a copy, so that a search that fails or finds nothing leaves what we have alone."""
        provider = copy.copy(self.provider)
        identity = await blocking_pool.run(_find_credentials, provider)
        if not self._access.url:
            self._identity = identity
        access = await blocking_pool.run(_new_access, provider)
        if self._access.anonymous or not access.anonymous:
            self.provider, self._identity = provider, identity
            self.needs_headers = provider.needs_headers
            self._use(access)

    def _use(self, access: Access) -> None:
        if access != self._access:
            settings = access.settings + access.signing
            if access.ca_certs and not self.options.connection.ca_certs:
                settings += trust_settings(access.ca_certs)
            self.configure(access.url, access.headers, settings)
            self._access, self._changed_at = access, monotonic()

    def _explained_failure(self) -> Exception:
        failure: Any = self._failure
        if isinstance(failure, ModuleNotFoundError):
            return ModuleNotFoundError(failure.msg, name=failure.name)
        return AccessDeniedError(f"cannot open {self.root}: {type(failure).__name__}: {failure}")


def _find_credentials(provider: Provider) -> Identity:
    with no_fork:
        provider.find_credentials()
        return provider.identity()


def _new_access(provider: Provider) -> Access:
    with no_fork:
        return provider.access()
