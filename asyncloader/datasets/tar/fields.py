"""A record's files to a sample's values. Nothing here unpickles, or quotes a file's content."""

import contextlib
import io
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from zipfile import ZipFile

import numpy as np

from asyncloader.datasets.tar.archive import too_large
from asyncloader.datasets.tar.compression import Inflater
from asyncloader.datasets.tar.records import Record
from asyncloader.media.images.formats import IMAGE_EXTENSIONS
from asyncloader.runtime.awaitables import then
from asyncloader.transforms.compose import for_any_value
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
        self._transform = transform
        self._transform_any = transform and for_any_value(transform, image_type)
        self._image_type = image_type
        self._decoders = {alternatives(name)[0]: decoder for name, decoder in decoders.items()}
        self._fused = fused
        self._max_bytes = max_bytes
        self._attribute = _METADATA.get(field)
        self._loaders = {name: self._loader(name) for name in alternatives(field)}

    def load(self, record: Record) -> Any:
        """The value, or a coroutine for it if the user's code is async."""
        if self._attribute:
            return self._transformed(getattr(record, self._attribute))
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
                pipeline = ImagePipeline(
                    self._transform, fused=self._fused, image_type=self._image_type
                )
                return pipeline.with_later(pipeline.from_bytes)
            decode = self._arrays if suffix == "npz" else _DECODERS.get(suffix, bytes)
        if self._transform is None:
            return decode
        return lambda content: then(decode(content), self._transformed)

    def _transformed(self, value: Any) -> Any:
        return value if self._transform_any is None else self._transform_any(value)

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
    """Decoders for labels that are stored as a class's name or as its number."""
    numbers = {name: number for number, name in enumerate(classes)}
    numbers = {str(number): number for number in range(len(classes))} | numbers

    def decode(content: bytes) -> int:
        label = _text(content).strip()
        if label not in numbers:
            raise ValueError(f"the label is not among the {len(classes)} classes")
        return numbers[label]

    return {"cls": decode, "class": decode}


_DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(alternatives(_INTEGERS), _integer),
    **dict.fromkeys(alternatives(_TEXTS), _text),
    **dict.fromkeys(["json", "jsn"], _json),
    "npy": _array,
}
