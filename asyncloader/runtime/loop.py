"""The process's one background event loop, and calls from one loop to another.

All network I/O and the thread runner live on it, so connections outlast the caller's loop and
reads go on while that loop is blocked.
"""

import _thread
import asyncio
import concurrent.futures.thread  # noqa: F401 (uvloop needs it, and `atexit` is too late for it)
import contextlib
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar

from asyncloader.runtime.exit import at_exit
from asyncloader.runtime.fork import after_fork

T = TypeVar("T")

_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.2

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_loop_thread: threading.Thread | None = None
_tasks: set["asyncio.Task[Any]"] = set()
_inherited: list[asyncio.AbstractEventLoop | None] = []


def background_loop() -> asyncio.AbstractEventLoop:
    """The shared loop, started on first use."""
    global _loop
    if _loop is None:
        with _lock:
            _loop = _loop or _start()
    return _loop


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


async def on_loop(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T]) -> T:
    """Await on `loop`, from any loop. Context variables and cancellation carry over."""
    here = asyncio.get_running_loop()
    if loop is here:
        return await awaitable
    # `run_coroutine_threadsafe` would do, but it prints errors if either loop closes meanwhile.
    unstarted, tasks, done = [awaitable], [], here.create_future()

    def start() -> None:
        with contextlib.suppress(IndexError):  # the caller has given up and taken it back
            tasks.append(task := asyncio.ensure_future(unstarted.pop()))
            task._log_destroy_pending = False  # type: ignore[attr-defined]
            task.add_done_callback(report)

    def report(task: "asyncio.Future[T]") -> None:
        if not task.cancelled():
            task.exception()  # so that it is not logged if the caller has gone
        call_soon(here, unless_done, done, done.set_result, task)

    try:
        loop.call_soon_threadsafe(start)
        task: asyncio.Future[T] = await done
    except BaseException:
        with contextlib.suppress(IndexError, AttributeError):
            unstarted.pop().close()  # type: ignore[attr-defined]
        call_soon(loop, lambda: [task.cancel() for task in tasks])
        raise
    return task.result()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the background loop, and block until it is done."""
    loop = background_loop()
    if loop is running_loop():
        coroutine.close()
        raise RuntimeError("a blocking call cannot be made from async code that a loader runs")
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        # A wait with no end misses a Ctrl-C that comes just as it begins, and on Windows any.
        while not future.done():
            with contextlib.suppress(TimeoutError):
                future.exception(_SECONDS_BETWEEN_SIGNAL_CHECKS)
        return future.result()
    finally:
        future.cancel()


def call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """Schedule a callback from any thread. A closed loop has nothing left to tell."""
    with contextlib.suppress(RuntimeError):
        if loop is running_loop():
            loop.call_soon(callback, *args)
        else:
            loop.call_soon_threadsafe(callback, *args)


def start_task(
    coroutine: Coroutine[Any, Any, T], name: str, context: Context | None = None
) -> "asyncio.Task[T]":
    """Start a named task on the running loop, and keep it: a loop holds its tasks only weakly."""
    task = asyncio.create_task(coroutine, name=f"asyncloader.{name}", context=context)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def interrupt_again() -> None:
    """For a finaliser that has caught Ctrl-C, which Python would print and then forget."""
    loop = background_loop()
    call_soon(loop, loop.call_later, 0.001, _thread.interrupt_main)


def unstoppable_future() -> "Future[None]":
    """A future that a waiter who gives up does not cancel."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future


def unless_done(future: "asyncio.Future[Any]", settle: Callable[[Any], None], value: Any) -> None:
    if not future.done():
        settle(value)


def _start() -> asyncio.AbstractEventLoop:
    global _loop_thread
    if sys.platform == "win32":
        from asyncloader.runtime.windows import new_event_loop
    else:
        from uvloop import new_event_loop

    loop = new_event_loop()
    _loop_thread = threading.Thread(target=loop.run_forever, name="asyncloader-loop", daemon=True)
    _loop_thread.start()
    return loop


async def _cancel_tasks_and_stop() -> None:
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:  # anyio's warn if they are cancelled before their first step
            task.get_loop().call_soon(task.cancel)
        await asyncio.wait(tasks, timeout=0.3)
    asyncio.get_running_loop().stop()


def _stop() -> None:
    global _loop
    if _loop and _loop_thread:
        asyncio.run_coroutine_threadsafe(_cancel_tasks_and_stop(), _loop)
        _loop_thread.join(0.5)
        if not _loop_thread.is_alive():
            _loop.close()
            _loop = None


def _forget_loop() -> None:
    global _lock, _loop
    _inherited.append(_loop)  # collecting it would unregister the parent's sockets
    _lock, _loop = threading.Lock(), None


at_exit(_stop)
after_fork(_forget_loop)
