"""A loader of torch's that a framework may rebuild, to learn what it would do with such a one."""

from typing import Any

import torch.utils.data as torchs

from asyncloader.datasets.streams.plan import is_stream, is_torch_stream
from asyncloader.frameworks.handover import Order
from asyncloader.loader.data_loader import DataLoader


def stand_in(dataset: Any, order: Order) -> Any:
    """It is never iterated."""
    if order.batch_sampler is not None:
        return torchs.DataLoader(dataset, batch_sampler=order.batch_sampler)
    if is_stream(dataset) and not is_torch_stream(dataset):
        dataset = Samples(DataLoader(dataset, batch_size=None, seed=0))
    return torchs.DataLoader(
        dataset, order.batch_size, None, order.sampler, drop_last=order.drop_last
    )


class Samples(torchs.IterableDataset[Any]):
    """An unbatched loader as a stream of torch's."""

    def __init__(self, loader: DataLoader) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Any:
        return iter(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)
