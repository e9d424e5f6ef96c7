"""Deadlines and hedges for requests in flight, kept by one sweep in the place of a timer each."""

import asyncio
import contextvars
import math
from collections.abc import Callable
from time import monotonic

import pycurl

from asyncloader.runtime.sample import ReadCounters
from asyncloader.storage.budget import Reservation
from asyncloader.storage.http.admission import Admission
from asyncloader.storage.http.curl import Client, Settings, Transfer
from asyncloader.storage.http.retries import is_throttled, may_pass

_HEDGES_PER_READ = 0.05
_MOST_SAVED_HEDGES = 100
_MOST_TRANSFERS = 4
_SOONEST_HEDGE = 0.02
_SOONEST_RESTART = 0.5
_MOST_EARNED_WAIT = 3.0
_FEWEST_PEERS, _MOST_PEERS = 16, 256
_LONGEST_SWEEP_GAP = 0.05
_ALWAYS_SWEPT_AFTER = 2.0  # also while there are too few peers to say what is slow
_ROOM_STEP = 1 << 20  # for a body of unknown length


class HedgedRequest:
    """One try at a URL: a transfer, and the hedges sent after it. The first answer wins.

    `stall_factor` scales the wait before a straggler is given up for a retry. Time spent waiting
    for room in `reservation` is not the server's fault, and does not count. The caller holds
    the first transfer's place in `admission`.
    """

    longest_silence: Callable[[], float] | None = None
    """If given and finite, it is given up after so long without a byte."""
    byte_range: str | None = None
    sent = 0
    paused_at: float | None = None
    has_paused = False
    _received = 0
    _received_at_age = 0.0

    def __init__(
        self,
        policy: "HedgePolicy",
        admission: Admission,
        url: str,
        settings: Settings,
        new_transfer: Callable[[], Transfer],
        counters: ReadCounters,
        stall_factor: float,
        reservation: Reservation | None = None,
    ) -> None:
        self.policy = policy
        self.admission = admission
        self.url = url
        self.settings = settings
        self.new_transfer = new_transfer
        self.counters = counters
        self.stall_factor = stall_factor
        self.reservation = reservation
        self.reply: asyncio.Future[Transfer] = policy.client.loop.create_future()
        self.transfers: list[Transfer] = []
        self.started = monotonic()

    def send(self, more_settings: Settings = ()) -> None:
        transfer = self.new_transfer()
        transfer.byte_range = self.byte_range
        self.policy.client.start(transfer, self.url, self.settings + more_settings)
        transfer.on_reply, transfer.make_room = self._on_reply, self._make_room
        self.transfers.append(transfer)
        self.sent += 1

    def _make_room(self, transfer: Transfer, size: int) -> bool:
        stated = transfer.extent().size or 0
        wanted = min(stated if stated >= size else size + _ROOM_STEP, transfer.max_bytes)
        others = sum(other.allowance for other in self.transfers if other is not transfer)
        if self.reservation and not self.reservation.try_grow(others + wanted, self._resume):
            self.paused_at, self.has_paused = self.paused_at or monotonic(), True
            return False
        transfer.allowance = wanted
        return True

    def _resume(self) -> None:
        now = monotonic()
        self.started = min(self.started + now - (self.paused_at or now), now)
        self.paused_at = None
        for transfer in self.transfers.copy():
            self.policy.client.resume(transfer)

    def _on_reply(self, transfer: Transfer) -> None:
        if self.reply.done():
            return
        self.transfers.remove(transfer)
        if transfer.status not in (200, 206) and is_throttled(transfer):
            self.admission.hold_hedges(transfer.retry_after)
        if not (self.transfers and may_pass(transfer)):
            self.reply.set_result(transfer)

    def silence(self, age: float) -> float:
        """The seconds since its last byte, as far as earlier calls have seen."""
        if (received := sum(transfer.size for transfer in self.transfers)) != self._received:
            self._received, self._received_at_age = received, age
        return age - self._received_at_age

    def give_up(self, age: float, *, overdue: bool) -> None:
        first = self.transfers[0]
        first.overdue, first.waited = overdue, age
        self.policy.client.stop(first)
        first.status, first.fault = 0, pycurl.E_OPERATION_TIMEDOUT
        self.reply.set_result(first)

    def close(self) -> None:
        for transfer in self.transfers:
            transfer.on_reply = None
            self.policy.client.stop(transfer)
        self.policy.requests.pop(self, None)
        if self.sent > 1:
            self.admission.leave(self.sent - 1)


class HedgePolicy:
    """Compares one reader's requests with their recent peers."""

    def __init__(self, client: Client, timeout: float) -> None:
        self.client = client
        self.requests: dict[HedgedRequest, bool] = {}  # oldest first; whether each may be hedged
        self.slow_after = math.inf
        self.dispensable_stragglers = 0
        """Slow requests with a `longest_silence`, which are not to keep others from starting."""
        self._timeout = timeout
        self.usual_size = math.inf
        self._slowest = 0.0  # of the reads that needed no hedge, fading with time
        self._latencies: list[float] = []
        self._bytes = 0
        self._peers_wanted = _FEWEST_PEERS
        self._hedges_saved = 0.0
        self._sweep_due: float | None = None

    def add(self, request: HedgedRequest, hedged: bool) -> None:
        self.requests[request] = hedged
        if self._sweep_due is None:
            self._sweep_later(request.started)

    def succeeded(self, request: HedgedRequest, seconds: float, size: int) -> None:
        self._hedges_saved += _HEDGES_PER_READ
        self._bytes += size
        if seconds > self._slowest and request.sent == 1:
            self._slowest = min(seconds, _MOST_EARNED_WAIT / 2)
        latencies = self._latencies
        latencies.append(seconds)
        if (count := len(latencies)) >= self._peers_wanted:
            latencies.sort()
            median, high = latencies[count // 2], latencies[count * 9 // 10]
            # Where over a tenth are stragglers, the 90th percentile is one of them.
            self.slow_after = max(2 * median, min(1.5 * high, 8 * median), _SOONEST_HEDGE)
            self.usual_size = max(self._bytes / count, 1.0)
            self._slowest *= 0.95
            self._hedges_saved = min(self._hedges_saved, _MOST_SAVED_HEDGES)
            self._peers_wanted = min(2 * count, _MOST_PEERS)
            self._latencies, self._bytes = [], 0

    def _sweep_later(self, now: float) -> None:
        gap = min(self.slow_after / 4, self._timeout / 4, _LONGEST_SWEEP_GAP)
        self._sweep_due = now + gap
        self.client.loop.call_later(gap, self._sweep, context=contextvars.Context())

    def _sweep(self) -> None:
        assert self._sweep_due is not None
        now = monotonic()
        if (late := now - self._sweep_due) > _LONGEST_SWEEP_GAP:
            # The process stood still, which is not the server's fault.
            for request in self.requests:
                request.started = min(request.started + late, now)
        self._sweep_due = None
        if self.requests:
            self._sweep_later(now)
        self.dispensable_stragglers = 0
        youngest = min(self.slow_after, self._timeout, _ALWAYS_SWEPT_AFTER)
        for request, hedged in self.requests.items():
            age = now - request.started
            if age < youngest:
                if request.has_paused:  # it counts as younger than its place in the order
                    continue
                break
            if request.reply.done() or request.paused_at:
                continue
            longest_silence = request.longest_silence() if request.longest_silence else math.inf
            self.dispensable_stragglers += longest_silence < math.inf
            if age >= self._timeout or request.silence(age) >= longest_silence:
                request.give_up(age, overdue=True)
            elif hedged:
                self._hedge_or_give_up(request, age, now)

    def _hedge_or_give_up(self, request: HedgedRequest, age: float, now: float) -> None:
        # A large file that is arriving at the usual pace is not a straggler.
        age /= max(1.0, max(transfer.size for transfer in request.transfers) / self.usual_size)
        # Where slow answers do come, as from behind a CDN, starting again would only delay them.
        stalled_after = max(20 * self.slow_after, 2 * self._slowest, _SOONEST_RESTART)
        if age > request.stall_factor * stalled_after:
            request.give_up(now - request.started, overdue=False)
        elif (
            age > self.slow_after * request.sent
            and request.sent < _MOST_TRANSFERS
            and self._hedges_saved >= 1
            and now >= request.admission.no_hedges_until
            and request.admission.try_enter()
        ):
            self._hedges_saved -= 1
            request.counters.hedges += 1
            request.send()
