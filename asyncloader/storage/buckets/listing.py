"""The files under a bucket's folder."""

import functools
from xml.etree.ElementTree import ParseError

from asyncloader.runtime.threads import cpu_pool
from asyncloader.storage.buckets.bucket import Bucket
from asyncloader.storage.errors import ReadError
from asyncloader.storage.http.session import RequestOptions, Session
from asyncloader.storage.uris import redact, root_of


async def list_folder(session: Session, uri: str) -> list[str]:
    root = root_of(uri)
    bucket = session.host(root)
    assert isinstance(bucket, Bucket)
    folder = uri[len(root) + 1 :].rstrip("/")
    prefix = f"{folder}/" if folder else ""
    names: list[str] = []
    token = ""
    tokens = {token}
    while True:
        how = RequestOptions(url=functools.partial(bucket.page_url, prefix, token))
        page = await session.get(root, uri, how)
        try:
            keys, token = await cpu_pool.run(bucket.provider.parse_page, page.body())
        except (ParseError, ValueError) as error:
            raise ReadError(f"the listing of {redact(uri)} is unusable: {error}") from error
        names += [key.removeprefix(prefix) for key in keys if not key.endswith("/")]
        if not token:
            return sorted(names)
        if token in tokens:
            raise ReadError(f"the listing of {redact(uri)} goes round in circles")
        tokens.add(token)
