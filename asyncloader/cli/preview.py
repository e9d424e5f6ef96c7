"""`asyncloader preview`: a picture of one shuffled batch."""

import functools
import itertools
from argparse import Namespace
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from asyncloader import DataLoader, RandomSampler, Subset
from asyncloader.cli.annotations import Annotations
from asyncloader.cli.arguments import as_flags
from asyncloader.cli.examining import Examine, examined
from asyncloader.cli.findings import Entry, Finding
from asyncloader.cli.grid import Colour, Lettering, Tile, draw_grid, with_legend
from asyncloader.cli.output import checked_target
from asyncloader.cli.overlay import FAULTY, colour_of, draw_boxes, draw_mask
from asyncloader.cli.shards import Shards
from asyncloader.cli.source import Source, open_source
from asyncloader.cli.text import counted, printable
from asyncloader.index import Rows
from asyncloader.media.images.decode import MAX_PIXELS, decode
from asyncloader.media.images.mask import decode_mask
from asyncloader.media.orientation import Orientation, Size
from asyncloader.storage.replacing import replacing


class _Thumbnail(NamedTuple):
    picture: Image.Image
    full_size: Size
    turn: Orientation


def run(options: Namespace) -> int:
    lettering = Lettering(options.font)
    source = open_source(options)
    target = checked_target(options.output, [".png"], source, options.force)
    max_pixels = options.max_pixels or MAX_PIXELS
    image = functools.partial(_thumbnail, options.size, max_pixels)
    mask = functools.partial(decode_mask, max_pixels=max_pixels)
    painter = _Painter(source, lettering)
    if isinstance(source, Shards):
        tiles = _tiles_of_shards(source, options, painter, image, mask)
        count = f"{counted(len(tiles), 'sample')} from {counted(len(source.uris), 'shard')}"
    else:
        dataset = examined(source, image, mask)
        tiles = _tiles_of_rows(source, options, painter, dataset)
        count = f"{len(tiles):,} of {counted(len(dataset), 'sample')}"
    sheet = draw_grid(tiles, options.size, lettering)
    with replacing(target) as draft:
        with_legend(sheet, painter.legend(), lettering).save(draft, "PNG", compress_level=1)
    print(f"Wrote {printable(target)}: {count}")
    if lettering.lacked_letters:
        print("Letters that the font lacks are spelled as escapes; --font chooses another.")
    return 1 if painter.has_faults else 0


def _tiles_of_rows(
    source: Source, options: Namespace, painter: "_Painter", dataset: Any
) -> list[Tile]:
    chosen = list(itertools.islice(RandomSampler(dataset, seed=options.seed), options.batch_size))
    loader: DataLoader[Any] = DataLoader(
        Subset(dataset, chosen), 1, collate_fn=list, concurrency=options.concurrency
    )
    tiles, annotations = [], source.annotations
    for sample, ((image, *masks),) in zip(chosen, loader, strict=True):
        rows, mask = source.rows_of(sample), None
        if annotations and masks and not isinstance(image, Finding):
            mask = annotations.mask_on(image.full_size, image.turn, int(rows[0]), masks[0])
        tiles.append(painter.tile(rows, image, mask, annotations))
    return tiles


def _tiles_of_shards(
    shards: Shards, options: Namespace, painter: "_Painter", image: Examine, mask: Examine
) -> list[Tile]:
    samples = shards.examined(image, mask, shuffle=True)
    tiles = []
    with DataLoader[Any](
        samples, 1, collate_fn=list, seed=options.seed, concurrency=options.concurrency
    ) as loader:
        for (sample,) in itertools.islice(loader, options.batch_size):
            shown, fitted = shards.fault_in_label(sample) or sample.image, None
            if sample.mask is not None and not isinstance(shown, Finding):
                fitted = shards.mask_on(shown.full_size, shown.turn, sample.mask)
            tiles.append(painter.tile(np.array([shards.add(sample)]), shown, fitted))
    return tiles


def _thumbnail(side: int, max_pixels: int, data: bytes) -> _Thumbnail:
    """The whole image, as the dataset decodes it. A small one is enlarged without smoothing."""
    pixels, size, turn = decode(data, "RGB", True, max_pixels, lambda *full: max(full) / side)
    scale = side / max(pixels.shape[:2])
    height, width = (max(1, round(length * scale)) for length in pixels.shape[:2])
    method = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    return _Thumbnail(Image.fromarray(pixels).resize((width, height), method), size, turn)


class _Painter:
    """Makes each sample's tile, prints its faults, and notes the colours that it has used."""

    def __init__(self, source: Source | Shards, lettering: Lettering) -> None:
        self.has_faults = False
        self._source, self._lettering = source, lettering
        self._mask_colours: dict[Any, Colour] = {}
        self._box_colours: dict[str, Colour] = {}

    def legend(self) -> list[tuple[str, Colour]]:
        masks = [(f"mask {value}", colour) for value, colour in sorted(self._mask_colours.items())]
        return [*sorted(self._box_colours.items()), *masks]

    def tile(
        self,
        rows: Rows,
        image: _Thumbnail | Finding,
        mask: Any,
        annotations: Annotations | None = None,
    ) -> Tile:
        """`mask` lies on the upright image, or is a `Finding`, or None."""
        entries = self._source.entries(rows)
        first = entries[0]
        labels = Counter(str(entry.label) for entry in entries if entry.label is not None)
        label = ", ".join(name + f" ({n})" * (n > 1) for name, n in labels.most_common())
        name = first.path or self._source.place(first)
        if isinstance(image, Finding):
            self._report(first, image.reason)
            return Tile(image.verdict.word, label, name)
        picture, faults = image.picture, []
        if isinstance(mask, Finding):
            self._report(first, mask.reason)
            faults.append(f"mask {mask.verdict.word}")
        elif mask is not None:
            picture, colours = draw_mask(picture, mask)
            self._mask_colours |= colours
        if annotations and (bad := self._add_boxes(picture, image, annotations, entries)):
            faults.append(counted(bad, "bad box", "bad boxes"))
        return Tile(picture, label, name, ", ".join(faults))

    def _add_boxes(
        self, picture: Image.Image, image: _Thumbnail, annotations: Annotations, rows: list[Entry]
    ) -> int:
        """Returns how many are faulty."""
        entries, drawn = {entry.index: entry for entry in rows}, []
        scales = np.tile(np.divide(picture.size, image.full_size[::-1]), 2)
        boxes = annotations.boxes_on(image.full_size, image.turn, np.array(list(entries)))
        for row, corners, fault in boxes:
            name = "" if entries[row].label is None else str(entries[row].label)
            colour = colour_of(0)
            if fault:
                self._report(entries[row], fault)
                colour = FAULTY
            elif name:
                colour = self._box_colours.setdefault(name, colour_of(len(self._box_colours)))
            if corners:
                drawn.append(((corners * scales).tolist(), colour, name))
        draw_boxes(picture, drawn, self._lettering)
        return sum(bool(box.fault) for box in boxes)

    def _report(self, entry: Entry, reason: str) -> None:
        self.has_faults = True
        print(printable(f"{self._source.place(entry)}: {as_flags(reason)}"))
