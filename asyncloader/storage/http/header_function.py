"""Headers that come from a user's function, such as a token that expires."""

import asyncio
import contextvars
import inspect
import math
from collections.abc import Mapping
from time import monotonic

from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.loop import start_task
from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.errors import AccessDeniedError
from asyncloader.storage.options import HeaderFunction, checked_headers

_RENEW_EVERY = 30.0


class RenewedHeaders:
    """Keeps the function's last result. Reads that need a new one share a single call."""

    def __init__(self, function: HeaderFunction, timeout: float) -> None:
        self._function = function
        self._timeout = timeout
        self._headers: Mapping[str, str] | None = None
        self._renew_at = -math.inf
        self._call: asyncio.Task[Exception | None] | None = None

    async def current(self) -> Mapping[str, str]:
        failure = await self._renew() if self._renew_at <= monotonic() else None
        if self._headers is None:  # earlier ones serve until the server refuses them
            raise _explained(failure) from failure
        return self._headers

    async def after_refusal(self, refused: Mapping[str, str]) -> Mapping[str, str]:
        if refused == self._headers and (failure := await self._renew()):
            raise _explained(failure) from failure
        return await self.current()

    async def _renew(self) -> Exception | None:
        if self._call is None or self._call.done():
            # The result serves other callers too, so it must not depend on this one's context.
            self._call = start_task(self._ask(), "headers", contextvars.Context())
        return await asyncio.shield(self._call)

    async def _ask(self) -> Exception | None:
        limit = asyncio.timeout(self._timeout)
        try:
            async with limit:
                function = self._function
                result = function() if is_async(function) else await blocking_pool.run(function)
                headers = checked_headers(await result if inspect.isawaitable(result) else result)
            if any(name.lower() == "range" for name in headers):
                raise ValueError("a Range changes what is read, so it must be in a dict of headers")
            self._headers = headers
        except Exception as error:
            overdue = f"no result within timeout={self._timeout:g} s"
            return TimeoutError(overdue) if limit.expired() else error
        finally:
            if self._headers is not None:
                self._renew_at = monotonic() + _RENEW_EVERY
        return None


def _explained(failure: Exception | None) -> AccessDeniedError:
    return AccessDeniedError(f"the headers function failed: {type(failure).__name__}: {failure}")
