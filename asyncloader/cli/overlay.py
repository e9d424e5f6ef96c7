"""Drawing a mask and boxes over a thumbnail."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from asyncloader.cli.grid import Colour, Lettering

# Far apart from each other, and bright enough to carry black letters.
_PALETTE = (
    (255, 214, 10),
    (0, 209, 255),
    (255, 122, 217),
    (94, 232, 92),
    (255, 149, 41),
    (176, 143, 255),
    (0, 230, 184),
    (255, 190, 170),
    (92, 156, 255),
    (200, 255, 80),
)
WHITE, FAULTY = (255, 255, 255), (255, 45, 45)
_TINT = 0.45
_GOLDEN_TURN = 0.618034
_TAG_HEIGHT, _TAG_MARGIN = 15, 3


def colour_of(number: int) -> Colour:
    if 0 <= number < len(_PALETTE):
        return _PALETTE[number]
    red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.5 + number % 3 / 5, 1)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw_mask(picture: Image.Image, mask: NDArray[Any]) -> tuple[Image.Image, dict[Any, Colour]]:
    """Each region but those of 0 tinted and outlined, and the colour of each value."""
    rows, columns = (
        ((np.arange(shown) + 0.5) * full / shown).astype(int)
        for shown, full in zip((picture.height, picture.width), mask.shape, strict=True)
    )
    values, places = np.unique(small := mask[np.ix_(rows, columns)], return_inverse=True)
    # 255 is the usual mark for unlabelled pixels, and a black and white mask's foreground.
    colours = {v: WHITE if v == 255 else colour_of(int(v) - 1) for v in values.tolist()}
    around = np.pad(small, 1, "edge")
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    is_edge = np.logical_or.reduce([small != neighbour for neighbour in neighbours])
    cover = (np.where(is_edge, 1, _TINT) * (small != 0))[..., None]
    paint = np.array(list(colours.values()))[places.reshape(small.shape)]
    mixed = np.asarray(picture) * (1 - cover) + paint * cover
    colours.pop(0, None)
    return Image.fromarray(mixed.round().astype(np.uint8)), colours


def draw_boxes(
    picture: Image.Image, boxes: Sequence[tuple[Sequence[float], Colour, str]], lettering: Lettering
) -> None:
    """Each box has its corners on the picture, a colour and a name. All stay within the picture."""
    pen, (width, height) = ImageDraw.Draw(picture), picture.size
    fitted = []
    for corners, colour, name in boxes:
        left, right = sorted(round(min(max(x, 0), width - 1)) for x in corners[0::2])
        top, bottom = sorted(round(min(max(y, 0), height - 1)) for y in corners[1::2])
        pen.rectangle((left - 1, top - 1, right + 1, bottom + 1), outline="black")
        pen.rectangle((left, top, right, bottom), outline=colour, width=2)
        fitted.append((left, top, colour, lettering.fitted(name, width - 2 * _TAG_MARGIN)))
    tags: list[tuple[int, int, int]] = []
    for left, top, colour, name in fitted:
        length = round(lettering.font.getlength(name)) + 2 * _TAG_MARGIN
        left = max(min(left, width - length), 0)
        top -= _TAG_HEIGHT * (top >= _TAG_HEIGHT)
        # In a crowd, the legend tells the others by their colour.
        if name and not any(
            left < x + other and x < left + length and abs(y - top) < _TAG_HEIGHT
            for x, y, other in tags
        ):
            tags.append((left, top, length))
            pen.rectangle((left, top, left + length - 1, top + _TAG_HEIGHT - 1), colour)
            middle = left + _TAG_MARGIN, top + _TAG_HEIGHT / 2
            pen.text(middle, name, "black", lettering.font, anchor="lm")
