import numpy as np
import pytest

from asyncloader import concat_collate, pad_collate, pad_sequence
from tests.support.loading import plain


def test_pad_sequence():
    sequences = [np.int16([1, 2]), np.int16([3])]
    assert pad_sequence(sequences).tolist() == [[1, 3], [2, 0]]
    assert pad_sequence(sequences, True, -1).tolist() == [[1, 2], [3, -1]]
    assert pad_sequence(sequences, True, 9, "left").tolist() == [[1, 2], [9, 3]]
    assert pad_sequence(sequences).dtype == np.int16
    with pytest.raises(ValueError, match="trailing shape"):
        pad_sequence([np.zeros((1, 2)), np.zeros((1, 3))])


@pytest.mark.parametrize("value", [-1, 256, 0.5, float("nan")])
def test_a_padding_value_that_does_not_fit_is_refused(value):
    with pytest.raises(ValueError, match="does not fit"):
        pad_sequence([np.uint8([1])], padding_value=value)


@pytest.mark.parametrize("kind", [np.array, list])
def test_the_structure_is_the_same_when_lengths_happen_to_be_equal(kind):
    def samples(*rows):
        return [{"ids": kind(row), "label": 7, "name": "n"} for row in rows]

    rest = {"label": [7, 7], "name": ["n", "n"]}
    assert plain(pad_collate(samples([1, 2], [3]))) == {"ids": ([[1, 2], [3, 0]], [2, 1])} | rest
    assert plain(pad_collate(samples([1], [3]))) == {"ids": ([[1], [3]], [1, 1])} | rest
    assert plain(concat_collate(samples([1, 2], [3]))) == {"ids": ([1, 2, 3], [2, 1])} | rest
    assert plain(concat_collate(samples([1], [3]))) == {"ids": ([1, 3], [1, 1])} | rest


def test_lists_as_samples():
    assert plain(pad_collate([[1, 2.5], [3]], padding_value=9)) == ([[1, 2.5], [3, 9]], [2, 1])
    assert plain(pad_collate([[[1], [2, 3]]])) == [([[1]], [1]), ([[2, 3]], [2])]
    as_fields = pad_collate([[np.array([1, 2]), 5], [np.array([3]), 6]])
    assert plain(as_fields) == [([[1, 2], [3, 0]], [2, 1]), [5, 6]]


def test_empty_lists_nested_lists_and_lists_of_text():
    boxes, words = concat_collate([([], ["a"]), ([[1, 2], [3, 4]], [])])
    assert plain(boxes) == ([[1, 2], [3, 4]], [0, 2])
    assert boxes[0].dtype == np.int64
    assert words == [["a"], []]


def test_images_are_padded_on_every_axis():
    padded, heights = pad_collate([np.ones((1, 2, 3), "u1"), np.ones((2, 1, 3), "u1")])
    assert padded[..., 0].tolist() == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]
    assert heights.tolist() == [1, 2]
    with pytest.raises(ValueError, match="resize"):
        concat_collate([np.ones((1, 2)), np.ones((1, 3))])
