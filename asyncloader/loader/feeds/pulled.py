"""The feeds whose items are pulled one by one: those of users' samplers, and of streams."""

import contextlib
import functools
import warnings
from dataclasses import replace
from typing import Any

from asyncloader.datasets.recipe import Recipe
from asyncloader.datasets.streams.composite import Progress
from asyncloader.datasets.streams.hugging_face import for_one_pass
from asyncloader.datasets.streams.liveness import Channels, RestartChecks, known_liveness
from asyncloader.datasets.streams.plan import StreamPlan
from asyncloader.datasets.streams.shuffle import ShuffleBuffer
from asyncloader.datasets.streams.source import Pass
from asyncloader.loader.feeds.base import Batching, EpochStart, Feed
from asyncloader.loader.feeds.batching import FIRST_ITEM, StreamBatcher
from asyncloader.loader.feeds.filtered import filtered_window
from asyncloader.loader.feeds.pulling import AsyncPull, PlainPull, Pull, Timing
from asyncloader.loader.feeds.quota import Quota
from asyncloader.loader.position import Mark, Position
from asyncloader.loader.window import Producer, Window
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.states import has_state
from asyncloader.runtime.tasks import TaskHost
from asyncloader.samplers.base import order_key
from asyncloader.samplers.batch import is_async_sampler
from asyncloader.samplers.distributed import DistributedSampler
from asyncloader.samplers.orders import batch_count
from asyncloader.samplers.share import RankShare
from asyncloader.samplers.stock import layers_of

_SHORT_LIST = 10_000


class PulledFeed(Feed):
    """A user's sampler. With `on_thread`, the user has let it run beside the training step."""

    def __init__(self, source: Any, batching: Batching, on_thread: bool) -> None:
        super().__init__(source, batching)
        self._on_thread = on_thread

    def batches_in(self, position: Position) -> int | None:
        return len(self) if type(self.source) in (list, tuple) else None

    def sample_seed(self, seed: int, epoch: int) -> int:
        rank = max(getattr(sampler, "rank", 0) for sampler in self._samplers())
        return derive_seed("samples", seed, epoch, rank)

    def adopt(self, position: Position, in_order: bool) -> None:
        super().adopt(position, in_order)
        start = (position.mark or {}).get("start", {})
        if "source" in start and not position.next:
            # At once, or it would undo the set_epoch() that usually follows.
            self._state_holder().load_state_dict(start["source"])
            position.mark = None

    def fingerprint(self) -> str:
        return type(self.source).__name__

    def why_not_resumable(self) -> str | None:
        if has_state(self.source) or type(self.source) in (list, tuple):
            return None
        return (
            f"the sampler, {type(layers_of(self.source)[-1]).__name__}, has no state_dict() and "
            "load_state_dict(); add them, or use a sampler of asyncloader's or torch's"
        )

    def saved_mark(self, mark: Mark | None) -> Mark | None:
        if mark or not has_state(holder := self._state_holder()):
            return mark
        return {"start": FIRST_ITEM | {"source": holder.state_dict()}}

    def _state_holder(self) -> Any:
        return self.source

    def _begin_epoch(self, epoch: int) -> None:
        source, inner = self.source, self.our_sampler()
        if inner is not None:
            inner._epoch = epoch
        if type(source) is RankShare:
            source.dealer.epoch = epoch
        if isinstance(inner, DistributedSampler) and inner._is_uneven():
            warnings.warn(
                f"the ranks' step counts may differ, as {type(source).__name__} comes between the "
                "DistributedSampler and the loader; pass pad=True to the DistributedSampler",
                stacklevel=2,
            )

    def _producer(self, start: EpochStart) -> Producer:
        source = self.source
        self._begin_epoch(start.position.epoch)
        batcher = StreamBatcher(source, ShuffleBuffer(0, 1, 0, 0), self.batching, start)
        if is_async_sampler(source):
            return AsyncPull(source, batcher, start, lambda _: aiter(source), on_caller_loop=True)
        timing = Timing.AHEAD if self._on_thread else Timing.IN_CALL
        return PlainPull(source, batcher, start, Timing.INLINE if _is_short(source) else timing)


class StreamFeed(PulledFeed):
    def __init__(self, stream: Any, plan: StreamPlan, batching: Batching, on_thread: bool) -> None:
        super().__init__(plan.source, batching, on_thread)
        self.plan = plan
        self.stream = stream
        self.is_iterated_by_hand = False
        self._restart_checks = RestartChecks()
        self._numpy_order = self._has_loaded_state = False
        if plan.limit is not None:
            _refuse_loss_at_the_cut(plan, batching)
        if any(member.is_live() for member in plan.cut_while_shuffled()):
            raise ValueError(
                'until="first" would lose the items that shuffle has taken ahead from a live '
                "stream; use it on a stream that can start over"
            )

    def __len__(self) -> int:
        return batch_count(len(self.stream), self.batching.size or 1, self.batching.drop_last)

    def open(self, start: EpochStart) -> Window:
        on_demand = self._is_on_demand(start)
        if not self.plan.filters:
            return start.window(self._producer(start), on_demand)
        # Dropping the last batch is for whoever groups the survivors.
        raw, quota = replace(self.batching, drop_last=False), self._quota(start)
        producer = functools.partial(self._producer, batching=raw, quota=quota)
        return filtered_window(start, self.batching, producer, on_demand, self.plan.limit, quota)

    def is_plain(self, recipe: Recipe) -> bool:
        return self.plan.is_bare and not self.plan.is_async and self.batching.max_wait is None

    def may_be_live(self) -> bool:
        known = self._known_liveness()
        return bool(Channels(self.plan.users_sources())) if known is None else known

    def on_complete(self) -> None:
        plan = self.plan
        cut = (source for member in plan.cut_while_shuffled() for source in member.users_sources())
        taken_ahead = list(filter(has_state, cut))
        if plan.limit is not None and (plan.shuffles or plan.filters):
            # One with a state is read in portions that end at the cut.
            taken_ahead += [source for source in plan.users_sources() if not has_state(source)]
        self._restart_checks.on_delivered(except_from=taken_ahead)

    def promised_length(self) -> int | None:
        with contextlib.suppress(TypeError, NotImplementedError):
            return None if self._known_liveness() or self.plan.filters else len(self.stream)
        return None

    def batches_in(self, position: Position) -> int | None:
        plan = self.plan
        # Passing over a finished epoch would leave a source that goes on at its very beginning.
        is_sure = (plan.limit is not None or plan.is_in_memory()) and not plan.may_go_on()
        return len(self) if is_sure and not plan.filters else None

    def sample_seed(self, seed: int, epoch: int) -> int:
        return derive_seed("samples", seed, epoch, *self.plan.ranks)

    def layout(self) -> dict[str, Any]:
        plan = self.plan
        layout = super().layout() | {"rank": plan.rank, "ranks": plan.world_size}
        if plan.limit is not None:
            layout["samples"] = plan.limit
        if plan.ready is not None and not self._numpy_order:
            layout["shard_order"] = "own"
        return layout

    def adopt(self, position: Position, in_order: bool) -> None:
        """A run that began with release 0.1.0 keeps that order, also in the states that follow."""
        before, self._numpy_order = self._numpy_order, "shard_order" not in position.layout
        try:
            super().adopt(position, in_order)
        except ValueError:
            self._numpy_order = before
            raise
        self._has_loaded_state = True

    def in_lockstep(self) -> bool:
        """After a filter, the samples that fail are made up for."""
        return self.plan.limit is not None and self.plan.world_size > 1 and not self.plan.filters

    def fingerprint(self) -> str:
        steps = "".join(".filter" if step.filters else ".map" for step in self.plan.steps)
        name = self.source.outline(_name_and_size) if self.plan.is_composite else "stream"
        return f"{name}.shuffle({self.plan.buffer_size}){steps}"

    def why_not_resumable(self) -> str | None:
        if self.batching.max_wait is not None:
            return "with max_wait, where a batch ends depends on timing"
        return self.plan.why_not_resumable()

    def can_skip(self) -> bool:
        return not self.plan.filters

    def contexts(self) -> tuple[Any, ...]:
        return self.plan.contexts

    def _samplers(self) -> list[Any]:
        return []

    def _state_holder(self) -> Any:
        return self._progress(Pass(0)) if self.plan.is_composite else for_one_pass(self.source)

    def _quota(self, start: EpochStart) -> Quota | None:
        """Only where it matters, since it makes the end of an epoch slower."""
        plan, batching = self.plan, self.batching
        if plan.limit is None or batching.max_wait is not None or not plan.may_go_on():
            return None
        return Quota(plan.limit, batching.size or 1, start.position.mark or {})

    def _progress(self, this_pass: Pass, quota: Quota | None = None) -> Progress:
        plan = self.plan
        # An item must not wait for the next one if that may never come.
        one_by_one = plan.may_be_live() or self.batching.max_wait is not None
        size = 1 if one_by_one else self.batching.size or 1
        share = this_pass._replace(rank=plan.rank, world_size=plan.world_size)
        limit = None if plan.filters else plan.limit
        return Progress(plan.source, share, size, limit, quota.end if quota else None)

    def _producer(
        self, start: EpochStart, batching: Batching | None = None, quota: Quota | None = None
    ) -> Pull:
        plan, epoch = self.plan, start.position.epoch
        seed = order_key(start.order_seed, epoch)
        known, channels = self._known_liveness(), Channels(plan.users_sources())
        on_demand = self._is_on_demand(start)
        is_in_doubt = known is None and not (on_demand or channels.has_queue())
        self._restart_checks.begin_epoch(self._has_loaded_state or bool(start.position.mark))
        self._has_loaded_state = False
        this_pass = Pass(
            seed,
            epoch=None if self.is_iterated_by_hand else epoch,
            numpy_order=self._numpy_order,
            restart_checks=self._restart_checks if is_in_doubt else None,
        )
        progress = self._progress(this_pass, quota) if plan.is_composite else None
        items = progress or for_one_pass(plan.source)
        buffer = plan.shuffle_buffer(start.seed)
        batcher = StreamBatcher(items, buffer, batching or self.batching, start, quota)

        def opener(host: TaskHost) -> Any:
            if progress:
                return progress.records(host)
            return plan.open_async(this_pass._replace(host=host))

        pull: Pull
        if plan.is_async or plan.contexts:
            on_caller_loop = plan.on_caller_loop and not self._on_thread
            check = functools.partial(plan.restart_check, this_pass) if plan.is_async else None
            pull = AsyncPull(
                plan.source, batcher, start, opener, on_caller_loop, plan.contexts, check
            )
        else:
            checked = functools.partial(plan.checked_items, this_pass, items)
            pull = PlainPull(plan.source, batcher, start, self._timing(start), checked)
        if known is not None:
            pull.source_is_live = lambda: known
        elif on_demand:
            pull.source_is_live = lambda: bool(channels) and pull.is_mid_batch()
        else:
            pull.source_is_live = channels.has_queue
        return pull

    def _is_on_demand(self, start: EpochStart) -> bool:
        if start.spec.on_demand or not start.spec.live:
            return start.spec.on_demand
        # What is not taken ahead needs no decision on whether the source is live.
        is_in_doubt = self._known_liveness() is None and not start.spec.asked_ahead
        # And without a loader, nothing would keep what was taken ahead.
        return (is_in_doubt and self.plan.is_bare) or self.is_iterated_by_hand

    def _timing(self, start: EpochStart) -> Timing:
        if _is_short(self.source):
            return Timing.INLINE
        if start.spec.on_demand:
            return Timing.IN_CALL
        sources = self.plan.users_sources() if self.plan.is_composite else [self.source]
        says_live = any(getattr(source, "live", None) is True for source in sources)
        may_block = self.batching.max_wait is not None or says_live
        must_go_ahead = may_block or self._on_thread or self.plan.is_in_memory()
        return Timing.AHEAD if must_go_ahead else Timing.AHEAD_UNLESS_IT_DRAWS

    def _known_liveness(self) -> bool | None:
        known = list(map(known_liveness, self.plan.users_sources()))
        if any(known) or None not in known:
            return any(known)
        waits = self.batching.max_wait is not None and self.plan.why_not_replayable() is not None
        return True if waits else None


def _refuse_loss_at_the_cut(plan: StreamPlan, batching: Batching) -> None:
    if plan.has_one_pass() and (plan.shuffles or plan.filters):
        raise ValueError(
            "epoch_size would lose the items that shuffle or filter have taken ahead from a "
            "live stream; use them on a stream that can start over"
        )
    loss = "epoch_size would lose the items that {} has taken ahead from a source with a state; {}"
    if plan.filters and batching.max_wait is not None and plan.may_go_on():
        raise ValueError(loss.format("filter", "leave out max_wait"))
    if any(member.shuffles and member.may_go_on() for member in _chained(plan)):
        raise ValueError(loss.format("shuffle", "call shuffle after +, not before it"))


def _chained(plan: StreamPlan) -> list[StreamPlan]:
    """The streams in it that `+` joins."""
    if not plan.is_composite:
        return list(plan.members)
    return [stream for member in plan.members for stream in _chained(member)]


def _name_and_size(source: Any) -> str:
    with contextlib.suppress(TypeError, NotImplementedError):
        return f"{type(source).__name__} of {len(source)}"
    return type(source).__name__


def _is_short(source: Any) -> bool:
    return type(source) in (list, tuple, range) and len(source) <= _SHORT_LIST
