"""What is done about slow, limited and failing hosts, on a simulated clock."""

import random

import pytest

from asyncloader.storage import ReadTimeoutError
from asyncloader.storage.http import retries
from asyncloader.storage.http.curl import Transfer
from tests.support.simulated_web import REFUSED, Reply, Web, always, between, healthy, limited

FAILURES = {"503": Reply(503), "429": Reply(429), "500": Reply(500), "gone": REFUSED, "hang": None}
each_failure = pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)


@pytest.fixture(autouse=True)
def seeded_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_jitter", random.Random(0))


def mixed(rows, every=50):
    """Forty hosts, and one called "odd" that has one row in `every`."""
    return ["odd" if row % every == 7 else f"host{row % 40}" for row in range(rows)]


def rows_of(names, name="odd"):
    return {row for row, each in enumerate(names) if each == name}


@each_failure
@pytest.mark.parametrize("is_listed", [True, False])
def test_a_host_that_only_fails_costs_seconds_and_only_its_own_rows(
    monkeypatch, failure, is_listed
):
    web, names = Web(monkeypatch, odd=always(failure)), mixed(3000, every=25)
    assert web.load(names, rate=200, window=100, is_listed=is_listed) < 15 + 4
    assert web.errors.keys() == rows_of(names)
    assert not any(error.is_outage for error in web.errors.values())
    assert "http://odd has been failing for" in str(web.errors[2982])
    assert 1 <= web.statuses("odd", after=8).total() <= 6
    costs = web.batch.counters.hosts
    assert costs["http://odd"].failures == 120


def test_reads_that_wait_for_a_host_keep_no_other_from_starting(monkeypatch):
    web, names = Web(monkeypatch, odd=always(None)), mixed(3000, every=25)
    web.load(names, rate=1000, window=3000)
    assert max(web.done.values()) < 3.5


@each_failure
def test_a_host_that_was_given_up_is_read_again_when_it_is_back(monkeypatch, failure):
    web, names = Web(monkeypatch, odd=between(2, 20, failure)), mixed(4000, every=100)
    web.load(names, rate=50, window=50)
    assert web.errors.keys() <= {row for row in rows_of(names) if 90 < row < 2500}
    assert bool(web.errors) != (failure == Reply(429))  # that one only limits the rate


def test_a_host_that_is_only_slow_is_found_to_be_alive(monkeypatch):
    web, names = Web(monkeypatch, odd=always(Reply(200, 5.0))), mixed(3000)
    web.load(names, rate=100, window=600)
    assert max(web.errors) < 1500
    assert isinstance(web.errors[7], ReadTimeoutError)
    assert "not answered within 3.0 s" in str(web.errors[7])


@pytest.mark.parametrize("skips", [False, True])
def test_a_slow_host_loses_no_row_where_that_would_cost_much(monkeypatch, skips):
    web = Web(monkeypatch, odd=always(Reply(200, 8.0)))
    web.load(["host"] * 200 + ["odd"] * (100 if skips else 2), skips=skips)
    assert not web.errors


def test_no_host_is_given_up_while_all_are_as_slow(monkeypatch):
    web = Web(monkeypatch, **{f"host{n}": always(Reply(200, 20.0)) for n in range(40)})
    web.load([f"host{row % 40}" for row in range(200)])
    assert not web.errors


@pytest.mark.parametrize("name", ["main", "odd"])
@pytest.mark.parametrize("failure", [Reply(500), Reply(503), None], ids=["500", "503", "hang"])
def test_files_that_always_fail_are_not_taken_for_an_outage(monkeypatch, name, failure):
    names = ["odd" if row % 30 == 0 else "main" for row in range(900)]
    bad = set(sorted(rows_of(names, name))[5:25])
    web = Web(monkeypatch, **{name: lambda now, path: failure if int(path) in bad else Reply()})
    web.load(names, window=700, timeout=5, retries=5)
    assert web.errors.keys() == bad
    assert len(web.done) == 880


@each_failure
@pytest.mark.parametrize(("window", "options"), [(200, {}), (1, {}), (50, {"retries": 1})])
def test_the_main_host_is_waited_for_through_two_minutes(monkeypatch, failure, window, options):
    web = Web(monkeypatch, main=between(0.5, 120.5, failure))
    web.load(["main"] * (window * 15 + 20), window=window, **options)
    assert not web.errors
    assert 120.5 < min(at for at in web.done.values() if at > 1) < (125 if failure else 185)
    assert sum(5 < at < 120 for at, _ in web.asked["main"]) < 500


@each_failure
def test_a_longer_outage_is_an_error_that_cannot_be_skipped(monkeypatch, failure):
    web = Web(monkeypatch, main=between(0.5, 1000, failure))
    assert 150 < web.load(["main"] * 2000) < 215
    assert {error.is_outage for error in web.errors.values()} == {True}


def test_a_host_that_comes_first_is_not_taken_for_the_main_one(monkeypatch):
    web = Web(monkeypatch, odd=between(0.1, 1000, REFUSED))
    assert web.load(["odd"] * 100 + mixed(3000)[8::50] * 50) < 30
    assert 60 < len(web.errors) < 100
    assert len(web.done) + len(web.errors) == 3100


def test_full_speed_is_back_two_round_trips_after_an_outage(monkeypatch):
    web = Web(monkeypatch, main=between(3, 5, Reply(503, 0.3), always(Reply(200, 0.3))))
    web.load(["main"] * 7000, window=5000, rate=50_000)
    assert sum(5 < at < 5.75 for at in web.done.values()) > 600


@pytest.mark.parametrize(
    ("rate", "burst", "refusal"),
    [
        (20, 0, Reply(429, 0.01)),
        (20, 0, Reply(503, 0.01)),
        (20, 0, Reply(429, 0.01, retry_after=1)),
        (1, 0, Reply(429, 0.01)),
        (5, 50, Reply(429, 0.01)),
        (100, 20, Reply(429, 0.2)),
    ],
)
def test_a_rate_limit_is_followed_to_the_end(monkeypatch, rate, burst, refusal):
    web = Web(monkeypatch, main=limited(rate, burst, refusal, refusal.seconds))
    rows = 600 if rate < 100 else 3000
    seconds = web.load(["main"] * rows, skips=False)
    assert not web.errors
    assert seconds < 1.2 * rows / rate + (15 if refusal.retry_after else 3)
    late = web.statuses("main", after=seconds * 2 / 3)
    assert late[refusal.status] < 0.2 * late[200]


def test_a_small_hosts_rate_limit_skips_no_row(monkeypatch):
    web, names = Web(monkeypatch, odd=limited(4)), mixed(3000, every=25)
    assert web.load(names) < 40
    assert not web.errors
    assert max(web.done[row] for row in web.done.keys() - rows_of(names) if row < 2000) < 2


@pytest.mark.parametrize("says_when", [False, True])
def test_a_quota_by_the_minute_is_waited_for(monkeypatch, says_when):
    def answer(now, path):
        minute = now // 60
        used[minute] = used.get(minute, 0) + 1
        wait = int(60 - now % 60) + 1 if says_when else 0
        return Reply() if used[minute] <= 20 else Reply(429, retry_after=wait)

    used = {}
    web = Web(monkeypatch, odd=answer)
    assert 120 < web.load(mixed(2500)) < 130
    assert not web.errors


def test_a_limit_that_is_lifted_is_forgotten(monkeypatch):
    slow = limited(20)
    web = Web(monkeypatch, main=lambda now, path: (slow if now < 10 else healthy)(now, path))
    assert web.load(["main"] * 5000) < 25


@pytest.mark.parametrize("share", [0.02, 0.2, 0.4])
def test_refusals_that_have_nothing_to_do_with_the_rate_do_not_stop_it(monkeypatch, share):
    rng = random.Random(0)
    web = Web(monkeypatch, main=lambda *_: Reply(503 if rng.random() < share else 200, 0.02))
    assert web.load(["main"] * 1000, retries=30) < 30
    assert not web.errors


def test_each_of_many_hosts_gets_few_requests_at_a_time(monkeypatch):
    web = Web(monkeypatch, host3=always(Reply(200, 1.0)))
    web.load([f"host{row // 50}" for row in range(2000)] + ["main"] * 1000, rate=50_000)
    assert web.most_at_once.pop("main") > 50
    assert set(web.most_at_once.values()) == {8}


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"ratelimit": '"resolvers";r=0;t=46'}, 46),
        ({"ratelimit": '"day";r=90;t=8000, "minute"; t=7; r=0'}, 7),
        ({"ratelimit": '"api";r=05;t=9'}, 0),
        ({"ratelimit-reset": "12"}, 12),
        ({"ratelimit-reset": "1800000000"}, 0),
        ({}, 0),
    ],
)
def test_the_wait_in_a_ratelimit_header_is_found(headers, wait):
    reply = Transfer(1, keep_headers=True)
    reply.status, reply.headers = 429, headers
    retries.note_announced_wait(reply)
    assert reply.retry_after == wait
