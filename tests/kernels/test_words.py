import numba
import numpy as np
import pytest

from asyncloader.kernels.words import leading_zeros, load_word, store_word


@numba.njit(boundscheck=True)
def move(data, at, to):
    word = load_word(data, at)
    store_word(data, to, word)
    return word, leading_zeros(word)


def test_the_first_byte_is_the_highest():
    data = np.arange(12, dtype=np.uint8)
    assert move(data, 1, 4) == (0x0102030405060708, 7)
    assert data.tolist() == [0, 1, 2, 3, 1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(("at", "to"), [(5, 0), (0, 5), (-1, 0), (0, -1)])
def test_bounds_checks_cover_all_eight_bytes(at, to):
    with pytest.raises(IndexError):
        move(np.zeros(12, np.uint8), at, to)
