import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader.index import paths, read_index, source
from asyncloader.storage import join
from tests.support.indexes import table, written

names = st.sampled_from(
    ["a.jpg", "b/c.jpg", "a b#.jpg", "../d.jpg", "/e.jpg", "https://h/f?x=1", "s3://b/g", "h:1.jpg"]
)


@given(
    names=st.lists(names, min_size=1, max_size=3),
    base=st.sampled_from(["/data", "https://host/images/?token=1", "s3://bucket/images"]),
)
def test_a_batch_is_joined_as_each_name_would_be(tmp_path_factory, names, base):
    path = written(tmp_path_factory.getbasetemp(), "\n".join(["path", *names]))
    index = read_index(path, base)
    assert index.uris(np.arange(len(names))) == [join(base, name) for name in names]


def test_indices_are_checked(tmp_path):
    index = read_index(written(tmp_path, "a.jpg\nb.jpg\n"))
    assert index.rows([-1, 0]).tolist() == [1, 0]
    with pytest.raises(IndexError, match="index 2 is out of range for 2"):
        index.rows([0, 2])
    with pytest.raises(TypeError, match="integer"):
        index.rows([0.5])


def test_the_fingerprint_follows_the_data_and_not_its_place(tmp_path):
    def fingerprint(content):
        return read_index(written(tmp_path, content)).fingerprint()

    original = fingerprint("/old/a.jpg,1\n/old/b.jpg,2\n")
    assert fingerprint("https://new/a.jpg?sig=1,1\nb.jpg,2\n") == original
    assert fingerprint("b.jpg,2\na.jpg,1\n") != original
    assert fingerprint("a.jpg,1\nb.jpg,3\n") != original


def test_its_arrays_pickle_out_of_band(tmp_path):
    index = read_index(written(tmp_path, "".join(f"{n}.jpg,{n}\n" for n in range(10_000))))
    buffers = []
    data = pickle.dumps(index, 5, buffer_callback=buffers.append)
    assert len(data) < 2000
    assert table(pickle.loads(data, buffers=buffers)) == table(index)


def test_paths_may_outgrow_narrow_offsets(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr(paths, "_NARROW_BYTES", 10_000)
    listed = [f"{n}.jpg" for n in range(3000)]
    index = read_index(written(tmp_path, "\n".join(listed)))
    assert (table(index)[0], index.paths.type) == (listed, "large_string")


def test_writing_again_keeps_everything_else(tmp_path):
    top, rows = (
        "Títle\r\npath;label;note\r\n",
        ['a.jpg;1;"x\r\ny"\r\n', "b.jpg; 2;é\r\n", "c.jpg;3;"],
    )
    index = read_index(written(tmp_path, (top + "".join(rows)).encode("cp1252")), encoding="cp1252")
    index.write_without([0, 2], tmp_path / "clean.csv")
    assert (tmp_path / "clean.csv").read_bytes() == (top + rows[1]).encode("cp1252")
