"""The same small image folder, wherever it is stored."""

import numpy as np

from tests.support.images import encoded

NAMES = [f"{'cat' if number < 6 else 'chèvre'}/photo {number:02}.png" for number in range(12)]
# Windows' text mode would garble the levels 10, 13 and 26.
LEVELS = [10, 13, 26, *range(100, 109)]
PHOTOS = {
    name: encoded(np.full((300, 400, 3), level, np.uint8), "PNG", compress_level=0)
    for name, level in zip(NAMES, LEVELS, strict=True)
}
INDEX = "path,label\r\n" + "".join(f"{name},{name.partition('/')[0]}\r\n" for name in NAMES)


def check_epoch(loader):
    images, labels = map(np.concatenate, zip(*loader, strict=True))
    assert [np.unique(image).item() for image in images] == LEVELS
    assert labels.tolist() == [0] * 6 + [1] * 6
