"""A rank's share of a loader, as Lightning's Trainer and Fabric would make it of torch's."""

from collections.abc import Callable
from typing import Any

import torch.utils.data as torchs

from asyncloader.frameworks.handover import Order, iterable
from asyncloader.frameworks.stand_in import stand_in
from asyncloader.loader.data_loader import DataLoader
from asyncloader.samplers.blocks import blocks_of
from asyncloader.samplers.bucket import BucketBatchSampler
from asyncloader.samplers.distributed import DistributedSampler
from asyncloader.samplers.random import RandomSampler
from asyncloader.samplers.sequential import SequentialSampler
from asyncloader.samplers.share import RankShare
from asyncloader.samplers.stock import is_torchs

Rebuild = Callable[[Any], Any]
"""Takes a loader of torch's, and returns it or one with a distributed sampler."""


def dealt(loader: DataLoader, rebuild: Rebuild) -> Order | None:
    """This rank's order, or None if the framework leaves the order as it is."""
    order, dataset = Order.of(loader), loader.dataset
    if type(order.batch_sampler) is BucketBatchSampler:  # whole batches are dealt, to stay alike
        share = _share(dataset, order.batch_sampler, rebuild)
        return None if share is None else Order(batch_sampler=share)
    if order.batch_sampler is not None:
        batches = rebuild(stand_in(dataset, order)).batch_sampler
        return None if batches is order.batch_sampler else Order(batch_sampler=batches)
    share = _share(dataset, order.sampler, rebuild)
    return None if share is None else order._replace(sampler=share)


def _share(dataset: Any, sampler: Any, rebuild: Rebuild) -> Any:
    shown = _as_torchs(sampler, dataset)
    dealer = Order.of(rebuild(stand_in(dataset, Order(shown)))).sampler
    if dealer is shown:
        return None
    if not is_torchs(dealer, "DistributedSampler"):
        return RankShare(dealer, sampler, dealer.rank, dealer.num_replicas)
    if blocks_of(dataset):  # torch's shuffle would read a whole block for each sample
        place = dealer.num_replicas, dealer.rank
        return DistributedSampler(dataset, *place, dealer.shuffle, dealer.seed, pad=True)
    return dealer


def _as_torchs(sampler: Any, dataset: Any) -> Any:
    """The framework replaces torch's two usual samplers, and wraps any other."""
    if type(sampler) is SequentialSampler and len(sampler) == len(dataset):
        return torchs.SequentialSampler(dataset)
    is_shuffle = type(sampler) is RandomSampler and not sampler.replacement
    if is_shuffle and len(sampler) == len(sampler.data_source) == len(dataset):
        return torchs.RandomSampler(dataset)
    return iterable(sampler)
