"""A batch of images that travels as bytes, and becomes normalised floats on its device."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from asyncloader.runtime.torch import imported_torch

finishes_on_device = ContextVar("asyncloader.finishes_on_device", default=False)
"""Whether the batch that is being collated may hold `ByteImages`."""


class Cover:
    """A part of the floats that is overwritten, as by `RandomErasing`."""

    __slots__ = ("part", "shape")

    def __init__(self, part: tuple[Any, ...], shape: tuple[int, ...]) -> None:
        self.part, self.shape = part, shape


@dataclass
class ByteImages:
    """A dataclass, so that its arrays are pinned and moved like any other in the batch."""

    pixels: Any
    """uint8 `(N, ..., H, W, C)`."""
    terms: Any
    """For each channel, or once for all: a divisor, or else a factor and an offset."""
    covers: list[Cover]
    cover_values: Any
    """Those of all the covers, one after another."""

    def floats_on_device(self, move: Callable[[Any], Any]) -> Any:
        """float32 `(N, ..., C, H, W)`, equal to the bit to what the CPU would have made."""
        torch, planes = imported_torch(), move(self.pixels).movedim(-1, -3)
        first, *offset = move(self.terms).T[..., None, None]
        out = torch.empty(planes.shape, dtype=torch.float32, device=planes.device)
        if offset:
            torch.mul(planes, first, out=out).add_(*offset)
        else:
            torch.div(planes, first, out=out)
        if self.covers:
            sizes = [math.prod(cover.shape) for cover in self.covers]
            for cover, values in zip(
                self.covers, move(self.cover_values).split(sizes), strict=True
            ):
                out[cover.part] = values.view(cover.shape)
        return out
