"""The DataLoader."""

import asyncio
import contextlib
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Generic, Literal, Self, TypeVar

from asyncloader.collate import default_collate, default_convert
from asyncloader.engine.contexts import Hold
from asyncloader.engine.messages import Failure, LoadSpec, OnError
from asyncloader.loader import arguments
from asyncloader.loader.devices import Destination
from asyncloader.loader.epoch import Setup
from asyncloader.loader.epochs import Epochs
from asyncloader.loader.feeds.cutter import Batching
from asyncloader.loader.iterator import BatchIterator, Numbered, Pass
from asyncloader.loader.schedules import StreamSchedule
from asyncloader.loader.stats import LoaderStats
from asyncloader.runtime.indices import whole_number
from asyncloader.runtime.loop import background_loop, run_blocking
from asyncloader.runtime.seeds import given_seed
from asyncloader.workers.choice import choose_runner

T_co = TypeVar("T_co", covariant=True)


class DataLoader(Generic[T_co]):
    """Loads a dataset's samples concurrently, and hands them out in batches through `async for`.

    The arguments before `seed` are those of torch's DataLoader.

    Args:
        timeout: Seconds that the consumer may wait for one batch; 0 for no limit.
        prefetch_factor: Batches loaded ahead, for each worker. By default it follows their size.
        in_order: If false, each batch is delivered as soon as it is ready.
        seed: Fixes the order and every sample's `get_rng()`, for each epoch.
        concurrency: The most reads in flight, for each worker. By default it finds itself for
            ready datasets, and is 64 for an async dataset and 1 for a sync one.
        on_error: "raise"; "skip" the sample; or "replace" it with another of the sampler's.
        max_wait: Seconds after which a partial batch from a stream is delivered.
        output: "torch" or "numpy" converts the batch's arrays without copying them.
        device: A torch device that batches are copied to ahead of their use.
        runner: Where loading runs: "loop", "thread" or "ray". By default it follows the dataset.
        progress: Show a progress bar.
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
        max_wait: float | None = None,
        output: Literal["numpy", "torch"] | None = None,
        device: Any = None,
        runner: Any = None,
        progress: bool = False,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        arguments.require(
            on_error in ("raise", "skip", "replace"),
            f"on_error must be 'raise', 'skip' or 'replace', not {on_error!r}",
        )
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
        self.drop_last = drop_last
        self.num_workers = whole_number("num_workers", num_workers, least=0)
        self.pin_memory = pin_memory
        self.timeout = arguments.seconds("timeout", timeout)
        self.progress = progress
        self.prefetch_factor, self.in_order, self.generator = prefetch_factor, in_order, generator
        self.worker_init_fn, self.persistent_workers = worker_init_fn, persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self.pin_memory_device = pin_memory_device
        batched = batch_size is not None
        self.collate_fn = collate_fn or (default_collate if batched else default_convert)
        batching = Batching(batch_size or 1, drop_last, max_wait, spares=on_error == "replace")
        schedule = arguments.choose_schedule(
            dataset, self.sampler, self.batch_sampler, batching, runner
        )
        work = schedule.plan if isinstance(schedule, StreamSchedule) else dataset
        concurrency = arguments.optional_count("concurrency", concurrency)
        self._setup = Setup(
            LoadSpec(work, self.collate_fn, batched, concurrency, on_error, in_order),
            schedule,
            choose_runner(
                runner,
                self.num_workers,
                worker_init_fn,
                multiprocessing_context,
                persistent_workers,
            ),
            Destination(output, pin_memory, pin_memory_device, device),
            arguments.optional_count("prefetch_factor", prefetch_factor),
        )
        self._passes: weakref.WeakSet[Pass] = weakref.WeakSet()
        self._holds: list[Hold | None] = []
        self._epochs = Epochs(self._setup, given_seed(seed, generator))
        if schedule.live:
            weakref.finalize(self, self._epochs.close)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_setup" in vars(self) and name in self._arguments.keys() - {"timeout", "progress"}:
            raise ValueError(f"{name} cannot be changed once the DataLoader is made")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._setup.schedule)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> BatchIterator:
        way = Pass(self._epochs, self.timeout, _bar_maker(self) if self.progress else None)
        self._passes.add(way)
        return BatchIterator(way, self)

    def __aiter__(self) -> BatchIterator:
        return DataLoader.__iter__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same settings and seed, and starts at epoch 0."""
        return _rebuild, (type(self), self._arguments | {"seed": self.seed, "generator": None})

    async def __aenter__(self) -> Self:
        """Keep the dataset entered over several epochs, and end all work on leaving."""
        setup, here = self._setup, asyncio.get_running_loop()
        recipe = setup.job.recipe()
        loop, contexts = setup.runner.loop_for(recipe, here), recipe.contexts
        if setup.job.is_stream:
            loop = background_loop() if self._arguments["runner"] == "thread" else here
            contexts = setup.schedule.contexts()
        hold = Hold(contexts, loop) if loop and contexts else None
        if hold:
            try:
                await asyncio.wrap_future(hold.entered)
            except BaseException:
                hold.release()
                raise
        self._holds.append(hold)
        return self

    async def __aexit__(self, *_: object) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._setup.runner.aclose)
            if hold := self._holds.pop():
                stack.push_async_callback(hold.aclose)
            for way in list(self._passes):
                way.leave()
                stack.push_async_callback(way.closed)
            for epoch in self._epochs.recent():
                stack.push_async_callback(epoch.flow.closed)

    def __enter__(self) -> Self:
        return run_blocking(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        run_blocking(self.__aexit__())

    @property
    def seed(self) -> int:
        """The seed in use, also when none was given."""
        return self._epochs.seed

    @property
    def failures(self) -> list[Failure]:
        """The `(index, error)` of each sample skipped or replaced in the latest epoch."""
        return self._epochs.latest.log.failures if self._epochs.latest else []

    def enumerate(self, start: int = 0) -> Numbered:
        """The counterpart of `enumerate(loader)` for `async for`."""
        return Numbered(aiter(self), start)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's epoch. Otherwise they count up from 0."""
        self._epochs.choose(whole_number("epoch", epoch, least=0))

    def state_dict(self) -> dict[str, Any]:
        """A small JSON-safe record of what has been delivered, for `load_state_dict`."""
        return self._epochs.save()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration continue where the loader that gave `state` was."""
        self._epochs.load(state)

    def stats(self) -> LoaderStats:
        """What the latest epoch's time went into, and what would make it faster."""
        return self._epochs.latest.stats() if self._epochs.latest else LoaderStats()


def _rebuild(kind: type[DataLoader[Any]], arguments: dict[str, Any]) -> DataLoader[Any]:
    loader = kind.__new__(kind)
    DataLoader.__init__(loader, **arguments)
    return loader


def _bar_maker(loader: DataLoader[Any]) -> Callable[[int], Any]:
    from tqdm.auto import tqdm

    total = None
    with contextlib.suppress(TypeError, NotImplementedError):
        total = len(loader)
    return lambda delivered: tqdm(total=total, initial=delivered, unit="batch")
