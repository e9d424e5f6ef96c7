"""CIFAR-10 and CIFAR-100, in the folders that torchvision uses."""

import tarfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from asyncloader.datasets.standard.array_images import ArrayImageDataset
from asyncloader.datasets.standard.download import download, fill_once, has_md5, unpack
from asyncloader.datasets.standard.plain_pickle import as_text, load_fields


class CIFAR10(ArrayImageDataset):
    """Krizhevsky, Nair and Hinton's photos in 10 classes, as uint8 `(32, 32, 3)` and a label.

    The images are in `data` and the labels in `targets`. Both are arrays that you may replace.

    Args:
        root: The folder that holds the dataset's own folder, as in torchvision.
        train: Load the training split rather than the test split.
        transform: Applied to the image. It may be async.
        target_transform: Applied to the label. It may be async.
        download: Fetch the files that are missing or damaged.
        image_type: What `transform` gets its images as: `"numpy"`, `"pil"` or `"tensor"`.
    """

    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    train_list: ClassVar[list[tuple[str, str]]] = [
        ("data_batch_1", "c99cafc152244af753f735de768cd75f"),
        ("data_batch_2", "d4bba439e000b95fd0a9bffe97cbabec"),
        ("data_batch_3", "54ebc095f3ab1f0389bbae665268c751"),
        ("data_batch_4", "634d18415352ddfa80567beed471001a"),
        ("data_batch_5", "482c414d41f54cd18b22e5b47cb7c3cb"),
    ]
    test_list: ClassVar[list[tuple[str, str]]] = [
        ("test_batch", "40351d587109b95175f43aff81a1287e")
    ]
    meta: ClassVar[dict[str, str]] = {
        "filename": "batches.meta",
        "key": "label_names",
        "md5": "5ff9c542aee3614f3951f8cda6e48888",
    }
    _label_key = "labels"

    def download(self) -> None:
        fill_once(self.root, lambda: not self._lacking(), self._fill)

    def _lacking(self) -> list[str]:
        """The files that are missing or damaged, by their names under `root` and in the archive."""
        files = [*self.train_list, *self.test_list, (self.meta["filename"], self.meta["md5"])]
        checksums = {f"{self.base_folder}/{name}": md5 for name, md5 in files}
        return [name for name, md5 in checksums.items() if not has_md5(self.root / name, md5)]

    def _fill(self) -> None:
        lacking = set(self._lacking())
        download([self.url], self.root / self.filename, self.tgz_md5)
        with tarfile.open(self.root / self.filename) as archive:
            for member in archive:
                content = archive.extractfile(member) if member.isfile() else None
                if content and member.name in lacking:
                    unpack(content, self.root / member.name)
                    lacking.remove(member.name)
        if lacking:
            raise RuntimeError(f"{self.root / self.filename} holds no file {min(lacking)}")

    def _load(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        folder = self.root / self.base_folder
        files = self.train_list if self.train else self.test_list
        batches = [self._read_batch(folder / name) for name, _ in files]
        (names,) = _fields(folder / self.meta["filename"], self.meta["key"])
        self.classes = [as_text(name) for name in names]
        images, labels = zip(*batches, strict=True)
        # Stored a colour at a time. Interleaving them once makes each image one block of pixels.
        data = np.empty((sum(map(len, images)), 32, 32, 3), np.uint8)
        for colour in range(3):
            np.concatenate([planes[:, colour] for planes in images], out=data[..., colour])
        return data, np.concatenate(labels)

    def _read_batch(self, path: Path) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        rows, labels = _fields(path, "data", self._label_key)
        if np.shape(rows) != (len(labels), 3 * 32 * 32):
            raise ValueError(f"{path} has {len(labels)} labels for data of shape {np.shape(rows)}")
        return np.reshape(rows, (-1, 3, 32, 32)), np.array(labels, np.int64)


class CIFAR100(CIFAR10):
    """Krizhevsky, Nair and Hinton's photos in 100 classes, with the fine labels.

    The arguments are those of `CIFAR10`.
    """

    base_folder = "cifar-100-python"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    train_list: ClassVar[list[tuple[str, str]]] = [("train", "16019d7e3df5f24257cddd939b257f8d")]
    test_list: ClassVar[list[tuple[str, str]]] = [("test", "f0ef6b0ae62326f3e7ffdfab6717acfc")]
    meta: ClassVar[dict[str, str]] = {
        "filename": "meta",
        "key": "fine_label_names",
        "md5": "7973b15100ade9c7d40fb424638fde48",
    }
    _label_key = "fine_labels"


def _fields(path: Path, *keys: str) -> list[Any]:
    fields = load_fields(path)
    if missing := set(keys) - set(fields):
        raise ValueError(f"{path} has no {min(missing)!r}, only {list(fields)}")
    return [fields[key] for key in keys]
