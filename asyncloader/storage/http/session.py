"""The one policy for every remote read: redirects, retries, and what is learnt from each reply."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic
from urllib.parse import urljoin

import pycurl

from asyncloader.runtime.sample import current_counters
from asyncloader.storage.budget import Reservation
from asyncloader.storage.errors import RedirectError
from asyncloader.storage.http import retries
from asyncloader.storage.http.concurrency import ConcurrencyTuner
from asyncloader.storage.http.curl import Settings, Transfer, shared_client
from asyncloader.storage.http.hedging import HedgedRequest, HedgePolicy
from asyncloader.storage.http.hosts import Host
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import is_bucket, is_remote, redact, root_of

_MOST_REDIRECTS = 10
_MOST_RECOVERIES = 2
_MOST_HOSTS = 1024
_RETRIES_FOR_UNKNOWN_HOSTS = 2  # a host that has never answered is more likely mistyped or gone
_REDIRECTS = (301, 302, 303, 307, 308)
_UNDECODED = (pycurl.HTTP_CONTENT_DECODING, 0)

WHOLE = (200, 203, 204)


@dataclass(frozen=True, slots=True)
class RequestOptions:
    """How a request differs from a plain read."""

    headers: tuple[str, ...] | None = None
    """More header lines. Even if there are none, the reply's headers are then kept."""

    good: tuple[int, ...] = WHOLE
    settings: Settings = ()

    url: Callable[[], str] | None = None
    """Gives the URL for each try, in the place of the URI's own."""

    new_transfer: Callable[[], Transfer] | None = None
    """Makes the transfers, in the place of plain ones."""

    is_stream: bool = False
    """Whether the transfers announce their reply as soon as its body begins."""


PLAIN = RequestOptions()


class Session:
    """A backend's hosts, and what it has learnt of their speed. For the background loop only."""

    def __init__(self, options: ReadOptions, open_host: Callable[[str, ReadOptions], Host]) -> None:
        self.options = options
        self.client = shared_client()
        self.loop = self.client.loop
        self.tuner = ConcurrencyTuner(self.client.capacity, options.timeout, monotonic())
        self._hedging = HedgePolicy(self.client, options.timeout)
        self._open_host = open_host
        self._hosts: dict[str, Host] = {}
        self._body_only = functools.partial(Transfer, options.max_bytes, False)
        self._with_headers = functools.partial(Transfer, options.max_bytes, True)

    async def get(
        self, uri: str, how: RequestOptions = PLAIN, reservation: Reservation | None = None
    ) -> Transfer:
        """Ask until the answer is good, or raise. A large body waits for room in `reservation`."""
        host = first_host = self.host(root_of(uri))
        failures = stalls = redirects = recoveries = 0
        url = uri
        while True:
            if host.renew_at <= monotonic():
                await host.prepare()
            if host.has_request_hooks:
                await host.before_request(url if redirects else uri)
            async with self.client.slots:
                if not redirects:
                    url = how.url() if how.url else host.url_for(uri)
                stall_factor = self._stall_factor(failures, stalls)
                request = self._start(host, url, how, stall_factor, reservation)
                try:
                    reply = await request.reply
                finally:
                    request.close()

            host.interpret(reply)
            first_host.has_answered |= reply.status > 0
            if reply.status < 400 and not (reply.size or reply.fault or reply.head_ended):
                how = replace(how, headers=())  # empty or cut off: only its headers can tell
                continue
            if reply.status == 206 and host.has_own_range:
                reply.status = 200
            if reply.status in how.good and (not reply.fault or reply.is_usable_despite_fault()):
                host.has_served = True
                if not how.is_stream:
                    self._learn_from(request, reply)
                return reply

            self.client.stop(reply)
            if reservation and reservation.wanted:
                reservation.release()
            if recoveries < _MOST_RECOVERIES and await host.after_failure(reply, request.started):
                recoveries += 1
            elif reply.status in _REDIRECTS and reply.location:
                host.has_redirected = True
                # libcurl respells escapes, which a signature may cover: ask again for the header.
                if reply.headers is not None or "%" not in reply.location:
                    redirects += 1
                    host, url = self._follow(uri, host, url, reply.location, redirects)
                continue
            elif retries.has_unknown_encoding(reply) and _UNDECODED not in how.settings:
                how = replace(how, settings=(*how.settings, _UNDECODED))
            else:
                failures += 1
                stalls += reply.fault == pycurl.E_OPERATION_TIMEDOUT
                await self.back_off(uri, reply, failures, host.hint, known=first_host.has_answered)
            host, redirects = first_host, 0  # where a redirect led may have expired meanwhile

    async def back_off(
        self, uri: str, reply: Transfer, failures: int, hint: str = "", *, known: bool = True
    ) -> None:
        """Wait until it is time to try again after a failure, or raise it."""
        if retries.is_throttled(reply) or (known and reply.overdue):
            self.tuner.refused(monotonic())
        gone = not known and retries.is_unreachable(reply)
        if (
            not retries.may_pass(reply)
            or failures > self.options.retries
            or (gone and failures > _RETRIES_FOR_UNKNOWN_HOSTS)
            or reply.retry_after > retries.LONGEST_RETRY_AFTER
        ):
            raise retries.error_for(reply, uri, self.options, failures, hint)
        reply.parts.clear()
        current_counters().retries += 1
        await asyncio.sleep(retries.pause_before_retry(reply, failures))

    def host(self, root: str) -> Host:
        return self._hosts.get(root) or self._add_host(root)

    def _add_host(self, root: str) -> Host:
        if len(self._hosts) >= _MOST_HOSTS:
            del self._hosts[next(iter(self._hosts))]
        self._hosts[root] = self._open_host(root, self.options)
        return self._hosts[root]

    def _stall_factor(self, failures: int, stalls: int) -> float:
        return 2.0 ** min(stalls, 16) if failures < self.options.retries else math.inf

    def _start(
        self,
        host: Host,
        url: str,
        how: RequestOptions,
        stall_factor: float,
        reservation: Reservation | None,
    ) -> HedgedRequest:
        settings = host.settings_for(url, how.headers)
        if how.settings:
            settings += how.settings
        keep_headers = (
            how.headers is not None
            or host.needs_headers
            or host.has_redirected
            or not host.has_served
            # Room that is scarce goes to a few whole files, by their Content-Length.
            or (reservation and reservation.budget.used * 2 > reservation.budget.limit)
        )
        new_transfer = how.new_transfer or (self._with_headers if keep_headers else self._body_only)
        request = HedgedRequest(
            self._hedging,
            url,
            settings,
            new_transfer,
            current_counters(),
            stall_factor,
            reservation,
        )
        request.send()
        self._hedging.add(request, hedged=not how.is_stream)
        return request

    def _learn_from(self, request: HedgedRequest, reply: Transfer) -> None:
        now = monotonic()
        self._hedging.succeeded(request, now - request.started, reply.size)
        self.tuner.succeeded(now, now - request.started, reply.size)
        request.counters.bytes_read += reply.size

    def _follow(
        self, uri: str, host: Host, url: str, location: str, redirects: int
    ) -> tuple[Host, str]:
        with contextlib.suppress(ValueError):  # a malformed one is refused below
            location = urljoin(url, location)
        if redirects > _MOST_REDIRECTS:
            problem = f"more than {_MOST_REDIRECTS} redirects, which looks like a loop"
        elif is_bucket(location) or not is_remote(location):
            problem = f"it redirects to {redact(location)}, which is not HTTP"
        else:
            host = host if host.is_own(location) else self.host(root_of(location))
            return host, host.url_for(location)
        raise RedirectError(f"cannot read {redact(uri)}: {problem}")
