"""What `async for` and `for` hold while they go through an epoch."""

import contextlib
import itertools
import sys
from typing import TYPE_CHECKING, Any, Self

from asyncloader.loader.epoch import END, Epoch
from asyncloader.runtime.loop import interrupt_again

if TYPE_CHECKING:
    from asyncloader.loader.data_loader import DataLoader


class BatchIterator:
    """Nothing else refers to this object, so dropping it, as `break` does, ends the work."""

    live = True
    """As a stream for another loader, it cannot start over."""

    def __init__(self, loader: "DataLoader[Any]") -> None:
        self._loader = loader
        self._counter, self._timeout = loader._counter, loader.timeout
        self._epoch: Epoch | None = None
        self._bar: Any = None
        self._has_left = False

    def __del__(self) -> None:
        try:
            self._leave()
        except KeyboardInterrupt:
            interrupt_again()
            if self._epoch:
                self._epoch.pause()

    def __len__(self) -> int:
        return len(self._loader)

    def __aiter__(self) -> Self:
        return self

    def __iter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if not self._has_left:
            epoch = self._counter.latest = self._epoch or self._begin()
            try:
                if (batch := await epoch.next_async(self._timeout)) is not END:
                    if self._bar is not None:
                        self._bar.update()
                    epoch.undo = None
                    return batch
            except BaseException as error:
                self._on_error(epoch, error)
                del self  # a traceback that the user keeps would otherwise keep the work going
                raise
            self._leave()
        raise StopAsyncIteration

    def __next__(self) -> Any:
        if not self._has_left:
            epoch = self._counter.latest = self._epoch or self._begin()
            try:
                if (batch := epoch.next_blocking(self._timeout)) is not END:
                    if self._bar is not None:
                        self._bar.update()
                    epoch.undo = None
                    return batch
            except BaseException as error:
                self._on_error(epoch, error)
                del self
                raise
            self._leave()
        raise StopIteration

    async def aclose(self) -> None:
        """Stop loading, and wait until the work has ended."""
        self._leave()
        if self._epoch:
            await self._epoch.settled()

    def _begin(self) -> Epoch:
        # Not before the first batch is asked for: tqdm makes iterators that it never uses.
        self._epoch = self._counter.begin()
        self._epoch.iterators += 1
        if self._loader.progress:
            from tqdm.auto import tqdm

            total = None
            with contextlib.suppress(TypeError, NotImplementedError):
                total = len(self)
            self._bar = tqdm(total=total, initial=self._epoch.position.next, unit="batch")
        return self._epoch

    def _leave(self) -> None:
        had_left, self._has_left = self._has_left, True
        if self._epoch and not had_left:
            self._counter.leave(self._epoch)
            if self._bar is not None:
                self._bar.close()

    def _on_error(self, epoch: Epoch, error: BaseException) -> None:
        epoch.on_error(error)
        # An error ends a comprehension, yet its frame in the traceback still holds its iterator.
        with contextlib.suppress(ValueError):  # a task may be awaiting this with no frame between
            frame = sys._getframe(2)
            in_comprehension = frame.f_code.co_varnames[:1] == (".0",)
            if in_comprehension and frame.f_locals[".0"] is self:
                epoch.pause()


class Numbered:
    """Pairs batches with a count. It is no generator, since a cancelled `anext()` would end one."""

    def __init__(self, batches: BatchIterator, start: int) -> None:
        self._batches = batches
        self._numbers = itertools.count(start)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[int, Any]:
        numbers, step = self._numbers, anext(self._batches)
        del self
        batch = await step
        return next(numbers), batch
