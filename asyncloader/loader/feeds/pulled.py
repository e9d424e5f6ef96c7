"""What the feeds over a user's sampler or a stream have in common."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from asyncloader.engine.contexts import unstoppable_future
from asyncloader.engine.errors import add_note
from asyncloader.loader.feeds.cutter import Cutter
from asyncloader.loader.flow import Feed, Flow
from asyncloader.runtime.sample import BatchContext, SampleContext, current_sample
from asyncloader.runtime.seeds import derive_seed
from asyncloader.runtime.threads import raisable

_pulling: dict["PulledFeed", "Future[None]"] = {}


class PulledFeed(Feed):
    def __init__(
        self, source: Any, open: Callable[[], Any], cutter: Cutter, seed: int, live: bool
    ) -> None:
        self._source = source
        self._open = open
        self._cutter = cutter
        self.live = live
        self._closed = False
        self._lock = threading.Lock()
        self._context = contextvars.copy_context()
        # This gives the source's own code a seeded get_rng().
        scope = BatchContext(derive_seed("source", seed), [0])
        self._context.run(current_sample.set, SampleContext(scope))
        self.counters = scope.counters

    @contextlib.contextmanager
    def _taking_over(self) -> Iterator[list["Future[None]"]]:
        """Gives the ends of left iterations over the same source, which must be waited for.

        Their last step or their clean-up could otherwise take from, or close, what this one opens.
        """
        left = [end for feed, end in _pulling.copy().items() if feed._is_leaving(self._source)]
        _pulling[self] = unstoppable_future()
        try:
            yield left
        finally:
            _pulling.pop(self).set_result(None)

    def _is_leaving(self, source: Any) -> bool:
        return self._closed and self._source is source

    def _fail(self, flow: Flow, error: BaseException) -> None:
        if self.live:  # these items cannot be had again
            while self._cutter.push_buffered():
                pass
            self._cutter.flush()
        flow.finish(add_note(raisable(error), "while drawing from the sampler or stream"))
