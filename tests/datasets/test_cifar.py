import functools
import json
import os
import pickle

import numpy as np
import pytest

from asyncloader import CIFAR10, CIFAR100, DataLoader
from asyncloader import transforms as T
from tests.support.server import Server
from tests.support.standard_files import (
    cifar_files,
    cifar_mirror,
    labelled_images,
    python2_pickle,
    set_attributes,
    tar_gz,
    write_files,
)

FIRST = "cifar-10-batches-py/data_batch_1"


@pytest.fixture(autouse=True)
def mirror(monkeypatch):
    with Server() as server:

        def serve(cls, archive=None):
            files, attributes = cifar_mirror(cls, cifar_files(cls), server.url + "/", archive)
            server.files.update(files)
            set_attributes(monkeypatch, cls, attributes)
            return attributes

        server.serve = serve
        server.attributes = {cls: serve(cls) for cls in (CIFAR10, CIFAR100)}
        yield server


def assert_starts_right(dataset):
    images, labels = labelled_images(8, (3, 32, 32), len(dataset.classes))
    np.testing.assert_array_equal(dataset.data[:8], images.transpose(0, 2, 3, 1), strict=True)
    np.testing.assert_array_equal(dataset.targets[:8], labels, strict=True)
    assert dataset.classes[3] == "class 3"


@pytest.mark.parametrize(("cls", "length"), [(CIFAR10, 40), (CIFAR100, 8)])
def test_download_and_read(cls, length, tmp_path, mirror):
    train, test = cls(tmp_path, download=True), cls(tmp_path, train=False, download=True)
    assert (len(train), len(test), len(mirror.requests)) == (length, 8, 1)
    assert_starts_right(train)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_files_saved_again_by_python_3_are_read(protocol, tmp_path):
    dumps = functools.partial(pickle.dumps, protocol=protocol)
    write_files(tmp_path, cifar_files(CIFAR10, dumps=dumps))
    assert_starts_right(CIFAR10(tmp_path))


def test_download_mends_a_changed_file_from_the_kept_archive(tmp_path, mirror):
    CIFAR10(tmp_path, download=True)
    content = bytearray((tmp_path / FIRST).read_bytes())
    content[5000] ^= 1
    (tmp_path / FIRST).write_bytes(content)
    assert_starts_right(CIFAR10(tmp_path, download=True))
    assert len(mirror.requests) == 1


def test_a_wrong_archive_is_not_unpacked(tmp_path, mirror):
    mirror.files[CIFAR10.filename] += b"\0"
    with pytest.raises(RuntimeError, match="checksum"):
        CIFAR10(tmp_path, download=True)
    assert not list(tmp_path.glob("cifar*"))


def test_only_the_expected_files_are_unpacked(tmp_path, mirror):
    root, files = tmp_path / "root", cifar_files(CIFAR10)
    strays = {"../outside": b"x", str(tmp_path / "absolute"): b"x", CIFAR10.base_folder: ".."}
    mirror.serve(CIFAR10, tar_gz(strays | files))
    assert_starts_right(CIFAR10(root, download=True))
    written = {path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"}
    assert written == {root / name for name in [*files, CIFAR10.filename]}


def test_a_link_does_not_stand_for_a_file(tmp_path, mirror):
    mirror.serve(CIFAR10, tar_gz(cifar_files(CIFAR10) | {FIRST: "data_batch_2"}))
    with pytest.raises(RuntimeError, match=f"holds no file {FIRST}"):
        CIFAR10(tmp_path, download=True)


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_files(tmp_path, cifar_files(CIFAR10) | {FIRST: pickle.dumps({"data": MakesFolder()})})
    with pytest.raises(RuntimeError, match="mkdir, which is not plain data"):
        CIFAR10(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (cifar_files(CIFAR10)[FIRST][:9000], "truncated"),
        (b"", "cannot read"),
        (pickle.dumps([1]), "cannot read"),
        (pickle.dumps({"data": np.array([None]), "labels": [1]}), "type O8, not uint8"),
        (python2_pickle({"data": np.zeros((2, 3072), np.uint8)}), "no 'labels'"),
        (python2_pickle({"data": np.zeros((2, 3072), np.uint8), "labels": [1]}), "1 labels"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named(content, message, tmp_path):
    write_files(tmp_path, cifar_files(CIFAR10) | {FIRST: content})
    with pytest.raises(RuntimeError, match=message) as caught:
        CIFAR10(tmp_path)
    assert FIRST in str(caught.value)


@pytest.mark.full
@pytest.mark.parametrize("ours", [CIFAR10, CIFAR100])
@pytest.mark.parametrize("torchvision_fills", [True, False])
def test_the_same_as_torchvision_on_one_folder(
    ours, torchvision_fills, tmp_path, mirror, monkeypatch
):
    import torch
    from torchvision import datasets, transforms

    def steps(module):
        return module.Compose([module.ToTensor(), module.Normalize((0.4, 0.5, 0.6), (0.2,) * 3)])

    theirs = getattr(datasets, ours.__name__)
    set_attributes(monkeypatch, theirs, mirror.attributes[ours])
    (theirs if torchvision_fills else ours)(tmp_path, download=True)
    mirror.requests.clear()
    for train in (True, False):
        reference = theirs(tmp_path, train, steps(transforms))
        expected = list(torch.utils.data.DataLoader(reference, 6))
        for module in (T, transforms):
            dataset = ours(tmp_path, train, steps(module), download=True)
            torch.testing.assert_close(list(DataLoader(dataset, 6, output="torch")), expected)
        assert dataset.class_to_idx == reference.class_to_idx
    assert not mirror.requests


@pytest.mark.full
@pytest.mark.parametrize("cls", [CIFAR10, CIFAR100])
def test_the_urls_and_checksums_are_torchvisions(cls, monkeypatch):
    from torchvision import datasets

    monkeypatch.undo()
    theirs = getattr(datasets, cls.__name__)
    for name in ("base_folder", "url", "filename", "tgz_md5", "train_list", "test_list", "meta"):
        assert json.dumps(getattr(cls, name)) == json.dumps(getattr(theirs, name))
