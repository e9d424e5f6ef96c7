"""Values and errors on their way between processes."""

import dataclasses
import errno
import os
import threading
import urllib.error

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader import CsvImageDataset
from asyncloader.runtime import offsets
from asyncloader.workers.errors import picklable_error
from asyncloader.workers.pickling import (
    LARGE,
    pack_dataset,
    pack_reply,
    unpack_reply,
    unpack_request,
)
from asyncloader.workers.process.shared_memory import SharedFile, Space, sizes_of


def trip(value):
    packed, file = pack_reply(value), SharedFile()
    file.write(packed, 128)
    return unpack_reply(file.copy_out(sizes_of(packed), 128))


def test_large_arrays_stay_out_of_the_pickle():
    base = np.arange(4 * LARGE, dtype=np.float64).reshape(64, -1)
    arrays = [base, base.T, base[::2, ::-1], base.astype(">i2"), base[0, :3], base[:0]]
    assert len(pack_reply(arrays).pickled) < 2000
    for copy, array in zip(trip(arrays), arrays, strict=True):
        assert np.array_equal(copy, array)
        assert (copy.dtype, copy.flags.writeable, copy.flags.aligned) == (array.dtype, True, True)


def test_no_read_or_write_is_larger_than_the_system_takes(monkeypatch):
    def at_most(limit, call, size):
        def limited(descriptor, data, offset):
            if size(data) > limit:
                raise OSError(errno.EINVAL, "Invalid argument")
            return call(descriptor, data, offset)

        return limited

    assert offsets._MOST_AT_ONCE < 1 << 31
    monkeypatch.setattr(offsets, "_MOST_AT_ONCE", 5000)
    monkeypatch.setattr(os, "pwrite", at_most(5000, os.pwrite, len))
    monkeypatch.setattr(os, "preadv", at_most(5000, os.preadv, lambda parts: len(parts[0])))
    array, data = trip([np.arange(LARGE), b"x" * LARGE])
    assert (array.tolist(), data) == (list(range(LARGE)), b"x" * LARGE)


def test_an_index_stays_out_of_the_pickle(tmp_path):
    rows = "".join(f"images/{number}.jpg,class{number % 10}\n" for number in range(200_000))
    (tmp_path / "index.csv").write_text(f"path,label\n{rows}")
    packed, _ = pack_dataset(CsvImageDataset(tmp_path / "index.csv"))
    assert len(packed.pickled) < len(rows) / 20
    file = SharedFile()
    file.write(packed, 0)
    assert len(unpack_request(file.map(sizes_of(packed)))) == 200_000


@pytest.mark.full
def test_tensors_keep_their_values_and_layout():
    import torch

    base = torch.rand(8, 3, 64, 64)
    large = [base, base.to(memory_format=torch.channels_last), base.bfloat16(), base > 0.5]
    odd = [
        base[1, :, ::2],
        base[0, 0, 0, 0],
        base[:0],
        base[0, 0, :, :1],
        base[0, 0, 0].expand(2, 64),
    ]
    odd += [torch.rand(3, dtype=torch.cfloat).conj(), torch.ones(2, requires_grad=True)]
    assert len(pack_reply(large + odd[1:2]).pickled) < 2000
    for copy, tensor in zip(trip(large + odd), large + odd, strict=True):
        assert torch.equal(copy, tensor)
        assert (copy.dtype, copy.requires_grad) == (tensor.dtype, tensor.requires_grad)
    assert [copy.stride() for copy in trip(large)] == [tensor.stride() for tensor in large]


@given(st.lists(st.tuples(st.integers(1, 1000), st.booleans()), max_size=40))
def test_stretches_in_use_never_overlap(steps):
    space, used = Space(), {}
    for size, free_oldest in steps:
        start = space.take([size])
        assert all(start + size <= other or end <= start for other, end in used.items())
        used[start] = start + size
        if free_oldest:
            space.free(oldest := next(iter(used)))
            del used[oldest]


class Reworded(Exception):
    def __init__(self, name):
        super().__init__(f"no such {name}")


class Holding(Exception):
    def __str__(self):
        return "held"


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        FileNotFoundError(2, "gone", "a.jpg"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        urllib.error.URLError(ConnectionRefusedError(111, "refused")),
        ExceptionGroup("several", [ValueError(1)]),
        Reworded("file"),
        Holding(threading.Lock()),
        ValueError("locked", threading.Lock()),
        Frozen(3),
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_keep_their_type_message_and_notes(error):
    object.__setattr__(error, "__notes__", ["while loading index 3"])
    copy = trip(picklable_error(error, worker=0))
    assert (type(copy), str(copy), copy.__notes__) == (type(error), str(error), error.__notes__)
