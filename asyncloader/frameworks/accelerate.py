"""Accelerate."""

import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard
from accelerate.utils import broadcast_object_list

from asyncloader.datasets.streams.plan import is_stream
from asyncloader.frameworks.counter import FrameworkCounter
from asyncloader.frameworks.gathering import gather_for_metrics
from asyncloader.frameworks.handover import (
    UNBATCHED,
    Opaque,
    Order,
    hand_over,
    is_loader,
    is_sharded,
    iterable,
)
from asyncloader.frameworks.prepared import Dispatcher, OwnShard, Prepared, Shard
from asyncloader.frameworks.skipping import Skipping
from asyncloader.frameworks.stand_in import Samples, stand_in
from asyncloader.frameworks.wrapping import wrap
from asyncloader.loader.data_loader import DataLoader
from asyncloader.samplers.share import RankShare
from asyncloader.samplers.stock import is_stock_batcher, is_stock_sampler

_Original = Callable[..., Any]


def install(module: Any) -> None:
    theirs = module.skip_first_batches
    wrap(
        (module.Accelerator, "prepare", _prepare),
        (module.Accelerator, "prepare_data_loader", _prepare_data_loader),
        (module.Accelerator, "gather_for_metrics", gather_for_metrics),
        (module, "skip_first_batches", _skip_first_batches),
    )
    # Programs and other modules import this one by name, perhaps before they import ours.
    for importer in list(sys.modules.values()):
        with contextlib.suppress(AttributeError):
            names = object.__getattribute__(importer, "__dict__")  # a lazy module stays unloaded
            if names.get("skip_first_batches") is theirs:
                names["skip_first_batches"] = module.skip_first_batches


def _prepare(
    original: _Original, accelerator: Any, *args: Any, device_placement: Any = None
) -> Any:
    items = list(args)
    for number, item in enumerate(args):
        if is_loader(item):
            moves = device_placement[number] if device_placement else None
            items[number] = accelerator.prepare_data_loader(item, device_placement=moves)
    return original(accelerator, *items, device_placement=device_placement)


def _prepare_data_loader(
    original: _Original,
    accelerator: Any,
    data_loader: Any,
    device_placement: bool | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not is_loader(data_loader):
        return original(accelerator, data_loader, device_placement, *args, **kwargs)

    def prepare(torchs: Any) -> Any:
        config = accelerator.dataloader_config
        # Otherwise it would ask for torchdata, whose loader ours replaces.
        is_stateful, config.use_stateful_dataloader = config.use_stateful_dataloader, False
        try:
            original(accelerator, torchs, device_placement, *args, **kwargs)
        finally:
            config.use_stateful_dataloader = is_stateful
        return accelerator._dataloaders.pop()

    prepared: Any
    if accelerator.num_processes == 1 or is_sharded(data_loader):
        moves = accelerator.device_placement if device_placement is None else device_placement
        prepared = _unshared(accelerator, data_loader, accelerator.device if moves else None)
    else:
        prepared = _shared(data_loader, prepare)
    prepared.batch_size = data_loader.batch_size  # DeepSpeed's set-up reads it
    prepared._counter.join_ranks(accelerator.process_index, accelerator.num_processes)
    accelerator._dataloaders.append(prepared)
    _Checkpoints.keep_for(accelerator)
    return prepared


def _unshared(accelerator: Any, loader: DataLoader, device: Any) -> Prepared:
    theirs = DataLoaderShard([], device=device, _non_blocking=accelerator.non_blocking)
    prepared = OwnShard(theirs, *hand_over(loader, FrameworkCounter))
    prepared.base_dataloader.batch_sampler = loader.batch_sampler
    prepared.ranks = accelerator.num_processes
    return prepared


def _shared(loader: DataLoader, prepare: Callable[[Any], Any]) -> Prepared:
    order, dataset = Order.of(loader), loader.dataset
    batches = loader.batch_sampler
    if batches is None and not is_stream(dataset):
        batches = loader.sampler
        if not is_stock_batcher(batches):
            raise ValueError(
                "Accelerate deals whole batches out to the ranks, so with batch_size=None the "
                "loader needs a DistributedSampler, or a BatchSampler as its sampler"
            )
    shown = order if batches is None else Order(batch_sampler=_shown(batches))
    theirs = prepare(stand_in(dataset, shown))
    if isinstance(theirs, DataLoaderDispatcher):
        return Dispatcher(theirs, *hand_over(loader, FrameworkCounter))
    if batches is None:  # each rank goes through the whole stream, and keeps a part
        if isinstance(whole := getattr(theirs.dataset, "dataset", theirs.dataset), Samples):
            whole.loader, _ = hand_over(
                loader, FrameworkCounter, UNBATCHED, arrays=True, broadcast=_broadcast
            )
        share = order._replace(batch_size=theirs.batch_size)
        return Shard(theirs, *hand_over(loader, FrameworkCounter, share, dataset=theirs.dataset))
    dealer = theirs.batch_sampler
    if dealer is shown.batch_sampler:  # all ranks hold parts of one model
        return Shard(theirs, *hand_over(loader, FrameworkCounter, broadcast=_broadcast))
    mine = RankShare(dealer, batches, dealer.process_index, dealer.num_processes)
    share = Order(mine) if loader.batch_sampler is None else Order(batch_sampler=mine)
    return Shard(theirs, *hand_over(loader, FrameworkCounter, share, broadcast=_broadcast))


def _shown(batches: Any) -> Any:
    """Accelerate would give a stock sampler another generator, where it follows our seed."""
    return Opaque(batches) if is_stock_sampler(batches) else iterable(batches)


def _broadcast(value: Any) -> Any:
    return broadcast_object_list([value])[0]


def _skip_first_batches(original: _Original, dataloader: Any, num_batches: int = 0) -> Any:
    if isinstance(dataloader, Skipping):
        return Skipping(dataloader._loader, dataloader._batches + num_batches)
    if is_loader(dataloader) or isinstance(dataloader, Prepared):
        return Skipping(dataloader, num_batches)
    return original(dataloader, num_batches)


class _Checkpoints:
    """Has `save_state` write each rank's loaders' states, and `load_state` read them."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    @classmethod
    def keep_for(cls, accelerator: Any) -> None:
        if not hasattr(accelerator, "_asyncloader_checkpoints"):
            accelerator._asyncloader_checkpoints = checkpoints = cls(accelerator)
            accelerator.register_save_state_pre_hook(checkpoints.save)
            accelerator.register_load_state_pre_hook(checkpoints.load)

    def save(self, models: Any, weights: Any, folder: str) -> None:
        states = [loader.state_dict() for loader in self._loaders()]
        self._path(folder, self._accelerator.process_index).write_text(json.dumps(states))

    def load(self, models: Any, folder: str) -> None:
        own = self._path(folder, self._accelerator.process_index)
        if not (path := own if own.exists() else self._path(folder, 0)).exists():
            return
        for loader, state in zip(self._loaders(), json.loads(path.read_text()), strict=False):
            if self._accelerator.dataloader_config.use_stateful_dataloader:
                loader.load_state_dict(state)
            else:
                loader._counter.load_epoch(state)

    def _loaders(self) -> list[Prepared]:
        return [loader for loader in self._accelerator._dataloaders if isinstance(loader, Prepared)]

    def _path(self, folder: str, rank: int) -> Path:
        return Path(folder, f"asyncloader_states_{rank}.json")
