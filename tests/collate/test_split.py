import numpy as np
import pytest

from asyncloader.collate import split_batch
from tests.support.loading import plain


def test_rows_keep_the_nesting_and_share_no_memory():
    scores = np.arange(4).reshape(2, 2)
    rows = split_batch({"scores": scores, "more": (["a", "b"], list(scores))}, 2)
    assert plain(rows[1]) == {"scores": [2, 3], "more": ("b", [2, 3])}
    assert not np.shares_memory(rows[0]["scores"], scores)
    assert not np.shares_memory(rows[0]["more"][1], scores)


def test_another_length_or_no_batch_axis_is_an_error():
    with pytest.raises(ValueError, match=r"output\['b'\]: it has 3 rows for 2 samples"):
        split_batch({"a": [1, 2], "b": np.zeros(3)}, 2)
    for output in None, "ab", np.float32(1), {}:
        with pytest.raises(TypeError, match="no batch axis"):
            split_batch(output, 2)


def test_a_result_that_holds_itself_is_a_clear_error():
    looped = {}
    looped["parent"] = looped
    for output in [looped], np.array([looped]):
        with pytest.raises(ValueError, match="cannot split output: a result holds itself"):
            split_batch(output, 1)


def test_lists_of_numbers_are_copied_and_so_is_an_array_among_them():
    numbers, array = [1.0, 2.0], np.zeros(2)
    first, second = split_batch([numbers, [1.0, array]], 2)
    numbers[0] = array[0] = 9
    assert plain([first, second]) == [[1, 2], [1, [0, 0]]]
