import os
import pickle

import numpy as np
import pytest

from asyncloader import DataLoader, ImageFolder
from tests.support.images import encoded, picture

NAMES = ["cat/10.png", "cat/2.PNG", "cat/z.png", "cat/a/é #.png", "cat-like/x.png", "dog/y.png"]
LABELS = [0, 0, 0, 0, 1, 2]
PICTURES = np.stack([picture(8, 8, seed) for seed in range(len(NAMES))])
FILES = {name: encoded(pixels, "PNG") for name, pixels in zip(NAMES, PICTURES, strict=True)}
FILES |= {"dog/notes.txt": b"", "stray.png": b""}


@pytest.fixture
def root(tmp_path):
    for name, data in FILES.items():
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).write_bytes(data)
    return tmp_path / "root"


def check(dataset, rows=slice(None), labels=None):
    ((images, found),) = DataLoader(dataset, 10)
    assert np.array_equal(images, PICTURES[rows])
    assert found.tolist() == (labels or LABELS[rows])


def test_classes_and_order(root):
    dataset = ImageFolder(root)
    check(dataset)
    check(pickle.loads(pickle.dumps(dataset)))
    assert dataset.classes == ["cat", "cat-like", "dog"]
    assert dataset.imgs == [(str(root / n), label) for n, label in zip(NAMES, LABELS, strict=True)]
    check(dataset)


def test_changes_to_samples_count(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    dataset = ImageFolder("root")
    dataset.samples = dataset.samples[3:]
    dataset.samples[0] = dataset.samples[0][0], 7
    assert len(dataset) == 3
    check(dataset, slice(3, None), [7, 1, 2])


def test_find_classes_may_be_overridden(root):
    class Dogs(ImageFolder):
        def find_classes(self, directory):
            return ["dog"], {"dog": 5}

    check(Dogs(root), slice(5, None), [5])


def test_empty_classes(root):
    (root / "eel").mkdir()
    with pytest.raises(FileNotFoundError, match=r"classes eel .*allow_empty"):
        ImageFolder(root)
    assert ImageFolder(root, allow_empty=True).classes[-1] == "eel"
    with pytest.raises(FileNotFoundError, match="no class folders"):
        ImageFolder(root / "dog")


def test_a_name_that_is_not_utf8(root):
    os.rename(root / "dog/y.png", os.fsencode(root / "dog") + b"/\xe9.png")
    check(ImageFolder(root, cache=root.parent / "cache"))


async def test_a_loader_of_ones_own(root):
    async def name_of(path):
        return os.path.basename(path)

    for loader in (name_of, os.path.basename):
        assert await ImageFolder(root, str.upper, str, loader)[5] == ("Y.PNG", "2")


@pytest.mark.full
@pytest.mark.parametrize(
    "options", [{}, {"is_valid_file": lambda path: "/cat/" in path, "allow_empty": True}]
)
def test_the_same_as_torchvision(root, options):
    import torchvision

    (root / "linked").symlink_to(root / "cat/a")
    transform = torchvision.transforms.ToTensor()
    ours = ImageFolder(root, transform, **options)
    theirs = torchvision.datasets.ImageFolder(root, transform, **options)
    for (image, label), expected in zip(DataLoader(ours, None), theirs, strict=True):
        assert image.equal(expected[0])
        assert label == expected[1]
    for name in ("root", "classes", "class_to_idx", "samples", "imgs", "targets", "extensions"):
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.full
def test_in_a_bucket(tmp_path):
    from asyncloader import CsvImageDataset
    from tests.support.buckets import seaweedfs

    index = "".join(f"{name},{label}\n" for name, label in zip(NAMES, LABELS, strict=True))
    with seaweedfs(tmp_path) as store:
        store.put({f"set/{k}": v for k, v in (FILES | {"index.csv": index.encode()}).items()})
        options = {"storage_options": store.options, "cache": tmp_path / "cache"}
        dataset = ImageFolder(f"{store.uri}/set", **options)
        check(dataset)
        assert dataset.samples[3] == (f"{store.uri}/set/{NAMES[3]}", 0)
        check(dataset)
        check(CsvImageDataset(f"{store.uri}/set/index.csv", **options))


@pytest.mark.parametrize("inside", [".cache", ""])
def test_a_cache_in_the_root_is_no_class(root, inside):
    check(ImageFolder(root, allow_empty=True, cache=root / inside))
    assert ImageFolder(root).classes == ["cat", "cat-like", "dog"]
