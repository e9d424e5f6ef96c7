"""A WebP photo's crop is decoded alone, and no pixel shows it."""

import sys

import numpy as np
import pytest

from asyncloader import DataLoader, TableDataset, decode_image
from asyncloader import fields as F
from asyncloader import transforms as T
from asyncloader.media.images.webp_part import Webp, decode_webp_part
from tests.support.images import encoded, picture


@pytest.mark.skipif(sys.platform == "win32", reason="Pillow keeps its libwebp to itself there")
@pytest.mark.parametrize("mode", ["RGB", "RGBX"])
@pytest.mark.parametrize("quality", [10, 90])
def test_a_part_has_the_pixels_of_the_whole(mode, quality):
    data, rng = encoded(picture(131, 157), "WEBP", quality=quality), np.random.default_rng(0)
    whole, webp = decode_image(data), Webp(data, mode, None)
    for _ in range(200):
        y, x = (np.sort(rng.choice(side + 1, 2, replace=False)).tolist() for side in (131, 157))
        part, (top, left) = decode_webp_part(webp, range(*y), range(*x))
        wanted = part[y[0] - top : y[1] - top, x[0] - left : x[1] - left, :3]
        assert np.array_equal(wanted, whole[slice(*y), slice(*x)])


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomResizedCrop(32), T.RandomHorizontalFlip()],
        [T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomCrop(40)],
        [T.Resize(64), T.CenterCrop(32)],
    ],
)
def test_batches_are_those_of_the_decoded_photo(steps):
    def batch(data):
        table = {"file": [data] * 16}
        dataset = TableDataset(table, {"image": F.Image("file")}, T.Compose(steps))
        return next(iter(DataLoader(dataset, 16, seed=0)))["image"]

    data = encoded(picture(131, 157), "WEBP")
    assert np.array_equal(batch(data), batch(encoded(decode_image(data), "PNG")))


def test_a_damaged_file_is_named():
    data = bytearray(encoded(picture(131, 157), "WEBP"))
    data[20:23] = b"\xf0\xff\xff"  # its first partition is longer than the file
    dataset = TableDataset({"file": [bytes(data)]}, {"photo": F.Image("file")}, T.RandomCrop(8))
    with pytest.raises(ValueError, match="photo"):
        next(iter(DataLoader(dataset)))
