"""Declared fields: a record is loaded as a table's row is, with its files for cells."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from asyncloader import fields as F
from asyncloader.collate.nesting import rebuild
from asyncloader.datasets.recipe import Steps
from asyncloader.datasets.tables.contents import Contents, FieldFiles
from asyncloader.datasets.tables.decoding import Transform
from asyncloader.datasets.tables.files import Files
from asyncloader.datasets.tables.recipe import Part
from asyncloader.datasets.tables.samples import sample_steps
from asyncloader.datasets.tar.fields import (
    ClassNumber,
    PlainField,
    alternatives,
    as_cell,
    class_decoders,
    first_file,
    inflate,
    integer,
    is_image,
    is_structured,
)
from asyncloader.datasets.tar.recipe import field_by_field
from asyncloader.datasets.tar.records import Record
from asyncloader.fields.base import CellField, Values
from asyncloader.index import Cells, IndexFileError
from asyncloader.index.arrays import from_values
from asyncloader.index.cells import Places
from asyncloader.index.source import Origin
from asyncloader.runtime.steps import Step, Where
from asyncloader.transforms.image_types import ImageType
from asyncloader.transforms.paths import entries

Form = Mapping[Any, str | F.Field] | Sequence[str | F.Field]

_ONLY_ROW = np.zeros(1, np.intp)


def names_in(form: Form) -> list[str]:
    """What each field asks for, such as `"jpg;png"`."""
    fields = form.values() if isinstance(form, Mapping) else form
    return [name for field in fields for name in _names_of(field)]


def declared_classes(form: Form) -> Any:
    """As a table's `classes`."""
    named = {k: f.classes for k, f in entries(form) if isinstance(f, F.Label | F.Tags) if f.classes}
    return named if len(named) > 1 else next(iter(named.values()), None)


def declared_steps(
    form: Form,
    classes: list[Any] | None,
    max_bytes: int,
    transform: Transform | None,
    fused: bool,
    image_type: ImageType | None,
) -> Steps:
    """They take a record. `classes` are for the labels that have none of their own."""
    given = {key: f.source if type(f) is F.Column else f for key, f in entries(form)}
    fields = {key: _as_field(field) for key, field in given.items()}
    images = [given[key] for key, field in fields.items() if field.kind == "image"]
    if len(images) > 1 and (names := [name for name in images if isinstance(name, str)]):
        raise ValueError(
            f"beside another image, {names[-1]!r} could be a mask; say what it is in fields=, "
            f"with fields.Mask({names[-1]!r}) or fields.Image({names[-1]!r})"
        )
    has_boxes = any(isinstance(field, F.Boxes) for field in fields.values())

    def data_of(field: F.Field, is_only_named: bool) -> FieldFiles | Values:
        if not isinstance(field, CellField):
            return FieldFiles(_Members(field, max_bytes))
        if is_only_named:
            plain = PlainField(field.source, class_decoders(classes) if classes else {}, max_bytes)
            return _Loaded(plain.steps(None, False, None))
        if isinstance(field, F.Label):
            return _labels(field.source, field.classes or classes, has_boxes)
        if isinstance(field, F.Tags) and field.classes is None:
            raise ValueError(f"{field!r} needs classes=, since shards do not record them")
        return _Loaded((Step(functools.partial(_converted, field), Where.CPU),))

    data = {key: data_of(field, isinstance(given[key], str)) for key, field in fields.items()}
    like = dict(form) if isinstance(form, Mapping) else form if isinstance(form, tuple) else ()
    shape = rebuild(like, list(fields.values()))
    parts, finish = sample_steps(Contents(0, fields, data), shape, transform, fused, image_type)

    return *field_by_field(list(map(_steps_of, fields.values(), parts))), *finish


def _steps_of(field: F.Field, part: Part) -> Steps:
    """A record is its own item, except for a clip."""
    if isinstance(field, F.Video):
        return Step(lambda record: part.take(cast(Any, [record]))[0], Where.CPU), *part.steps
    return (Step(part.read_local, Where.CPU), *part.steps) if part.read_local else part.steps


def _names_of(field: str | F.Field) -> list[str]:
    if isinstance(field, str):
        return [field]
    if not isinstance(field, F.Field):
        raise TypeError(
            f'fields must hold extensions, or fields such as fields.Mask("seg.png"), not {field!r}'
        )
    names: list[Any] = field.columns if isinstance(field, CellField) else [field.source]
    if not all(isinstance(name, str) and "{" not in name for name in names):
        raise ValueError(f'in shards a field names an extension, such as "png", unlike {field!r}')
    if isinstance(field, F.Video) and (field.start, field.end) != (None, None):
        raise ValueError(f"{field!r} cannot have a start or an end, since shards have no columns")
    return names


def _as_field(field: str | F.Field) -> F.Field:
    if not isinstance(field, str):
        return field
    are_images = set(map(is_image, alternatives(field)))
    if len(are_images) > 1:
        raise ValueError(f"the field {field!r} may or may not be an image; declare what it is")
    return F.Image(field) if are_images == {True} else F.Column(field)


class _Members(Files):
    """One field's file in each record. Records stand in for rows, and are their own items."""

    def __init__(self, field: F.Field, max_bytes: int) -> None:
        self._name, self._extensions = field.source, alternatives(field.source)
        self._inflates = isinstance(field, F.Image | F.Mask)
        self._max_bytes = max_bytes

    def locate(self, rows: Any) -> Any:
        return rows

    def must_overlap(self, items: Sequence[Record]) -> bool:
        return False

    def read_local(self, item: Record) -> bytes:
        extension, content = first_file(item, self._name, self._extensions)
        if self._inflates and extension.endswith(".gz"):
            return inflate(content, extension, self._max_bytes)
        return content

    async def read(self, item: Record) -> bytes:
        return self.read_local(item)

    def describe(self, row: int) -> str:
        return ""

    def identities(self, rows: Any) -> list[Any]:
        return []


class _Loaded(Values):
    """Values that `steps` make of each record."""

    def __init__(self, steps: Steps, for_each_box: bool = False) -> None:
        self.steps, self.for_each_box = steps, for_each_box

    def take(self, rows: Any) -> Any:
        return rows


def _labels(name: str, classes: list[Any] | None, has_boxes: bool) -> Values:
    """Unlike a table's, they cannot be numbered by the names that occur."""
    extensions = alternatives(name)
    structured = set(filter(is_structured, extensions))
    number: Callable[[bytes], int] = ClassNumber(classes) if classes else integer

    def load(record: Record) -> Any:
        extension, content = first_file(record, name, extensions)
        if extension not in structured:
            return number(content)
        if isinstance(cell := as_cell(extension, content), list):
            return np.array([number(str(label).encode()) for label in cell], np.int64)
        return number(str(cell).encode())

    return _Loaded((Step(load, Where.CPU),), for_each_box=has_boxes and bool(structured))


class _Cell(Cells):
    def error(self, row: int, problem: str) -> IndexFileError:
        """As everywhere in shards, it does not quote the file."""
        return IndexFileError(problem.replace("{cell}", f"a value in the {self.name!r} file", 1))


def _converted(field: CellField, record: Record) -> Any:
    cells = []
    for name in map(str, field.columns):
        extension, content = first_file(record, name, alternatives(name))
        value, places = as_cell(extension, content), Places([Origin(extension)], [range(1, 2)])
        cells.append(_Cell([from_values([value])], places, name=extension))
    return field.convert(cells).take(_ONLY_ROW)[0]
