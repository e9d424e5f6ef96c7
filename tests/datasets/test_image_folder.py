import os
import pickle

import numpy as np
import pytest

from asyncloader import DataLoader, ImageFolder
from asyncloader.cli.folders import open_folder
from tests.support.images import encoded, picture

NAMES = ["cat/10.png", "cat/2.PNG", "cat/z.png", "cat/a/é #.png", "cat-like/x.png", "dog/y.png"]
LABELS = [0, 0, 0, 0, 1, 2]
PICTURES = np.stack([picture(8, 8, seed) for seed in range(len(NAMES))])
FILES = {name: encoded(pixels, "PNG") for name, pixels in zip(NAMES, PICTURES, strict=True)}
FILES |= {"dog/notes.txt": b"", "stray.png": b""}
HIDDEN = [".ipynb_checkpoints/a.png", "cat/.ipynb_checkpoints/z.png", "cat/._z.png", "dog/.y.png"]
HIDDEN += ["__MACOSX/cat/._z.png", "dog/__MACOSX/y.png", "dog/@eaDir/y.png/thumbnail.jpg"]


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "root", FILES)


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
    for name in ("root", "classes", "class_to_idx", "samples", "imgs", "targets"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert set(ours.extensions or ()) >= set(theirs.extensions or ())


@pytest.mark.full
def test_in_a_bucket(tmp_path):
    from asyncloader import CsvImageDataset
    from tests.support.buckets import seaweedfs

    index = "".join(f"{name},{label}\n" for name, label in zip(NAMES, LABELS, strict=True))
    with seaweedfs(tmp_path) as store:
        files = FILES | dict.fromkeys(HIDDEN, b"-") | {"index.csv": index.encode()}
        store.put({f"set/{name}": data for name, data in files.items()})
        options = {"storage_options": store.options, "cache": tmp_path / "cache"}
        dataset = ImageFolder(f"{store.uri}/set", **options)
        check(dataset)
        assert dataset.samples[3] == (f"{store.uri}/set/{NAMES[3]}", 0)
        check(dataset)
        classes = ["eel", "dog", "cat-like", "cat"]
        check(ImageFolder(f"{store.uri}/set", classes=classes, **options), labels=[3] * 4 + [2, 1])
        check(CsvImageDataset(f"{store.uri}/set/index.csv", **options))


@pytest.mark.parametrize("inside", [".cache", ""])
def test_a_cache_in_the_root_is_no_class(root, inside):
    check(ImageFolder(root, allow_empty=True, cache=root / inside))
    assert ImageFolder(root).classes == ["cat", "cat-like", "dog"]


def test_hidden_files_and_folders_are_passed_over(root):
    write(root, dict.fromkeys([*HIDDEN, "._stray.png"], b"-"))
    check(ImageFolder(root))
    check(ImageFolder(root, is_valid_file=lambda path: path.lower().endswith(".png")))
    check(open_folder(str(root), labelled=True))
    assert len(open_folder(str(root), labelled=False)) == 1
    check(ImageFolder(root.rename(root.with_name(".root"))))


def test_every_format_that_is_decoded_is_listed(tmp_path):
    formats = {"a.avif": "AVIF", "b.GIF": "GIF", "c.jfif": "JPEG", "d.jp2": "JPEG2000"}
    write(tmp_path / "cat", {name: encoded(PICTURES[0], f) for name, f in formats.items()})
    ((images, _),) = DataLoader(ImageFolder(tmp_path), 10)
    assert images.shape == (4, 8, 8, 3)


def test_classes_number_a_split_that_lacks_some(root):
    (root / "eel").mkdir()
    dataset = ImageFolder(root, classes=("ant", "dog", "cat", "eel", "cat-like"))
    check(dataset, labels=[2, 2, 2, 2, 4, 1])
    assert (dataset.classes[4], dataset.class_to_idx["dog"]) == ("cat-like", 1)


def test_a_hidden_folder_is_a_class_if_it_is_named(root):
    (root / "cat").rename(root / ".22")
    check(ImageFolder(root, classes=[".22", "cat-like", "dog"]))


@pytest.mark.parametrize(
    ("classes", "error", "message"),
    [
        (["cat", "dog"], ValueError, "'cat-like' .* not among the 2 classes"),
        (["cat", "cat"], ValueError, "twice"),
        ({"cat", "dog"}, TypeError, "not a set"),
        ("cat", TypeError, "not a str"),
    ],
)
def test_bad_classes(root, classes, error, message):
    with pytest.raises(error, match=message):
        ImageFolder(root, classes=classes)


@pytest.mark.parametrize("spellings", [["\xe9mu"], ["e\u0301mu"], ["e\u0301mu", "\xe9mu"]])
def test_both_spellings_of_an_accent_are_one_class(tmp_path, spellings):
    write(tmp_path, {f"{name}/{n}.png": b"" for n, name in enumerate(["fox", *spellings])})
    dataset = ImageFolder(tmp_path)
    assert (dataset.classes, dataset.targets) == (["fox", "\xe9mu"], [0] + [1] * len(spellings))
    assert all(os.path.exists(path) for path, _ in dataset.samples)
    given = ImageFolder(tmp_path, classes=["e\u0301mu", "fox"])
    assert given.targets == [0] * len(spellings) + [1]
