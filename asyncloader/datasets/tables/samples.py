"""The steps for a sample whose fields share one transform."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from asyncloader.collate.nesting import rebuild
from asyncloader.datasets.recipe import Steps
from asyncloader.datasets.tables.alignment import Alignment
from asyncloader.datasets.tables.contents import Contents, FieldFiles
from asyncloader.datasets.tables.decoding import (
    Transform,
    decoding_of,
    opened_image,
    transformed_alone,
    untransformed,
)
from asyncloader.datasets.tables.recipe import Part, note_for
from asyncloader.fields import Boxes, Field
from asyncloader.fields.base import Values
from asyncloader.media.images.jpeg import Jpeg
from asyncloader.media.images.webp_part import Webp
from asyncloader.runtime.notes import add_note
from asyncloader.runtime.steps import Step, Where
from asyncloader.transforms import Compose, Views
from asyncloader.transforms.compose import as_steps
from asyncloader.transforms.image_types import ImageType
from asyncloader.transforms.pipeline import Decoding, Kind, SamplePipeline

_KINDS = {"image": Kind.IMAGE, "mask": Kind.MASK, None: Kind.OTHER}


def sample_steps(
    contents: Contents,
    form: Mapping[Any, Field] | tuple[Field, ...],
    transform: Transform | None,
    fused: bool,
    image_type: ImageType | None,
) -> tuple[list[Part], Steps]:
    """Each field's part, and the steps from their values to a sample that is shaped like `form`."""
    fields, align = contents.fields, Alignment(contents.fields)
    has_pixels = any(field.kind for field in fields.values())
    kinds = {key: _kind_of(field, contents.data[key], has_pixels) for key, field in fields.items()}
    assemble: Callable[[list[Any]], Any] = (
        tuple if type(form) is tuple else functools.partial(rebuild, form)
    )
    declared = kinds if isinstance(form, Mapping) else tuple(kinds.values())
    pipeline = SamplePipeline(transform, declared, fused=fused, image_type=image_type)
    apart = _can_go_apart(pipeline, list(kinds.values()))
    leading = Compose(pipeline.leading.steps) if pipeline.leading.steps else None

    def part_of(key: Any) -> Part:
        field, data, kind = fields[key], contents.data[key], kinds[key]
        if not isinstance(data, FieldFiles):
            return Part(data.take, data.steps)
        if apart and field.kind == "image":
            part = transformed_alone(field, data, leading, pipeline.defers)
        elif isinstance(kind, Decoding):
            part = opened_image(data.files, pipeline.decoders[key], kind)
        else:
            part = untransformed(field, data)
        return part.named(key) if len(contents.files) > 1 else part

    parts = list(map(part_of, fields))
    if apart:
        marking = (Step(pipeline.marked, Where.INLINE),) if pipeline.later else ()
        return parts, (Step(assemble, Where.INLINE), *marking, *as_steps(pipeline.later))

    def transformed(values: list[Any]) -> Any:
        try:
            return pipeline.from_values(assemble(align(values)))
        except ValueError as error:
            for key in itertools.compress(fields, map(_is_damaged, values)):
                add_note(error, note_for(key))
            raise

    return parts, pipeline.steps(transformed)


def _is_damaged(value: Any) -> bool:
    """A JPEG or WebP is decoded among the transforms, whose errors do not say which one it was."""
    try:
        if isinstance(value, Jpeg | Webp):
            value.decode()
    except ValueError:
        return True
    return False


def _kind_of(field: Field, data: FieldFiles | Values, has_pixels: bool) -> Kind | Decoding:
    if isinstance(field, Boxes):
        return Kind.BOXES if has_pixels else Kind.OTHER
    if field.kind is None and isinstance(data, Values) and data.for_each_box:
        return Kind.BOX_LABELS
    if field.kind not in _KINDS:
        raise ValueError(f'a field\'s kind must be "image", "mask" or None, not {field.kind!r}')
    return decoding_of(field) or _KINDS[field.kind]


def _can_go_apart(pipeline: SamplePipeline, kinds: list[Kind | Decoding]) -> bool:
    """Whether no field shares a draw with another, so that an image can take the quickest way."""
    if Kind.MASK in kinds or Kind.BOXES in kinds:
        return False
    steps = pipeline.leading.steps
    images = sum(kind is Kind.IMAGE or isinstance(kind, Decoding) for kind in kinds)
    return not steps or (images == 1 and not any(isinstance(step, Views) for step in steps))
