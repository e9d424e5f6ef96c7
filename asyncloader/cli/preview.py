"""`asyncloader preview`: a picture of one shuffled batch."""

import functools
from argparse import Namespace

import numpy as np
from PIL import Image

from asyncloader import DataLoader
from asyncloader.cli.arguments import as_flags
from asyncloader.cli.findings import Finding
from asyncloader.cli.grid import Lettering, Tile, draw_grid
from asyncloader.cli.output import checked_target
from asyncloader.cli.probe import Probe
from asyncloader.cli.source import open_source
from asyncloader.cli.text import counted, printable
from asyncloader.media.images.decode import MAX_PIXELS, decode
from asyncloader.storage.replacing import replacing


def run(options: Namespace) -> int:
    lettering = Lettering(options.font)
    source = open_source(options)
    target = checked_target(options.output, [".png"], source, options.force)
    count = len(source.dataset)
    rows = next(iter(DataLoader(range(count), options.batch_size, True, seed=options.seed)))
    shrink = functools.partial(_thumbnail, options.size, options.max_pixels or MAX_PIXELS)
    pictures: DataLoader[Image.Image | Finding] = DataLoader(
        Probe(source.dataset, shrink), None, sampler=rows.tolist(), concurrency=options.concurrency
    )
    tiles, faults = [], 0
    for entry, picture in zip(source.entries(np.asarray(rows)), pictures, strict=True):
        if isinstance(picture, Finding):
            faults += 1
            print(printable(f"{source.place(entry)}: {as_flags(picture.reason)}"))
            picture = picture.verdict.word
        tiles.append(Tile(picture, "" if entry.label is None else str(entry.label), entry.path))
    with replacing(target) as draft:
        draw_grid(tiles, options.size, lettering).save(draft, "PNG", compress_level=1)
    print(f"Wrote {printable(target)}: {len(tiles):,} of {counted(count, 'sample')}")
    if lettering.lacked_letters:
        print("Letters that the font lacks are spelled as escapes; --font chooses another.")
    return 1 if faults else 0


def _thumbnail(side: int, max_pixels: int, data: bytes) -> Image.Image:
    """The whole image, as the dataset decodes it. A small one is enlarged without smoothing."""
    pixels = decode(data, "RGB", True, max_pixels, lambda *size: max(size) / side).pixels
    scale = side / max(pixels.shape[:2])
    height, width = (max(1, round(length * scale)) for length in pixels.shape[:2])
    method = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    return Image.fromarray(pixels).resize((width, height), method)
