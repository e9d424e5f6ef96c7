"""The backend for one cloud's buckets: HTTP, with credentials and listings."""

import contextlib
import dataclasses
import functools
from xml.etree.ElementTree import ParseError

from asyncloader.runtime.threads import cpu_pool
from asyncloader.storage.backend import Identity
from asyncloader.storage.buckets.bucket import Bucket
from asyncloader.storage.buckets.provider import Provider
from asyncloader.storage.budget import Reservation
from asyncloader.storage.errors import EncodingError, ReadError, too_large
from asyncloader.storage.http.backend import HttpBackend
from asyncloader.storage.http.hosts import Host
from asyncloader.storage.http.session import RequestOptions
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import is_bucket, redact, root_of


class BucketBackend(HttpBackend):
    def __init__(self, provider: type[Provider], options: ReadOptions) -> None:
        super().__init__(options, functools.partial(_open_host, provider))

    async def read(self, uri: str, reservation: Reservation) -> bytes:
        try:
            return await super().read(uri, reservation)
        except EncodingError:
            return await self._read_as_stream(uri, reservation)

    async def read_if_changed(
        self, uri: str, validator: str | None, reservation: Reservation
    ) -> tuple[bytes | None, str | None]:
        try:
            return await super().read_if_changed(uri, validator, reservation)
        except EncodingError:
            return await self._read_as_stream(uri, reservation), None

    async def _read_as_stream(self, uri: str, reservation: Reservation) -> bytes:
        """Objects that were composed or appended to are gzip in several members."""
        data, most = bytearray(), self.session.options.max_bytes
        async with contextlib.aclosing(self.stream(uri, lambda *_: None)) as chunks:
            async for chunk in chunks:
                if len(data) + len(chunk) > most:
                    raise too_large(uri, most)
                await reservation.grow(len(data) + len(chunk))
                data += chunk
        return bytes(data)

    async def identity(self, uri: str) -> Identity:
        return await self._bucket(uri).identity()

    async def list(self, uri: str, recursive: bool) -> list[str]:
        bucket = self._bucket(uri)
        folder = uri[len(bucket.root) + 1 :].rstrip("/")
        prefix = f"{folder}/" if folder else ""
        names: list[str] = []
        token = ""
        tokens = {token}
        while True:
            how = RequestOptions(url=functools.partial(bucket.page_url, prefix, token, recursive))
            page = await self.session.get(uri, how)
            try:
                keys, token = await cpu_pool.run(bucket.provider.parse_page, page)
            except (ParseError, ValueError, LookupError, TypeError) as error:
                raise ReadError(f"the listing of {redact(uri)} is unusable: {error}") from error
            files = (key for key in keys if key.startswith(prefix) and not key.endswith("/"))
            names += [key.removeprefix(prefix) for key in files]
            if not token:
                return sorted(names)
            if token in tokens:
                raise ReadError(f"the listing of {redact(uri)} goes round in circles")
            tokens.add(token)

    def _bucket(self, uri: str) -> Bucket:
        bucket = self.session.host(root_of(uri))
        assert isinstance(bucket, Bucket)
        return bucket


def _open_host(provider: type[Provider], root: str, options: ReadOptions) -> Host:
    if not is_bucket(root):  # where a redirect leads
        if options.allow and provider.serves_by_redirect:
            options = dataclasses.replace(options, allow=options.allow.with_any_web_server())
        return Host(root, options)
    scheme, _, name = root.partition("://")
    known = {field.name for field in dataclasses.fields(provider)} - {"bucket"}
    if unknown := options.storage_options.keys() - known:
        raise ValueError(
            f"storage_options has {sorted(unknown)}, but {scheme}:// takes {sorted(known)}"
        )
    provider.check_root(root)
    endpoint = options.storage_options.get("endpoint")
    if endpoint and not endpoint.lower().startswith(("https://", "http://")):
        raise ValueError("storage_options['endpoint'] must start with https:// or http://")
    settings = dict(options.storage_options)
    anonymous = str(settings.get("anonymous") or False).lower()  # a command line gives text
    if anonymous not in ("true", "false", "1", "0"):
        raise ValueError(f"storage_options['anonymous'] must be true or false, not {anonymous!r}")
    settings["anonymous"] = anonymous in ("true", "1")
    return Bucket(root, options, provider(name, **settings))
