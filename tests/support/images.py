"""Pictures and image files for tests."""

import io
import zlib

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


def png_chunk(kind, content):
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def png_file(samples, depth, colour_type, *, interlaced=False, before=b"", after=b""):
    """A PNG of any kind that holds these numbers, with chunks before and after its pixels."""

    def packed(row):
        bits = np.unpackbits(row.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
        return b"\0" + np.packbits(bits[:, -depth:]).tobytes()

    passes = [(0, 0, 1, 1)]
    if interlaced:
        passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2)]
        passes += [(0, 1, 2, 2), (1, 0, 2, 1)]
    rows = [packed(row) for y, x, dy, dx in passes for row in samples[y::dy, x::dx] if row.size]
    height, width = samples.shape[:2]
    header = width.to_bytes(4) + height.to_bytes(4) + bytes([depth, colour_type, 0, 0, interlaced])
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(rows)))
    chunks = [png_chunk(b"IHDR", header), before, pixels, after, png_chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def tiff_file(samples, **options):
    """The file that tifffile writes."""
    import tifffile

    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def xmp_turning(orientation):
    return b'<x:xmpmeta><rdf:Description tiff:Orientation="%d"/></x:xmpmeta>' % orientation


def all_that_is_said(error):
    """The messages and attributes of an error and of those behind it, shown or not."""
    if error is None:
        return ""
    behind = all_that_is_said(error.__cause__) + all_that_is_said(error.__context__)
    return f"{error} {error!r} {vars(error)} {behind}"
