"""Tar shards for tests."""

import io
import tarfile

from tests.support.images import encoded, picture


def tar_bytes(files, format=tarfile.PAX_FORMAT):
    """An archive of `(name, content)` pairs; in the place of a name there may be a `TarInfo`."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format) as archive:
        for name, content in files:
            info = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            info.size, info.mtime = len(content), 1.5  # a fraction takes a pax header
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def numbered_shards(sizes, payload=None):
    """Shards named `0.tar`, `1.tar`, ... whose samples have the labels 0, 1, 2, ..."""
    payload = payload or encoded(picture(16, 16))
    shards, first = {}, 0
    for number, size in enumerate(sizes):
        shards[f"{number}.tar"] = tar_bytes(
            file
            for label in range(first, first + size)
            for file in [(f"{label}.cls", b"%d" % label), (f"{label}.jpg", payload)]
        )
        first += size
    return shards


def write_shards(folder, shards):
    for name, content in shards.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in shards]


async def collect(stream):
    return [sample async for sample in stream]
