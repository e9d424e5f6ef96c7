"""MNIST and its look-alikes, in the folders that torchvision uses."""

import gzip
import math
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from asyncloader.datasets.standard.array_images import ArrayImageDataset
from asyncloader.datasets.standard.download import download, fill_once, unpack

_DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_UNSIGNED_BYTES = b"\x00\x00\x08"


class MNIST(ArrayImageDataset):
    """Handwritten digits by LeCun, Cortes and Burges, as uint8 `(28, 28, 1)` and a label.

    The images are in `data` and the labels in `targets`. Both are arrays that you may replace.

    Args:
        root: The folder that holds the dataset's own folder, as in torchvision.
        train: Load the training split rather than the test split.
        transform: Applied to the image. It may be async.
        target_transform: Applied to the label. It may be async.
        download: Fetch the files that are missing or damaged.
        image_type: What `transform` gets its images as: `"numpy"`, `"pil"` or `"tensor"`.
    """

    mirrors: ClassVar[list[str]] = [
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "http://yann.lecun.com/exdb/mnist/",
    ]
    resources: ClassVar[list[tuple[str, str]]] = [
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ]
    classes = [f"{digit} - {name}" for digit, name in enumerate(_DIGITS)]  # noqa: RUF012

    @property
    def raw_folder(self) -> Path:
        """The folder that holds the downloaded files."""
        return self.root / type(self).__name__ / "raw"

    def download(self) -> None:
        fill_once(self.raw_folder, lambda: not self._lacking(), self._fill)

    def _lacking(self) -> dict[Path, str]:
        """The archives whose content is missing or incomplete, with their checksums."""
        archives = {self.raw_folder / name: md5 for name, md5 in self.resources}
        return {path: md5 for path, md5 in archives.items() if not _is_whole(path.with_suffix(""))}

    def _fill(self) -> None:
        for archive, md5 in self._lacking().items():
            download([mirror + archive.name for mirror in self.mirrors], archive, md5)
            with gzip.open(archive) as content:
                unpack(content, archive.with_suffix(""))

    def _load(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        split = "train" if self.train else "t10k"
        images = _read_idx(self.raw_folder / f"{split}-images-idx3-ubyte")
        labels = _read_idx(self.raw_folder / f"{split}-labels-idx1-ubyte")
        if images.ndim != 3 or labels.shape != images.shape[:1]:
            raise RuntimeError(
                f"{self.raw_folder} has images of shape {images.shape}, "
                f"which do not go with its labels of shape {labels.shape}"
            )
        return images, labels.astype(np.int64)


class FashionMNIST(MNIST):
    """Zalando's pictures of clothing by Xiao, Rasul and Vollgraf, in the form of MNIST.

    The arguments are those of `MNIST`.
    """

    mirrors: ClassVar[list[str]] = ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"]
    resources: ClassVar[list[tuple[str, str]]] = [
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ]
    classes = [  # noqa: RUF012
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]


def _read_idx(path: Path) -> NDArray[np.uint8]:
    """An IDX file: a type, a number of dimensions, each dimension's size, then the values."""
    content = np.fromfile(path, np.uint8)
    if len(content) < 4 or content[:3].tobytes() != _UNSIGNED_BYTES:
        raise ValueError(f"{path} is not an IDX file of bytes")
    start = 4 + 4 * int(content[3])
    shape = [int.from_bytes(content[at : at + 4].tobytes()) for at in range(4, start, 4)]
    if len(content) != (size := start + math.prod(shape)):
        raise ValueError(f"{path} has {len(content)} bytes, but its header calls for {size}")
    return content[start:].reshape(shape)


def _is_whole(path: Path) -> bool:
    try:
        _read_idx(path)
    except (FileNotFoundError, ValueError):
        return False
    return True
