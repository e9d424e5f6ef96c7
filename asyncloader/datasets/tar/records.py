"""A shard's bytes to records: the files of each sample, not yet decoded."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from asyncloader.datasets.tar.archive import Archive, too_large
from asyncloader.datasets.tar.compression import Inflater

_HEADER_BYTES = 512  # counted, so that empty files cannot make a sample without end


@dataclass(slots=True)
class Record:
    """One sample as it is stored."""

    shard: str = field(compare=False)
    """The shard's URI without its secrets. A record is the same wherever its shard has moved."""

    key: str

    files: dict[str, bytes | None] = field(repr=False)
    """Contents by extension; None for files that no field asks for."""

    size: int = field(default=0, repr=False)


class RecordParser:
    """Groups neighbouring files whose names differ only after the first dot."""

    def __init__(self, shard: str, extensions: frozenset[str], max_sample_bytes: int) -> None:
        self._shard = shard
        self._extensions = extensions
        self._max_sample_bytes = max_sample_bytes
        self._inflater: Inflater | None = None
        self._archive = Archive(max_sample_bytes)
        self._record: Record | None = None

    def feed(self, data: bytes, last: bool) -> Iterator[list[Record]]:
        """The records that `data` completes, a bounded step of work at a time.

        The first `data` must be long enough to tell its compression.
        """
        self._inflater = self._inflater or Inflater(data)
        records: list[Record] = []
        try:
            for step in self._inflater.feed(data):
                self._group(step, records)
                yield records
                records = []
            if last:
                self._inflater.finish()
                self._archive.finish()
                yield [self._record] if self._record else []
        except ValueError as error:
            yield records  # so that what comes before the damage does not depend on timing
            raise ValueError(f"cannot read the shard {self._shard}: {error}") from None

    def _group(self, data: bytes, records: list[Record]) -> None:
        for name, content in self._archive.feed(data):
            base = name.rfind("/") + 1
            dot = name.find(".", base)
            # As in webdataset, no sample has files like README, .DS_Store, ._1.jpg or __meta__/a.b
            if dot <= base or (name[:2] == "__" and _is_metadata(name)):
                continue
            key, extension = name[:dot], name[dot + 1 :].lower()
            record = self._record
            if record is None or record.key != key:
                if record is not None:
                    records.append(record)
                record = self._record = Record(self._shard, key, {})
            elif extension in record.files:
                raise ValueError(f"it holds {name!r} twice in a row")
            if extension not in self._extensions:
                content = None
            elif content is None:
                raise ValueError(
                    f"{name!r} is a link or a special file; "
                    "pack the shard with tar's --dereference --hard-dereference"
                )
            record.files[extension] = content
            record.size += _HEADER_BYTES + len(extension) + len(content or b"")
            if record.size > self._max_sample_bytes:
                raise too_large(key, record.size, self._max_sample_bytes)


def _is_metadata(name: str) -> bool:
    return name.partition("/")[0].endswith("__")
