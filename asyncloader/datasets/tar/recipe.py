"""How records become samples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from asyncloader.datasets.recipe import Recipe, Steps
from asyncloader.datasets.tables.decoding import Transform
from asyncloader.datasets.tar.fields import Decoder, PlainField, alternatives, is_image
from asyncloader.datasets.tar.records import Record
from asyncloader.runtime.sample import current_counters
from asyncloader.runtime.steps import Step, Where
from asyncloader.transforms.image_types import ImageType


class TarRecipe(Recipe):
    def __init__(self, steps: Steps, fingerprint: Callable[[], str]) -> None:
        self.steps = Step(_counted, Where.CPU), *steps
        self.fingerprint = fingerprint  # type: ignore[method-assign]

    def describe(self, record: Record) -> str:
        return f"{record.key!r} in {record.shard}"


def _counted(record: Record) -> Record:
    current_counters().bytes_read += record.size
    return record


def plain_steps(
    names: Sequence[str],
    is_bare: bool,
    decoders: Mapping[str, Decoder],
    max_bytes: int,
    transforms: tuple[Transform | None, Transform | None],
    fused: bool,
    image_type: ImageType | None,
) -> Steps:
    """For fields that are only names, of which the first two have a transform each."""
    fields = [PlainField(name, decoders, max_bytes) for name in names]
    images = [f for f, n in zip(fields, names, strict=True) if any(map(is_image, alternatives(n)))]
    for number, field in enumerate(images):
        # The first is the photo if the user decodes all the others.
        field.may_be_mask = number > 0 or any(other.gives_images for other in images[1:])
    each = [
        field.steps(transforms[n] if n < 2 else None, fused, None if n else image_type)
        for n, field in enumerate(fields)
    ]
    if is_bare:
        return each[0]

    def split(record: Record) -> list[Any]:
        return [record] * len(each)

    parts = [step.on_part(number) for number, steps in enumerate(each) for step in steps]
    return Step(split, Where.CPU), *parts, Step(tuple, Where.INLINE)
