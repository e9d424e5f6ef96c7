"""Writes the cache folder that `test_release_0_1.py` opens. Run it with that release installed:

python -m tests.storage.cache.write_folder tests/storage/cache/written_by_0_1
"""

import asyncio
import contextlib
import hashlib
import io
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from PIL import Image

from asyncloader import CsvImageDataset, DataLoader
from asyncloader.storage.cache import CachedReader, Store
from tests.support.server import Server

# Names in the cache hold the port, so the server acts as the proxy for one that never changes.
ORIGIN = "http://127.0.0.1:1"
PRESIGNED = "presigned?versionId=2&AWSAccessKeyId=ann&Expires=1&Signature=1"


def image(level):
    Image.new("RGB", (8, 8), (level,) * 3).save(file := io.BytesIO(), "BMP")
    return file.getvalue().ljust(4096, b"\0")  # large enough for its pixels to be kept


async def answer(exchange):
    """The content is the name, the user and the `sku`. Under "same/", all share one ETag."""
    request = exchange.request
    sku = request.target.partition("sku=")[2][:1]
    body = f"{request.name} {request.headers.get('x-token')} {sku}".encode()
    if request.name.endswith(".bmp"):
        body = image(int(sku or 9))
    same = request.name.startswith("same/")
    headers = {"ETag": '"1"' if same else f'"{hashlib.md5(body).hexdigest()}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        await exchange.send(304, headers, b"")
    elif "range" in request.headers:
        await exchange.send(206, headers | {"Content-Range": f"bytes 0-0/{len(body)}"}, body[:1])
    else:
        await exchange.send(200, headers, body)


@contextlib.contextmanager
def serving():
    with Server() as server, mock.patch.dict(os.environ, http_proxy=server.url, no_proxy="none"):
        server.fault = lambda request: answer
        yield server


def load_images(folder, names, **options):
    with tempfile.TemporaryDirectory() as scratch:
        index = Path(scratch, "index.csv")
        index.write_text("path,label\n" + "".join(f"{ORIGIN}/{name},0\n" for name in names))
        loader = DataLoader(CsvImageDataset(index, cache=folder, **options))
        return [int(images.max()) for images, _ in loader]


async def write(folder):
    reader = CachedReader(Store(folder))
    as_ann = CachedReader(reader.store, origin=ORIGIN, headers={"X-Token": "ann"})
    for name in "plain", "same/plain", PRESIGNED, "same/a?sku=1&sig=1", "same/b?sku=1&sig=1&size=2":
        await reader.read(f"{ORIGIN}/{name}")
    await reader.read(ORIGIN.replace("//", "//ann:1@") + "/password")
    await as_ann.read(f"{ORIGIN}/private")
    for each, name in (reader, "shard"), (reader, "same/shard?sku=1&sig=1"), (as_ann, "own-shard"):
        async for _ in each.stream(f"{ORIGIN}/{name}"):
            pass


if __name__ == "__main__":
    with serving():
        asyncio.run(write(sys.argv[1]))
        load_images(sys.argv[1], ["plain.bmp", "same/a.bmp?sku=1&sig=1"])
