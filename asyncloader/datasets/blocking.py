"""Our datasets for code that cannot await: torch's loader, and plain datasets around ours."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from asyncloader.datasets.streams.plan import is_torch_stream, plan_for
from asyncloader.runtime.reprs import shown_dataset
from asyncloader.runtime.sample import ambient_seed
from asyncloader.runtime.torch import imported_torch

T_co = TypeVar("T_co", covariant=True)


class BatchMethod:
    """The `__getitems__` that torch's loader calls if it finds one. It overlaps a batch's reads.

    Only code that spells out its name gets it. A wrapper that passes any attribute on to its
    dataset does not, as torch would then load without the wrapper's own `__getitem__`.
    """

    def __get__(self, dataset: Any, _: type) -> Callable[[Sequence[Any]], list[Any]] | None:
        if dataset is None:
            return None
        caller = sys._getframe(1).f_code
        if "__getitems__" not in caller.co_names and "__getitems__" not in caller.co_consts:
            raise AttributeError("__getitems__ is not passed on to a wrapper")
        return functools.partial(load_samples, dataset)


def is_batch_method(method: Any) -> bool:
    return getattr(method, "func", None) is load_samples


class BlockingDataset(Generic[T_co]):
    """What `Dataset.blocking` gives. `classes`, `targets` and `column` are the inner dataset's."""

    __getitems__ = BatchMethod()

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> T_co:
        sample: T_co = _load(self.dataset, batch_size=None, sampler=_One(index))
        return sample

    def __getattr__(self, name: str) -> Any:
        if name in ("classes", "targets", "column"):
            return getattr(self.dataset, name)
        return super().__getattribute__(name)

    def __repr__(self) -> str:
        return f"{shown_dataset(self.dataset)!r}.blocking()"


class _One:
    """A sampler of one index, which may be of any type. A list's would go into an array."""

    def __init__(self, index: Any) -> None:
        self._index = index

    def __iter__(self) -> Iterator[Any]:
        yield self._index


def load_samples(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    from asyncloader.datasets.user import is_plain_dataset

    if is_plain_dataset(dataset) or not len(indices):
        return [dataset[index] for index in indices]
    samples: list[Any] = _load(dataset, batch_sampler=[indices], collate_fn=list)
    return samples


def is_called_by_torch() -> bool:
    """For a stream's `__iter__`. Anywhere else, a `for` is likely to have lost its `async`.

    A wrong answer is never silent: the caller gets either the samples or an error.
    """
    package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    return package in ("accelerate", "keras", "torch", "torchdata", "transformers")


def samples_blocking(stream: Any) -> Iterator[Any]:
    """A stream's samples. Each of torch's workers has a copy of it, and so takes only a share."""
    from asyncloader.loader.data_loader import samples_of

    data = imported_torch(".utils.data")
    worker = data and data.get_worker_info()
    # In a map-style dataset's worker, the stream is part of one sample, which needs all of it.
    if not (worker and isinstance(worker.dataset, data.IterableDataset)):
        return samples_of(stream)
    # A stream that was written for torch takes its share by itself.
    are_torchs = set(map(is_torch_stream, plan_for(stream).users_sources()))
    if len(are_torchs) > 1 and worker.num_workers > 1:
        raise ValueError(
            "torch's workers cannot share a stream that joins torch's IterableDatasets with "
            "others; use asyncloader's DataLoader, or num_workers=0"
        )
    if not any(are_torchs):
        stream = stream.shard(worker.id, worker.num_workers)
    return samples_of(stream, seed=worker.seed - worker.id)  # the same in all of them


def _load(
    dataset: Any,
    *,
    batch_size: int | None = 1,
    sampler: Any = None,
    batch_sampler: Any = None,
    collate_fn: Callable[[Any], Any] | None = None,
) -> Any:
    """The one batch of a loader, whose draws follow torch's generator as a torch dataset's do."""
    from asyncloader.loader.data_loader import DataLoader

    seed = ambient_seed()
    (batch,) = DataLoader(
        dataset, batch_size, None, sampler, batch_sampler, 0, collate_fn, seed=seed
    )
    return batch
