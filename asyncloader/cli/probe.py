"""A view of a dataset in which a bad file is a result rather than an error.

The loader gives up on a long run of errors, and keeps each one. Here it meets none.
"""

from collections.abc import Callable
from typing import Any

from asyncloader.cli.findings import Finding, Verdict
from asyncloader.cli.text import explain
from asyncloader.datasets.base import ReadyDataset
from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.tables.pairs import PairDataset
from asyncloader.datasets.tables.recipe import Part, TableRecipe
from asyncloader.runtime.steps import Step, Where
from asyncloader.storage import redact

_LONGEST_REASON = 200


class Probe(ReadyDataset[Any]):
    """Each sample is what `examine` makes of a file's bytes, or a `Finding` that names a fault."""

    def __init__(self, dataset: PairDataset, examine: Callable[[bytes], Any]) -> None:
        self._dataset = dataset
        self._files = dataset._contents.files[0]
        self._from_bytes = examine

    def __len__(self) -> int:
        return len(self._dataset)

    def _recipe(self, fused: bool) -> Recipe:
        files, steps = self._files, (Step(self._examine, Where.CPU),)
        part = Part(files.locate, steps, read=self._read, must_overlap=files.must_overlap)
        return TableRecipe(self._dataset._contents, self._dataset.reader, [part])

    async def _read(self, uri: str) -> bytes | Finding:
        try:
            return await self._files.read(uri)
        except (OSError, ValueError) as error:
            return _not_read(uri, error)

    def _examine(self, content: Any) -> Any:
        if isinstance(content, Finding):
            return content
        try:
            data = self._files.read_local(content) if isinstance(content, str) else content
        except (OSError, ValueError) as error:
            return _not_read(content, error)
        try:
            return self._from_bytes(data)
        except Exception as error:
            too_large = isinstance(error, MemoryError) or "max_pixels=" in str(error)
            verdict = Verdict.UNREADABLE if too_large else Verdict.DAMAGED
            return Finding(verdict, reason=explain(error)[:_LONGEST_REASON])


def _not_read(uri: str, error: Exception) -> Finding:
    # Without the file's name, a million rows share one reason.
    reason = getattr(error, "strerror", None) or str(error)
    reason = reason.removeprefix("cannot read ").removeprefix(redact(uri)).lstrip(": ")
    missing = isinstance(error, FileNotFoundError | NotADirectoryError)
    verdict = Verdict.MISSING if missing else Verdict.UNREADABLE
    return Finding(verdict, reason=reason[:_LONGEST_REASON])
