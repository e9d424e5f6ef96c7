"""Full batches from a filtered stream, whose survivors are known only after loading."""

from collections.abc import Callable
from typing import Any

from asyncloader.datasets.streams.steps import DROPPED
from asyncloader.engine.messages import BatchRequest, BatchResult
from asyncloader.loader.feeds.cutter import Batching
from asyncloader.loader.feeds.grouper import Grouper
from asyncloader.loader.flow import Feed, Flow, Mark
from asyncloader.runtime.loop import background_loop, call_soon


class RegroupedFeed(Feed):
    """Takes loaded samples from an inner flow, and gives tickets that only need collating."""

    _outer: Flow

    def __init__(
        self,
        inner: Flow,
        batching: Batching,
        number: int,
        seed: int,
        admit: Callable[[BatchRequest, BatchResult], BaseException | None],
    ) -> None:
        self.inner = inner
        self._batching = batching
        self._number = number
        self._seed = seed
        self._admit = admit
        self._grouper = Grouper(
            batching.size or 1, batching.max_wait, self._cut, lambda: self._outer.is_ahead()
        )

    def supply(self, flow: Flow) -> None:
        self._outer = flow
        if self.inner.run is None and flow.caller_loop:
            self.inner.resume(flow.caller_loop)
        self._grouper.catch_up()
        self._pump_soon()

    def pause(self) -> None:
        self.inner.pause()

    def close(self) -> None:
        self.inner.close()

    async def closed(self) -> None:
        await self.inner.closed()

    def _pump_soon(self) -> None:
        call_soon(background_loop(), self._pump)

    def _pump(self) -> None:
        inner, outer = self.inner, self._outer
        inner.forget(self._pump_soon)
        while outer.has_room() and inner.run:
            if taken := inner.take():
                self._regroup(*taken)
                inner.top_up()
            elif inner.exhausted():
                if inner.feed_error is None and not self._batching.drop_last:
                    self._grouper.flush()
                outer.finish(inner.feed_error)
            elif inner.notify(self._pump_soon):
                return

    def _regroup(self, ticket: BatchRequest, mark: Mark | None, result: BatchResult) -> None:
        if (error := self._admit(ticket, result)) is not None:
            self._outer.add(self._ticket([]), result=BatchResult(self._number - 1, error=error))
            return
        failed = {slot for slot, _ in result.failures}
        positions = [place for slot, place in enumerate(ticket.positions) if slot not in failed]
        for sample, position in zip(result.batch or (), positions, strict=True):
            if sample is not DROPPED:
                self._grouper.push((sample, position, mark))

    def _cut(self, items: list[Any]) -> None:
        _, position, mark = items[-1]
        ticket = self._ticket([sample for sample, _, _ in items])
        ticket.positions = [position for _, position, _ in items]
        self._outer.add(ticket, {**mark, "skip_to": position + 1})

    def _ticket(self, samples: list[Any]) -> BatchRequest:
        self._number += 1
        return BatchRequest(self._number - 1, samples, (), self._seed)
