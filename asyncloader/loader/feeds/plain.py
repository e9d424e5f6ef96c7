"""Tickets from a plain iterable."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

from asyncloader.loader.feeds.cutter import Cutter
from asyncloader.loader.feeds.pulled import PulledFeed
from asyncloader.loader.flow import Feed, Flow
from asyncloader.runtime.loop import background_loop, call_soon

_SHORT_LIST = 10_000


class _PlainFeed(PulledFeed):
    def _pull(self, flow: Flow) -> Iterator[None]:
        """Go through the source, stopping to yield for as long as the flow has no room."""
        try:
            another_pass = True
            while another_pass:
                for _ in self._cutter.push_all(self._open()):
                    while not flow.has_room():
                        yield
                another_pass = self._cutter.needs_another_pass()
            while self._cutter.push_buffered():
                while not flow.has_room():
                    yield
            self._cutter.finish()
        except GeneratorExit:
            raise
        except BaseException as error:
            self._fail(flow, error)
        else:
            flow.finish()


class InlineFeed(_PlainFeed):
    """Pulls a short list in the call that asks."""

    _pulls: Iterator[None] | None = None

    def supply(self, flow: Flow) -> None:
        with self._lock:
            if self._pulls is None:
                self._cutter.flow, self._pulls = flow, self._pull(flow)
            next(self._pulls, None)


class ThreadFeed(_PlainFeed):
    """Pulls a plain iterable on a thread of its own, since any step of it may block for ever."""

    _wanted: threading.Event | None = None

    def supply(self, flow: Flow) -> None:
        if self._wanted is None:
            self._cutter.flow, self._wanted = flow, threading.Event()
            args = self._run, flow, self._wanted
            name = "asyncloader-source"
            threading.Thread(target=self._context.run, args=args, name=name, daemon=True).start()
        elif not self._wanted.is_set():
            self._wanted.set()
        self._cutter.catch_up()

    def close(self) -> None:
        self._closed = True
        if self._wanted:  # through the loop, as a finaliser must not take the event's lock
            call_soon(background_loop(), self._wanted.set)

    def _run(self, flow: Flow, wanted: threading.Event) -> None:
        with self._taking_over() as left:
            for end in left:
                end.result()
            for _ in () if self._closed else self._pull(flow):
                if self._closed:
                    return
                wanted.wait()
                wanted.clear()


def plain_feed(source: Any, open: Callable[[], Any], cutter: Cutter, seed: int, live: bool) -> Feed:
    in_memory = type(source) in (list, tuple, range) and len(source) <= _SHORT_LIST
    return (InlineFeed if in_memory else ThreadFeed)(source, open, cutter, seed, live)
