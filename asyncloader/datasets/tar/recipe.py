"""How records become samples."""

import operator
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
        self.steps = steps
        self.fingerprint = fingerprint  # type: ignore[method-assign]

    def describe(self, record: Record) -> str:
        return f"{record.key!r} in {record.shard}"


def field_by_field(fields: Sequence[Steps]) -> Steps:
    """From a record to a list with each field's value, given the steps that each takes from it.

    Their first steps run as one if they are ours, since each step shows in a thumbnail's time.
    """
    firsts = [_as_it_is if steps[0].foreign else steps[0].function for steps in fields]

    def split(record: Record) -> list[Any]:
        current_counters().bytes_read += record.size
        return [first(record) for first in firsts]

    def split_many(records: list[Record]) -> list[Any]:
        columns = [list(map(first, records)) for first in firsts]
        current_counters().bytes_read += sum(record.size for record in records)
        return list(map(list, zip(*columns, strict=True)))

    rests = (steps if steps[0].foreign else steps[1:] for steps in fields)
    later = [step.on_part(number) for number, steps in enumerate(rests) for step in steps]
    return Step(split, Where.CPU, for_many=split_many), *later


def _as_it_is(record: Record) -> Record:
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
    return *field_by_field(each), Step(operator.itemgetter(0) if is_bare else tuple, Where.INLINE)
