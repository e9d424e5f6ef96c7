import collections
import dataclasses
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from asyncloader import default_collate
from asyncloader.collate import stacking_key
from tests.support.loading import plain

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Box:
    size: int
    name: str


def test_nesting_is_kept():
    def sample(n):
        return n, {"point": Point(n, 0.5), "box": Box(n, "b"), "pair": [n, True], "at": Path("p")}

    number, named = batch = default_collate([sample(1), sample(2)])
    assert type(batch) is tuple
    assert (number.dtype, named["point"].y.dtype, named["pair"][1].dtype) == ("i8", "f8", "?")
    assert plain(named) == {
        "point": Point([1, 2], [0.5, 0.5]),
        "box": Box([1, 2], ["b", "b"]),
        "pair": [[1, 2], [True, True]],
        "at": [Path("p")] * 2,
    }


def test_keys_are_matched_by_name_and_the_samples_are_untouched():
    samples = [collections.UserDict(a=1, b=2), collections.UserDict(b=4, a=3)]
    batch = default_collate(samples)
    assert type(batch) is collections.UserDict
    assert plain(batch) == {"a": [1, 3], "b": [2, 4]}
    assert samples[0] == {"a": 1, "b": 2}


numbers = st.one_of(
    st.booleans(),
    st.integers(-(2**65), 2**65),
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["u1", "i4", "u8", "i8", "f2", "f4"]).flatmap(
        lambda dtype: arrays.from_dtype(np.dtype(dtype), allow_nan=False, allow_infinity=False)
    ),
)


@given(st.lists(numbers, min_size=1, max_size=4))
def test_numbers_are_exact_or_refused(values):
    exact = [Fraction(np.asarray(value).item()) for value in values]
    try:
        batch = default_collate(values)
    except ValueError:
        assert max(map(abs, exact)) > 2**53
    else:
        assert list(map(Fraction, batch.tolist())) == exact


@pytest.mark.parametrize("shape", [(), (0,), (3,), (4, 5), (40, 30), (300, 400)])
@pytest.mark.parametrize("dtype", ["u1", "f2", ">i4", "?", "c8", "M8[s]", "U3"])
@pytest.mark.parametrize("order", "CF")
def test_arrays_of_any_size_dtype_and_layout_stack(shape, dtype, order):
    whole = np.random.default_rng(0).integers(0, 99, (9, *shape)).astype(dtype, order=order)
    batch = default_collate([whole[row, ...] for row in range(9)])
    assert batch.dtype == dtype
    assert batch.flags.c_contiguous
    assert batch.flags.writeable
    np.testing.assert_array_equal(batch, whole)


def test_ints_among_floats_and_longer_strings_keep_their_values():
    assert default_collate([1, 2.5]).tolist() == [1, 2.5]
    assert default_collate([np.uint8([200]), np.int8([-1])]).tolist() == [[200], [-1]]
    assert default_collate([np.array(["a"]), np.array(["abc"])]).tolist() == [["a"], ["abc"]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            [np.zeros(2), np.zeros(2), np.zeros(3)],
            r"shape \(2,\) but sample 2 has \(3,\).*pad_collate",
        ),
        ([[1], [1, 2]], "length 1 but sample 1 has 2.*pad_collate"),
        ([{"a": 1}, {"a": 1, "b": 2}], "keys {'a'} but sample 1"),
        ([1, None], "None in sample 1"),
        ([None, None], "None in sample 0"),
        ([(1,), None], "sequence but sample 1 has NoneType"),
        (["a", 1], "text but sample 1 has int"),
        ([1, "a"], "sample 1 of the batch has type str"),
        ([np.array([1]), np.array(["a"])], "number but sample 1 has text"),
        ([0.5, 2**53 + 1], "float64.*sample 1"),
        ([1, 2**64], "more than 64 bits"),
        ([np.ma.array([1], mask=True)], "MaskedArray"),
        ([Image.new("L", (1, 1))], None),
    ],
)
def test_what_cannot_be_stacked_names_the_field_and_the_samples(values, message):
    with pytest.raises(ValueError, match=message or "ToTensor") as caught:
        default_collate([{"x": (0, value)} for value in values])
    assert "sample['x'][1]" in str(caught.value)


def test_samples_that_stack_unchanged_share_a_key():
    key = stacking_key({"a": np.zeros(2), "b": 1})
    assert key == stacking_key({"b": 5, "a": np.ones(2)})
    assert stacking_key(1) == stacking_key(-1) != stacking_key(2**63)
    for other in np.zeros(3), np.zeros(2, "f4"), [0.0, 0.0]:
        assert key != stacking_key({"a": other, "b": 1})
