"""The one policy for every remote read: redirects, retries, and what is learnt from each reply."""

import contextlib
import functools
import math
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple
from urllib.parse import urljoin

import pycurl

from asyncloader.runtime.epoch_reads import MOST_HELD_UP
from asyncloader.runtime.sample import ReadCounters, current_counters
from asyncloader.storage.budget import Reservation
from asyncloader.storage.errors import RedirectError
from asyncloader.storage.http import http2, retries
from asyncloader.storage.http.admission import Admission
from asyncloader.storage.http.concurrency import ConcurrencyTuner
from asyncloader.storage.http.curl import Settings, Transfer, shared_client
from asyncloader.storage.http.failures import (
    RETRIES_FOR_UNKNOWN_HOSTS,
    FailurePolicy,
    HostState,
    pause_for_retry,
)
from asyncloader.storage.http.health import Health
from asyncloader.storage.http.hedging import HedgedRequest, HedgePolicy
from asyncloader.storage.http.hosts import Host
from asyncloader.storage.http.patience import Read
from asyncloader.storage.http.places import Places
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import is_bucket, is_remote, redact, root_of

_MOST_REDIRECTS = 10
_MOST_RECOVERIES = 2
_MOST_HOSTS = 4096
_REDIRECTS = (301, 302, 303, 307, 308)
_UNDECODED = (pycurl.HTTP_CONTENT_DECODING, 0)

WHOLE = (200, 203, 204)


class RequestOptions(NamedTuple):
    """How a request differs from a plain read."""

    headers: tuple[str, ...] | None = None
    """More header lines. Even if there are none, the reply's headers are then kept."""

    good: tuple[int, ...] = WHOLE
    settings: Settings = ()

    url: Callable[[], str] | None = None
    """Gives the URL for each try, in the place of the URI's own."""

    new_transfer: Callable[[bool], Transfer] | None = None
    """Makes the transfers in the place of plain ones, given whether their headers are needed."""

    is_stream: bool = False
    """Whether the transfers announce their reply as soon as its body begins."""


PLAIN = RequestOptions()


class Session:
    """A backend's hosts, and what it has learnt of their speed. For the background loop only."""

    def __init__(self, options: ReadOptions, open_host: Callable[[str, ReadOptions], Host]) -> None:
        self.options = options
        self.client = shared_client()
        self.loop = self.client.loop
        self._tuner = ConcurrencyTuner(self.client.capacity, options.timeout, monotonic())
        self._hedging = HedgePolicy(self.client, options.timeout)
        self._failures = FailurePolicy(options, functools.partial(_send_probe, self._hedging))
        self._streams = Places(self.loop, http2.MOST_STREAMS)
        self._has_small_files = False
        self._open_host = open_host
        self._hosts: dict[str, HostState] = {}
        self._body_only = functools.partial(Transfer, options.max_bytes, False)
        self._with_headers = functools.partial(Transfer, options.max_bytes, True)

    def concurrency(self) -> int:
        """Reads that wait for a slow or failing host come on top, so that the others go on."""
        held_up = self._failures.delayed + self._hedging.dispensable_stragglers
        return self._tuner.value + min(held_up, MOST_HELD_UP)

    async def get(
        self,
        uri: str,
        how: RequestOptions = PLAIN,
        reservation: Reservation | None = None,
        byte_range: str | None = None,
    ) -> Transfer:
        """Ask until the answer is good, or raise. A large body waits for room in `reservation`."""
        read = Read(uri, root_of(uri))
        state = first = self._hosts.get(read.root) or self._add_host(read.root)
        redirects = recoveries = 0
        url, connections = uri, self.client.connections
        while True:
            host, admission = state.host, state.admission
            if host.renew_at <= monotonic():
                await host.prepare()
            if host.has_request_hooks:
                await host.before_request(url if redirects else uri)
            if state.health.last_failure or not admission.try_enter():
                url = url if redirects else _first_url(host, uri, how)
                if state.health.is_in_outage and read.is_from_main_host():
                    self._tuner.hold()
                await self._failures.wait_for_turn(read, state, url)
            multiplexes = self._has_small_files and self._may_multiplex(read, state, how)
            places = self._streams if multiplexes and state.http2.is_proven else connections
            try:
                if not places.try_enter():
                    await places.enter()
                try:
                    url = url if redirects else _first_url(host, uri, how)
                    request = self._start(
                        read, state, url, how, reservation, byte_range, multiplexes
                    )
                    try:
                        reply = await request.reply
                    finally:
                        request.close()
                finally:
                    places.leave()
            finally:
                admission.leave()

            if multiplexes:
                if state.http2.has_failed(reply):
                    continue
                if reply.is_multiplexed:
                    self._tuner.limit = max(self._tuner.limit, http2.MOST_STREAMS)
            host.interpret(reply)
            first.host.has_answered |= reply.status > 0
            if reply.status < 400 and not (reply.size or reply.fault or reply.head_ended):
                how = how._replace(headers=())  # empty or cut off: only its headers can tell
                continue
            if reply.status == 206 and host.has_own_range:
                reply.status = 200
            if reply.status in how.good and (not reply.fault or reply.is_usable_despite_fault()):
                self._learn_from(read, state, request, reply, how)
                if state is not first:
                    reply.redirected_to = url
                return reply

            self.client.stop(reply)
            if reservation and reservation.wanted:
                reservation.release()
            retries.note_announced_wait(reply)
            if reply.status and not retries.may_pass(reply):
                state.note_answer(monotonic(), url, monotonic() - request.started, reply.size)
            if recoveries < _MOST_RECOVERIES and await host.after_failure(reply, request.started):
                recoveries += 1
            elif reply.status in _REDIRECTS and reply.location:
                host.has_redirected = True
                # libcurl respells escapes, which a signature may cover: ask again for the header.
                if reply.headers is not None or "%" not in reply.location:
                    redirects += 1
                    state, url = self._follow(uri, state, url, reply.location, redirects)
                continue
            elif retries.has_unknown_encoding(reply) and _UNDECODED not in how.settings:
                how = how._replace(settings=(*how.settings, _UNDECODED))
            else:
                known = first.host.has_answered
                await self._failures.after_failure(read, state, url, reply, request.started, known)
            state, redirects = first, 0  # where a redirect led may have expired meanwhile

    async def back_off(self, uri: str, reply: Transfer, failures: int) -> None:
        """For a stream that has broken: wait until it is time to open it again, or raise."""
        if not retries.may_pass(reply) or failures > self.options.retries:
            raise retries.error_for(reply, uri, self.options, failures)
        current_counters().retries += 1
        pause = retries.pause_before_retry(reply, failures)
        await pause_for_retry(uri, reply, pause, self.options)

    def host(self, root: str) -> Host:
        return (self._hosts.get(root) or self._add_host(root)).host

    def _add_host(self, root: str) -> HostState:
        if len(self._hosts) >= _MOST_HOSTS:
            by_last_use = sorted(self._hosts.items(), key=lambda entry: entry[1].last_used())
            self._hosts = dict(by_last_use[_MOST_HOSTS // 2 :])
        admission = Admission(self.loop, self.client.capacity, self.options.timeout)
        state = HostState(self._open_host(root, self.options), admission, Health(self.loop))
        self._hosts[root] = state
        return state

    def _may_multiplex(self, read: Read, state: HostState, how: RequestOptions) -> bool:
        is_plain = not (read.tries or how.new_transfer or state.http2.is_broken)
        return is_plain and state.health.good_url.startswith("https:")

    def _stall_factor(self, failures: int, stalls: int) -> float:
        return 2.0 ** min(stalls, 16) if failures < self.options.retries else math.inf

    def _start(
        self,
        read: Read,
        state: HostState,
        url: str,
        how: RequestOptions,
        reservation: Reservation | None,
        byte_range: str | None,
        multiplexes: bool,
    ) -> HedgedRequest:
        host, admission, health = state.host, state.admission, state.health
        settings = host.settings_for(url, how.headers)
        if how.settings:
            settings += how.settings
        keep_headers = (
            how.headers is not None
            or host.needs_headers
            or host.has_redirected
            or not host.has_served
            or (read.tries and admission.pacer)  # they may say when a rate limit ends
            # Room that is scarce goes to a few whole files, by their Content-Length.
            or (reservation and reservation.budget.used * 2 > reservation.budget.limit)
        )
        new_transfer = self._with_headers if keep_headers else self._body_only
        if how.new_transfer:
            new_transfer = functools.partial(how.new_transfer, bool(keep_headers))
        is_first = not read.tries and self.options.retries
        stall_factor = 1.0 if is_first else self._stall_factor(read.failures, read.stalls)
        skips = read.epoch and read.epoch.skips
        if not health.good_url and (skips or read.failures >= RETRIES_FOR_UNKNOWN_HOSTS):
            stall_factor = math.inf  # it may be slower than the others, and this try is its last
        request = HedgedRequest(
            self._hedging,
            admission,
            url,
            settings,
            new_transfer,
            read.counters,
            stall_factor,
            reservation,
        )
        if skips:
            request.longest_silence = functools.partial(
                self._failures.longest_silence, read, health
            )
        request.byte_range = byte_range
        request.send(state.http2.settings if multiplexes else ())
        is_stranger = not health.good_url and read.is_dispensable()
        self._hedging.add(request, hedged=not (how.is_stream or is_stranger))
        return request

    def _learn_from(
        self,
        read: Read,
        state: HostState,
        request: HedgedRequest,
        reply: Transfer,
        how: RequestOptions,
    ) -> None:
        now, host = monotonic(), state.host
        seconds = now - request.started
        state.note_answer(now, request.url, seconds, reply.size)
        host.has_served = True
        if how.is_stream:
            return
        if seconds > self._hedging.slow_after:
            read.counters.charge(host.root, seconds)
        self._hedging.succeeded(request, seconds, reply.size)
        self._has_small_files = self._hedging.usual_size <= http2.LARGEST_USUAL_FILE
        self._tuner.succeeded(now, seconds, reply.size)
        read.counters.bytes_read += reply.size
        if read.epoch:
            read.epoch.succeeded(seconds)

    def _follow(
        self, uri: str, state: HostState, url: str, location: str, redirects: int
    ) -> tuple[HostState, str]:
        with contextlib.suppress(ValueError):  # a malformed one is refused below
            location = urljoin(url, location)
        if redirects > _MOST_REDIRECTS:
            problem = f"more than {_MOST_REDIRECTS} redirects, which looks like a loop"
        elif is_bucket(location) or not is_remote(location):
            problem = f"it redirects to {redact(location)}, which is not HTTP"
        else:
            if not state.host.is_own(location):
                state = self._hosts.get(root := root_of(location)) or self._add_host(root)
            return state, state.host.url_for(location)
        raise RedirectError(f"cannot read {redact(uri)}: {problem}")


def _first_url(host: Host, uri: str, how: RequestOptions) -> str:
    return how.url() if how.url else host.url_for(uri)


def _send_probe(hedging: HedgePolicy, state: HostState, url: str) -> HedgedRequest:
    settings = state.host.settings_for(url, None)
    status_only = functools.partial(Transfer, 0, True)
    request = HedgedRequest(
        hedging, state.admission, url, settings, status_only, ReadCounters(), math.inf
    )
    request.send()
    hedging.add(request, hedged=False)
    return request
