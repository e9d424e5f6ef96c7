"""Waiting for a flow to have something new, on a loop or on a plain thread."""

import asyncio
import threading

from asyncloader.loader.flow import Flow
from asyncloader.runtime.loop import call_soon, running_loop


async def wait_async(flow: Flow, seconds: float | None = None) -> None:
    loop = asyncio.get_running_loop()
    woken: asyncio.Future[None] = loop.create_future()

    def wake() -> None:
        if running_loop() is not loop:
            call_soon(loop, wake)
        elif not woken.done():
            woken.set_result(None)

    if flow.notify(wake):
        timer = None if seconds is None else loop.call_later(seconds, wake)
        try:
            await woken
        finally:
            flow.forget(wake)
            if timer:
                timer.cancel()


def wait_blocking(flow: Flow, seconds: float) -> None:
    gate = threading.Lock()
    gate.acquire()
    if flow.notify(gate.release):
        try:
            gate.acquire(timeout=seconds)
        finally:
            flow.forget(gate.release)
