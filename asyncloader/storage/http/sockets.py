"""Watching libcurl's sockets from an event loop."""

import asyncio
import select
from collections.abc import Callable

import pycurl

from asyncloader.storage.forks import no_fork

# Replies that are handled in one turn. With more, the reads bunch up, and the link and the
# decoders each stand idle for a part of every round trip.
_EVENTS_AT_ONCE = 32
_READING = (pycurl.POLL_IN, pycurl.POLL_INOUT)
_WRITING = (pycurl.POLL_OUT, pycurl.POLL_INOUT)


class Sockets:
    """Calls `act(descriptor)` on each socket that is ready, and then `acted()`."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        act: Callable[[int], None],
        acted: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._act = act
        self._acted = acted

    def watch(self, what: int, descriptor: int, *_: object) -> None:
        """libcurl's socket callback."""
        if self._loop.is_closed():
            return
        self._loop.remove_reader(descriptor)
        self._loop.remove_writer(descriptor)
        if what in _READING:
            self._loop.add_reader(descriptor, self._on_ready, descriptor)
        if what in _WRITING:
            self._loop.add_writer(descriptor, self._on_ready, descriptor)

    def _on_ready(self, descriptor: int) -> None:
        with no_fork:
            self._act(descriptor)
            self._acted()


class EpollSockets(Sockets):
    """The same for Linux, at a fraction of the cost.

    libcurl asks to watch and then forget a socket for every request. Here each watch is for one
    event, so forgetting takes no system call, and the loop wakes once for all that are ready.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        act: Callable[[int], None],
        acted: Callable[[], None],
    ) -> None:
        super().__init__(loop, act, acted)
        self._epoll = select.epoll()
        self._wanted: dict[int, int] = {}
        self._masks = {
            pycurl.POLL_IN: select.EPOLLONESHOT | select.EPOLLIN,
            pycurl.POLL_OUT: select.EPOLLONESHOT | select.EPOLLOUT,
            pycurl.POLL_INOUT: select.EPOLLONESHOT | select.EPOLLIN | select.EPOLLOUT,
        }
        loop.add_reader(self._epoll.fileno(), self._poll)

    def watch(self, what: int, descriptor: int, *_: object) -> None:
        if mask := self._masks.get(what):
            self._wanted[descriptor] = mask
            try:
                self._epoll.modify(descriptor, mask)
            except FileNotFoundError:
                self._epoll.register(descriptor, mask)
        else:
            self._wanted.pop(descriptor, None)

    def _poll(self) -> None:
        wanted = self._wanted
        with no_fork:
            for descriptor, _ in self._epoll.poll(0, _EVENTS_AT_ONCE):
                if descriptor in wanted:
                    self._act(descriptor)
                    if mask := wanted.get(descriptor):
                        self._epoll.modify(descriptor, mask)
            self._acted()


BestSockets = EpollSockets if hasattr(select, "epoll") else Sockets
