"""Seeing the tasks and the threads' calls that a coroutine starts, while it has the loop."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from asyncloader.engine.drawing_code import may_draw

RunOnThread = Callable[..., Awaitable[Any]]
AnyCoroutine = Coroutine[Any, Any, Any]

_RUN_USERS_CODE = ("asyncloader.datasets.", "asyncloader.transforms.")


@contextlib.contextmanager
def wrapping_spawned(
    wrap_task: Callable[[AnyCoroutine], AnyCoroutine],
    wrap_call: Callable[[RunOnThread, Callable[[], Any]], AnyCoroutine],
) -> Iterator[None]:
    """For one stretch between two suspensions, in which no other task can run.

    Calls on threads that cannot draw, which are mostly reads, are left to overlap.
    """
    loop: Any = asyncio.get_running_loop()
    factory, run_in_executor = loop.get_task_factory(), loop.run_in_executor

    def new_task(coroutine: AnyCoroutine, **options: Any) -> Any:
        if factory:
            return factory(loop, coroutine, **options)
        return asyncio.Task(coroutine, loop=loop, **options)

    def task_factory(_: Any, coroutine: AnyCoroutine, **options: Any) -> Any:
        return new_task(coroutine if _is_internal(coroutine) else wrap_task(coroutine), **options)

    def run_on_thread(executor: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        call = functools.partial(function, *arguments)
        if isinstance(executor, ThreadPoolExecutor | None) and may_draw(call):
            return new_task(wrap_call(functools.partial(run_in_executor, executor), call))
        return run_in_executor(executor, function, *arguments)

    was_replaced = "run_in_executor" in vars(loop)
    loop.set_task_factory(task_factory)
    loop.run_in_executor = run_on_thread
    try:
        yield
    finally:
        loop.set_task_factory(factory)
        if was_replaced:
            loop.run_in_executor = run_in_executor
        else:
            del loop.run_in_executor


def _is_internal(coroutine: AnyCoroutine) -> bool:
    """Our own reads and loaders serve other samples too, and so must not wait for this one."""
    frame = getattr(coroutine, "cr_frame", None)
    module = frame.f_globals.get("__name__", "") if frame else ""
    return module.startswith("asyncloader.") and not module.startswith(_RUN_USERS_CODE)
