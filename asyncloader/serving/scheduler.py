"""Which batch runs next, and when a new request would have its answer."""

import heapq
import math
from asyncio import Task
from collections import deque
from itertools import islice

from asyncloader.serving.durations import BatchTime, TransformTime
from asyncloader.serving.patience import Patience
from asyncloader.serving.requests import Batch, Request, fail, too_late
from asyncloader.serving.waiting import Group, WaitingRoom, how_many_fit

# A request may wait for one batch and then run in the next, so two must fit its deadline.
_BATCH_SHARE = 0.4
_SAFE_SHARE = 0.85  # the rest of a deadline allows for errors in the forecast
_ARRIVALS_KEPT = 64
_FAR = 4  # a deadline is far off if all work could be done this often, one request at a time


class Scheduler:
    """The policies under load. It never waits, and is told the time."""

    def __init__(self, room: WaitingRoom, concurrency: int) -> None:
        self.room = room
        self.patience = Patience()
        self.running: list[Batch] = []
        """Those in `fn`, and then those that are made ready for it."""
        self.in_transform: dict[Request, Task[None]] = {}
        self.pace = 0.0
        """A generous bound on the seconds that each pending request adds to a wait."""
        self._concurrency = concurrency
        self._batch_time = BatchTime()
        self._transform_time = TransformTime()
        self._arrivals: deque[float] = deque(maxlen=_ARRIVALS_KEPT)
        self._latest_size = 1
        self._latest_cost: float = 1

    # Batches

    def next_batch(self, now: float, max_wait: float, *, in_a_hurry: bool) -> Batch | None:
        """The oldest batch that is full or has waited for `max_wait`.

        While `fn` is busy, a partial batch stays to grow unless the room is crowded, and nothing
        overtakes it. `in_a_hurry` says that some request may be near its deadline.
        """
        while group := self._oldest_due(now, max_wait):
            size = self._size_in_time(group) if in_a_hurry else group.batch_size
            is_busy = len(self.running) >= self._concurrency
            if is_busy and len(group.requests) < size and not self.room.is_crowded():
                break
            size = min(size, len(group.requests))
            if in_a_hurry:
                end = min(self._free_times(now))
                end += self._batch_time.seconds(size * group.highest_cost)
                self._pass_over_the_impatient(group, size, now, end)
                if self._refuse_a_late_one(group, size, end):
                    continue
            batch = Batch(self.room.take(group, size), group.highest_cost)
            if not is_busy:
                batch.started = now
            self.running.append(batch)
            self._latest_size, self._latest_cost = size, group.highest_cost
            return batch
        return None

    def next_due(self, max_wait: float) -> float:
        return min(_due(group, max_wait) for group in self.room.groups.values())

    def end_batch(self, batch: Batch, now: float, *, is_cut_short: bool) -> None:
        self.running.remove(batch)
        if batch.started > now:
            return
        if batch.size_in_fn:
            seconds = now - batch.started
            if is_cut_short:  # it counts as slow only if it had outlasted the call before it
                latest = self._batch_time.latest
                guess = 2 * seconds if seconds > latest else latest
                seconds = max(guess, self._batch_time.seconds(batch.padded_cost))
            self._batch_time.add(batch.padded_cost, seconds)
            self._set_pace()
        if len(self.running) >= self._concurrency:
            self.running[self._concurrency - 1].started = now

    def end_transform(self, request: Request, start: float, now: float) -> None:
        del self.in_transform[request]
        self._transform_time.add(start, now)
        if not self.in_transform:
            self._transform_time.has_queue = False
        self._set_pace()

    def _oldest_due(self, now: float, max_wait: float) -> Group | None:
        oldest = None
        for group in self.room.groups.values():
            if (oldest is None or group.requests[0].since < oldest.requests[0].since) and (
                not max_wait
                or len(group.requests) >= group.batch_size
                or _due(group, max_wait) <= now
            ):
                oldest = group
        return oldest

    def _size_in_time(self, group: Group) -> int:
        timeout = min(request.timeout for request in islice(group.requests, group.batch_size))
        return self._size_at(group.highest_cost, timeout)

    def _size_at(self, cost: float, timeout: float) -> int:
        limit = min(timeout, self.patience.usual)
        budget = self._batch_time.largest_cost(limit, _BATCH_SHARE, smallest=cost)
        if cost:  # the quicker requests come, the sooner a batch fills and the longer it may run
            filled = self._batch_time.efficient_cost(_SAFE_SHARE * limit, self._gap() / cost)
            budget = max(budget, filled)
        return min(self.room.batch_size_at(cost), how_many_fit(cost, budget))

    def _pass_over_the_impatient(self, group: Group, size: int, now: float, end: float) -> None:
        """Those who will likely be gone by `end` go to the back, if others can fill the batch."""
        for _ in range(len(group.requests) - size):
            if not self.patience.will_give_up(group.requests[0], now, end):
                break
            group.requests.rotate(-1)

    def _refuse_a_late_one(self, group: Group, size: int, end: float) -> bool:
        """One at a time, since the batch may then be small enough for the others."""
        for request in islice(group.requests, size):
            if end > request.arrived + request.timeout:
                self.room.discard(request)
                fail([request], too_late(request.timeout, end - request.arrived))
                return True
        return False

    def _set_pace(self) -> None:
        self.pace = _FAR * (self._batch_time.latest + self._transform_time.latest)

    # New requests

    def admit(self, now: float, timeout: float) -> bool:
        """Whether a new request goes on or is held back. Raises if it cannot meet `timeout`."""
        self._arrivals.append(now)
        usual = self.patience.usual
        oldest = next(iter(self.in_transform), None)
        if oldest and now - oldest.since > min(timeout, usual) / 2:
            self._transform_time.has_queue = True
        needed = self._seconds_to_answer(now, timeout)
        if self.is_idle():
            if needed > timeout:  # only new runs can show that things have improved
                self._batch_time.forget_speed()
                self._transform_time.forget_speed()
            return True
        if needed > _SAFE_SHARE * timeout and not self._is_worth_a_risk(needed, timeout):
            raise too_late(timeout, needed)
        # Callers differ, so the queue is kept well short of their usual wait if `fn` stays fed.
        enough = 2.2 * self._batch_time.latest + self._transform_time.shortest()
        return needed <= min(max(enough, usual / 2), _SAFE_SHARE * usual)

    def _is_worth_a_risk(self, needed: float, timeout: float) -> bool:
        """Whether a request may well be in time, and its place would otherwise stay empty."""
        if needed > timeout * self._batch_time.margin or len(self.running) > self._concurrency:
            return False
        size = self._size_at(self._latest_cost, timeout)
        safe_wait = _SAFE_SHARE * timeout - self._batch_time.seconds(size * self._latest_cost)
        expected = max(safe_wait, 0) / (self._gap() or 1e-9)
        return len(self.room) + len(self.in_transform) + expected < size

    def _gap(self) -> float:
        """The usual seconds between two requests under load."""
        if len(self._arrivals) < _ARRIVALS_KEPT:
            return math.inf
        return (self._arrivals[-1] - self._arrivals[0]) / _ARRIVALS_KEPT

    def is_idle(self) -> bool:
        return not (self.running or self.room.groups or self.in_transform)

    def has_room(self) -> bool:
        """Whether `fn` would go short of work without a request that was held back."""
        if len(self.running) >= self._concurrency:
            return False
        ahead = len(self.in_transform)
        if ahead and self._transform_time.seconds(ahead) > self.patience.usual / 2:
            return False
        return ahead + len(self.room) < self._size_at(self._latest_cost, math.inf)

    def _seconds_to_answer(self, now: float, timeout: float) -> float:
        groups = self.room.groups.values()
        waiting = len(self.room)
        cost = self._latest_cost
        if waiting:
            cost = sum(len(group.requests) * group.highest_cost for group in groups) / waiting
        size = self.room.batch_size_at(cost)
        if self._batch_time.knows_growth():  # a guess must refuse no one
            size = self._size_at(cost, timeout)
        ahead = waiting + len(self.in_transform)
        full_batches, place = divmod(ahead, size)
        # Its own batch will grow after it has joined, and each further group needs a batch.
        count = full_batches * size + max(place + 1, min(size, self._latest_size))
        batches = full_batches + max(len(groups), 1)
        each = self._batch_time.seconds(cost * count / batches)
        rounds, slot = divmod(batches - 1, self._concurrency)
        start = sorted(self._free_times(now))[slot] + rounds * each
        ready = now + self._transform_time.seconds(len(self.in_transform))
        if ready > start:  # it then waits for the next batch to begin
            step = each / self._concurrency
            start = ready + ((start - ready) % step if step and self.running else 0)
        return start + each - now

    def _free_times(self, now: float) -> list[float]:
        """When each of the `concurrency` calls can start on a batch that is not running yet."""
        seconds = self._batch_time.seconds
        begun, queued = self.running[: self._concurrency], self.running[self._concurrency :]
        times = [max(now, batch.started + seconds(batch.padded_cost)) for batch in begun]
        times += [now] * (self._concurrency - len(begun))
        heapq.heapify(times)
        for batch in queued:
            heapq.heapreplace(times, times[0] + seconds(batch.padded_cost))
        return times


def _due(group: Group, max_wait: float) -> float:
    """When a partial batch stops waiting. No request spends more than half its time on that."""
    return min(request.since + min(max_wait, request.timeout / 2) for request in group.requests)
