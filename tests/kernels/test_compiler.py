from typing import Annotated

import numpy as np
import pytest

from asyncloader.kernels.compiler import array, kernel, subroutine


@subroutine
def doubled(value):
    return 2 * value


@kernel
def total(values: Annotated[np.ndarray, array(np.uint8, 1)], data: bytes, start: int) -> int:
    for value in values:
        start += doubled(value)
    return start + len(data)


def test_a_kernel_has_the_one_signature_of_its_annotations():
    assert total(np.arange(4, dtype=np.uint8), b"ab", 1) == 15
    assert total(np.frombuffer(b"\1\2", np.uint8), b"", 0) == 6
    with pytest.raises(TypeError, match="No matching definition"):
        total(np.zeros(3), b"", 0)
