"""A session against modelled hosts, on a loop whose clock jumps to its next timer.

A host is a function from the time and the path to a `Reply`, or to None if it never answers.
"""

import asyncio
import selectors
from collections import Counter, defaultdict
from typing import NamedTuple

import pycurl

from asyncloader.runtime.epoch_reads import EpochReads
from asyncloader.runtime.sample import BatchContext, SampleContext, current_sample
from asyncloader.storage import Reader, ReadError
from asyncloader.storage.http import admission, failures, health, hedging, session
from asyncloader.storage.http.hosts import Host
from asyncloader.storage.http.places import Places


class Reply(NamedTuple):
    status: int = 200
    seconds: float = 0.05
    retry_after: int = 0
    fault: int = 0


REFUSED = Reply(0, 0.001, fault=pycurl.E_COULDNT_CONNECT)


def healthy(now, path):
    return Reply()


def always(reply):
    return lambda now, path: reply


def between(start, end, reply, otherwise=healthy):
    return lambda now, path: reply if start <= now < end else otherwise(now, path)


def limited(rate, burst=0, refusal=Reply(429, 0.01), seconds=0.01):  # noqa: B008
    """A token bucket, as nginx's `limit_req`."""
    tokens, filled_at = burst + 1, 0.0

    def answer(now, path):
        nonlocal tokens, filled_at
        tokens, filled_at = min(tokens + (now - filled_at) * rate, burst + 1), now
        if tokens < 1:
            return refusal
        tokens -= 1
        return Reply(200, seconds)

    return answer


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting, and no timer is set"
        self.now += timeout
        return []


class Web:
    """Stands in for libcurl. `hosts` maps names to hosts; any other is healthy."""

    capacity = 700

    def __init__(self, monkeypatch, **hosts):
        self.hosts = defaultdict(lambda: healthy, hosts)
        self.loop = asyncio.SelectorEventLoop(clock := _Selector())
        self.loop.time = lambda: clock.now
        for module in (admission, failures, health, hedging, session):
            monkeypatch.setattr(module, "monotonic", self.loop.time)
        monkeypatch.setattr(session, "shared_client", lambda: self)
        self.connections = Places(self.loop, self.capacity)
        self.asked = defaultdict(list)  # by host: the time and the status of each request
        self.most_at_once = Counter()
        self.done = {}  # by row: when it was read
        self.errors = {}
        self._at_once = Counter()
        self._open = {}

    def start(self, transfer, url, settings):
        _, _, name, path = url.split("/")
        reply = self.hosts[name](self.loop.time(), path)
        self.asked[name].append((self.loop.time(), reply and reply.status))
        self._at_once[name] += 1
        self.most_at_once[name] = max(self.most_at_once[name], self._at_once[name])
        timer = reply and self.loop.call_later(reply.seconds, self._answer, transfer, reply)
        self._open[transfer] = name, timer

    def stop(self, transfer):
        if transfer in self._open:
            name, timer = self._open.pop(transfer)
            self._at_once[name] -= 1
            if timer:
                timer.cancel()

    def _answer(self, transfer, reply):
        transfer.status, _, transfer.retry_after, transfer.fault = reply
        transfer.head_ended = True
        self.stop(transfer)
        transfer.announce()

    def load(self, names, *, skips=True, window=2000, rate=2000, is_listed=True, **options):
        """Read a row from each named host as a loader does: in order, and `rate` at the most."""
        shares = {f"http://{name}": n / len(names) for name, n in Counter(names).items()}
        self.batch = BatchContext(0, [0], EpochReads(skips, lambda: shares if is_listed else {}))
        try:
            self.loop.run_until_complete(self._load(names, window, rate, options))
        finally:
            self.loop.close()
        return self.loop.time()

    async def _load(self, names, window, rate, options):
        async def read(row):
            try:
                await reading.get(f"http://{names[row]}/{row}")
                self.done[row] = self.loop.time()
            except ReadError as error:
                self.errors[row] = error
            del running[row]

        current_sample.set(SampleContext(self.batch))
        reading, running, row = session.Session(Reader(**options).options, Host), {}, 0
        while (row < len(names) or running) and not self._has_raised():
            stop = min(len(names), next(iter(running), row) + window, row + rate // 50)
            while row < stop and len(running) < reading.concurrency():
                running[row] = asyncio.create_task(read(row))
                row += 1
            await asyncio.sleep(0.02)
        for task in (tasks := list(running.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _has_raised(self):
        latest = next(reversed(self.errors.values()), None)
        return latest and (latest.is_outage or not self.batch.reads.skips)

    def statuses(self, name, after=0.0):
        return Counter(status for at, status in self.asked[name] if at >= after)
