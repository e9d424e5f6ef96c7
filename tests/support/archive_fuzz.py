"""Damages archives at random, and reads them: python -m tests.support.archive_fuzz SECONDS SEED.

Each must give its files or a ValueError, within a little memory and a few reads.
"""

import random
import sys
import tarfile
import time
import tracemalloc

from asyncloader.storage.archives.archive import advance, parser_for
from asyncloader.storage.archives.directory import Directory
from asyncloader.storage.archives.members import READABLE, end_of, unpack
from tests.support.archives import PACKERS
from tests.support.shards import tar_bytes

FILES = [("a/1.txt", b"one" * 50), ("a/é" + "x" * 120, b"two"), ("b\\3", b""), ("./4", b"four")]
MOST_READS, MOST_MEMORY, MOST_SIZE = 200, 300 << 20, 1 << 20  # LZMA's dictionary may take 256 MiB


def link(name, target, kind):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info, b""


def seeds():
    links = [link("h", "4", b"1"), link("a/s", "../h", b"2"), link("l" * 120, "a" * 120, b"2")]
    packed = {name: pack(FILES) for name, pack in PACKERS.items()}
    return packed | {"links.tar": tar_bytes(FILES + links, format=1)}


def damaged(name, data, rng):
    data = bytearray(data)
    used = len(data.rstrip(b"\0"))
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(used)
        filler = rng.choice([b"\xff", b"\0", b"7", b"/", b".", b"\x80", rng.randbytes(1)])
        length = rng.choice([1, 1, 2, 4, 8, 11])
        match rng.randrange(12):
            case 0:
                del data[at:]
            case 1:
                data[at:at] = data[rng.randrange(used) :][: rng.choice([4, 46, 512])]
            case _:
                data[at : at + length] = filler * length
        header = data[(at := at - at % 512) : at + 512]
        if name.endswith(".tar") and b"ustar" in header and rng.random() < 0.9:
            data[at + 148 : at + 156] = b"%06o\0 " % (sum(header) - sum(header[148:156]) + 256)
    return bytes(data)


def check(name, data):
    """Whether the directory could be read."""
    try:
        parser = parser_for(name, len(data))
        wanted, reads = advance(parser, None), 0
        while isinstance(wanted, range):
            assert 0 <= wanted.start <= wanted.stop <= len(data)
            assert (reads := reads + 1) < MOST_READS
            wanted = advance(parser, data[wanted.start : wanted.stop])
    except ValueError as error:
        assert type(error) is ValueError  # noqa: PT017
        return False
    names = list(wanted.starting_with(""))
    assert (
        names
        == sorted(set(names))
        == list(Directory.from_bytes(wanted.to_bytes()).starting_with(""))
    )
    for member in map(wanted.find, names):
        if member.kind in READABLE and member.size <= MOST_SIZE:
            assert member.start <= end_of(member) <= len(data)
            try:
                content = unpack(member, data[member.start : end_of(member)])
            except ValueError:
                continue
            assert len(content) == member.size
            assert name.endswith(".tar") or content in dict(FILES).values()
    return True


def fuzz(seed, goes_on):
    """How many damaged archives were read, and how many refused."""
    rng, archives, counts = random.Random(seed), list(seeds().items()), [0, 0]
    tracemalloc.start()
    try:
        while goes_on(sum(counts)):
            name, data = rng.choice(archives)
            counts[not check(name, damaged(name, data, rng))] += 1
        assert tracemalloc.get_traced_memory()[1] < MOST_MEMORY
    finally:
        tracemalloc.stop()
    return counts


if __name__ == "__main__":
    end = time.monotonic() + float(sys.argv[1])
    print(*fuzz(int(sys.argv[2]), lambda _: time.monotonic() < end))
