import asyncio
import dataclasses
import itertools
import random
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from asyncloader.serving import Batcher
from tests.support.serving import outcomes, start_all


async def answers(fn, samples, **options):
    async with Batcher(fn, **options) as batcher:
        return await outcomes(batcher, samples)


@dataclasses.dataclass
class Record:
    values: list


class Plain:
    def __init__(self, values):
        self.values = values


def in_an_object_array(values):
    array = np.empty(1, object)
    array[0] = values
    return array


def tensor_view(values):
    import torch

    return torch.tensor([values, values])[0]


def halve_in_place(rows):
    for row in rows:
        row[0] /= 2
    if any(row[0] < 0 for row in rows):
        raise ValueError("negative")
    return [float(row[0]) for row in rows]


@pytest.mark.parametrize(
    ("wrap", "unwrap", "collate_fn"),
    [
        (np.array, lambda sample: sample, list),
        (lambda values: np.array(values * 50_000), lambda sample: sample, list),
        (list, lambda sample: sample, list),
        (lambda values: {"x": (values,)}, lambda sample: sample["x"][0], list),
        (Record, lambda sample: sample.values, list),
        (Plain, lambda sample: sample.values, list),
        (in_an_object_array, lambda row: row[0], None),
        pytest.param(tensor_view, lambda sample: sample, list, marks=pytest.mark.full),
    ],
    ids=["array", "large", "list", "nested", "dataclass", "object", "object array", "tensor"],
)
async def test_fn_that_works_in_place_changes_no_answer(wrap, unwrap, collate_fn):
    samples = [wrap([value]) for value in [8.0, 6.0, -1.0, 4.0, 2.0, 10.0, 12.0]]
    results = await answers(
        lambda batch: halve_in_place(list(map(unwrap, batch))), samples, collate_fn=collate_fn
    )
    assert isinstance(results.pop(2), ValueError)
    assert results == [4, 3, 2, 1, 5, 6]


@pytest.mark.parametrize("isolate_errors", [True, False])
@pytest.mark.parametrize("is_async", [True, False])
async def test_collating_in_place_changes_no_answer(isolate_errors, is_async):
    async def awaited(rows):
        return halve_in_place(rows)

    results = await answers(
        list,
        [[8.0], [-1.0], [4.0]],
        collate_fn=awaited if is_async else halve_in_place,
        isolate_errors=isolate_errors,
    )
    assert (results[0], type(results[1]), results[2]) == (4, ValueError, 2)


@pytest.mark.parametrize("extra", [None, threading.Lock()], ids=["copied", "not copyable"])
async def test_a_cancellation_after_collating_in_place_changes_no_answer(extra):
    collated, go_on = asyncio.Event(), asyncio.Event()

    async def collate(rows):
        batch = halve_in_place(rows)
        collated.set()
        await go_on.wait()
        return batch

    async with Batcher(list, collate_fn=collate) as batcher:
        leaver, stayer = await start_all(batcher, [[2.0, extra], [8.0, extra]])
        await collated.wait()
        leaver.cancel()
        go_on.set()
        assert await stayer == 4


async def test_a_dropped_row_after_work_in_place_changes_no_answer():
    def fn(rows):
        return halve_in_place([row for row in rows if row[0]])

    four, bad, two = await answers(fn, [[8.0], [0.0], [4.0]], collate_fn=list)
    assert (four, type(bad), two) == (4, ValueError, 2)


async def test_a_sample_that_cannot_be_copied_is_not_tried_again():
    samples = [[8.0, threading.Lock()], [-1.0], [4.0]]
    locked, bad, two = await answers(halve_in_place, samples, collate_fn=list)
    assert (type(bad), two) == (ValueError, 2)
    assert "cannot be copied" in locked.__notes__[0]


async def test_fn_gets_the_submitted_objects_and_retries_keep_callables_and_sentinels():
    marker, handler, seen = object(), threading.Event().set, []

    def fn(samples):
        seen.append(samples)
        return [1 / number * (mark is marker and call is handler) for number, mark, call in samples]

    samples = [[number, marker, handler] for number in (1, 0, 2)]
    one, _, half = await answers(fn, samples, collate_fn=list)
    assert (one, half) == (1, 0.5)
    assert seen[0][0] is samples[0]


class ClientError(Exception):
    """As an HTTP library raises it: of no built-in kind."""


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 32, 256])
@pytest.mark.parametrize(
    "error",
    [
        lambda call: ConnectionError(f"port {call}"),
        lambda call: TimeoutError(),
        lambda call: ClientError("503"),
        lambda call: RuntimeError("CUDA error"),
    ],
    ids=["connection", "timeout", "client", "runtime"],
)
async def test_a_backend_that_is_down_is_asked_at_most_eight_times(error, size):
    calls = itertools.count()

    async def fn(batch):
        raise error(next(calls))

    results = await answers(fn, range(size), max_batch_size=size)
    assert set(map(type, results)) == {type(error(0))}
    assert next(calls) <= 8


@pytest.mark.parametrize(
    ("error", "bad"),
    [
        (lambda number: ValueError("bad"), range(31)),
        (RuntimeError, range(31)),
        (lambda number: RuntimeError("bad"), range(0, 32, 2)),
        (lambda number: RuntimeError("bad"), range(1, 32, 2)),
        (lambda number: RuntimeError("bad"), range(4, 24)),
        (lambda number: ConnectionError(), [0, 31]),
        *(
            (lambda number: ClientError(), random.Random(seed).sample(range(32), 8))
            for seed in range(5)
        ),
    ],
)
async def test_many_bad_requests_are_not_taken_for_an_outage(error, bad):
    async def fn(batch):
        for number in set(batch.tolist()).intersection(bad):
            raise error(number)
        return batch

    for number, result in enumerate(await answers(fn, range(32))):
        assert repr(result) == repr(error(number)) if number in bad else result == number


@pytest.mark.parametrize("kind", [RuntimeError, ClientError, OSError])
async def test_one_good_request_among_bad_ones_with_one_error_is_answered(kind):
    async def fn(batch):
        if (batch < 0).any():
            raise kind("bad")
        return batch

    async with Batcher(fn) as batcher:
        await batcher.submit(1)
        for good in range(32):
            results = await outcomes(batcher, [7 if n == good else -1 for n in range(32)])
            assert results.pop(good) == 7
            assert set(map(type, results)) == {kind}


def client_error(call, **attributes):
    error = ClientError(f"request {call}")
    for name, value in attributes.items():
        setattr(error, name, value)
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (lambda call: ConnectionError(call), [8, 8]),
        (lambda call: client_error(call, __cause__=ConnectionRefusedError()), [8, 8]),
        (lambda call: client_error(call, status=503), [8, 8]),
        (lambda call: client_error(call, response=SimpleNamespace(status_code=429)), [8, 8]),
        (lambda call: RuntimeError("CUDA error"), [35, 8]),
    ],
    ids=["connection", "wrapped", "status", "response", "unknown"],
)
async def test_calls_for_each_batch_when_a_working_backend_goes_down(error, expected):
    calls = []

    async def fn(batch):
        calls.append(batch)
        if batch[0] >= 0:
            raise error(len(calls))
        return batch

    async with Batcher(fn) as batcher:
        await batcher.submit(-1)
        for count in expected:
            calls.clear()
            results = await outcomes(batcher, range(32))
            assert set(map(type, results)) == {type(error(0))}
            assert len(calls) == count
    assert any("seems to be down" in str(getattr(each, "__notes__", "")) for each in results)


async def test_a_batch_that_is_too_large_for_the_device_is_answered_in_parts():
    async def fn(batch):
        if len(batch) > 4:
            raise RuntimeError("out of memory")
        return batch

    assert await answers(fn, range(32)) == list(range(32))
