import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from asyncloader.media.images.decode import decode_image
from asyncloader.media.images.pillow import decode_with_pillow
from asyncloader.media.images.webp import decode_plain_webp
from tests.support.images import encoded, mean_error, picture

IMAGE = Image.fromarray(picture(61, 83))
WITH_ALPHA = np.dstack([IMAGE, picture(61, 83, seed=1)[..., 0]])
PLAIN = {
    "lossy": encoded(IMAGE, "WEBP"),
    "lossless": encoded(IMAGE, "WEBP", lossless=True),
    "lossy with alpha": encoded(WITH_ALPHA, "WEBP"),
    "lossless with alpha": encoded(WITH_ALPHA, "WEBP", lossless=True),
    "with a profile": encoded(IMAGE, "WEBP", icc_profile=b"not really"),
}
ODD = {
    "turned": encoded(IMAGE, "WEBP", orientation=6),
    "animated": encoded(IMAGE, "WEBP", save_all=True, append_images=[IMAGE.rotate(9)]),
}


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize("name", PLAIN | ODD)
def test_the_shortcut_changes_no_pixel(name, mode):
    data = (PLAIN | ODD)[name]
    assert (decode_plain_webp(data, mode, None) is not None) == (name in PLAIN)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(mode)
    assert mean_error(decode_image(data, mode), expected) == 0


@settings(max_examples=300)
@given(st.sampled_from(list(PLAIN.values())), st.floats(0, 1), st.integers(0, 255))
def test_the_shortcut_takes_no_damage_that_pillow_refuses(data, place, value):
    position = int(place**3 * (len(data) - 1))  # mostly in the headers
    with pytest.raises(ValueError, match=r"truncated|not a JPEG"):
        decode_image(data[:position])
    changed = data[:position] + bytes([value]) + data[position + 1 :]
    try:
        pixels = decode_image(changed, max_pixels=1 << 20)
    except ValueError:
        return
    if not np.array_equal(pixels, decode_image(data)):
        assert np.array_equal(pixels, decode_with_pillow(changed, "RGB", None)[0])
