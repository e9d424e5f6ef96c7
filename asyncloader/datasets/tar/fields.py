"""A record's files to a sample's values. Nothing here unpickles, or quotes a file's content."""

import contextlib
import io
import json
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from zipfile import ZipFile

import numpy as np

from asyncloader.datasets.recipe import Steps
from asyncloader.datasets.tar.archive import too_large
from asyncloader.datasets.tar.compression import Inflater
from asyncloader.datasets.tar.records import Record
from asyncloader.media.images.formats import IMAGE_EXTENSIONS
from asyncloader.runtime.steps import Step, Where
from asyncloader.transforms.compose import steps_for_any_value
from asyncloader.transforms.image_types import ImageType
from asyncloader.transforms.pipeline import ImagePipeline

T = TypeVar("T")
Decoder = Callable[[bytes], Any]

IMAGES = ";".join([*(extension[1:] for extension in IMAGE_EXTENSIONS), "img", "image"])
_INTEGERS = "cls;cls2;class;count;index;inx;id"
_TEXTS = "txt;text;transcript;html;htm"
_WITHOUT_PICKLES = "that loads with allow_pickle=False"
_METADATA = {"__key__": "key", "__url__": "shard"}


def alternatives(field: str) -> list[str]:
    """The extensions that a field such as `"jpg;png"` accepts, best first."""
    return [name.strip().lstrip(".").lower() for name in field.split(";")]


class Field:
    """One value of a sample: the first of some extensions that it has, decoded and transformed."""

    def __init__(
        self,
        field: str,
        transform: Callable[[Any], Any] | None,
        decoders: Mapping[str, Decoder],
        *,
        fused: bool,
        max_bytes: int,
        image_type: ImageType | None = None,
    ) -> None:
        self._field = field
        self._decoders = {alternatives(name)[0]: decoder for name, decoder in decoders.items()}
        self._max_bytes = max_bytes
        self._has_users_decoder = self._has_other_files = False
        self._loaders = {name: self._loader(name) for name in alternatives(field)}
        self._pipeline = ImagePipeline(None, fused=False)
        self.steps: Steps
        """They take a record."""
        if field in _METADATA or self._has_other_files:
            load = operator.attrgetter(_METADATA[field]) if field in _METADATA else self._load
            decode = Step(load, Where.CPU, foreign=self._has_users_decoder)
            self.steps = decode, *steps_for_any_value(transform, image_type)
        else:
            self._pipeline = ImagePipeline(transform, fused=fused, image_type=image_type)
            self.steps = self._pipeline.steps(self._load)

    def _load(self, record: Record) -> Any:
        for extension, load in self._loaders.items():
            if (content := record.files.get(extension)) is not None:
                return load(content)
        raise ValueError(
            f"the sample has no file for the field {self._field!r}, only {list(record.files)}: "
            "choose among those with fields=, or if it should have more, pack the shard so that "
            "a sample's files are neighbours (tar --sort=name)"
        )

    def _loader(self, extension: str) -> Decoder:
        stem, _, suffix = extension.rpartition(".")
        decode = self._decoders.get(extension) or self._decoders.get(suffix)
        if decode is None:
            if suffix == "gz" and stem:
                load = self._loader(stem)
                return lambda content: load(_inflate(content, extension, self._max_bytes))
            if suffix in alternatives(IMAGES):
                return lambda content: self._pipeline.from_bytes(content)
        self._has_other_files = True
        self._has_users_decoder |= not isinstance(decode, _ClassNumber | None)
        return decode or (self._arrays if suffix == "npz" else _DECODERS.get(suffix, bytes))

    def _arrays(self, content: bytes) -> dict[str, Any]:
        size = _parsed(_unzipped_size, content, "an npz file")
        if size > self._max_bytes:
            raise too_large(self._field, size, self._max_bytes)
        return _parsed(_read_arrays, content, f"an npz file {_WITHOUT_PICKLES}")


def _inflate(content: bytes, name: str, limit: int) -> bytes:
    inflater, whole = Inflater(content), io.BytesIO()
    for step in inflater.feed(content):
        if whole.tell() + len(step) > limit:
            raise too_large(name, whole.tell() + len(step), limit)
        whole.write(step)
    inflater.finish()
    return whole.getvalue()


def _parsed(parse: Callable[[bytes], T], content: bytes, expected: str) -> T:
    """The parser's own error may quote the content, so it is neither shown nor chained."""
    with contextlib.suppress(Exception):
        return parse(content)
    raise ValueError(f"a file of {len(content):,} bytes is not {expected}")


def _text(content: bytes) -> str:
    return _parsed(lambda raw: raw.decode("utf-8-sig"), content, "UTF-8 text")


def _integer(content: bytes) -> int:
    expected = "an integer; for labels that are names, pass classes="
    return _parsed(lambda raw: int(raw.decode("utf-8-sig")), content, expected)


def _json(content: bytes) -> Any:
    return _parsed(json.loads, content, "valid JSON")


def _array(content: bytes) -> Any:
    return _parsed(_read_array, content, f"an npy file {_WITHOUT_PICKLES}")


def _read_array(content: bytes) -> Any:
    return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)


def _read_arrays(content: bytes) -> dict[str, Any]:
    with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as arrays:
        return dict(arrays)


def _unzipped_size(content: bytes) -> int:
    return sum(member.file_size for member in ZipFile(io.BytesIO(content)).infolist())


def class_decoders(classes: list[str]) -> dict[str, Decoder]:
    return dict.fromkeys(["cls", "class"], _ClassNumber(classes))


class _ClassNumber:
    """Decodes labels that are stored as a class's name or as its number."""

    def __init__(self, classes: list[str]) -> None:
        self._count = len(classes)
        self._numbers = {str(number): number for number in range(len(classes))}
        self._numbers |= {name: number for number, name in enumerate(classes)}

    def __call__(self, content: bytes) -> int:
        label = _text(content).strip()
        if label not in self._numbers:
            raise ValueError(f"the label is not among the {self._count} classes")
        return self._numbers[label]


_DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(alternatives(_INTEGERS), _integer),
    **dict.fromkeys(alternatives(_TEXTS), _text),
    **dict.fromkeys(["json", "jsn"], _json),
    "npy": _array,
}
