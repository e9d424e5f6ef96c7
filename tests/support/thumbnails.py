"""Small JPEG files."""

import io

import numpy as np
from PIL import Image


def jpegs(count, size=(32, 32), mode="RGB", seed=0, **options):
    """Noise has the sharpest colours, in which a neighbour's would show most."""
    noise = np.random.default_rng(seed).integers(256, size=(count, *size, 3), dtype=np.uint8)
    noise[::2] = noise[::2] // 128 * 255
    files = [io.BytesIO() for _ in noise]
    for pixels, file in zip(noise, files, strict=True):
        Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return [file.getvalue() for file in files]
