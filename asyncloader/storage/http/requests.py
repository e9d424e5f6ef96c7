"""The one policy for every remote read: redirects, retries, and what is learnt from each reply."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic
from urllib.parse import urljoin

import pycurl

from asyncloader.runtime.sample import ReadCounters, current_counters
from asyncloader.storage.errors import RedirectError
from asyncloader.storage.http import retries as verdicts
from asyncloader.storage.http.concurrency import Width
from asyncloader.storage.http.curl import Settings, Transfer, shared_client
from asyncloader.storage.http.hedging import Race, Watch
from asyncloader.storage.http.hosts import Site
from asyncloader.storage.options import ReadOptions
from asyncloader.storage.uris import is_bucket, is_remote, redact, root_of

_MOST_REDIRECTS = 10
_MOST_RECOVERIES = 2
_MOST_SITES = 1024
_RETRIES_FOR_STRANGERS = 2  # a host that has never answered is more likely mistyped or gone
_REDIRECTS = (301, 302, 303, 307, 308)
_UNDECODED = (pycurl.HTTP_CONTENT_DECODING, 0)

WHOLE = (200, 203, 204)


@dataclass(frozen=True, slots=True)
class Ask:
    """How a request differs from a plain read."""

    headers: tuple[str, ...] | None = None
    """More header lines. Even if there are none, the reply's headers are then kept."""

    good: tuple[int, ...] = WHOLE
    settings: Settings = ()

    url: Callable[[], str] | None = None
    """Gives the URL for each try, in the place of the URI's own."""

    stream: Callable[[], Transfer] | None = None
    """Makes transfers that announce their reply as soon as its body begins."""


_PLAIN = Ask()


class Remote:
    """A reader's state on the background loop."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.client = shared_client()
        self.loop = self.client.loop
        self.width = Width(self.client.capacity, options.timeout, monotonic())
        self._watch = Watch(self.client, options.timeout)
        self._sites: dict[str, Site] = {}

    async def get(self, root: str, uri: str, ask: Ask = _PLAIN) -> Transfer:
        """Ask until the answer is good, or raise. `root` is `root_of(uri)`."""
        site = home = self.site(root)
        counters = current_counters()
        failures = stalls = redirects = recoveries = 0
        while True:
            if site.renew_at <= monotonic():
                await site.prepare()
            async with self.client.slots:
                if not redirects:
                    url = ask.url() if ask.url else site.url_for(uri)
                race = self._start(site, url, ask, counters, self._patience(failures, stalls))
                try:
                    reply = await race.decided
                finally:
                    race.close()

            home.has_answered |= reply.status > 0
            if reply.status < 400 and not (reply.size or reply.fault or reply.head_ended):
                ask = replace(ask, headers=())  # empty or cut off: only its headers can tell
                continue
            usable = not reply.fault or (ask.stream and reply.parts)  # a stream keeps what came
            if usable and reply.status in ask.good:
                site.has_served = True
                if not ask.stream:
                    self._learn_from(race, reply)
                return reply

            self.client.stop(reply)
            if recoveries < _MOST_RECOVERIES and await site.recover(reply, race.started):
                recoveries += 1
            elif reply.status in _REDIRECTS and reply.location:
                site.has_redirected = True
                # libcurl respells escapes, which a signature may cover: ask again for the header.
                if reply.headers is not None or "%" not in reply.location:
                    redirects += 1
                    site, url = self._follow(uri, url, reply.location, redirects)
                continue
            elif verdicts.has_unknown_encoding(reply) and _UNDECODED not in ask.settings:
                ask = replace(ask, settings=(*ask.settings, _UNDECODED))
            else:
                failures += 1
                stalls += reply.fault == pycurl.E_OPERATION_TIMEDOUT
                await self.back_off(uri, reply, failures, site.hint, known=home.has_answered)
            site, redirects = home, 0  # where a redirect led may have expired meanwhile

    async def get_if_changed(self, uri: str, validator: str | None) -> Transfer:
        if not validator or not validator.isprintable():
            return await self.get(root_of(uri), uri, Ask(headers=()))
        return await self.get(root_of(uri), uri, Ask((validator,), good=(*WHOLE, 304)))

    async def back_off(
        self, uri: str, reply: Transfer, failures: int, hint: str = "", *, known: bool = True
    ) -> None:
        """Wait until it is time to try again after a failure, or raise it."""
        if verdicts.is_throttled(reply) or (known and reply.overdue):
            self.width.refused(monotonic())
        if (
            not verdicts.may_pass(reply)
            or failures > self.options.retries
            or (not known and verdicts.is_unreachable(reply) and failures > _RETRIES_FOR_STRANGERS)
            or reply.retry_after > verdicts.LONGEST_RETRY_AFTER
        ):
            raise verdicts.error_for(reply, uri, self.options, failures, hint)
        reply.parts.clear()
        current_counters().retries += 1
        await asyncio.sleep(verdicts.pause_before_retry(reply, failures))

    def site(self, root: str) -> Site:
        return self._sites.get(root) or self._add_site(root)

    def _add_site(self, root: str) -> Site:
        if len(self._sites) >= _MOST_SITES:
            del self._sites[next(iter(self._sites))]
        if is_bucket(root):
            from asyncloader.storage.buckets import open_bucket

            self._sites[root] = open_bucket(root, self.options)
        else:
            self._sites[root] = Site(root, self.options)
        return self._sites[root]

    def _patience(self, failures: int, stalls: int) -> float:
        return 2.0 ** min(stalls, 16) if failures < self.options.retries else math.inf

    def _start(
        self, site: Site, url: str, ask: Ask, counters: ReadCounters, patience: float
    ) -> Race:
        settings = site.settings_for(url, ask.headers)
        if ask.settings:
            settings += ask.settings
        keep_headers = ask.headers is not None or site.has_redirected or not site.has_served
        race = Race(self._watch, url, settings, counters, patience)
        race.launch(ask.stream() if ask.stream else Transfer(self.options.max_bytes, keep_headers))
        self._watch.add(race, hedged=not ask.stream)
        return race

    def _learn_from(self, race: Race, reply: Transfer) -> None:
        now = monotonic()
        self._watch.succeeded(race, now - race.started, reply.size)
        self.width.succeeded(now, now - race.started, reply.size)
        race.counters.bytes_read += reply.size

    def _follow(self, uri: str, url: str, location: str, redirects: int) -> tuple[Site, str]:
        with contextlib.suppress(ValueError):  # a malformed one is refused below
            location = urljoin(url, location)
        if redirects > _MOST_REDIRECTS:
            problem = f"more than {_MOST_REDIRECTS} redirects, which looks like a loop"
        elif is_bucket(location) or not is_remote(location):
            problem = f"it redirects to {redact(location)}, which is not HTTP"
        else:
            site = self.site(root_of(location))
            return site, site.url_for(location)
        raise RedirectError(f"cannot read {redact(uri)}: {problem}")
