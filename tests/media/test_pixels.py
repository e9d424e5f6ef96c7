import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncloader.media.pixels import copy_pixels

steps = st.sampled_from([1, -1, 2])


@settings(max_examples=300, derandomize=True)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 4), st.integers(1, 5)),
    steps=st.tuples(steps, steps, steps, steps),
    order=st.sampled_from([(0, 1, 2, 3), (0, 2, 1, 3), (0, 2, 3, 1)]),
    dtype=st.sampled_from(["u1", "f4"]),
    pad=st.booleans(),
)
def test_any_view_is_copied_exactly(shape, steps, order, dtype, pad):
    values = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    source = values.transpose(order)[tuple(slice(None, None, step) for step in steps)]
    channels = source.shape[-1]
    out = np.zeros((*source.shape[:-1], 4 if pad and channels == 3 else channels), dtype)
    copy_pixels(source, out)
    assert np.array_equal(out[..., :channels], source)
