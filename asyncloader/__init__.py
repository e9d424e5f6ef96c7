"""torch.utils.data rebuilt for asyncio."""

import importlib
from typing import TYPE_CHECKING, Any

from asyncloader.collate import (
    concat_collate,
    default_collate,
    default_convert,
    pad_collate,
    pad_sequence,
)
from asyncloader.datasets.base import Dataset
from asyncloader.datasets.chain import ChainDataset
from asyncloader.datasets.concat import ConcatDataset
from asyncloader.datasets.iterable import IterableDataset
from asyncloader.datasets.stack import StackDataset
from asyncloader.datasets.subset import Subset, random_split
from asyncloader.datasets.tensors import TensorDataset
from asyncloader.loader.data_loader import DataLoader
from asyncloader.loader.worker_info import get_worker_info
from asyncloader.runtime.sample import get_rng
from asyncloader.samplers.base import Sampler
from asyncloader.samplers.batch import BatchSampler
from asyncloader.samplers.bucket import BucketBatchSampler
from asyncloader.samplers.distributed import DistributedSampler
from asyncloader.samplers.random import RandomSampler, SubsetRandomSampler, WeightedRandomSampler
from asyncloader.samplers.sequential import SequentialSampler

if TYPE_CHECKING:
    from asyncloader import transforms
    from asyncloader.datasets.cifar import CIFAR10, CIFAR100
    from asyncloader.datasets.coco import CocoCaptions, CocoDetection
    from asyncloader.datasets.csv_images import CsvImageDataset
    from asyncloader.datasets.csv_videos import CsvVideoDataset
    from asyncloader.datasets.image_folder import ImageFolder
    from asyncloader.datasets.mnist import MNIST, FashionMNIST
    from asyncloader.datasets.tar import TarDataset
    from asyncloader.media.image import decode_image
    from asyncloader.media.video import decode_video
    from asyncloader.serving import Batcher, Overloaded
    from asyncloader.storage import read_bytes
else:
    # These stand on heavy libraries, so each is imported when it is first asked for.
    _HOMES = {
        "Batcher": "serving",
        "CIFAR10": "datasets.cifar",
        "CIFAR100": "datasets.cifar",
        "CocoCaptions": "datasets.coco",
        "CocoDetection": "datasets.coco",
        "CsvImageDataset": "datasets.csv_images",
        "CsvVideoDataset": "datasets.csv_videos",
        "FashionMNIST": "datasets.mnist",
        "ImageFolder": "datasets.image_folder",
        "MNIST": "datasets.mnist",
        "Overloaded": "serving",
        "TarDataset": "datasets.tar",
        "decode_image": "media.image",
        "decode_video": "media.video",
        "read_bytes": "storage",
    }

    def __getattr__(name: str) -> Any:
        if name == "transforms":
            return importlib.import_module("asyncloader.transforms")
        if name not in _HOMES:
            raise AttributeError(f"module 'asyncloader' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"asyncloader.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "BatchSampler",
    "Batcher",
    "BucketBatchSampler",
    "ChainDataset",
    "CocoCaptions",
    "CocoDetection",
    "ConcatDataset",
    "CsvImageDataset",
    "CsvVideoDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "FashionMNIST",
    "ImageFolder",
    "IterableDataset",
    "Overloaded",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "TarDataset",
    "TensorDataset",
    "WeightedRandomSampler",
    "concat_collate",
    "decode_image",
    "decode_video",
    "default_collate",
    "default_convert",
    "get_rng",
    "get_worker_info",
    "pad_collate",
    "pad_sequence",
    "random_split",
    "read_bytes",
    "transforms",
]
