"""What was found in each sample, in about thirty bytes a row."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncloader.media.orientation import UPRIGHT, Orientation


class Verdict(enum.IntEnum):
    GOOD = 0
    MISSING = 1
    UNREADABLE = 2
    DAMAGED = 3
    DUPLICATE = 4
    MISMATCHED = 5

    @property
    def word(self) -> str:
        return self.name.lower()


FAULTS = list(Verdict)[1:]


class Finding(NamedTuple):
    verdict: Verdict
    height: int = 0
    width: int = 0
    digest: bytes = b""
    reason: str = ""
    turn: Orientation = UPRIGHT


class Entry(NamedTuple):
    index: int  # type: ignore[assignment]
    line: int | None
    path: str
    label: Any
    """A class's name, a number, a list of those for several columns, or None."""


class Findings:
    """A column for each field of a `Finding`, filled in the order of the rows."""

    def __init__(self, rows: int) -> None:
        self.verdicts = self._of_images = np.zeros(rows, np.uint8)
        self.heights = np.zeros(rows, np.uint32)
        self.widths = np.zeros(rows, np.uint32)
        self.details = np.zeros(rows, np.int64)
        """For a duplicate, the row that it repeats; for another fault, its reason's number."""
        self._digests = np.zeros(rows, "S16")
        self._reasons = {"": 0}
        self._filled = 0

    def extend(self, batch: Sequence[Finding]) -> int:
        """Add the next rows, and return how many of them are faulty."""
        rows = slice(self._filled, self._filled + len(batch))
        if rows.stop > len(self.verdicts):
            self._resize(2 * rows.stop)
        verdicts, heights, widths, digests, reasons, _ = zip(*batch, strict=True)
        self.verdicts[rows], self.heights[rows], self.widths[rows] = verdicts, heights, widths
        self._digests[rows] = digests
        known = self._reasons
        self.details[rows] = [known.setdefault(reason, len(known)) for reason in reasons]
        self._filled = rows.stop
        return int(np.count_nonzero(self.verdicts[rows]))

    def finish(self) -> None:
        """No more rows will come. How many shards have is not known before that."""
        self._resize(self._filled)

    def _resize(self, rows: int) -> None:
        for column in self.verdicts, self.heights, self.widths, self.details, self._digests:
            column.resize(rows, refcheck=False)

    def mark_duplicates(self) -> None:
        """Of good files with the same bytes, all but the first become duplicates."""
        rows = np.flatnonzero(self.verdicts == Verdict.GOOD)
        rows = rows[np.argsort(self._digests[rows], kind="stable")]
        digests = self._digests[rows]
        repeats = np.flatnonzero(digests[1:] == digests[:-1]) + 1
        self.verdicts[rows[repeats]] = Verdict.DUPLICATE
        self.details[rows[repeats]] = rows[np.searchsorted(digests, digests[repeats])]

    def spread(self, samples: NDArray[Any], firsts: NDArray[np.intp]) -> None:
        """What was found in samples becomes that of their rows, given the sample of each row."""
        repeats = self.verdicts == Verdict.DUPLICATE
        self.details[repeats] = firsts[self.details[repeats]]
        self.verdicts, self.details = self.verdicts[samples], self.details[samples]

    def mark_mismatched(self, reasons: Mapping[int, str]) -> None:
        for row, reason in reasons.items():
            self.verdicts[row] = Verdict.MISMATCHED
            self.details[row] = self._reasons.setdefault(reason, len(self._reasons))

    def reasons(self) -> list[str]:
        return list(self._reasons)

    def rows(self, *verdicts: Verdict) -> NDArray[np.intp]:
        return np.flatnonzero(np.isin(self.verdicts, verdicts))

    def count(self, verdict: Verdict) -> int:
        return int(np.count_nonzero(self.verdicts == verdict))

    def sizes(self, most_common: int) -> dict[str, Any] | None:
        """The good images' sizes in pixels, as they come out after any EXIF turn."""
        good = self._of_images == Verdict.GOOD
        if not good.any():
            return None
        widths, heights = self.widths[good], self.heights[good]
        sizes, counts = np.unique(widths.astype(np.uint64) << 32 | heights, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:most_common]
        return {
            "width": _spread(widths),
            "height": _spread(heights),
            "distinct": len(sizes),
            "commonest": [
                {"width": size >> 32, "height": size & 0xFFFFFFFF, "count": count}
                for size, count in zip(
                    sizes[commonest].tolist(), counts[commonest].tolist(), strict=True
                )
            ],
        }


def tag_separator(classes: Sequence[Any]) -> str | None:
    """The mark between their words, if the classes seem to be combinations of a few tags.

    Names such as "golden retriever" bring new words, and those such as "red car" are equally long.
    """
    for mark in ",;| ":
        parts = [[word.strip() for word in str(name).split(mark)] for name in classes]
        words = {word for some in parts for word in some}
        if len(words) < len(classes) and len(set(map(len, parts))) > 1:
            return mark
    return None


def _spread(values: NDArray[np.uint32]) -> dict[str, int]:
    least, median, most = np.percentile(values, [0, 50, 100], method="lower").tolist()
    return {"min": least, "median": median, "max": most}
