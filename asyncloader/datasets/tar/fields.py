"""A record's files to a sample's values. Nothing here unpickles, or quotes a file's content."""

import contextlib
import functools
import io
import json
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from zipfile import ZipFile

import numpy as np

from asyncloader.datasets.recipe import Steps
from asyncloader.datasets.tar.archive import too_large
from asyncloader.datasets.tar.compression import Inflater
from asyncloader.datasets.tar.records import Record
from asyncloader.media.images.decode import decode_image
from asyncloader.media.images.formats import IMAGE_EXTENSIONS
from asyncloader.media.images.jpeg import JPEG_START
from asyncloader.media.images.pillow import open_with_pillow
from asyncloader.media.images.tiff_tags import TIFF_STARTS, Tag, Tags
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


def is_image(extension: str) -> bool:
    return extension.removesuffix(".gz").rpartition(".")[2] in alternatives(IMAGES)


def first_file(record: Record, field: str, extensions: Iterable[str]) -> tuple[str, bytes]:
    """The first of a field's `extensions` that the record has, and that file's content."""
    for extension in extensions:
        if (content := record.files.get(extension)) is not None:
            return extension, content
    raise ValueError(
        f"the sample has no file for the field {field!r}, only {list(record.files)}: "
        "choose among those with fields=, or if it should have more, pack the shard so that "
        "a sample's files are neighbours (tar --sort=name)"
    )


def _refuse_likely_mask(extension: str, content: bytes) -> None:
    """For an undeclared image beside another. As RGB, a mask would lose its numbers unnoticed."""
    if _stores_numbers(content):
        raise ValueError(
            f"the {extension!r} file has a palette or more than 8 bits of grey, as masks do, and "
            f"as RGB it would lose its numbers; say what it is in fields=, with "
            f"fields.Mask({extension!r}) or fields.Image({extension!r})"
        )


def _stores_numbers(image: bytes) -> bool:
    with contextlib.suppress(ValueError):  # decoding will say what is wrong with it
        if image.startswith(TIFF_STARTS):
            tags = Tags(image)
            return tags.channels == 1 and (tags.bits > 8 or Tag.PALETTE in tags)
        return not image.startswith(JPEG_START) and open_with_pillow(image).mode[0] in "PIF"
    return False


class PlainField:
    """A field that is only a name: the first of some extensions, decoded as that one suggests."""

    def __init__(self, name: str, decoders: Mapping[str, Decoder], max_bytes: int) -> None:
        self._name = name
        self._decoders = {alternatives(name)[0]: decoder for name, decoder in decoders.items()}
        self._max_bytes = max_bytes
        self._has_users_decoder = False
        self.gives_images = name not in _METADATA
        """Whether every alternative is an image that is left to us to decode."""
        self.may_be_mask = False
        self._loaders = {extension: self._loader(extension) for extension in alternatives(name)}

    def steps(
        self, transform: Callable[[Any], Any] | None, fused: bool, image_type: ImageType | None
    ) -> Steps:
        """They take a record."""
        if self.gives_images:
            pipeline = ImagePipeline(transform, fused=fused, image_type=image_type)
            return Step(self._load, Where.CPU), *pipeline.file_steps()
        load = operator.attrgetter(_METADATA[self._name]) if self._name in _METADATA else self._load
        decode = Step(load, Where.CPU, foreign=self._has_users_decoder)
        return decode, *steps_for_any_value(transform, image_type)

    def _load(self, record: Record) -> Any:
        extension, content = first_file(record, self._name, self._loaders)
        return self._loaders[extension](content)

    def _image(self, extension: str, content: bytes) -> Any:
        """Still the file, if the field's later steps decode it."""
        if self.may_be_mask:
            _refuse_likely_mask(extension, content)
        return content if self.gives_images else decode_image(content)

    def _loader(self, extension: str) -> Decoder:
        stem, _, suffix = extension.rpartition(".")
        decode = self._decoders.get(extension) or self._decoders.get(suffix)
        if decode is None:
            if suffix == "gz" and stem:
                load = self._loader(stem)
                return lambda content: load(inflate(content, extension, self._max_bytes))
            if is_image(suffix):
                return functools.partial(self._image, extension)
        self.gives_images = False
        self._has_users_decoder |= not isinstance(decode, ClassNumber | None)
        return decode or (self._arrays if suffix == "npz" else _DECODERS.get(suffix, bytes))

    def _arrays(self, content: bytes) -> dict[str, Any]:
        size = _parsed(_unzipped_size, content, "an npz file")
        if size > self._max_bytes:
            raise too_large(self._name, size, self._max_bytes)
        return _parsed(_read_arrays, content, f"an npz file {_WITHOUT_PICKLES}")


def inflate(content: bytes, name: str, limit: int) -> bytes:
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


def integer(content: bytes) -> int:
    try:
        return int(content)
    except ValueError:  # perhaps only for a byte-order mark
        pass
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


def is_structured(extension: str) -> bool:
    return _DECODERS.get(extension.rpartition(".")[2]) in (_json, _array)


def as_cell(extension: str, content: bytes) -> Any:
    """A file as a table's cell would hold it: JSON and arrays as Python's values, else as text."""
    if not is_structured(extension):
        return _text(content).strip()
    value = _DECODERS[extension.rpartition(".")[2]](content)
    return value.tolist() if isinstance(value, np.ndarray) else value


def class_decoders(classes: list[str]) -> dict[str, Decoder]:
    return dict.fromkeys(["cls", "class"], ClassNumber(classes))


class ClassNumber:
    """Decodes labels that are stored as a class's name or as its number."""

    def __init__(self, classes: list[Any]) -> None:
        self._count = len(classes)
        self._numbers = {str(number): number for number in range(len(classes))}
        self._numbers |= {str(name): number for number, name in enumerate(classes)}

    def __call__(self, content: bytes) -> int:
        label = _text(content).strip()
        if label not in self._numbers:
            raise ValueError(f"the label is not among the {self._count} classes")
        return self._numbers[label]


_DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(alternatives(_INTEGERS), integer),
    **dict.fromkeys(alternatives(_TEXTS), _text),
    **dict.fromkeys(["json", "jsn"], _json),
    "npy": _array,
}
