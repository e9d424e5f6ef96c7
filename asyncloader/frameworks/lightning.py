"""Lightning's Trainer."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from asyncloader.datasets.streams.plan import is_stream
from asyncloader.frameworks.counter import TrainerCounter, with_all_ranks
from asyncloader.frameworks.dealing import dealt
from asyncloader.frameworks.handover import (
    Opaque,
    Order,
    hand_over,
    is_loader,
    is_sharded,
    iterable,
)
from asyncloader.frameworks.stand_in import stand_in
from asyncloader.frameworks.wrapping import wrap
from asyncloader.samplers.batch import BatchSampler
from asyncloader.samplers.random import RandomSampler

_MOST_UNTRAINED = 2  # one fetched ahead, and one in a step that has not ended


def install(module: Any) -> None:
    connector = importlib.import_module(f"{module.__name__}.trainer.connectors.data_connector")
    loops = importlib.import_module(f"{module.__name__}.loops")
    overrides = importlib.import_module(f"{module.__name__}.overrides.distributed")
    prepare = functools.partial(_prepare_dataloader, overrides._IndexBatchSamplerWrapper)
    wrap(
        (connector._DataConnector, "_prepare_dataloader", prepare),
        (connector, "_update_dataloader", _update_dataloader),
        (connector, "_auto_add_worker_init_fn", _auto_add_worker_init_fn),
        (loops._FitLoop, "on_save_checkpoint", _on_save_checkpoint),
        (loops._FitLoop, "_load_combined_loader_states", _load_states),
    )


def _prepare_dataloader(
    noting: Any,
    original: Callable[..., Any],
    connector: Any,
    dataloader: Any,
    *args: Any,
    **options: Any,
) -> Any:
    """`noting` wraps a batch sampler, and notes the indices for a `BasePredictionWriter`."""
    if not is_loader(dataloader):
        return original(connector, dataloader, *args, **options)
    loader, trainer, mode = dataloader, connector.trainer, options["mode"]
    options["shuffle"] |= isinstance(loader.sampler, RandomSampler)

    def rebuild(torchs: Any) -> Any:
        rebuilt = original(connector, torchs, **options)
        if isinstance(rebuilt.batch_sampler, noting):
            inner = rebuilt.batch_sampler._batch_sampler
            return stand_in(loader.dataset, Order(batch_sampler=inner))
        return rebuilt

    keeps_order = is_stream(loader.dataset) or is_sharded(loader)
    order = None if keeps_order else dealt(loader, rebuild)
    broadcast = trainer.strategy.broadcast if order else None
    if mode == "predict" and loader.batch_sampler is not None:
        order = Order(batch_sampler=noting(_all_batches(order or Order.of(loader))))
    copy, counter = hand_over(loader, TrainerCounter, order, broadcast=broadcast)
    counter.join_ranks(trainer.global_rank, trainer.world_size)
    _follow(counter, trainer, is_training=mode == "train")
    return copy


def _all_batches(order: Order) -> Any:
    if order.batch_size is None:
        return iterable(order.batch_sampler)
    return BatchSampler(Opaque(order.sampler), order.batch_size, drop_last=False)


def _follow(counter: TrainerCounter, trainer: Any, is_training: bool) -> None:
    """Through its progress alone: the user's loader must not keep the trainer and its model."""
    epochs, batches = trainer.fit_loop.epoch_progress, trainer.fit_loop.epoch_loop.batch_progress
    counter.trainers_epoch = lambda: epochs.current.processed
    if is_training:
        counter.has_had_last_batch = lambda: batches.is_last_batch
        step = inspect.signature(trainer.lightning_module.training_step)
        if "dataloader_iter" not in step.parameters:  # with it, a step takes any number of batches
            counter.count_steps(_MOST_UNTRAINED, lambda: batches.total.processed)


def _update_dataloader(
    original: Callable[..., Any], dataloader: Any, sampler: Any, *args: Any, **kwargs: Any
) -> Any:
    """This is how `overfit_batches` turns shuffling off."""
    if not is_loader(dataloader):
        return original(dataloader, sampler, *args, **kwargs)
    order = Order.of(dataloader)
    if order.sampler is not None:
        order = order._replace(sampler=sampler)
    return hand_over(dataloader, TrainerCounter, order)[0]


def _auto_add_worker_init_fn(original: Callable[..., Any], dataloader: Any, rank: int) -> None:
    """Our workers seed the global generators for each sample."""
    if not is_loader(dataloader):
        original(dataloader, rank)


def _on_save_checkpoint(original: Callable[..., Any], loop: Any) -> Any:
    saved = original(loop)
    if states := saved.get("combined_loader"):
        saved["combined_loader"] = [
            with_all_ranks(state, loop.trainer.world_size) if is_loader(loader) else state
            for loader, state in zip(_stateful_loaders(loop), states, strict=True)
        ]
    return saved


def _load_states(original: Callable[..., Any], loop: Any) -> None:
    """Lightning loads none if it goes on with a new epoch. Ours still need their seeds."""
    original(loop)
    states = loop._combined_loader_states_to_load
    for loader, state in zip(_stateful_loaders(loop), states, strict=False):
        if is_loader(loader) and "position" in state:
            loop._combined_loader_states_to_load = []  # or each reload would get them again
            is_whole = not state["position"]["next"]
            (loader._counter.load if is_whole else loader._counter.load_epoch)(state)


def _stateful_loaders(loop: Any) -> list[Any]:
    loaders = loop._combined_loader.flattened
    return [x for x in loaders if hasattr(x, "state_dict") and hasattr(x, "load_state_dict")]
