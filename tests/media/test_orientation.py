import numpy as np
import pytest

from asyncloader.media.images.decode import decode
from asyncloader.media.orientation import Orientation
from tests.support.images import encoded, picture

PIXELS = picture(20, 30)


@pytest.mark.parametrize("orientation", Orientation)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_mask_can_be_given_the_turn_that_its_image_got(format, orientation):
    data = encoded(PIXELS, format, orientation=int(orientation))
    image, stored = decode(data, "RGB", True, None), decode(data, "RGB", False, None)
    assert (image.orientation, image.stored_size) == (orientation, (20, 30))
    assert (stored.orientation, stored.stored_size) == (Orientation.UPRIGHT, (20, 30))
    assert image.full_size == image.pixels.shape[:2]
    assert np.array_equal(image.orientation.turn(stored.pixels[..., 0]), image.pixels[..., 0])


def test_the_stored_size_is_the_files_at_any_scale():
    image = decode(encoded(picture(400, 600), orientation=6), "RGB", True, None, lambda *_: 2)
    assert (image.pixels.shape[:2], image.stored_size) == ((300, 200), (400, 600))


@pytest.mark.parametrize("orientation", Orientation)
def test_boxes_turn_with_the_pixels_inside_them(orientation):
    boxes = np.array([[2, 3, 9, 7], [0, 11, 30, 20]], np.float32)
    turned = orientation.turn_boxes(boxes, (20, 30))
    assert turned.dtype == np.float32
    for (left, top, right, bottom), box in zip(boxes.astype(int), turned, strict=True):
        mask = np.zeros((20, 30))
        mask[top:bottom, left:right] = 1
        rows, columns = orientation.turn(mask).nonzero()
        assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert orientation.turn_boxes(boxes[:0], (20, 30)).shape == (0, 4)


@pytest.mark.parametrize("orientation", Orientation)
def test_a_turn_can_be_undone_or_followed_by_a_flip(orientation):
    upright = orientation.turn(PIXELS)
    assert np.array_equal(orientation.inverse().turn(upright), PIXELS)
    assert np.array_equal(orientation.flipped(True).turn(PIXELS), upright[:, ::-1])
    assert np.array_equal(orientation.flipped(False).turn(PIXELS), upright[::-1])
