"""A request, a batch of them, and the errors that they can end in."""

import asyncio
import math
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from asyncloader.runtime.threads import raisable

_answer_of = attrgetter("answer")
_is_done = asyncio.Future.done


class Overloaded(RuntimeError):
    """The batcher has more work than it can take. A service would answer 503.

    `Batcher.submit` raises it when `max_pending` requests are unanswered, or when a request would
    miss its timeout. In the second case, the error is also a `TimeoutError`.
    """


class TooLate(Overloaded, TimeoutError):
    """Refused because it would have timed out, so a handler for either error catches it."""


class Request:
    """One call of `submit`."""

    __slots__ = ("answer", "arrived", "group", "sample", "since", "timeout")

    def __init__(
        self, answer: asyncio.Future[Any], sample: Any, arrived: float, timeout: float
    ) -> None:
        self.answer = answer
        self.sample = sample
        self.arrived = arrived
        self.timeout = timeout
        self.since = arrived
        """When its transform began, and then when it began to wait for a batch."""
        self.group: Any = None
        """The group of the waiting room that it has joined."""


class Batch:
    """Requests that have left the waiting room together."""

    __slots__ = ("highest_cost", "is_on_thread", "requests", "size_in_fn", "started")

    def __init__(self, requests: list[Request], highest_cost: float) -> None:
        self.requests = requests
        self.highest_cost = highest_cost
        self.size_in_fn = 0
        """How many were still wanted when `fn` began."""
        self.started = math.inf
        """When it no longer had to wait for an earlier batch."""
        self.is_on_thread = False
        """Whether a plain `fn` has it, which cannot be stopped."""

    @property
    def padded_cost(self) -> float:
        return (self.size_in_fn or len(self.requests)) * self.highest_cost


def any_answered(requests: list[Request]) -> bool:
    return any(map(_is_done, map(_answer_of, requests)))


def unanswered(requests: list[Request]) -> list[Request]:
    if any_answered(requests):
        return [request for request in requests if not request.answer.done()]
    return requests


def fail(requests: Iterable[Request], error: BaseException) -> None:
    for request in requests:
        if not request.answer.done():
            request.answer.set_exception(error)


def too_late(timeout: float, needed: float) -> TooLate:
    return TooLate(
        f"an answer would take about {needed:.3g} s, which is too long for timeout={timeout:g} s"
    )


def users_error(error: BaseException) -> BaseException:
    """What to give a caller for an error out of their code. Our own cancellation is raised."""
    if isinstance(error, GeneratorExit | KeyboardInterrupt):
        raise error
    if isinstance(error, asyncio.CancelledError) and asyncio.current_task().cancelling():  # type: ignore[union-attr]
        raise error
    return raisable(error)
