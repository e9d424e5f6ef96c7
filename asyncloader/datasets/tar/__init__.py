"""WebDataset shards: tar files in which a sample is a run of files that share a name."""

from asyncloader.datasets.tar.dataset import TarDataset

__all__ = ["TarDataset"]
