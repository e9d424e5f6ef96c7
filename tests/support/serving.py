"""A model that tests can hold still, and a crowd of unruly callers."""

import asyncio
import random
import threading

import numpy as np

from asyncloader.serving import Batcher


class Model:
    """Doubles its batch, and refuses negative numbers. While `gate` is closed, calls wait."""

    def __init__(self):
        self.batches = []
        self.gate = threading.Event()
        self.gate.set()
        self.entered = threading.Event()

    def plain(self, batch):
        self._enter(batch)
        assert self.gate.wait(10)
        return self._double(batch)

    async def awaited(self, batch):
        self._enter(batch)
        assert self.gate.is_set() or await asyncio.to_thread(self.gate.wait, 10)
        return self._double(batch)

    async def occupy(self, batcher):
        """Start a request for 0 that keeps the model busy until `gate` opens."""
        self.gate.clear()
        request = asyncio.create_task(batcher.submit(0))
        assert await asyncio.to_thread(self.entered.wait, 10)
        return request

    def _enter(self, batch):
        self.batches.append(batch.tolist())
        self.entered.set()

    def _double(self, batch):
        if (batch < 0).any():
            raise ArithmeticError(f"negative: {batch.min()}")
        return batch * 2


async def start_all(batcher, samples):
    """Tasks whose requests the batcher has seen."""
    tasks = [asyncio.create_task(batcher.submit(sample)) for sample in samples]
    for _ in range(5):
        await asyncio.sleep(0)
    return tasks


async def outcomes(batcher, samples):
    return await asyncio.gather(*map(batcher.submit, samples), return_exceptions=True)


async def soak(requests, *, callers=200, on_progress=lambda done: None):
    """Mix good, bad and cancelled requests, check every outcome, and return the batcher's stats."""
    rng = random.Random(0)
    numbers = iter(range(1, requests + 1))

    async def transform(value):
        if isinstance(value, str):
            raise UnicodeError(value)
        return value

    def fn(batch):
        if (batch < 0).any():
            raise ArithmeticError(int(-batch.min()))
        return {"double": batch * 2, "first": batch[:, 0]}

    async def request(number):
        luck = rng.random()
        sample = np.full(rng.choice([2, 2, 2, 3]), number)
        if luck < 0.1:
            task = asyncio.create_task(batcher.submit(sample))
            for _ in range(rng.randrange(1, 12)):
                await asyncio.sleep(0)
            if task.cancel():
                await asyncio.wait([task])
                assert task.cancelled()
                return
            result = task.result()
        elif luck < 0.13:
            bad, expected = rng.choice(
                [
                    (-sample, ArithmeticError(number)),
                    (str(number), UnicodeError(str(number))),
                    (None, TypeError()),
                ]
            )
            (error,) = await outcomes(batcher, [bad])
            assert isinstance(error, type(expected))
            assert bad is None or error.args == expected.args
            return
        else:
            result = await batcher.submit(sample)
        assert result["first"] == number
        assert result["double"].tolist() == [2 * number] * len(sample)

    async def caller():
        for number in numbers:
            await request(number)
            on_progress(number)

    async with Batcher(fn, transform=transform) as batcher:
        await asyncio.gather(*(caller() for _ in range(callers)))
    stats = batcher.stats()
    assert stats.answered + stats.failed + stats.cancelled == requests
    return stats
