"""A source as a table whose fields examine its files, so that a bad file is a result.

The loader gives up on a long run of errors, and keeps each one. Here it meets none.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from asyncloader import Subset, TableDataset
from asyncloader import fields as F
from asyncloader.cli.findings import Finding, Verdict
from asyncloader.cli.text import explain
from asyncloader.datasets.tables.contents import Contents, FieldFiles
from asyncloader.datasets.tables.files import Files
from asyncloader.datasets.tables.stored_files import blocks_in
from asyncloader.index import IndexFileError, Rows
from asyncloader.samplers.blocks import Blocks
from asyncloader.storage import redact

if TYPE_CHECKING:
    from asyncloader.cli.source import Source

Examine = Callable[[bytes], Any]

_LONGEST_REASON = 200


def examined(source: "Source", image: Examine, mask: Examine) -> Any:
    """A dataset with a tuple for each sample: what became of its image, and of its mask if any."""
    table = _ExaminedTable(source, [image, mask])
    return table if source.samples is None else Subset(table, source.samples.firsts)


class _Examined(F.Field):
    """Gives what `examine` makes of a file, or a `Finding` that names a fault."""

    def __init__(self, examine: Examine) -> None:
        super().__init__(0)
        self._examine = examine

    def decode(self, data: bytes | Finding) -> Any:
        return data if isinstance(data, Finding) else examine_file(self._examine, data)


def examine_file(examine: Examine, data: bytes) -> Any:
    try:
        return examine(data)
    except Exception as error:
        too_large = isinstance(error, MemoryError) or "max_pixels=" in str(error)
        verdict = Verdict.UNREADABLE if too_large else Verdict.DAMAGED
        return Finding(verdict, reason=explain(error)[:_LONGEST_REASON])


class _ExaminedTable(TableDataset):
    """Shares the files that the source has found, rather than read its table again."""

    def __init__(self, source: "Source", examiners: Sequence[Examine]) -> None:
        self._files = source.files()
        self._form = tuple(map(_Examined, examiners[: len(self._files)]))
        data = dict(enumerate(FieldFiles(_Forgiving(files)) for files in self._files))
        contents = Contents(len(source.dataset), dict(enumerate(self._form)), data)
        self._set_up(contents, source.dataset.reader, None, None)

    def _blocks(self) -> Blocks | None:
        return blocks_in(self._files)


class _Forgiving(Files):
    """Gives a `Finding` for a file that cannot be read."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def locate(self, rows: Rows) -> Sequence[Any]:
        return self._files.locate(rows)

    def must_overlap(self, items: Sequence[Any]) -> bool:
        return self._files.must_overlap(items)

    def read_local(self, item: Any) -> Any:
        try:
            return self._files.read_local(item)
        except (OSError, ValueError) as error:
            return not_read(item, error)

    async def read(self, item: Any) -> Any:
        try:
            return await self._files.read(item)
        except (OSError, ValueError) as error:
            return not_read(item, error)

    def describe(self, row: int) -> str:
        return self._files.describe(row)

    def identities(self, rows: Rows) -> list[Any]:
        return self._files.identities(rows)


def not_read(item: Any, error: Exception) -> Finding:
    # Without the file's name or its row, a million rows share one reason.
    reason = getattr(error, "strerror", None) or str(error)
    if isinstance(error, IndexFileError):
        reason = reason.partition(", row ")[2].partition(": ")[2] or reason
        verdict = Verdict.MISSING if reason.endswith("is empty") else Verdict.DAMAGED
    else:
        reason = reason.removeprefix("cannot read ").removeprefix(redact(str(item))).lstrip(": ")
        missing = isinstance(error, FileNotFoundError | NotADirectoryError)
        verdict = Verdict.MISSING if missing else Verdict.UNREADABLE
    return Finding(verdict, reason=reason[:_LONGEST_REASON])
