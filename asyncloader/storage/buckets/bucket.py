"""What the three clouds have in common: fresh credentials and paged listings."""

import asyncio
import contextlib
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Any
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from asyncloader.runtime.extras import import_extra
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.backend import Identity
from asyncloader.storage.errors import AccessDeniedError
from asyncloader.storage.forks import no_fork
from asyncloader.storage.http.curl import Settings, Transfer
from asyncloader.storage.http.hosts import Host
from asyncloader.storage.options import ReadOptions

# The clouds' libraries refresh credentials some minutes before they expire, if they are asked.
_RENEW_EVERY = 30.0
_SEARCH_EVERY = 5.0

library = functools.partial(import_extra, extra="buckets", needed_for="reading from a bucket")


def parse_xml(body: bytes, tag: str) -> ElementTree.Element:
    page = ElementTree.fromstring(body)
    if not page.tag.endswith(tag):
        raise ValueError(f"it is a <{page.tag}>, not a <{tag}>")
    return page


@dataclass(frozen=True, repr=False)
class Access:
    """Where a bucket is, and what proves the right to read it."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    query: str = ""
    signing: Settings = ()

    @property
    def anonymous(self) -> bool:
        return not (self.headers or self.query or self.signing)


@dataclass(repr=False)
class Provider(ABC):
    """One bucket's dialect. The fields after `bucket` are its `storage_options`."""

    bucket: str
    endpoint: str | None = None
    anonymous: bool = False

    @abstractmethod
    def find_credentials(self) -> None:
        """Search the usual places afresh. Blocks."""

    @abstractmethod
    def identity(self) -> Identity:
        """What `find_credentials` found. Blocks, but needs no network."""

    @abstractmethod
    def access(self) -> Access:
        """Access that will last some minutes yet. Blocks."""

    @abstractmethod
    def page_query(self, prefix: str, token: str) -> dict[str, str]:
        """What asks for a page of the listing. Empty values are left out."""

    @abstractmethod
    def parse_page(self, body: bytes) -> tuple[list[str], str]:
        """A page's keys, and the token of the next page if there is one."""

    def object_url(self, access: Access, key: str) -> str:
        url = f"{access.url}/{quote(key)}"
        return f"{url}?{access.query}" if access.query else url

    def follow(self, reply: Transfer) -> bool:
        """Take note if a refusal says that the bucket is elsewhere."""
        return False


class Bucket(Host):
    def __init__(self, root: str, options: ReadOptions, provider: Provider) -> None:
        super().__init__(root, options)
        self.provider = provider
        self.renew_at = -math.inf
        self._access = Access("")
        self._identity: Identity | None = None
        self._found: Identity | None = None
        self._lock = asyncio.Lock()
        self._searched_at = -math.inf
        self._failure: Exception | None = None
        self._usual_hint = self.hint

    def url_for(self, uri: str) -> str:
        if not (key := uri[len(self.root) + 1 :]):
            raise IsADirectoryError(f"{uri} is a bucket, not a file in it")
        return self.provider.object_url(self._access, key)

    def page_url(self, prefix: str, token: str, recursive: bool) -> str:
        asked = self.provider.page_query(prefix, token) | {"delimiter": "" if recursive else "/"}
        fields = {name: value for name, value in sorted(asked.items()) if value}
        query = filter(None, (urlencode(fields, quote_via=quote), self._access.query))
        return f"{self._access.url}?{'&'.join(query)}"

    async def identity(self) -> Identity:
        """Known even if no token can be had, so that a cache can serve without a network."""
        if self._identity is None:
            with contextlib.suppress(AccessDeniedError):
                await self.prepare()
        if self._identity is None:
            raise self._explained_failure() from self._failure
        return self._identity

    async def prepare(self) -> None:
        async with self._lock:
            # After a failed search, the reads that queued behind it do not each repeat it.
            if self.renew_at <= monotonic() and (self._access.url or self._may_search()):
                await self._renew(search=not self._access.url)
        if not self._access.url:
            raise self._explained_failure() from self._failure

    async def recover(self, reply: Transfer, sent_at: float) -> bool:
        if reply.status not in (301, 307, 400, 401, 403):
            return bool(reply.fault) and await super().recover(reply, sent_at)
        async with self._lock:
            if self.provider.follow(reply):
                await self._renew(search=False)
            elif not self.provider.anonymous and self._may_search():
                await self._renew(search=True)  # the user may have logged in, or got new keys
        return self._changed_at > sent_at

    def _may_search(self) -> bool:
        return monotonic() - self._searched_at >= _SEARCH_EVERY

    async def _renew(self, search: bool) -> None:
        try:
            if search:
                self._found = await blocking_pool.run(self._search)
                # Until `access` succeeds, requests still go out with any earlier credentials.
                self._identity = self._identity if self._access.url else self._found
            self._use(await blocking_pool.run(self._new_access))
            self._identity = self._found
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
            self.hint = "no credentials were found, so none were sent (see storage_options)"
        else:
            self.hint = self._usual_hint

    def _search(self) -> Identity:
        with no_fork:
            self.provider.find_credentials()
            return self.provider.identity()

    def _new_access(self) -> Access:
        with no_fork:
            return self.provider.access()

    def _use(self, access: Access) -> None:
        if access != self._access:
            self.configure(access.url, access.headers, access.signing)
            self._access, self._changed_at = access, monotonic()

    def _explained_failure(self) -> Exception:
        failure: Any = self._failure
        if isinstance(failure, ModuleNotFoundError):
            return ModuleNotFoundError(failure.msg, name=failure.name)
        return AccessDeniedError(f"cannot open {self.root}: {type(failure).__name__}: {failure}")
