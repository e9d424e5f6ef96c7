import pytest

from asyncloader.loader.engine.crowding import Crowding


def threads_over_time(crowding, alone, start=0.0):
    """A second of turns, on a machine where the GIL lets through a sample every 18 us at best."""
    seen = []
    for turn in range(100):
        running = crowding.threads
        seconds = alone if running == 1 else max(alone, 18e-6 * running)
        crowding.observe(start + turn / 100, seconds, running)
        seen.append(crowding.threads)
    return seen


@pytest.mark.parametrize(("alone", "best"), [(15e-6, 1), (30e-6, 2), (250e-6, 13), (1e-3, 32)])
def test_threads_follow_the_time_that_a_sample_takes_alone(alone, best):
    assert set(threads_over_time(Crowding(32), alone)[2:]) == {best}


def test_slow_samples_never_lose_a_thread():
    assert set(threads_over_time(Crowding(2), 1e-3)) == {2}


@pytest.mark.parametrize("alone", [15e-6, 30e-6])
def test_threads_come_back_at_once_when_samples_slow_down(alone):
    crowding = Crowding(32)
    threads_over_time(crowding, alone)
    assert set(threads_over_time(crowding, 0.01, start=1.0)) == {32}
