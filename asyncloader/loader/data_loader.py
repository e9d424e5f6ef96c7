"""The DataLoader."""

import asyncio
import contextlib
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Self, TypeVar

from asyncloader.collate import default_collate, default_convert
from asyncloader.engine.messages import Failure, LoadSpec, OnError
from asyncloader.loader import arguments
from asyncloader.loader.devices import Destination
from asyncloader.loader.epoch import LoaderParts
from asyncloader.loader.failures import OnFailure
from asyncloader.loader.feeds.base import Batching
from asyncloader.loader.feeds.pulled import StreamFeed
from asyncloader.loader.iterator import BatchIterator, Numbered
from asyncloader.loader.resume import EpochCounter
from asyncloader.loader.stats import LoaderStats
from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.loop import background_loop, run_blocking
from asyncloader.runtime.reprs import TypeOnly, shown_dataset, summary
from asyncloader.runtime.sample import ambient_seed
from asyncloader.runtime.seeds import given_seed
from asyncloader.runtime.tasks import TaskHost
from asyncloader.workers.choice import choose_runner

if TYPE_CHECKING:
    import typing_extensions

    # No argument tells a batch's type, so without a default every loader would need annotating.
    T_co = typing_extensions.TypeVar("T_co", covariant=True, default=Any)
else:
    T_co = TypeVar("T_co", covariant=True)

_MakeCounter = Callable[[LoaderParts, int | None], EpochCounter]

_MOST_SPARED_WORKERS = 8  # more of them may outrun one process, which has one GIL


class _OwnSettings(NamedTuple):
    """Those that torch's loader lacks. A subclass may use their names for its attributes."""

    concurrency: int | None
    on_error: OnError
    on_failure: OnFailure | None
    max_wait: float | None
    output: str | None
    device: Any
    runner: Any
    replace_torchvision: bool


class DataLoader(Generic[T_co]):
    """Loads a dataset's samples concurrently, and delivers them in batches.

    A loader supports `async for`, `for`, `async with`, `with` and `len()`. The arguments before
    `seed` are those of torch's DataLoader.

    Args:
        dataset: Anything with `__getitem__`, `__aiter__` or `__iter__`.
        batch_size: The number of samples in a batch. `None` delivers single samples.
        shuffle: Whether each epoch has a new random order. It excludes `sampler`.
        sampler: An iterable of indices, async or not.
        batch_sampler: An iterable of lists of indices. It excludes `batch_size`, `shuffle`,
            `sampler` and `drop_last`.
        num_workers: The number of worker processes, or of Ray actors. 0 loads in this process.
        collate_fn: Makes a batch of a list of samples, and may be async. By default it is
            `default_collate`.
        pin_memory: Whether batches are tensors in pinned memory, which a GPU copies faster.
        drop_last: Whether a short last batch is left out.
        timeout: The most seconds to wait for one batch. 0 is no limit.
        worker_init_fn: Is called in each worker with the worker's number. It may be async.
        multiprocessing_context: "fork" forks the workers. Otherwise they do not inherit your
            process's memory.
        generator: A numpy or torch generator, from which the seed is drawn once.
        prefetch_factor: The number of batches to load ahead, for each worker. By default it follows
            their size.
        persistent_workers: Whether workers keep their first copy of the dataset, instead of getting
            a new one in each epoch.
        pin_memory_device: The device to pin for. If given, it must be the current accelerator.
        in_order: If false, each batch is delivered as soon as it is loaded.
        seed: Fixes the order and the augmentations of every epoch. By default it is random.
        concurrency: The most reads in flight, for each worker. By default it is 64 for an async
            dataset and 1 for a plain one, and the built-in datasets adjust it as they run.
            Where failures are skipped or replaced, calls that `read_bytes` keeps waiting for one
            of many hosts come on top of the default.
        on_error: What to do when a sample fails: "raise", "skip" it, or "replace" it with another
            of the sampler's.
        on_failure: Is called with the index and the error of each skipped or replaced sample.
        max_wait: The seconds after which a stream's partial batch is delivered.
        output: "torch" or "numpy" converts the batch's arrays without copying them.
        device: A torch device that batches are copied to ahead of their use.
        runner: Where loading runs: on your event "loop", on a "thread" of the loader's, or in "ray"
            actors. `RayActors(...)` is "ray" with options. By default it follows the dataset.
        progress: Whether to show a tqdm progress bar.
        replace_torchvision: Whether torchvision's datasets and transforms run as their faster
            equivalents in this package.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        concurrency: int | None = None,
        on_error: OnError = "raise",
        on_failure: OnFailure | None = None,
        max_wait: float | None = None,
        output: Literal["numpy", "torch"] | None = None,
        device: Any = None,
        runner: Any = None,
        progress: bool = False,
        replace_torchvision: bool = True,
    ) -> None:
        arguments.require(
            on_error in ("raise", "skip", "replace"),
            f"on_error must be 'raise', 'skip' or 'replace', not {on_error!r}",
        )
        if on_failure is not None:
            arguments.require(on_error != "raise", 'on_failure needs on_error="skip" or "replace"')
            if not callable(on_failure) or is_async(on_failure):
                raise TypeError(f"on_failure must be a plain function, not {on_failure!r}")
        batch_size = arguments.optional_count("batch_size", batch_size)
        if max_wait is not None:
            max_wait = arguments.seconds("max_wait", max_wait)
            arguments.require(
                not drop_last, "max_wait gives partial batches, so it excludes drop_last"
            )
        self.dataset = dataset
        self.sampler, self.batch_sampler = arguments.choose_samplers(
            dataset, batch_size, shuffle, sampler, batch_sampler, drop_last
        )
        self.batch_size = batch_size if batch_sampler is None else None
        self.num_workers = whole_number("num_workers", num_workers, least=0)
        self.collate_fn = collate_fn or (default_collate if batch_size else default_convert)
        self.timeout = arguments.seconds("timeout", timeout)
        self.prefetch_factor = arguments.optional_count("prefetch_factor", prefetch_factor)
        self.drop_last, self.in_order, self.generator = drop_last, in_order, generator
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.worker_init_fn, self.persistent_workers = worker_init_fn, persistent_workers
        self.multiprocessing_context, self.progress = multiprocessing_context, progress
        concurrency = arguments.optional_count("concurrency", concurrency)
        self._own = _OwnSettings(
            concurrency, on_error, on_failure, max_wait, output, device, runner, replace_torchvision
        )
        self._build(given_seed(seed, generator))

    def _build(self, seed: int | None, make_counter: _MakeCounter = EpochCounter) -> None:
        """Make the parts that load, from the settings."""
        own, size = self._own, self.batch_size or 1
        batching = Batching(size, self.drop_last, own.max_wait, own.on_error == "replace")
        batch_sampler = self.batch_sampler if self.sampler is None else None
        on_thread = own.runner == "thread"
        feed = arguments.choose_feed(self.dataset, self.sampler, batch_sampler, batching, on_thread)
        if seed is not None and self.generator is None:
            feed.follow_seed(wholly=False)
        spec = LoadSpec(
            feed.plan if isinstance(feed, StreamFeed) else self.dataset,
            self.collate_fn,
            batched=self.batch_size is not None or batch_sampler is not None,
            concurrency=own.concurrency,
            on_error=own.on_error,
            in_order=self.in_order,
            prefetch_factor=self.prefetch_factor,
            asked_ahead=any([self.num_workers, own.concurrency, self.prefetch_factor, own.runner]),
            replace_torchvision=own.replace_torchvision,
            collates_tensors=own.output == "torch",
        )
        runner = choose_runner(
            own.runner,
            self.num_workers,
            self.worker_init_fn,
            self.multiprocessing_context,
            self.persistent_workers,
        )
        destination = Destination(own.output, self.pin_memory, self.pin_memory_device, own.device)
        set_ups = own.runner, self.worker_init_fn, self.multiprocessing_context
        threads_may_serve = 0 < self.num_workers <= _MOST_SPARED_WORKERS and not any(set_ups)
        self._iterators: weakref.WeakSet[BatchIterator] = weakref.WeakSet()
        self._blocks: list[TaskHost | None] = []
        self._parts = LoaderParts(
            spec, feed, runner, destination, own.on_failure, threads_may_serve
        )
        self._counter = make_counter(self._parts, seed)
        self._in_use = self._counter
        """Or that of the copy which a framework runs, until this loader is iterated itself."""
        if spec.is_stream:
            weakref.finalize(self, self._counter.close).atexit = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED_SETTINGS and "_counter" in self.__dict__:
            raise ValueError(f"{name} cannot be changed once the DataLoader is made")
        super().__setattr__(name, value)

    def __getstate__(self) -> tuple[dict[str, Any], int]:
        """A copy has the same settings and seed, and starts at epoch 0."""
        parts = "_iterators", "_blocks", "_parts", "_counter", "_in_use"
        settings = {name: value for name, value in vars(self).items() if name not in parts}
        return settings | {"generator": None}, self.seed

    def __setstate__(self, state: tuple[dict[str, Any], int]) -> None:
        vars(self).update(state[0])
        self._build(state[1])

    def __len__(self) -> int:
        return len(self._parts.feed)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        """The dataset, the sampler's type, and the settings that are not the default ones."""
        settings = vars(self) | self._own._asdict()
        order = "batch_sampler" if self.sampler is None else "sampler"
        details = {order: None if settings[order] is None else TypeOnly(settings[order])}
        details |= {
            name: settings[name]
            for name, parameter in _PARAMETERS.items()
            if name in settings.keys() - {"dataset", "sampler", "batch_sampler"}
            and settings[name] not in (parameter.default, default_collate, default_convert)
        }
        return summary(self, repr(shown_dataset(self.dataset)), details)

    def __iter__(self) -> BatchIterator:
        if "torchvision" in sys.modules:  # a user's own dataset may hand it our arrays
            from asyncloader.transforms.torchvision_guard import guard_torchvision

            guard_torchvision()
        self._in_use = self._counter
        self._iterators.add(iterator := BatchIterator(self))
        return iterator

    def __aiter__(self) -> BatchIterator:
        return DataLoader.__iter__(self)

    async def __aenter__(self) -> Self:
        """Keep the dataset entered over several epochs, and end all work on leaving."""
        parts, here = self._parts, asyncio.get_running_loop()
        loop, contexts = parts.runner.users_loop(here), parts.spec.recipe().all_contexts()
        if parts.spec.is_stream:
            loop = background_loop() if self._own.runner == "thread" else here
            contexts = parts.feed.contexts()
        host = TaskHost(loop, on_cancelled=lambda: None) if loop and contexts else None
        if host:
            try:
                await asyncio.wrap_future(host.enter(contexts))
            except BaseException:
                host.close()
                raise
        self._blocks.append(host)
        return self

    async def __aexit__(self, *_: object) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._parts.runner.aclose)
            if host := self._blocks.pop():
                stack.push_async_callback(host.settled)
                stack.callback(host.close)
            for epoch in self._counter.recent():
                stack.push_async_callback(epoch.settled)
            for iterator in list(self._iterators):
                iterator._leave()
                stack.push_async_callback(iterator.aclose)

    def __enter__(self) -> Self:
        return run_blocking(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        run_blocking(self.__aexit__())

    @property
    def seed(self) -> int:
        """The seed in use, also when none was given."""
        return self._counter.seed

    @property
    def failures(self) -> list[Failure]:
        """The `(index, error)` of each sample skipped or replaced in the latest epoch."""
        return self._in_use.latest.log.failures if self._in_use.latest else []

    def enumerate(self, start: int = 0) -> Numbered:
        """The counterpart of `enumerate(loader)` for `async for`."""
        return Numbered(aiter(self), start)

    def epochs(self, count: int) -> Iterator[int]:
        """The numbers of the epochs that are left of `count`, also after `load_state_dict`.

        Each is made the next iteration's epoch as it is yielded.
        """
        for epoch in self._in_use.remaining(whole_number("count", count, least=0)):
            self.set_epoch(epoch)
            yield epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's epoch. Otherwise epochs count up from 0.

        The number is passed on to a sampler or stream of yours that has a `set_epoch` method.
        """
        for counter in {self._counter, self._in_use}:
            counter.choose(whole_number("epoch", epoch, least=0))

    def state_dict(self) -> dict[str, Any]:
        """A small JSON-safe record of what has been delivered, for `load_state_dict`."""
        return self._in_use.save()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration continue where the loader that gave `state` was."""
        self._in_use.load(state)
        if self._in_use is not self._counter:
            with contextlib.suppress(ValueError):  # the state may be that of a rank's share
                self._counter.load(state)

    def stats(self) -> LoaderStats:
        """A `LoaderStats`: where the latest epoch's time went, and what would make it faster."""
        return self._in_use.latest.stats() if self._in_use.latest else LoaderStats()


_PARAMETERS = inspect.signature(DataLoader).parameters
_FIXED_SETTINGS = _PARAMETERS.keys() - {"timeout", "progress"}


def samples_of(stream: Any, seed: int | None = None) -> BatchIterator:
    """A stream's samples, for iterating it without a loader."""
    seed = ambient_seed() if seed is None else seed
    loader: DataLoader[Any] = DataLoader(stream, batch_size=None, seed=seed)
    assert isinstance(loader._parts.feed, StreamFeed)
    loader._parts.feed.is_iterated_by_hand = True
    return aiter(loader)
