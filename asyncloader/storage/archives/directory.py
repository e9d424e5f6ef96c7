"""An archive's files by name, in about 50 bytes each besides the name."""

import bisect
import enum
import itertools
import operator
import posixpath
import struct
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from asyncloader.storage.archives.paths import plain_name

MOST_MEMBERS = 30_000_000
MOST_DIRECTORY_BYTES = 4 << 30

_NAMES_IN_A_BLOCK = 16
_MOST_LINKS_IN_A_ROW = 8


class Kind(enum.IntEnum):
    """What a member is, unless it is a file in a zip. There the number of its method stands."""

    IN_TAR = -1
    ENCRYPTED = -2
    SPECIAL = -3
    """A device, or a link that leads to nothing in the archive."""
    LINK_TO_FOLDER = -4
    AMBIGUOUS = -5


class Member(NamedTuple):
    start: int
    """In a zip, of its own header. In a tar, of its content."""
    stop: int
    """It ends here at the latest."""
    packed_size: int
    size: int
    crc: int
    kind: int


ROW = struct.Struct("<QQQQIi")
ROW_TYPE = np.dtype(list(zip(Member._fields, ["<u8"] * 4 + ["<u4", "<i4"], strict=True)))

Parsing = Generator[range, bytes, "Directory"]
"""A parser asks for one span of the archive after another. Any damage is a ValueError."""


class Directory:
    """Sorted names, a block of them to a string. A folder is listed only if its name ends in /."""

    def __init__(self, names: Sequence[str], rows: bytes) -> None:
        starts = range(0, len(names), _NAMES_IN_A_BLOCK)
        self._firsts = list(names[::_NAMES_IN_A_BLOCK])
        self._blocks = ["\0".join(["", *names[at : at + _NAMES_IN_A_BLOCK], ""]) for at in starts]
        self._rows = rows
        kinds = np.frombuffer(rows, ROW_TYPE)["kind"]
        links = np.flatnonzero(kinds == Kind.LINK_TO_FOLDER).tolist()
        self.links_to_folders = [names[number] for number in links]
        self.nbytes = len(rows) + sum(map(len, self._blocks))

    @classmethod
    def of(
        cls, written: list[str], rows: NDArray[np.void], links: Mapping[int, str] | None = None
    ) -> Self:
        """From the entries in the archive's own order. `links` has the targets of some."""
        names = list(map(plain_name, written))
        reachable = (n for n, name in enumerate(names) if name and not _climbs(name))
        order = sorted(reachable, key=names.__getitem__)
        names = [names[number] for number in order]
        is_last = [*map(operator.ne, names, names[1:]), True]
        if not all(is_last):
            for place in np.flatnonzero(np.logical_not(is_last)).tolist():
                _supersede(order[place], order[place + 1], written, rows)
            names = list(itertools.compress(names, is_last))
            order = list(itertools.compress(order, is_last))
        rows = rows[order]
        if links:
            _follow({p: links[n] for p, n in enumerate(order) if n in links}, names, rows)
        return cls(names, rows.tobytes())

    def to_bytes(self) -> bytes:
        names = "".join(block[1:] for block in self._blocks).encode(errors="surrogatepass")
        return b"".join([len(names).to_bytes(8), names, self._rows])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        end = 8 + int.from_bytes(data[:8])
        return cls(data[8:end].decode(errors="surrogatepass").split("\0")[:-1], data[end:])

    def find(self, name: str) -> Member | None:
        if (number := bisect.bisect_right(self._firsts, name) - 1) < 0 or "\0" in name:
            return None
        block = self._blocks[number]
        if (at := block.find(f"\0{name}\0")) < 0:
            return None
        number = number * _NAMES_IN_A_BLOCK + block.count("\0", 0, at)
        return tuple.__new__(Member, ROW.unpack_from(self._rows, number * ROW.size))

    def starting_with(self, prefix: str) -> Iterator[str]:
        first = max(bisect.bisect_right(self._firsts, prefix) - 1, 0)
        for number in range(first, len(self._blocks)):
            for name in self._blocks[number][1:-1].split("\0"):
                if name.startswith(prefix):
                    yield name
                elif name > prefix:
                    return


def check_limits(members: int, nbytes: int) -> None:
    if members > MOST_MEMBERS or nbytes > MOST_DIRECTORY_BYTES:
        raise ValueError(
            f"it has more than {MOST_MEMBERS:,} files, or a list of them above "
            f"{MOST_DIRECTORY_BYTES >> 30} GiB; split it into several archives"
        )


def _climbs(name: str) -> bool:
    return ".." in name and ".." in name.split("/")


def _supersede(earlier: int, later: int, written: Sequence[str], rows: NDArray[np.void]) -> None:
    """A tar is updated by appending a file. In a zip, nothing says which of two is meant."""
    old, new = Member(*rows[earlier].item()), Member(*rows[later].item())
    if new.kind >= 0:
        is_clear = (old.size, old.crc) == (new.size, new.crc) and old.kind != Kind.AMBIGUOUS
    else:
        spellings = {posixpath.normpath(written[number]).lstrip("/") for number in (earlier, later)}
        is_clear = len(spellings) == 1
    if not is_clear:
        rows["kind"][later] = Kind.AMBIGUOUS


def _follow(links: Mapping[int, str], names: Sequence[str], rows: NDArray[np.void]) -> None:
    def place_of(name: str) -> int:
        return min(bisect.bisect_left(names, name), len(names) - 1)

    for place, target in links.items():
        for _ in range(_MOST_LINKS_IN_A_ROW):
            found = place_of(target := plain_name(target))
            if names[found] != target:
                if not target or names[place_of(f"{target}/")].startswith(f"{target}/"):
                    rows["kind"][place] = Kind.LINK_TO_FOLDER
                break
            if found not in links:
                rows[place] = rows[found]
                break
            target = links[found]
