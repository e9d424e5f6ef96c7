"""Pictures and image files for tests."""

import io

import numpy as np
from PIL import Image


def picture(height, width, seed=0):
    """uint8 RGB with detail at every scale, as photos have."""
    rng = np.random.default_rng(seed)
    total = np.full((height, width, 3), 128, np.float32)
    for cell in (2, 4, 8, 16, 32, 64):
        shape = (height // cell + 2, width // cell + 2)
        noise = 0.7 * rng.integers(0, 256, (*shape, 1)) + 0.3 * rng.integers(0, 256, (*shape, 3))
        layer = Image.fromarray(noise.astype(np.uint8)).resize((width, height))
        total += (np.asarray(layer, np.float32) - 128) * 0.45
    return total.clip(0, 255).astype(np.uint8)


def encoded(image, format="JPEG", *, orientation=None, **options):
    """The file that Pillow saves for an array or a Pillow image."""
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def opened(data, mode="RGB"):
    return Image.open(io.BytesIO(data)).convert(mode)


def mean_error(actual, expected):
    """The mean absolute difference of two images, which must have the same shape."""
    actual, expected = (np.atleast_3d(np.asarray(image)) for image in (actual, expected))
    assert actual.shape == expected.shape
    return np.abs(actual.astype(float) - expected).mean()
