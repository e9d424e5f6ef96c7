"""A folder that release 0.1.0 really wrote, with `write_folder.py`."""

import shutil
from pathlib import Path

import pytest

from asyncloader.storage.cache import CachedReader, Store
from tests.storage.cache.write_folder import ORIGIN, PRESIGNED, load_images, serving


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("written_by_0_1"), tmp_path / "cache")


@pytest.fixture
def server():
    with serving() as server:
        yield server


async def get(folder, name, user=None, origin=ORIGIN):
    headers = user and {"X-Token": user}
    reader = CachedReader(Store(folder), immutable=True, origin=ORIGIN, headers=headers)
    if "shard" in name:
        return b"".join([chunk async for chunk in reader.stream(f"{origin}/{name}")]).decode()
    return (await reader.read(f"{origin}/{name}")).decode()


@pytest.mark.parametrize(
    ("name", "user", "origin"),
    [
        *((name, None, ORIGIN) for name in ("plain", "same/plain", PRESIGNED, "shard")),
        *((name, "ann", ORIGIN) for name in ("private", "own-shard")),
        ("password", None, ORIGIN.replace("//", "//ann:1@")),
    ],
)
async def test_an_entry_is_confirmed_once_and_not_downloaded(folder, server, name, user, origin):
    for _ in range(2):
        assert await get(folder, name, user, origin) == f"{name.partition('?')[0]} {user} "
    assert [request.status for request in server.requests] == [206 if "shard" in name else 304]


@pytest.mark.parametrize(
    ("name", "user", "content"),
    [
        ("same/a?sku=2&sig=2", None, "same/a None 2"),
        ("same/a?", None, "same/a None "),
        ("same/b?size=2", None, "same/b None "),
        ("same/shard?sku=2&sig=2", None, "same/shard None 2"),
        *(
            (name, user, f"{name} {user} ")
            for name in ("private", "own-shard")
            for user in ("bob", None)
        ),
    ],
)
async def test_an_entry_that_may_have_collided_is_not_served(folder, server, name, user, content):
    assert [await get(folder, name, user) for _ in range(2)] == [content] * 2
    assert [request.status for request in server.requests].count(200) == 1


def test_pixels_are_used_only_for_the_bytes_that_they_came_from(folder, server):
    def size():
        return sum(path.stat().st_size for path in folder.glob("*/*.segment"))

    before = size()
    assert load_images(folder, ["plain.bmp"], immutable=True) == [9]
    assert [request.status for request in server.requests] == [304]
    assert size() - before < 100  # a note of their orientation, and not the pixels again
    names = ["same/a.bmp?sku=2&sig=2", "same/a.bmp?", "same/a.bmp?sku=1&sig=1"]
    assert load_images(folder, names, immutable=True) == [2, 9, 1]
