"""Hedging: its rules on a simulated clock, and its effect on a real server."""

import heapq
import itertools
import math
import threading
from concurrent.futures import Future

import pytest

from asyncloader.runtime.sample import BatchContext, SampleContext, current_sample
from asyncloader.storage import Reader
from asyncloader.storage.http import hedging as race
from asyncloader.storage.http import retries as verdicts
from asyncloader.storage.http.curl import Transfer
from asyncloader.storage.http.requests import Remote
from tests.support.server import Server, drip, stall, status


class World:
    """Stands in for the clock, the loop and the client."""

    create_future = Future

    def __init__(self, monkeypatch, timeout=60):
        monkeypatch.setattr(race, "monotonic", lambda: self.now)
        self.loop, self.now, self.sent = self, 0.0, []
        self._calls, self._order = [], itertools.count()
        self.watch = race.Watch(self, timeout)

    def call_later(self, delay, callback, context=None):
        heapq.heappush(self._calls, (self.now + delay, next(self._order), callback))

    def start(self, transfer, url, settings):
        self.sent.append(transfer)

    def stop(self, transfer):
        pass

    def run(self, seconds):
        end = self.now + seconds
        while self._calls and self._calls[0][0] <= end:
            due, _, callback = heapq.heappop(self._calls)
            self.now = max(self.now, due)
            callback()
        self.now = end

    def ask(self, patience=1.0):
        asked = race.Race(self.watch, "url", (), BatchContext(0, [0]).counters, patience)
        asked.launch(Transfer(1 << 30, keep_headers=False))
        self.watch.add(asked, hedged=True)
        return asked

    def answer(self, asked, code=200, retry_after=0):
        reply = asked.rivals[-1]
        reply.status, reply.retry_after = code, retry_after
        reply.announce()
        asked.close()
        if code == 200:
            self.watch.succeeded(asked, self.now - asked.started, 1000)

    def read(self, seconds, times=1):
        for _ in range(times):
            asked = self.ask(math.inf)
            self.run(seconds)
            self.answer(asked)

    def given_up_after(self, patience=1.0):
        asked, start = self.ask(patience), self.now
        while not asked.decided.done():
            self.run(0.01)
        asked.close()
        return pytest.approx(self.now - start, abs=0.03), asked.decided.result().overdue


@pytest.fixture
def world(monkeypatch):
    world = World(monkeypatch)
    world.read(0.005, times=210)
    return world


def test_hedges_add_at_most_a_twentieth(world):
    for _ in range(60):
        world.ask()
    world.run(5)
    assert len(world.sent) == 210 + 60 + 10


@pytest.mark.parametrize(("code", "retry_after", "quiet"), [(429, 0, 1), (503, 0, 1), (503, 7, 7)])
def test_no_hedge_while_the_server_asks_us_to_slow_down(world, code, retry_after, quiet):
    world.answer(world.ask(), code, retry_after)
    asked = world.ask(math.inf)
    world.run(quiet - 0.01)
    assert asked.counters.hedges == 0
    world.run(0.1)
    assert asked.counters.hedges > 0


def test_a_large_file_on_its_way_is_no_straggler(world):
    asked = world.ask()
    for _ in range(1000):
        asked.rivals[0].size += 1000
        world.run(0.01)
    assert (asked.counters.hedges, asked.decided.done()) == (0, False)


def test_a_stall_is_given_up_long_before_the_deadline(world):
    assert world.given_up_after() == (0.5, False)
    assert world.given_up_after(patience=2) == (1, False)
    assert world.given_up_after(patience=math.inf) == (60, True)


def test_only_stalls_lengthen_the_wait_and_the_last_try_gets_all_of_it():
    remote = Remote.__new__(Remote)
    remote.options = Reader(retries=5).options
    tries = [(0, 0), (3, 0), (3, 2), (5, 0)]
    assert [remote._patience(*counts) for counts in tries] == [1, 1, 4, math.inf]


def test_it_waits_longer_where_slow_answers_do_come(world):
    world.read(1.2)  # by a hedge, which shows nothing
    assert world.given_up_after() == (0.5, False)
    world.watch.hold_hedges(1000)
    world.read(1.2)
    assert world.given_up_after() == (2.4, False)
    world.read(30)
    assert world.given_up_after() == (3, False)


def test_time_for_which_the_process_stood_still_is_not_held_against_a_read(monkeypatch):
    world = World(monkeypatch, timeout=1)
    asked = world.ask()
    world.now += 100
    world.run(0.8)
    assert not asked.decided.done()
    world.run(0.3)
    assert asked.decided.result().overdue


@pytest.fixture
def server():
    with Server({"quick": bytes(1000), "slow": bytes(1000)}) as server:
        yield server


async def warmed(server, **options):
    reader = Reader(**options)
    for _ in range(200):
        await reader.read(f"{server.url}/quick")
    current_sample.set(SampleContext(scope := BatchContext(0, [0])))
    return reader, scope.counters


@pytest.mark.parametrize("faults", [[stall], [drip(1)], [stall, stall], [stall, status(500)]])
async def test_a_straggler_is_hedged_and_so_is_its_hedge(server, faults, monkeypatch):
    monkeypatch.setattr(race, "_HEDGES_PER_READ", 1)  # a busy machine spends some while warming
    reader, counters = await warmed(server, retries=0)
    server.script("slow", *faults)
    assert await reader.read(f"{server.url}/slow") == bytes(1000)
    assert counters.hedges >= len(faults)
    assert (counters.retries, counters.bytes_read) == (0, 1000)


async def test_the_loser_is_hung_up_on(server):
    async def stall_and_tell(exchange):
        await stall(exchange)
        hung_up.set()

    hung_up = threading.Event()
    reader, _ = await warmed(server)
    server.script("slow", stall_and_tell)
    await reader.read(f"{server.url}/slow")
    assert hung_up.wait(30)


async def test_an_unhedged_stall_is_retried(server, monkeypatch):
    monkeypatch.setattr(race, "_HEDGES_PER_READ", 0)
    monkeypatch.setattr(verdicts, "_FIRST_PAUSE", 0.001)
    reader, counters = await warmed(server, timeout=math.inf)
    server.script("slow", stall)
    assert await reader.read(f"{server.url}/slow") == bytes(1000)
    assert counters.retries > counters.hedges == 0
