"""What all feeds share."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from asyncloader.datasets.recipe import DEFAULT_CONCURRENCY, Recipe
from asyncloader.engine.consumer import Consumer
from asyncloader.engine.messages import LoadSpec
from asyncloader.engine.runner import Runner
from asyncloader.loader.position import Mark, Position
from asyncloader.loader.window import Producer, Window
from asyncloader.loader.window_size import WindowSize
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.steps import Where
from asyncloader.samplers.base import SeededSampler
from asyncloader.samplers.orders import batch_count
from asyncloader.samplers.stock import layers_of

SPARES = 128
"""How many indices a batch gets to choose replacements from."""


@dataclass(frozen=True)
class Batching:
    size: int | None
    """None if each item is a whole batch of indices."""
    drop_last: bool = False
    max_wait: float | None = None
    spares: bool = False


@dataclass(frozen=True)
class EpochStart:
    """What a feed needs in order to open a window on one epoch."""

    position: Position
    seed: int
    order_seed: int
    spec: LoadSpec
    recipe: Recipe
    runner: Runner
    consumer: Consumer
    prepare: Callable[[Any], Any] | None

    def window(
        self, producer: Producer, on_demand: bool, on_ready: Callable[[], None] | None = None
    ) -> Window:
        spec, recipe, consumer = self.spec, self.recipe, self.consumer
        reads = spec.concurrency or (DEFAULT_CONCURRENCY if recipe.uses(Where.CALLER_LOOP) else 1)
        start_run = functools.partial(self.runner.start, spec, recipe, consumer=consumer)
        may_give_up = spec.on_error != "raise" and spec.in_order
        has_many_hosts = may_give_up and min(recipe.host_shares().values(), default=1) < 0.5
        size = WindowSize(spec.prefetch_factor, reads, self.runner.engines, has_many_hosts)
        return Window(
            producer,
            lambda emit: producer.around(start_run(emit)),
            None if on_demand else size,
            spec.in_order,
            on_ready or consumer.on_result,
            self.prepare,
        )


class Feed(ABC):
    """A sampler or a stream: which batches there are, and how to find a place among them again."""

    def __init__(self, source: Any, batching: Batching) -> None:
        self.source = source
        self.batching = batching

    def __len__(self) -> int:
        return batch_count(len(self.source), self.batching.size or 1, self.batching.drop_last)

    def open(self, start: EpochStart) -> Window:
        return start.window(self._producer(start), start.spec.on_demand)

    @abstractmethod
    def _producer(self, start: EpochStart) -> Producer: ...

    @abstractmethod
    def fingerprint(self) -> str: ...

    def is_plain(self, recipe: Recipe) -> bool:
        """Whether the dataset is all code that torch would run on demand."""
        return recipe.is_plain()

    def may_be_live(self) -> bool:
        return False

    def on_complete(self) -> None:  # noqa: B027
        """The consumer has had all of an epoch."""

    def promised_length(self) -> int | None:
        """The number of items that a stream's `len()` says it has."""
        return None

    def batches_in(self, position: Position) -> int | None:
        """How many batches the epoch of `position` has, if that is known for sure."""
        return None

    def sample_seed(self, seed: int, epoch: int) -> int:
        return derive_seed("samples", seed, epoch)

    def layout(self) -> dict[str, Any]:
        return {"batch_size": self.batching.size, "drop_last": self.batching.drop_last}

    def adopt(self, position: Position, in_order: bool) -> None:
        """Make a saved position fit this loader, or raise why it cannot."""
        if position.next and position.layout != self.layout():
            raise ValueError(
                f"the state was saved in the middle of an epoch with {position.layout}, "
                f"but this loader has {self.layout()}"
            )
        position.layout = self.layout()

    def why_not_resumable(self) -> str | None:
        return None

    def contexts(self) -> tuple[Any, ...]:
        """What must be entered while drawing."""
        return ()

    def saved_mark(self, mark: Mark | None) -> Mark | None:
        """A position's mark for a state. Between epochs there is none, but the source has state."""
        return mark

    def can_skip(self) -> bool:
        """Whether an epoch can begin at any batch with no mark, and without loading the others."""
        return True

    def follow_seed(self, wholly: bool) -> None:  # noqa: B027
        """Let the loader's seed and epoch decide the order of one of torch's samplers."""

    def set_epoch(self, epoch: int) -> None:
        for source in reversed(self._samplers() or [self.source]):
            if hasattr(source, "set_epoch"):
                source.set_epoch(epoch)

    def take_chosen_epoch(self) -> int | None:
        """What `sampler.set_epoch` has chosen since the last call, if anything."""
        sampler = self.our_sampler()
        return None if sampler is None else sampler._take_chosen_epoch()

    def in_lockstep(self) -> bool:
        """Whether other ranks count on this one taking every step."""
        return any(getattr(sampler, "num_replicas", 1) > 1 for sampler in self._samplers())

    def our_sampler(self) -> SeededSampler[Any] | None:
        """The sampler of this package that decides the order, also from inside a wrapper."""
        return next((s for s in self._samplers() if isinstance(s, SeededSampler)), None)

    def _samplers(self) -> list[Any]:
        layers = layers_of(self.source)
        return [*layers, getattr(layers[-1], "sampler", None)]
