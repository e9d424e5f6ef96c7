"""Cuts parts out of randomly damaged JPEG files: `python -m tests.support.jpeg_fuzz SEED FILES`.

Run it with NUMBA_BOUNDSCHECK=1, so that an index out of bounds raises.
"""

import io
import random
import sys

import numpy as np
import simplejpeg
from PIL import Image

from asyncloader import kernels
from tests.support.images import picture


def sound_files():
    noise = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
    flat = np.full((150, 150, 3), 128, np.uint8)  # two bits a block, once optimised
    for pixels, quality in ((picture(70, 90), 80), (noise, 100), (flat, 50), (noise[:5, :5], 90)):
        for layout in ("4:4:4", "4:2:2", "4:2:0", "L"):
            image = Image.fromarray(pixels).convert("L" if layout == "L" else "RGB")
            for optimize, restart in ((False, 0), (True, 0), (True, 1), (False, 7)):
                file = io.BytesIO()
                options = {"subsampling": 0 if layout == "L" else layout, "optimize": optimize}
                image.save(file, "JPEG", quality=quality, restart_marker_blocks=restart, **options)
                yield file.getvalue()


def damaged(data, others, rng):
    data = bytearray(data)
    frame, tables, scan = (data.index(marker) for marker in (b"\xff\xc0", b"\xff\xc4", b"\xff\xda"))
    parts = [(2, len(data)), (frame, tables), (tables, scan), (scan, scan + 14), (scan, len(data))]
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at = min(rng.randrange(*rng.choice(parts)), len(data) - 1)
        match rng.randrange(8):
            case 0 | 1:
                data[at] ^= 1 << rng.randrange(8)
            case 2:
                data[at] = rng.choice([0, 1, 0x11, 0x12, 0x22, 0xFF, rng.randrange(256)])
            case 3:
                del data[at + 1 : at + 1 + rng.choice([1, 2, 40])]
            case 4:
                data[at:at] = rng.choice([b"\0", b"\xff\0", rng.randbytes(3)]) * rng.choice(
                    [1, 300]
                )
            case 5:
                data[at:at] = b"\xff%c" % rng.randrange(0xD0, 0xDA)
            case 6:
                data[at + 1 :] = rng.choice([b"", b"\xff", b"\xff\xd9"])
            case 7:
                other = rng.choice(others)
                data[at:] = other[rng.randrange(len(other)) :]
    return bytes(data)


def is_cut(data, rng):
    """Whether a part was decoded. If so, libjpeg must find the whole sound, with those pixels."""
    top, left = rng.choice([0, rng.randrange(60)]), rng.choice([0, rng.randrange(60)])
    bottom, right = top + rng.randrange(32, 150), left + rng.randrange(32, 150)
    file = np.frombuffer(data, np.uint8)
    part, (row, column, _, end) = kernels.jpeg_cut.cut(file, top, left, bottom, right, 1)
    if not len(part):
        return False
    try:
        pixels = simplejpeg.decode_jpeg(part)
    except ValueError:
        return False
    expected = simplejpeg.decode_jpeg(data)[top:bottom, left:right]
    if column == 0 or end - column > 4:  # libjpeg upsamples a sliver in another way
        actual = pixels[top - row : bottom - row, left - column : right - column]
        assert np.array_equal(actual, expected)
    return True


if __name__ == "__main__":
    seed, count = map(int, sys.argv[1:])
    rng, files = random.Random(seed), list(sound_files())
    print(sum(is_cut(damaged(rng.choice(files), files, rng), rng) for _ in range(count)))
