"""Hedging: its rules on a simulated clock, and its effect on a real server."""

import heapq
import itertools
import math
import threading
from concurrent.futures import Future
from types import SimpleNamespace

import pycurl
import pytest

from asyncloader.runtime.sample import BatchContext, SampleContext, current_sample
from asyncloader.storage import Reader
from asyncloader.storage.budget import SMALL_READ
from asyncloader.storage.http import admission, hedging, retries
from asyncloader.storage.http.curl import Transfer
from asyncloader.storage.http.session import Session
from tests.support.server import Server, drip, stall, status


class World:
    """Stands in for the clock, the loop and the client."""

    create_future = Future

    def __init__(self, monkeypatch, timeout=60):
        monkeypatch.setattr(hedging, "monotonic", lambda: self.now)
        self.loop, self.now, self.sent = self, 0.0, []
        self._calls, self._order = [], itertools.count()
        self.policy = hedging.HedgePolicy(self, timeout)
        monkeypatch.setattr(admission, "monotonic", lambda: self.now)
        self.admission = admission.Admission(self, 1000, timeout)
        self.admission.lift_polite_limit()

    def call_later(self, delay, callback, context=None):
        heapq.heappush(self._calls, (self.now + delay, next(self._order), callback))

    def start(self, transfer, url, settings):
        self.sent.append(transfer)

    def stop(self, transfer):
        pass

    resume = stop

    def run(self, seconds):
        end = self.now + seconds
        while self._calls and self._calls[0][0] <= end:
            due, _, callback = heapq.heappop(self._calls)
            self.now = max(self.now, due)
            callback()
        self.now = end

    def ask(self, stall_factor=1.0, reservation=None):
        new_transfer, counters = lambda: Transfer(1 << 30, False), BatchContext(0, [0]).counters
        request = hedging.HedgedRequest(
            self.policy,
            self.admission,
            "url",
            (),
            new_transfer,
            counters,
            stall_factor,
            reservation,
        )
        request.send()
        self.policy.add(request, hedged=True)
        return request

    def answer(self, request, code=200, retry_after=0):
        reply = request.transfers[-1]
        reply.status, reply.retry_after = code, retry_after
        reply.announce()
        request.close()
        if code == 200:
            self.policy.succeeded(request, self.now - request.started, 1000)

    def read(self, seconds, times=1):
        for _ in range(times):
            request = self.ask(math.inf)
            self.run(seconds)
            self.answer(request)

    def given_up_after(self, stall_factor=1.0):
        request, start = self.ask(stall_factor), self.now
        while not request.reply.done():
            self.run(0.01)
        request.close()
        return pytest.approx(self.now - start, abs=0.03), request.reply.result().overdue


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
    request = world.ask(math.inf)
    world.run(quiet - 0.01)
    assert request.counters.hedges == 0
    world.run(0.1)
    assert request.counters.hedges > 0


def test_a_large_file_on_its_way_is_no_straggler(world):
    request = world.ask()
    for _ in range(1000):
        request.transfers[0].size += 1000
        world.run(0.01)
    assert (request.counters.hedges, request.reply.done()) == (0, False)


def test_a_stall_is_given_up_long_before_the_deadline(world):
    assert world.given_up_after() == (0.5, False)
    assert world.given_up_after(stall_factor=2) == (1, False)
    assert world.given_up_after(stall_factor=math.inf) == (60, True)


def test_only_stalls_lengthen_the_wait_and_the_last_try_gets_all_of_it():
    session = Session.__new__(Session)
    session.options = Reader(retries=5).options
    tries = [(0, 0), (3, 0), (3, 2), (5, 0)]
    assert [session._stall_factor(*counts) for counts in tries] == [1, 1, 4, math.inf]


def test_it_waits_longer_where_slow_answers_do_come(world):
    world.read(1.2)  # by a hedge, which shows nothing
    assert world.given_up_after() == (0.5, False)
    world.admission.hold_hedges(1000)
    world.read(1.2)
    assert world.given_up_after() == (2.4, False)
    world.read(30)
    assert world.given_up_after() == (3, False)


def test_time_for_which_the_process_stood_still_is_not_held_against_a_read(monkeypatch):
    world = World(monkeypatch, timeout=1)
    request = world.ask()
    world.now += 100
    world.run(0.8)
    assert not request.reply.done()
    world.run(0.3)
    assert request.reply.result().overdue


def test_time_spent_waiting_for_room_is_not_held_against_a_read(world):
    on_granted = []
    full = SimpleNamespace(try_grow=lambda size, callback: on_granted.append(callback))
    request = world.ask(math.inf, full)
    assert request.transfers[0].write(bytes(SMALL_READ + 1)) == pycurl.WRITEFUNC_PAUSE
    world.run(100)
    assert (request.reply.done(), request.counters.hedges) == (False, 0)
    younger = world.ask(math.inf)
    world.run(30)
    on_granted[0]()
    world.run(31)
    assert (request.reply.done(), younger.reply.done()) == (False, True)
    world.run(30)
    assert request.reply.result().overdue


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
    monkeypatch.setattr(hedging, "_HEDGES_PER_READ", 1)  # a busy machine spends some while warming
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
    monkeypatch.setattr(hedging, "_HEDGES_PER_READ", 0)
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)
    reader, counters = await warmed(server, timeout=math.inf)
    server.script("slow", stall)
    assert await reader.read(f"{server.url}/slow") == bytes(1000)
    assert counters.retries > counters.hedges == 0
