import pickle

import numpy as np
import pytest

from asyncloader import MNIST, DataLoader, FashionMNIST
from asyncloader import transforms as T
from tests.support.server import Server
from tests.support.standard_files import (
    idx_file,
    labelled_images,
    mnist_files,
    mnist_mirror,
    set_attributes,
    write_files,
)

FILES = mnist_files()
IMAGES, LABELS = labelled_images(30, (1, 28, 28))


@pytest.fixture(autouse=True)
def mirror(monkeypatch):
    with Server() as server:
        server.files, server.attributes = mnist_mirror(FILES, server.url + "/")
        for cls in (MNIST, FashionMNIST):
            set_attributes(monkeypatch, cls, server.attributes)
        yield server


@pytest.mark.parametrize("cls", [MNIST, FashionMNIST])
async def test_download_and_read(cls, tmp_path, mirror):
    train = await cls.open(tmp_path / "new", download=True)
    test = await cls.open(tmp_path / "new", train=False, download=True)
    assert (len(train), len(test), len(mirror.requests)) == (30, 12, 4)
    assert train.class_to_idx[train.classes[9]] == 9
    image, label = await train[-1]
    np.testing.assert_array_equal(image, IMAGES[-1, 0, :, :, None], strict=True)
    assert (label, type(label)) == (LABELS[-1], int)


def test_missing_files_point_to_download(tmp_path, mirror):
    with pytest.raises(RuntimeError, match=r"train-images-idx3-ubyte; pass download=True"):
        MNIST(tmp_path)
    assert not mirror.requests


@pytest.mark.parametrize(
    ("size", "message"), [(0, "not an IDX"), (6, "has 6 bytes"), (5000, "calls for 23536")]
)
def test_a_truncated_file_is_refused_and_download_mends_it(size, message, tmp_path, mirror):
    name = "train-images-idx3-ubyte"
    write_files(tmp_path / "MNIST/raw", FILES | {name: FILES[name][:size]})
    with pytest.raises(RuntimeError, match=f"{message}.*download=True"):
        MNIST(tmp_path)
    np.testing.assert_array_equal(MNIST(tmp_path, download=True).data, IMAGES[:, 0])
    assert [request.name for request in mirror.requests] == [name + ".gz"]


def test_labels_must_go_with_the_images(tmp_path):
    write_files(tmp_path / "MNIST/raw", FILES | {"train-labels-idx1-ubyte": idx_file(LABELS[1:])})
    with pytest.raises(RuntimeError, match=r"\(30, 28, 28\).*\(29,\)"):
        MNIST(tmp_path)


def test_archives_that_are_already_there_are_only_unpacked(tmp_path, mirror):
    write_files(tmp_path / "MNIST/raw", mirror.files)
    assert len(MNIST(tmp_path, download=True)) == 30
    assert not mirror.requests


def test_a_pickled_dataset_loads(tmp_path):
    copy = pickle.loads(pickle.dumps(MNIST(tmp_path, transform=T.ToTensor(), download=True)))
    images, labels = next(iter(DataLoader(copy, 30)))
    np.testing.assert_allclose(images, IMAGES / 255, atol=1e-6)
    np.testing.assert_array_equal(labels, LABELS, strict=True)


@pytest.mark.full
@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST"])
@pytest.mark.parametrize("torchvision_fills", [True, False])
def test_the_same_as_torchvision_on_one_folder(
    name, torchvision_fills, tmp_path, mirror, monkeypatch
):
    import torch
    from torchvision import datasets, transforms

    ours, theirs = {"MNIST": MNIST, "FashionMNIST": FashionMNIST}[name], getattr(datasets, name)
    set_attributes(monkeypatch, theirs, mirror.attributes)
    (theirs if torchvision_fills else ours)(tmp_path, download=True)
    mirror.requests.clear()
    for train in (True, False):
        reference = theirs(tmp_path, train, transforms.ToTensor(), download=True)
        expected = list(torch.utils.data.DataLoader(reference, 8))
        for transform in (T.ToTensor(), transforms.ToTensor()):
            dataset = ours(tmp_path, train, transform, download=True)
            torch.testing.assert_close(list(DataLoader(dataset, 8, output="torch")), expected)
        assert dataset.class_to_idx == reference.class_to_idx
        np.testing.assert_array_equal(dataset.data, reference.data)
    assert not mirror.requests


@pytest.mark.full
def test_the_mirrors_and_checksums_are_torchvisions(monkeypatch):
    from torchvision import datasets

    monkeypatch.undo()
    for cls in (MNIST, FashionMNIST):
        theirs = getattr(datasets, cls.__name__)
        assert (cls.mirrors, cls.resources) == (theirs.mirrors, theirs.resources)
