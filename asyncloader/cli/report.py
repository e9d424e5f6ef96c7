"""A check's outcome, for people and as JSON."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from asyncloader.cli.arguments import as_flags
from asyncloader.cli.cleaning import Cleaned
from asyncloader.cli.findings import FAULTS, Entry, Findings, Verdict, tag_separator
from asyncloader.cli.shards import Shards
from asyncloader.cli.source import Source, in_pieces
from asyncloader.cli.text import counted, printable
from asyncloader.index import Rows

_SIZES_LISTED = 5


class Report:
    def __init__(self, source: Source | Shards, findings: Findings) -> None:
        self._source = source
        self._findings = findings
        self.cleaned: Cleaned | None = None
        kinds = [kind for kind in Verdict if source.is_annotated or kind != Verdict.MISMATCHED]
        self._counts = {verdict: findings.count(verdict) for verdict in kinds}
        self.fault_count = len(source) - self._counts[Verdict.GOOD]

    def json(self) -> Iterator[str]:
        """Lines that make up one JSON object. The faults, which may be millions, are never held."""
        summary = {
            "source": self._source.name,
            "samples": len(self._source),
            "counts": {verdict.word: count for verdict, count in self._counts.items()},
            "classes": self._classes(),
            "sizes": self._findings.sizes(_SIZES_LISTED),
            "cleaned": self.cleaned and self.cleaned._asdict(),
        }
        yield json.dumps(summary)[:-1] + ', "faults": ['
        for number, (kind, entry, cause) in enumerate(
            self._faults(self._findings.rows(*FAULTS)), 1
        ):
            detail = {"same_as": cause._asdict()} if isinstance(cause, Entry) else {"reason": cause}
            fault = {"kind": kind, **entry._asdict(), **detail}
            yield json.dumps(fault) + ("," if number < self.fault_count else "")
        yield "]}"

    def text(self, limit: int | None) -> Iterator[str]:
        """At most `limit` lines for each kind of fault, and for the classes."""
        for verdict in FAULTS:
            if count := self._counts.get(verdict):
                yield f"{verdict.word.capitalize()} ({count:,})"
                for _, entry, cause in self._faults(self._findings.rows(verdict)[:limit]):
                    yield printable(f"  {self._source.place(entry)}: {self._cause(entry, cause)}")
                yield from _left_out(count, limit)
        if classes := self._classes():
            yield from _class_lines(classes, limit)
        if sizes := self._findings.sizes(_SIZES_LISTED):
            yield from _size_lines(sizes)
        faults = [
            f"{self._counts[kind]:,} {kind.word}" for kind in FAULTS if self._counts.get(kind)
        ]
        outcome = ", ".join([f"{self._counts[Verdict.GOOD]:,} good", *faults]) if faults else ""
        size = counted(len(self._source), "sample")
        if samples := self._source.samples:
            images, rows = len(samples.firsts), len(samples.of_rows)
            size = f"{counted(images, 'image')} in {counted(rows, 'row')}"
        if isinstance(self._source, Shards):
            size += f" in {counted(len(self._source.uris), 'shard')}"
            if unread := printable(", ".join(self._source.unread_extensions())):
                hint = "" if self._source.is_annotated else " For a mask, pass --mask-column."
                yield f"Not checked: the samples' {unread} files.{hint}"
        yield f"{printable(self._source.name)}: {size}, {outcome or 'no faults'}"
        if self.cleaned:
            yield from self._cleaned_lines(self.cleaned)

    def _cleaned_lines(self, cleaned: Cleaned) -> Iterator[str]:
        yield f"Wrote {printable(cleaned.file)}: {counted(cleaned.rows, 'row')}"
        if self._counts[Verdict.UNREADABLE]:
            yield "The unreadable files are left out too, though they may be readable later."
        if "img_dir" in cleaned.needs:
            yield f"Open it with img_dir={cleaned.needs['img_dir']!r}."
        if "classes" in cleaned.needs:
            yield "Open it with classes= set to the original's, or its labels may change."

    def _cause(self, entry: Entry, cause: Entry | str) -> str:
        if isinstance(cause, str):
            return cause
        words = f"same bytes as {self._source.place(cause)}"
        if cause.label != entry.label:
            words += f", but labelled {entry.label}, not {cause.label}"
        return words

    def _faults(self, rows: Rows) -> Iterator[tuple[str, Entry, Entry | str]]:
        """Each row's kind of fault, its entry, and a reason or the entry that it repeats."""
        findings, reasons = self._findings, list(map(as_flags, self._findings.reasons()))
        words = [verdict.word for verdict in Verdict]
        for some in in_pieces(rows):
            verdicts, details = findings.verdicts[some], findings.details[some]
            originals = iter(self._source.entries(details[verdicts == Verdict.DUPLICATE]))
            for entry, verdict, detail in zip(
                self._source.entries(some), verdicts.tolist(), details.tolist(), strict=True
            ):
                repeats = verdict == Verdict.DUPLICATE
                yield words[verdict], entry, next(originals) if repeats else reasons[detail]

    def _classes(self) -> list[dict[str, Any]] | None:
        if (categories := self._source.categories()) is None:
            return None
        names, numbers = categories
        totals = np.bincount(numbers[numbers >= 0], minlength=len(names)).tolist()
        kept = numbers[(numbers >= 0) & (self._findings.verdicts == Verdict.GOOD)]
        goods = np.bincount(kept, minlength=len(names)).tolist()
        return [
            {"name": name, "samples": total, "good": good}
            for name, total, good in zip(names, totals, goods, strict=True)
        ]


def _left_out(count: int, limit: int | None, which: str = "") -> Iterator[str]:
    if limit is not None and count > limit:
        yield f"  ... and {count - limit:,} more{which}; --all lists them"
    yield ""


def _class_lines(classes: list[dict[str, Any]], limit: int | None) -> Iterator[str]:
    """Largest first. A long list loses its middle, since both ends tell of imbalance."""
    ranked = sorted(classes, key=lambda entry: -entry["good"])
    if limit is not None and len(ranked) > limit:
        ranked = ranked[: limit // 2] + ranked[-limit // 2 :]
    width = max(len("good"), len(f"{max(entry['samples'] for entry in classes):,}"))
    yield f"Classes ({len(classes):,})"
    yield f"  {'good':>{width}}  {'bad':>{width}}"
    for entry in ranked:
        good, bad = entry["good"], entry["samples"] - entry["good"]
        yield f"  {good:>{width},}  {bad:>{width},}  {printable(entry['name'])}"
    yield from _left_out(len(classes), limit, " of middling size")
    if mark := tag_separator([entry["name"] for entry in classes]):
        yield "These classes look like combinations of tags. If a sample has several labels, use"
        yield f"TableDataset with fields.Tags(column, separator={mark!r})."
        yield ""


def _size_lines(sizes: dict[str, Any]) -> Iterator[str]:
    yield f"Image sizes ({sizes['distinct']:,})"
    for side in "width", "height":
        yield "  {:<9}  {min} to {max}, median {median}".format(side, **sizes[side])
    commonest = ["{width}x{height} ({count:,})".format(**size) for size in sizes["commonest"]]
    yield f"  commonest  {', '.join(commonest[:3])}"
    yield ""
