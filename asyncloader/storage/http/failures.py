"""What a read does when its host is busy or failing: wait, try again, or give up."""

import asyncio
import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import monotonic

import pycurl

from asyncloader.storage.errors import ReadError
from asyncloader.storage.http import retries
from asyncloader.storage.http.admission import Admission
from asyncloader.storage.http.curl import Transfer
from asyncloader.storage.http.health import Health
from asyncloader.storage.http.hedging import HedgedRequest
from asyncloader.storage.http.hosts import Host
from asyncloader.storage.http.http2 import Http2Support
from asyncloader.storage.http.patience import Read
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import redact

logger = logging.getLogger("asyncloader")

RETRIES_FOR_UNKNOWN_HOSTS = 2  # a host that has never answered is more likely mistyped or gone

_SHARE_OF_A_DATA_SERVER = 0.05  # a host with less is one of many, and is treated politely
_MOST_TRIES = 100  # where refusals under a rate limit are not counted
_MOST_PROBES = 16  # that no read waits for
_LONGEST_PROBE = 30.0
_PROBE_HOLDS_FOR = 1.0
_SILENCE_ONCE_GIVEN_UP = 0.1


@dataclass(frozen=True, slots=True)
class HostState:
    host: Host
    admission: Admission
    health: Health
    http2: Http2Support = field(default_factory=Http2Support)

    def note_answer(self, now: float, url: str, seconds: float, size: int) -> None:
        admission, health = self.admission, self.health
        if admission.pacer:
            if health.is_in_outage:
                admission.recovered(now, health.waiting)
            admission.answered(now, seconds, size)
        health.answered(now, url, seconds)

    def last_used(self) -> float:
        is_in_use = self.admission.active or self.health.waiting
        return math.inf if is_in_use else max(self.health.answered_at, self.health.failed_at)


class FailurePolicy:
    """A session's slow path. `send_probe` asks for a URL, and hangs up once there is a status."""

    def __init__(
        self, options: ReadOptions, send_probe: Callable[[HostState, str], HedgedRequest]
    ) -> None:
        self.delayed = 0
        """How many reads are waiting for hosts other than the main one."""
        self._options = options
        self._send_probe = send_probe
        self._probes = 0

    async def wait_for_turn(self, read: Read, state: HostState, url: str) -> None:
        """Take a place at the host. Raise without asking it, if it has been given up."""
        admission, health = state.admission, state.health
        if read.share() >= _SHARE_OF_A_DATA_SERVER:
            admission.lift_polite_limit()
        with self._delay(read, state):
            while True:
                health.forget_if_stale(monotonic())
                if self._is_given_up(read, health):
                    self._probe_if_due(read, state, url)
                    raise self._host_error(read, state)
                if self._must_wait_in_line(read, health) and not await health.wait_in_line():
                    continue
                if admission.try_enter() or await admission.enter(first=read.tries > 0):
                    return

    async def after_failure(
        self, read: Read, state: HostState, url: str, reply: Transfer, sent_at: float, known: bool
    ) -> None:
        """Return when it is time to try again, or raise. `known` if the host has ever replied."""
        host, admission, health = state.host, state.admission, state.health
        now = monotonic()
        read.tries += 1
        read.counters.charge(host.root, now - sent_at)
        if not retries.may_pass(reply):
            raise self._error(read, state, reply)
        if retries.is_throttled(reply) or (known and reply.overdue):
            admission.refused(now, sent_at, reply.retry_after)
        health.failed(now, sent_at, url, reply)
        pause = self._count(read, state, reply, sent_at)
        is_spent = self._is_spent(read, health, reply, known)
        if (patience := self._patience(read, health)) is not None:
            if health.good_url and (is_spent or health.failing_for(now) >= patience):
                await self._ask_for_good_url(read, state)
            if self._is_given_up(read, health):
                admission.send_away()
                health.send_away()
                raise self._host_error(read, state)
            if health.was_at_fault_since(read.counted_since) and self._options.retries:
                read.failures, read.seconds, is_spent = 0, 0.0, False
            elif (
                is_spent
                and health.answered_at >= now
                and self._may_have_outlasted_outage(read, reply)
            ):
                is_spent, read.has_had_spare_try = False, True
        if is_spent:
            raise self._error(read, state, reply)
        if self._must_wait_in_line(read, health):
            admission.send_away()
            pause = 0.0  # the line spaces the tries out, and lets all go once the host is back
        read.counters.retries += 1
        read.counters.charge(host.root, retries=1)
        with self._delay(read, state):
            await pause_for_retry(read.uri, reply, pause, self._options)

    def longest_silence(self, read: Read, health: Health) -> float:
        """For a request under way, which need not sit out its time if its host is given up."""
        seconds = read.longest_silence(health)
        if seconds == math.inf or not health.last_failure:
            return seconds
        if self._is_given_up(read, health):
            return _SILENCE_ONCE_GIVEN_UP
        if not health.good_url and health.failing_for(monotonic()) >= seconds:
            return seconds / 3  # its time is up, and it lacks only failures to be judged by
        return seconds

    def _is_given_up(self, read: Read, health: Health) -> bool:
        patience = self._patience(read, health) if health.is_at_fault else None
        return patience is not None and health.failing_for(monotonic()) >= patience

    def _count(self, read: Read, state: HostState, reply: Transfer, sent_at: float) -> float:
        """Hold a failure against the read, if that is fair. Gives the pause before its next try."""
        now, pacer = monotonic(), state.admission.pacer
        is_rate_limit = retries.is_throttled(reply) and pacer and pacer.is_limited
        is_serving_others = state.health.answered_at > read.failed_at
        is_free = is_rate_limit and is_serving_others and read.tries < _MOST_TRIES
        read.failed_at = now
        if not read.failures:
            read.counted_since = sent_at
        read.failures += not (is_free and self._options.retries)
        read.stalls += reply.fault == pycurl.E_OPERATION_TIMEDOUT
        pause = retries.pause_before_retry(reply, max(read.failures, 1))
        # Waiting as long as a host that serves us has asked is following its rate.
        if not (state.health.good_url and reply.status == 429):
            read.seconds += now - sent_at + pause
        return pause

    def _is_spent(self, read: Read, health: Health, reply: Transfer, known: bool) -> bool:
        is_gone = not known and retries.is_unreachable(reply)
        was_cut_short = reply.fault == pycurl.E_OPERATION_TIMEDOUT and not reply.overdue
        return (
            read.failures > self._options.retries
            or (is_gone and read.failures > RETRIES_FOR_UNKNOWN_HOSTS)
            or reply.retry_after > retries.LONGEST_RETRY_AFTER
            or (read.seconds >= read.longest_silence(health) and not was_cut_short)
        )

    def _may_have_outlasted_outage(self, read: Read, reply: Transfer) -> bool:
        """A host that answers a probe may have come back only while this try was hanging."""
        return reply.overdue and not (read.has_had_spare_try or read.is_dispensable())

    def _patience(self, read: Read, health: Health) -> float | None:
        """Without retries, no outage is waited out, but a small host is still given up."""
        is_allowed = self._options.retries or read.is_dispensable()
        return read.patience(health) if is_allowed else None

    def _must_wait_in_line(self, read: Read, health: Health) -> bool:
        """A host that was never reached is not waited for."""
        was_reached = health.good_url or (health.last_failure and health.last_failure.status)
        return bool(health.is_in_outage and was_reached and self._patience(read, health))

    @contextlib.contextmanager
    def _delay(self, read: Read, state: HostState) -> Iterator[None]:
        started, is_minor = monotonic(), not read.is_from_main_host()
        self.delayed += is_minor
        try:
            yield
        finally:
            self.delayed -= is_minor
            read.counters.charge(state.host.root, monotonic() - started)

    # Probes.

    async def _ask_for_good_url(self, read: Read, state: HostState) -> None:
        """Find out whether the host is failing, or only some of its files."""
        health = state.health
        if health.is_at_fault and monotonic() < health.probe_failed_at + _PROBE_HOLDS_FOR:
            return
        if health.last_failure:
            probe = health.probe or self._probe(state, health.good_url, read.time_to_answer(health))
            with self._delay(read, state):
                await probe.wait()

    def _probe_if_due(self, read: Read, state: HostState, url: str) -> None:
        health, now = state.health, monotonic()
        if health.is_probe_due(now) and self._probes < _MOST_PROBES:
            # Each waits longer, since the host may be only slow.
            seconds = min(2 * health.failing_for(now), _LONGEST_PROBE)
            self._probe(state, health.good_url or url, max(seconds, read.time_to_answer(health)))

    def _probe(self, state: HostState, url: str, seconds: float) -> asyncio.Event:
        request = self._send_probe(state, url)
        request.longest_silence = lambda: seconds
        request.reply.add_done_callback(functools.partial(self._on_probed, state, request))
        self._probes += 1
        state.health.probe, state.health.probed_at = asyncio.Event(), request.started
        return state.health.probe

    def _on_probed(self, state: HostState, request: HedgedRequest, done: object) -> None:
        host, health = state.host, state.health
        request.close()
        self._probes -= 1
        assert health.probe
        health.probe.set()
        health.probe, now = None, monotonic()
        host.interpret(reply := request.reply.result())
        retries.note_announced_wait(reply)
        if reply.status and not retries.may_pass(reply):
            host.has_answered = True
            state.note_answer(now, request.url, now - request.started, 0)
        elif request.started >= health.answered_at:
            health.failed(now, request.started, request.url, reply)
            health.probe_failed_at = now

    # Errors.

    def _error(self, read: Read, state: HostState, reply: Transfer, why: str = "") -> ReadError:
        read.counters.charge(state.host.root, failures=1)
        return retries.error_for(reply, read.uri, self._options, read.tries, state.host.hint, why)

    def _host_error(self, read: Read, state: HostState) -> ReadError:
        health = state.health
        assert health.last_failure
        why = f"{redact(state.host.root)} has been failing for {health.age(monotonic()):.0f} s"
        if not read.tries:
            why += ", so it was not asked for this file"
        error = self._error(read, state, health.last_failure, why)
        error.is_outage = not read.is_dispensable()
        return error


async def pause_for_retry(uri: str, reply: Transfer, seconds: float, options: ReadOptions) -> None:
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug("retrying in %.2f s: %s", seconds, retries.error_for(reply, uri, options, 1))
    del reply.parts[1:]  # the first may say what is wrong
    await asyncio.sleep(seconds)
