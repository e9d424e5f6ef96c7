"""Full batches from a filtered stream, whose survivors are known only after loading.

source ─> inner window: load ─> survivors, grouped anew ─> outer window: collate ─> consumer
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from asyncloader.datasets.streams.composite import short_share
from asyncloader.datasets.streams.plan import StreamPlan, Unchanged
from asyncloader.datasets.streams.repeat import passes_done
from asyncloader.engine.messages import BatchRequest, BatchResult
from asyncloader.engine.runner import LocalRunner
from asyncloader.loader.feeds.base import Batching, EpochStart
from asyncloader.loader.feeds.batching import Grouper
from asyncloader.loader.feeds.quota import Quota
from asyncloader.loader.position import Position
from asyncloader.loader.window import Entry, Producer, Window
from asyncloader.runtime.loop import background_loop, call_soon
from asyncloader.runtime.steps import DROPPED


def filtered_window(
    start: EpochStart,
    batching: Batching,
    raw_producer: Callable[[EpochStart], Producer],
    on_demand: bool,
    limit: int | None,
    quota: Quota | None,
) -> Window:
    survivors = _Survivors(batching, start, limit, quota)
    loading = replace(
        start,
        position=Position(start.position.epoch, mark=start.position.mark),
        spec=replace(start.spec, collate_fn=None, batched=True, in_order=True),
        prepare=None,
    )
    survivors.upstream = loading.window(raw_producer(loading), on_demand, survivors.regroup_soon)
    start.position.mark = loading.position.mark
    spec = replace(
        start.spec,
        dataset=StreamPlan((), is_async=False),
        concurrency=None,
        in_order=True,
        prefetch_factor=start.spec.prefetch_factor or 2,
    )
    collating = replace(start, spec=spec, recipe=Unchanged(), runner=LocalRunner())
    return collating.window(survivors, on_demand)


class _Survivors(Producer):
    """The inner window's consumer. It runs on the background loop, which keeps it in order."""

    upstream: Window
    _outer: Window

    def __init__(
        self, batching: Batching, start: EpochStart, limit: int | None, quota: Quota | None
    ) -> None:
        self._batching = batching
        self._limit, self._quota = limit, quota
        self._kept: int = (start.position.mark or {}).get("kept", 0)
        self._number, self._seed = start.position.next, start.seed
        self._consumer = start.consumer
        self._follows_failure = False
        self._grouper = Grouper(
            batching.size or 1,
            batching.max_wait,
            self._add_batch,
            lambda: self._outer.has_results(),
        )

    def supply(self, window: Window) -> None:
        self._outer = window
        if self.upstream.is_paused:
            self.upstream.resume()
        self._grouper.catch_up()
        self.regroup_soon()

    def is_live(self) -> bool:
        return self.upstream.producer.is_live()

    def pause(self) -> None:
        self.upstream.pause()

    def close(self) -> None:
        self.upstream.close()

    async def release(self) -> None:
        await self.upstream.settled()

    def regroup_soon(self) -> None:
        call_soon(background_loop(), self._regroup)

    def _regroup(self) -> None:
        inner, outer = self.upstream, self._outer
        while outer.has_room() and not inner.is_paused:
            if self._kept == self._limit and not self._quota:  # which ends the source itself
                self._finish(None)
                break
            inner.refill(is_asked=True)
            if result := inner.peek():
                self._take(result, inner.take(result))
            elif not inner.is_exhausted():
                break
            else:
                self._finish(inner.feed_error)
        if self._consumer.demand.feed_call:
            self._consumer.news.set()

    def _finish(self, error: BaseException | None) -> None:
        if error is None and self._limit is not None and self._kept < self._limit:
            error = short_share(self._kept, self._limit)
        if error is None and not self._batching.drop_last:
            self._grouper.flush()
        self._outer.finish(error)

    def _take(self, result: BatchResult, entry: Entry) -> None:
        request, mark = entry
        has_failed = bool(result.failures) or result.error is not None
        if has_failed or self._follows_failure:
            # Failures reach the consumer in their turn, as a result without a batch.
            report = replace(result, number=self._next_number(), batch=None, count=0, costs=None)
            report.counters = None
            self._outer.add(replace(request, number=report.number, indices=()), result=report)
        self._follows_failure = has_failed
        self._outer.upstream_results.append(replace(result, batch=None))
        if result.error is None:
            failed = {slot for slot, _ in result.failures}
            kept = [place for slot, place in enumerate(request.positions) if slot not in failed]
            for sample, position in zip(result.batch or (), kept, strict=True):
                if sample is not DROPPED and self._kept != self._limit:
                    self._kept += 1
                    self._grouper.push((sample, position, mark))
        if self._quota:
            self._quota.note(request.positions[-1] + 1, self._kept)
        # The first pass may be a mere remainder, from a source that goes on where it stopped.
        if self._limit and not self._kept and mark and passes_done(mark["start"]["source"]) > 1:
            self._finish(None)  # going round again would never end

    def _add_batch(self, items: list[Any]) -> None:
        samples, positions, marks = map(list, zip(*items, strict=True))
        request = BatchRequest(self._next_number(), samples, positions, self._seed)
        count = {} if self._limit is None else {"kept": self._kept}
        if self._quota:
            count["end"] = self._quota.end(positions[-1])
        self._outer.add(request, {**marks[-1], "skip_to": positions[-1] + 1, **count})

    def _next_number(self) -> int:
        self._number += 1
        return self._number - 1
