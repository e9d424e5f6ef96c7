"""torchvision's own dataset classes, on small files, give the same batches in both loaders."""

import io

import numpy as np
import pytest
from PIL import Image

from asyncloader import DataLoader
from tests.support.standard_files import labelled_images, md5, write_files

pytestmark = pytest.mark.full

COUNT = 7


def encoded(pixels, format):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()


def pictures(side, seed=0):
    return labelled_images(COUNT, (3, side, side), seed=seed)[0].transpose(0, 2, 3, 1)


def imagenet(datasets, root, transform, monkeypatch):
    import torch

    names = {"n01440764": ("tench", "Tinca tinca"), "n01443537": ("goldfish",)}
    torch.save((names, []), root / "meta.bin")
    for seed, wnid in enumerate(names):
        files = {f"{i}.JPEG": encoded(p, "JPEG") for i, p in enumerate(pictures(40, seed))}
        write_files(root / "val" / wnid, files)
    return datasets.ImageNet(root, "val", transform=transform)


def stl10(datasets, root, transform, monkeypatch):
    images, labels = labelled_images(COUNT, (3, 96, 96))
    files = {
        "train_X.bin": images.tobytes(),
        "train_y.bin": (labels + 1).astype(np.uint8).tobytes(),
        "unlabeled_X.bin": images[::-2].tobytes(),
    }
    write_files(root / "stl10_binary", files)
    monkeypatch.setattr(datasets.STL10, "train_list", [(n, md5(d)) for n, d in files.items()])
    monkeypatch.setattr(datasets.STL10, "test_list", [])
    return datasets.STL10(root, "train+unlabeled", transform=transform)


def svhn(datasets, root, transform, monkeypatch):
    import scipy.io

    path = root / "train_32x32.mat"
    labels = np.arange(4, 4 + COUNT, dtype=np.uint8)[:, None]
    scipy.io.savemat(path, {"X": pictures(32).transpose(1, 2, 3, 0), "y": labels})
    monkeypatch.setitem(datasets.SVHN.split_list, "train", ["", path.name, md5(path.read_bytes())])
    return datasets.SVHN(root, transform=transform)


def lsun(datasets, root, transform, monkeypatch):
    import lmdb

    monkeypatch.chdir(root)  # the class keeps a list of keys in the working directory
    classes = ["bridge_val", "tower_val"]
    for seed, name in enumerate(classes):
        with lmdb.open(f"{name}_lmdb") as database, database.begin(write=True) as transaction:
            for number, pixels in enumerate(pictures(24, seed)):
                transaction.put(b"%d" % number, encoded(pixels, "WEBP"))
    return datasets.LSUN(".", classes, transform=transform)


def phototour(datasets, root, transform, monkeypatch):
    import torch

    patches = torch.from_numpy(pictures(64)[..., 0].copy())
    matches = torch.tensor([[i, (i * 3) % COUNT, i % 2] for i in range(COUNT)])
    torch.save((patches, torch.arange(COUNT), matches), root / "liberty.pt")
    return datasets.PhotoTour(root, "liberty", train=False, transform=lambda patch: patch / 255)


# The LSUN class leaves its list of keys open.
@pytest.mark.filterwarnings("ignore:unclosed file.*_cache_:ResourceWarning")
@pytest.mark.parametrize("make", [imagenet, stl10, svhn, lsun, phototour])
async def test_the_real_class_loads_as_it_does_in_torch(make, tmp_path, monkeypatch):
    import torch
    from torchvision import datasets, transforms

    dataset = make(datasets, tmp_path, transforms.ToTensor(), monkeypatch)
    expected = list(torch.utils.data.DataLoader(dataset, batch_size=3))
    batches = [batch async for batch in DataLoader(dataset, batch_size=3)]
    assert sum(len(batch[0]) for batch in batches) == len(dataset) >= COUNT
    torch.testing.assert_close(batches, expected, rtol=0, atol=0)
