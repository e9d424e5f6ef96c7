"""Accelerate's two kinds of prepared loader, with our loader inside."""

import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import torch.utils.data
from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard

from asyncloader.frameworks.counter import FrameworkCounter
from asyncloader.loader.data_loader import DataLoader
from asyncloader.loader.epoch import Epoch


class Prepared:
    """Accelerate still moves the batches and marks the last one. Epochs and states are ours."""

    _is_accelerate_prepared = True
    base_dataloader: "_Batches"

    def __init__(self, theirs: Any, loader: DataLoader, counter: FrameworkCounter) -> None:
        vars(self).update(vars(theirs))
        self.base_dataloader = _Batches(loader, theirs.base_dataloader.batch_sampler)
        self._loader, self._counter = loader, counter
        self._steps = steps = weakref.WeakKeyDictionary[Epoch, int]()
        each = self.batches_a_step = self._batches_a_step()
        counter.allow_for_prefetch(
            2 * each, lambda epoch: epoch.recorder.batches - steps.get(epoch, 0) * each
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._loader)

    def __reduce__(self) -> Any:
        raise TypeError("a prepared loader does not pickle; its state_dict() does")

    def __iter__(self) -> Iterator[Any]:
        return self._run(iter(self._loader))

    async def __aiter__(self) -> AsyncIterator[Any]:
        """Accelerate's own code cannot await, so the batches that it will want are kept ready."""
        batches, ready, end = aiter(self._loader), deque[Any](), object()
        steps = self._run(iter(lambda: ready.popleft() if ready else end, end))
        wanted = 2 * self.batches_a_step if self._loads_here() else 0
        while True:
            while len(ready) < wanted and (batch := await anext(batches, end)) is not end:
                ready.append(batch)
            if (step := next(steps, end)) is end:
                return
            yield step
            wanted = min(wanted, self.batches_a_step)

    @property
    def iteration(self) -> int:
        return self._counter.upcoming_epoch()

    @iteration.setter
    def iteration(self, _: int) -> None:
        """The loader counts for itself."""

    def set_epoch(self, epoch: int) -> None:
        if not self.base_dataloader.is_starting:  # else it is Accelerate's call, with our count
            self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._loads_here():
            self._loader.load_state_dict(state)

    def _update_state_dict(self) -> None:
        """Accelerate would save one at every step."""

    def _batches_a_step(self) -> int:
        return 1

    def _loads_here(self) -> bool:
        return True

    def _run(self, batches: Iterator[Any]) -> Iterator[Any]:
        self.base_dataloader.following = batches
        del batches
        for count, step in enumerate(super().__iter__(), 1):  # type: ignore[misc]
            if epoch := self._counter.latest:
                self._steps[epoch] = count
            yield step


class _Batches:
    """Stands where Accelerate keeps its loader of torch's."""

    following: Iterator[Any]

    def __init__(self, loader: DataLoader, batch_sampler: Any) -> None:
        self._loader, self.batch_sampler = loader, batch_sampler

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    @property
    def is_starting(self) -> bool:
        return "following" in vars(self)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        following: Iterator[Any] = vars(self).pop("following")  # so that leaving ends its work
        return following


class Shard(Prepared, DataLoaderShard, torch.utils.data.DataLoader[Any]):  # type: ignore[misc]
    """Each rank loads its own batches."""


class OwnShard(Shard):
    """It has one rank, or the user has sharded it."""

    ranks = 1
    batch_size: Any

    @property
    def total_batch_size(self) -> int:
        return int(self.batch_size * self.ranks)

    def begin(self) -> None:
        super().begin()
        self.remainder = 0  # Accelerate's would cut off samples that are no repeats


class Dispatcher(Prepared, DataLoaderDispatcher, torch.utils.data.DataLoader[Any]):  # type: ignore[misc]
    """The first rank loads all batches, and sends the others theirs."""

    def _batches_a_step(self) -> int:
        return 1 if self.split_batches or self.submesh_tp else int(self.state.num_processes)

    def _loads_here(self) -> bool:
        return bool(self.state.process_index == 0)
