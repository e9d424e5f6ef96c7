"""An event loop whose clock jumps to the next timer, and open-loop load on a batcher in it."""

import asyncio
import contextlib
import itertools
import random
import selectors
from unittest import mock

from asyncloader.serving import Batcher, Overloaded, batcher, calls, stats


class _JumpingSelector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout + 1e-9
        return []


def run_virtually(main):
    """Run a coroutine that uses no thread and no socket, in no real time."""
    selector = _JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with contextlib.ExitStack() as stack:
        for module in batcher, calls, stats:
            stack.enter_context(mock.patch.object(module, "perf_counter", loop.time))
        return stack.enter_context(asyncio.Runner(loop_factory=lambda: loop)).run(main)


def now():
    return asyncio.get_running_loop().time()


class TimedModel:
    """Returns its batch after a fixed time, and a time for each sample."""

    def __init__(self, fixed, each=0.0, noise=0.0):
        self.fixed, self.each, self.noise = fixed, each, noise
        self.capacity = 32 / (fixed + 32 * each)
        self.batches = []
        self.running = self.most_running = 0
        self._rng = random.Random(0)

    async def __call__(self, batch):
        self.batches.append(list(batch))
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            luck = self._rng.uniform(1 - self.noise, 1 + self.noise)
            await asyncio.sleep((self.fixed + self.each * len(batch)) * luck)
        finally:
            self.running -= 1
        return batch


async def offer(ask, rate, seconds):
    """Call `ask(number)` at random times: the answers a second, once the first third is over."""
    rng, start, answered = random.Random(1), now(), 0

    async def request(number):
        nonlocal answered
        with contextlib.suppress(TimeoutError, Overloaded):
            assert await ask(number) == number
            answered += seconds / 3 < now() - start <= seconds

    async with asyncio.TaskGroup() as requests:
        for number in itertools.takewhile(lambda _: now() - start < seconds, itertools.count()):
            await asyncio.sleep(rng.expovariate(rate))
            requests.create_task(request(number))
    return answered / (seconds * 2 / 3)


def with_deadline(opened, kind, deadline):
    """A way to submit. `kind` says who keeps the deadline: "batcher", "submit" or "caller"."""

    async def ask(number):
        async with asyncio.timeout(deadline if kind == "caller" else None):
            return await opened.submit(number, timeout=deadline if kind == "submit" else None)

    return ask


async def under_load(fn, rate, kind, deadline=0.5, seconds=6, **options):
    """The answers a second, and the batcher's stats."""
    if kind == "batcher":
        options["timeout"] = deadline
    async with Batcher(fn, **options) as opened:
        return await offer(with_deadline(opened, kind, deadline), rate, seconds), opened.stats()
