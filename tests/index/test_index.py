import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader.index import blocks, cells, read_index, source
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


def test_the_fingerprint_is_the_one_in_saved_states(tmp_path):
    path = written(tmp_path, "path,label,score\na/1.jpg,cat,0.5\nb\\2.jpg,dog,2\n")
    labels = "label", "score", ["label", "score"], []
    found = [read_index(path, label_column=label).fingerprint() for label in labels]
    assert found == ["e9081eb0", "ae881b8b", "7304fafb", "39533f4b"]


def test_its_arrays_pickle_out_of_band(tmp_path):
    index = read_index(written(tmp_path, "".join(f"{n}.jpg,{n}\n" for n in range(10_000))))
    buffers = []
    data = pickle.dumps(index, 5, buffer_callback=buffers.append)
    assert len(data) < 2000
    assert table(pickle.loads(data, buffers=buffers)) == table(index)


@pytest.mark.parametrize("joined_bytes", [0, 1 << 20])
def test_rows_are_found_across_chunks(tmp_path, monkeypatch, joined_bytes):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(blocks, "CHUNK_BYTES", 5000)
    monkeypatch.setattr(cells, "JOINED_BYTES", joined_bytes)
    names, classes = [f"{n}.jpg" for n in range(3000)], [f"c{n // 10:03}" for n in range(3000)]
    index = read_index(written(tmp_path, "".join(map("{},{}\n".format, names, classes))))
    assert (len(index.paths.chunks) == 1) == bool(joined_bytes)
    assert table(index) == (names, [n // 10 for n in range(3000)], classes[::10])
    rows = np.random.default_rng(0).permutation(3000)
    assert index.names(rows) == [names[row] for row in rows]
