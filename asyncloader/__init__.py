"""torch.utils.data rebuilt for asyncio."""

import importlib

from asyncloader.frameworks import watch_imports as _watch_imports

# Each name is imported on first use, so a program pays only for the libraries that it needs.
# Type checkers read the same names from `__init__.pyi`.
_MODULE_OF = {
    "concat_collate": "collate",
    "default_collate": "collate",
    "default_convert": "collate",
    "pad_collate": "collate",
    "pad_sequence": "collate",
    "Dataset": "datasets.base",
    "ConcatDataset": "datasets.combinators",
    "StackDataset": "datasets.combinators",
    "CIFAR10": "datasets.standard.cifar",
    "CIFAR100": "datasets.standard.cifar",
    "CocoCaptions": "datasets.standard.coco",
    "CocoDetection": "datasets.standard.coco",
    "MNIST": "datasets.standard.mnist",
    "FashionMNIST": "datasets.standard.mnist",
    "ChainDataset": "datasets.streams.chain",
    "IterableDataset": "datasets.streams.iterable",
    "Subset": "datasets.combinators",
    "random_split": "datasets.split",
    "CsvImageDataset": "datasets.tables.csv_images",
    "CsvVideoDataset": "datasets.tables.csv_videos",
    "ImageFolder": "datasets.tables.image_folder",
    "TableDataset": "datasets.tables.dataset",
    "TarDataset": "datasets.tar",
    "TensorDataset": "datasets.tensors",
    "DataLoader": "loader.data_loader",
    "decode_image": "media.images.decode",
    "decode_video": "media.video.decode",
    "get_rng": "runtime.sample",
    "Sampler": "samplers.base",
    "BatchSampler": "samplers.batch",
    "BucketBatchSampler": "samplers.bucket",
    "DistributedSampler": "samplers.distributed",
    "RandomSampler": "samplers.random",
    "SubsetRandomSampler": "samplers.random",
    "WeightedRandomSampler": "samplers.random",
    "SequentialSampler": "samplers.sequential",
    "Batcher": "serving",
    "Overloaded": "serving",
    "ConnectionOptions": "storage",
    "read_bytes": "storage",
    "RayActors": "workers.choice",
    "get_worker_info": "workers.info",
}
_SUBPACKAGES = ["fields", "transforms"]

__all__ = [*_MODULE_OF, *_SUBPACKAGES]


def __getattr__(name: str) -> object:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


_watch_imports()
