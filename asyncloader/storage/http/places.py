"""A bound on the requests under way, which costs a comparison while it is not reached."""

import asyncio
from collections import deque


class Places:
    """Like a semaphore, but its `limit` may change, and a free place is taken without an await."""

    def __init__(self, loop: asyncio.AbstractEventLoop, limit: float) -> None:
        self.active = 0
        self.limit = limit
        self._loop = loop
        self._waiting: deque[asyncio.Future[bool]] = deque()
        self._is_paced = False

    def try_enter(self) -> bool:
        """Take a place if there is one now. Each place is given back with `leave`."""
        if self.active >= self.limit or self._waiting or self._is_paced:
            return False
        self.active += 1
        return True

    async def enter(self, first: bool = False) -> bool:
        """Wait for a place, behind the others unless `first`. False if `send_away` came sooner."""
        turn: asyncio.Future[bool] = self._loop.create_future()
        if first:
            self._waiting.appendleft(turn)
        else:
            self._waiting.append(turn)
        self._admit()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and turn.result():
                self.leave()
            raise

    def leave(self, places: int = 1) -> None:
        self.active -= places
        if self._waiting:
            self._admit()

    def send_away(self) -> None:
        """Empty the queue, as something has changed that its reads must consider."""
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(False)

    def _admit(self) -> None:
        waiting = self._waiting
        while waiting and self.active < self.limit:
            if waiting[0].done():
                waiting.popleft()
            elif not self._is_paced or self._keeps_pace():
                self.active += 1
                waiting.popleft().set_result(True)
            else:
                break

    def _keeps_pace(self) -> bool:
        """While `_is_paced`, whether a request may start now."""
        return True
