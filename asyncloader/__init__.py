"""torch.utils.data rebuilt for asyncio."""

import importlib
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from asyncloader import transforms
    from asyncloader.collate import (
        concat_collate,
        default_collate,
        default_convert,
        pad_collate,
        pad_sequence,
    )
    from asyncloader.datasets.base import Dataset
    from asyncloader.datasets.concat import ConcatDataset
    from asyncloader.datasets.stack import StackDataset
    from asyncloader.datasets.standard.cifar import CIFAR10, CIFAR100
    from asyncloader.datasets.standard.coco import CocoCaptions, CocoDetection
    from asyncloader.datasets.standard.mnist import MNIST, FashionMNIST
    from asyncloader.datasets.streams.chain import ChainDataset
    from asyncloader.datasets.streams.iterable import IterableDataset
    from asyncloader.datasets.subset import Subset, random_split
    from asyncloader.datasets.tables.csv_images import CsvImageDataset
    from asyncloader.datasets.tables.csv_videos import CsvVideoDataset
    from asyncloader.datasets.tables.image_folder import ImageFolder
    from asyncloader.datasets.tar import TarDataset
    from asyncloader.datasets.tensors import TensorDataset
    from asyncloader.loader.data_loader import DataLoader
    from asyncloader.media.images.decode import decode_image
    from asyncloader.media.video.decode import decode_video
    from asyncloader.runtime.sample import get_rng
    from asyncloader.samplers.base import Sampler
    from asyncloader.samplers.batch import BatchSampler
    from asyncloader.samplers.bucket import BucketBatchSampler
    from asyncloader.samplers.distributed import DistributedSampler
    from asyncloader.samplers.random import (
        RandomSampler,
        SubsetRandomSampler,
        WeightedRandomSampler,
    )
    from asyncloader.samplers.sequential import SequentialSampler
    from asyncloader.serving import Batcher, Overloaded
    from asyncloader.storage import read_bytes
    from asyncloader.workers.info import get_worker_info
else:
    # Each name is imported on first use, so a program pays only for the libraries that it needs.
    _HOMES = {
        "collate": "concat_collate default_collate default_convert pad_collate pad_sequence",
        "datasets.base": "Dataset",
        "datasets.streams.chain": "ChainDataset",
        "datasets.standard.cifar": "CIFAR10 CIFAR100",
        "datasets.standard.coco": "CocoCaptions CocoDetection",
        "datasets.concat": "ConcatDataset",
        "datasets.tables.csv_images": "CsvImageDataset",
        "datasets.tables.csv_videos": "CsvVideoDataset",
        "datasets.tables.image_folder": "ImageFolder",
        "datasets.streams.iterable": "IterableDataset",
        "datasets.standard.mnist": "MNIST FashionMNIST",
        "datasets.stack": "StackDataset",
        "datasets.subset": "Subset random_split",
        "datasets.tar": "TarDataset",
        "datasets.tensors": "TensorDataset",
        "loader.data_loader": "DataLoader",
        "workers.info": "get_worker_info",
        "media.images.decode": "decode_image",
        "media.video.decode": "decode_video",
        "runtime.sample": "get_rng",
        "samplers.base": "Sampler",
        "samplers.batch": "BatchSampler",
        "samplers.bucket": "BucketBatchSampler",
        "samplers.distributed": "DistributedSampler",
        "samplers.random": "RandomSampler SubsetRandomSampler WeightedRandomSampler",
        "samplers.sequential": "SequentialSampler",
        "serving": "Batcher Overloaded",
        "storage": "read_bytes",
    }

    def __getattr__(name: str) -> Any:
        if name == "transforms":
            return importlib.import_module("asyncloader.transforms")
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"asyncloader.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'asyncloader' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
