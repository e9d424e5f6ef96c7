import asyncio
import gc
import threading

import numpy as np
import pytest

from asyncloader import transforms as T
from tests.support.draws import as_sample
from tests.support.images import picture

IMAGE = picture(30, 40)


async def later(value):
    await asyncio.sleep(0)
    return value


def test_any_callable_fits():
    transform = T.Compose([T.CenterCrop(8), np.invert, T.Compose([T.ToTensor(), np.shape])])
    assert transform(IMAGE) == (3, 8, 8)
    assert T.Compose([])(IMAGE) is IMAGE


def test_a_subclass_keeps_its_own_call():
    class Labelled(T.Resize):
        def __call__(self, image):
            return "small", super().__call__(image).shape

    assert T.Compose([T.CenterCrop(20), Labelled(5)])(IMAGE) == ("small", (5, 5, 3))


def test_steps_can_be_added_later():
    transform = T.Compose([T.ToTensor()])
    transform(IMAGE)
    transform.transforms.insert(0, T.CenterCrop(6))
    assert transform(IMAGE).shape == (3, 6, 6)


async def test_async_steps_run_on_the_loop_and_the_sync_ones_after_them_do_not():
    threads = []

    def note(value):
        threads.append(threading.current_thread())
        return value

    async def note_async(value):
        return note(value)

    steps = [note_async, note, T.Compose([lambda value: note_async(value), note]), note_async]
    assert await T.Compose(steps)(7) == 7
    assert [thread is threading.current_thread() for thread in threads] == [1, 0, 1, 0, 1]


async def test_an_async_step_changes_no_draw():
    crop, flip = T.RandomResizedCrop(16), T.RandomCrop(8)
    with as_sample(3):
        expected = T.Compose([crop, flip])(IMAGE)
    with as_sample(3):
        assert np.array_equal(await T.Compose([crop, later, flip])(IMAGE), expected)


async def test_an_error_after_an_async_step_is_itself():
    with pytest.raises(ZeroDivisionError):
        await T.Compose([later, lambda value: 1 / value])(0)


def test_closing_an_unstarted_call_leaves_nothing_to_warn_of(recwarn):
    T.Compose([later, T.ToTensor()])(IMAGE).close()
    gc.collect()
    assert not recwarn
