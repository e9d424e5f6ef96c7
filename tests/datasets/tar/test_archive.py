"""The kernel for runs of ordinary files, against the parser that reads every header itself."""

import tarfile
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader import kernels
from asyncloader.datasets.tar import archive
from tests.support.shards import tar_bytes

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]


def outcome(data, step, many_files):
    found, parser = [], archive.Archive(1200)
    with mock.patch.multiple(archive, _MANY_FILES=many_files, _MANY_BYTES=0):
        try:
            for start in range(0, len(data), step):
                for file in parser.feed(data[start : start + step]):
                    found.append(file)  # noqa: PERF402
            parser.finish()
        except ValueError as error:
            found.append(str(error))
    return found


def assert_alike(data, step=1 << 20):
    assert outcome(data, step, many_files=1) == outcome(data, step, many_files=-1)


@st.composite
def entries(draw):
    folder = draw(st.sampled_from(["", "./", "folder/" * 20]))
    info = tarfile.TarInfo(folder + draw(st.text("a.é猫 =\n\udcff", min_size=1, max_size=30)))
    info.type = draw(st.sampled_from([tarfile.REGTYPE] * 8 + [tarfile.DIRTYPE, tarfile.SYMTYPE]))
    info.pax_headers = draw(st.sampled_from([{}, {}, {"atime": "2"}, {"size": "3"}, {"a": "b"}]))
    return info, draw(st.binary(max_size=3)) * draw(st.sampled_from([1, 256, 500])) * info.isreg()


@given(st.lists(entries(), max_size=8), st.sampled_from(FORMATS), st.integers(500, 30_000))
def test_any_archive_gives_the_same_files(files, form, step):
    assert_alike(tar_bytes(files, form), step)


@pytest.mark.parametrize("form", FORMATS[1:])
def test_any_damage_gives_the_same_error_at_the_same_place(form):
    data = tar_bytes([("a.cls", b"1"), ("n" * 101 + ".cls", b"2"), ("c.cls", b"3")], form)
    first = 2048 if form == tarfile.PAX_FORMAT else 1024
    for position in range(first, first + 1536):
        for byte in 0, data[position] ^ 1:
            assert_alike(data[:position] + bytes([byte]) + data[position + 1 :])


@pytest.mark.parametrize("form", FORMATS[1:])
def test_the_kernel_takes_what_tar_programs_usually_write(form):
    names = ["a.jpg", "é.jpg", "folder/" * 20 + "b.jpg", "n" * 100]
    data = tar_bytes([(name, name.encode()) for name in names], form)
    _, found, starts, stops = kernels.tar_files.find(np.frombuffer(data, np.uint8), 0, 1000)
    assert found.tobytes().decode().split("\0")[:-1] == names
    assert [data[a:b].decode() for a, b in zip(starts, stops, strict=True)] == names
