import random

import pytest
from PIL import Image

from asyncloader import DataLoader, ImageFolder
from asyncloader.engine import thread_stage
from asyncloader.engine.thread_tuner import ThreadTuner


def machine(alone, held, handover=1.3):
    """Samples a second by thread count, if one takes `alone` seconds and `held` under the GIL."""
    return lambda threads: 1 / alone if threads == 1 else min(threads / alone, 1 / held / handover)


def run(tuner, rate_at, ticks=1000, noise=0.0):
    """The thread count at each tick, in which every thread takes one turn."""
    rng, seen = random.Random(0), []
    for _ in range(ticks):
        seen.append(running := tuner.threads)
        for _ in range(running):
            tuner.observe(running / rate_at(running) * rng.uniform(1 - noise, 1 + noise), running)
    return seen


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("most", [1, 2, 6, 32])
@pytest.mark.parametrize("slowness", [0.5, 1, 2])
@pytest.mark.parametrize("alone", [15e-6, 30e-6, 80e-6, 250e-6, 1e-3])
def test_the_rate_is_near_that_of_the_best_fixed_count_on_any_cpu(alone, slowness, most, noise):
    rate_at = machine(alone * slowness, held=15e-6 * slowness)
    seen = run(ThreadTuner(most), rate_at, noise=noise)
    best = max(map(rate_at, range(1, most + 1)))
    assert sum(map(rate_at, seen)) / len(seen) > 0.9 * best
    assert min(seen) >= 1
    assert max(seen) == most


def test_threads_that_add_nothing_are_left_to_others():
    seen = run(ThreadTuner(32), machine(alone=60e-6, held=15e-6))
    assert max(set(seen), key=seen.count) == 4


def test_slow_samples_never_lose_a_thread():
    assert set(run(ThreadTuner(2), machine(alone=1e-3, held=30e-6))) == {2}


def test_threads_come_back_at_once_when_samples_slow_down():
    tuner = ThreadTuner(32)
    assert run(tuner, machine(alone=15e-6, held=15e-6))[-1] == 1
    assert set(run(tuner, machine(alone=0.01, held=15e-6))[1:]) == {32}


def test_threads_come_back_within_two_seconds_when_samples_grow_a_little():
    tuner = ThreadTuner(2)
    assert run(tuner, machine(alone=15e-6, held=15e-6))[-1] == 1
    seen = run(tuner, machine(alone=50e-6, held=15e-6))
    assert seen.index(2) < 200
    assert seen[200:].count(2) > 0.95 * len(seen[200:])


def test_turns_with_threads_to_spare_change_nothing():
    tuner = ThreadTuner(4)
    for _ in range(1000):
        tuner.observe(15e-6, running=1)
        assert tuner.threads == 4


@pytest.mark.parametrize("in_order", [True, False])
def test_only_ordered_loaders_give_up_threads(in_order, monkeypatch, tmp_path):
    """On one thread, no batch could overtake a slow sample."""
    observed = []
    monkeypatch.setattr(ThreadTuner, "observe", lambda *turn: observed.append(turn))
    monkeypatch.setattr(thread_stage, "_TURN", 0)
    (tmp_path / "class").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "class" / "image.jpg")
    dataset = ImageFolder(tmp_path)
    assert len(list(DataLoader(dataset, 2, sampler=[0] * 8, in_order=in_order))) == 4
    assert bool(observed) == in_order
