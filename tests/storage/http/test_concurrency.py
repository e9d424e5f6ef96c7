"""The tuner against a model of a server, on a simulated clock."""

import heapq
import math
import random
from dataclasses import dataclass

import pytest

from asyncloader.storage.budget import MOST_BYTES_IN_FLIGHT
from asyncloader.storage.http.concurrency import ConcurrencyTuner

LIMIT = 700


@dataclass
class World:
    latency: float
    link_rate: float = 5000  # replies queue for the link
    consumer_rate: float = math.inf  # reads start no faster than this
    size: int = 1000
    most_admitted: float = math.inf  # the server refuses the rest
    share_refused: float = 0  # whatever the load
    timeout: float = 60

    def __post_init__(self):
        self.tuner = ConcurrencyTuner(LIMIT, self.timeout, 0.0)
        self.now = self._link_free = self._next_start = 0.0
        self._flying, self._admitted = [], 0
        self._rng = random.Random(0)

    def run(self, seconds):
        """Go on for a while; the result is the rate of good reads."""
        end, reads = self.now + seconds, 0
        while self.now < end:
            while len(self._flying) < self.tuner.value:
                self._start()
            self.now, started, stage = heapq.heappop(self._flying)
            if stage == "refused":
                self.tuner.refused(self.now)
            elif stage == "at the link":
                self._link_free = max(self.now, self._link_free) + 1 / self.link_rate
                heapq.heappush(self._flying, (self._link_free, started, "done"))
            else:
                self.tuner.succeeded(self.now, self.now - started, self.size)
                self._admitted -= 1
                reads += 1
        return reads / seconds

    def _start(self):
        started = self._next_start = max(self.now, self._next_start + 1 / self.consumer_rate)
        admitted = self._admitted < self.most_admitted and self._rng.random() >= self.share_refused
        self._admitted += admitted
        arrives = started + self.latency * self._rng.uniform(0.5, 1.5)
        heapq.heappush(self._flying, (arrives, started, "at the link" if admitted else "refused"))

    def best_rate(self):
        return min(self.link_rate, self.consumer_rate, LIMIT / self.latency)


@pytest.mark.parametrize("latency", [0.001, 0.005, 0.03, 0.1, 0.3])
def test_reaches_the_best_rate_within_seconds(latency):
    world = World(latency)
    world.run(3)
    assert world.run(3) > 0.9 * world.best_rate()
    assert world.tuner.value <= LIMIT


@pytest.mark.parametrize("limit", ["link_rate", "consumer_rate"])
def test_does_not_balloon_when_something_else_is_the_limit(limit):
    world = World(0.03, **{limit: 800})
    world.run(3)
    for _ in range(10):
        assert world.run(5) > 0.95 * 800
        assert world.tuner.value < 160


def test_sees_through_a_queue_that_is_there_from_the_start():
    world = World(0.001, link_rate=15_000)
    world.run(2)
    assert world.run(3) > 0.95 * world.best_rate()
    assert world.tuner.value < 64


def test_a_rate_that_comes_and_goes_does_not_raise_it():
    world, rng = World(0.001, link_rate=15_000), random.Random(0)
    world.run(2)
    for _ in range(100):
        world.link_rate = rng.uniform(7000, 15_000)
        world.run(0.1)
        assert world.tuner.value < 128


@pytest.mark.parametrize("later", [0.001, 0.065, 0.1, 0.3])
def test_follows_a_change_of_latency(later):
    world = World(0.02)
    world.run(2)
    world.latency = later
    world.run(5)
    assert world.run(3) > 0.85 * world.best_rate()


@pytest.mark.parametrize("latency", [0.01, 0.1, 0.3])
def test_shrinks_in_a_spell_of_refusals_and_returns_to_full_speed(latency):
    world = World(latency)
    world.run(3)
    world.most_admitted = 0
    world.run(5)
    assert world.tuner.value <= 8
    world.most_admitted = math.inf
    world.run(5)
    assert world.run(2) > 0.85 * world.best_rate()


@pytest.mark.parametrize("seconds", [1, 5])
def test_is_back_at_full_speed_soon_after_an_outage(seconds):
    world = World(0.3)
    world.run(3)
    world.most_admitted = 0
    world.run(seconds)
    world.most_admitted = math.inf
    world.run(2)
    assert world.run(1) > 0.85 * world.best_rate()


def test_does_not_narrow_for_an_outage_that_was_waited_out():
    world = World(0.3)
    world.run(4)
    world.now += 2
    world._flying = []
    world.tuner.hold()
    for _ in range(20):
        world.run(0.05)
        assert world.tuner.value == LIMIT


def test_stays_low_if_the_server_admits_less_after_an_outage():
    world = World(0.05)
    world.run(3)
    world.most_admitted = 0
    world.run(2)
    world.most_admitted = 10
    world.run(3)
    for _ in range(10):
        assert world.run(1) > 0.85 * 10 / 0.05
        assert world.tuner.value < 20


def test_settles_near_what_the_server_admits():
    world = World(0.05, most_admitted=40)
    world.run(3)
    for _ in range(10):
        assert world.run(1) > 0.85 * 40 / 0.05
        assert world.tuner.value < 60


def test_a_few_refusals_do_not_hold_it_back():
    world = World(0.3, share_refused=0.01)
    world.run(4)
    assert world.run(3) > 0.9 * world.best_rate()


def test_a_flaky_server_is_not_read_at_the_lowest():
    world, values = World(0.03, share_refused=0.07), []
    for _ in range(60):
        world.run(1)
        values.append(world.tuner.value)
    assert 14 <= sorted(values)[30] < 64


def test_settles_near_what_a_very_small_server_admits():
    world = World(0.05, most_admitted=5)
    world.run(5)
    assert world.run(5) > 0.85 * 5 / 0.05
    assert world.tuner.value <= 8


def test_bytes_in_flight_are_bounded():
    world = World(0.3, size=32 << 20)
    world.run(1)
    assert world.tuner.value == MOST_BYTES_IN_FLIGHT // world.size


def test_reads_on_a_slow_link_keep_clear_of_their_deadline():
    world = World(0.03, link_rate=1)
    world.run(300)
    assert world.tuner.value / world.link_rate < world.timeout / 2
