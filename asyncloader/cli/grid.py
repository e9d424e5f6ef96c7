"""Drawing pictures with captions in a grid."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from asyncloader.cli.text import printable

_USUAL_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_FONT_SIZE, _LINE, _GAP = 13, 18, 10
_LONGEST_CAPTION = 200
_PAPER, _MOUNT, _INK, _FAINT, _ALARM = "#ffffff", "#eeeeee", "#111111", "#666666", "#b3261e"
_SWATCH, _MOST_IN_LEGEND = 12, 60

Colour = tuple[int, int, int]


class Tile(NamedTuple):
    picture: Image.Image | str
    """An image that fits the tile, or a word for why there is none."""
    label: str
    name: str
    fault: str = ""
    """What is wrong with the picture's mask or boxes."""


class Lettering:
    """Sets one line of text. What the font cannot draw is spelled out, rather than left a box."""

    def __init__(self, font_file: str | None) -> None:
        self.font = _open_font(font_file)
        self._no_glyph = self._shape("\uffff")
        self._has_glyph: dict[str, bool] = {}

    @property
    def lacked_letters(self) -> bool:
        return not all(self._has_glyph.values())

    def fitted(self, text: str, width: int, *, keep_end: bool = False) -> str:
        letters = text[-_LONGEST_CAPTION:] if keep_end else text[:_LONGEST_CAPTION]
        shown = printable(letters, self._can_show)
        while letters and self.font.getlength(shown) > width:
            letters = letters[1:] if keep_end else letters[:-1]
            shown = printable(letters, self._can_show)
            shown = f"...{shown}" if keep_end else f"{shown}..."
        return shown

    def _can_show(self, letter: str) -> bool:
        if letter not in self._has_glyph:
            self._has_glyph[letter] = self._shape(letter) != self._no_glyph
        return self._has_glyph[letter]

    def _shape(self, letter: str) -> tuple[object, ...]:
        return self.font.getlength(letter), bytes(self.font.getmask(letter))


def _open_font(file: str | None) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    if file:
        try:
            return ImageFont.truetype(file, _FONT_SIZE)
        except OSError as error:
            raise ValueError(f"--font {file} cannot be opened as a font: {error}") from None
    for name in _USUAL_FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, _FONT_SIZE)
    return ImageFont.load_default(_FONT_SIZE)


def draw_grid(tiles: Sequence[Tile], side: int, lettering: Lettering) -> Image.Image:
    columns = math.ceil(math.sqrt(len(tiles)))
    rows = math.ceil(len(tiles) / columns)
    labelled = any(tile.label for tile in tiles)
    across, down = side + _GAP, side + (1 + labelled) * _LINE + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, rows * down + _GAP), _PAPER)
    pen = ImageDraw.Draw(sheet)
    write = functools.partial(pen.text, font=lettering.font)
    for number, (picture, label, name, fault) in enumerate(tiles):
        left, top = _GAP + number % columns * across, _GAP + number // columns * down
        pen.rectangle((left, top, left + side - 1, top + side - 1), _MOUNT)
        if isinstance(picture, str):
            write((left + side / 2, top + side / 2), picture, _ALARM, anchor="mm")
        else:
            corner = left + (side - picture.width) // 2, top + (side - picture.height) // 2
            sheet.paste(picture, corner)
        if fault:
            pen.rectangle((left, top + side - _LINE, left + side - 1, top + side - 1), _ALARM)
            middle = left + side / 2, top + side - _LINE / 2
            write(middle, lettering.fitted(fault, side), _PAPER, anchor="mm")
        top += side + 2
        write((left, top), lettering.fitted(label, side), _INK)
        write((left, top + labelled * _LINE), lettering.fitted(name, side, keep_end=True), _FAINT)
    return sheet


def with_legend(
    sheet: Image.Image, entries: Sequence[tuple[str, Colour]], lettering: Lettering
) -> Image.Image:
    """The sheet with lines of named colours below it."""
    if not entries:
        return sheet
    shown: list[tuple[str, Colour | None]] = list(entries[:_MOST_IN_LEGEND])
    if more := len(entries) - len(shown):
        shown.append((f"and {more:,} more", None))
    left, top, placed = _GAP, sheet.height + _GAP // 2, []
    for name, colour in shown:
        name = lettering.fitted(name, sheet.width - 3 * _GAP - _SWATCH)
        width = _SWATCH + _GAP // 2 + round(lettering.font.getlength(name))
        if left + width > sheet.width - _GAP:
            left, top = _GAP, top + _LINE
        placed.append((left, top, name, colour))
        left += width + 2 * _GAP
    whole = Image.new("RGB", (sheet.width, top + _LINE + _GAP), _PAPER)
    whole.paste(sheet)
    pen = ImageDraw.Draw(whole)
    pen.line((_GAP, sheet.height - 3, sheet.width - _GAP - 1, sheet.height - 3), _MOUNT)
    for left, top, name, colour in placed:
        if colour:
            pen.rectangle((left, top + 2, left + _SWATCH, top + 2 + _SWATCH), colour, _FAINT)
        pen.text((left + _SWATCH + _GAP // 2, top), name, _INK, lettering.font)
    return whole
