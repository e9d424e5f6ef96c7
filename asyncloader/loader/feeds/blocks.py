"""Reading a dataset's blocks once, in the order of the epoch, and giving each request its cells.

This happens before the requests go to the workers, which would each need every block.
"""

import functools
import heapq
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from asyncloader.engine.messages import BatchRequest
from asyncloader.engine.runner import Run
from asyncloader.runtime.loop import background_loop, call_soon, unstoppable_future
from asyncloader.runtime.threads import ThreadPool, blocking_pool
from asyncloader.samplers.block_orders import BlockShuffle, Spans, spans_in_sequence
from asyncloader.samplers.blocks import MIXED_BYTES, Blocks, LoadedBlock
from asyncloader.samplers.orders import OrderReader

_MOST_IN_MEMORY = 2 * MIXED_BYTES
"""Counts whole blocks, though each holds only its rows that are yet to come: half, on average."""
_BYTES_AHEAD = 64 << 20
_BLOCKS_AHEAD = 64

# Each thread keeps a block's worth of buffers, so there are many only where they mostly wait.
_local_pool = ThreadPool("asyncloader-blocks", 3, patience=2.0)
_remote_pool = ThreadPool("asyncloader-remote-blocks", 16, patience=30.0)


class BlockPlan:
    """When one epoch needs which block. It has none if too many would be needed at once."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.has_repeats = False
        self.queue = self.starts = self.stops = np.empty(0, np.int64)
        """The blocks in the order of need, where each is first needed, and by block, last."""

    def follow(self, reader: OrderReader) -> None:
        blocks, order = self.blocks, reader.order
        if isinstance(order, BlockShuffle):
            spans: Spans | None = order.spans(reader.positions)
        else:
            spans = spans_in_sequence(blocks)
        if spans is None:
            return
        is_padded = reader.positions.stop > len(blocks)
        self.has_repeats = is_padded or (
            blocks.rows is not None and bool(np.bincount(blocks.rows).max() > 1)
        )
        by_start = spans.starts.argsort(kind="stable")
        self.queue, self.starts = spans.blocks[by_start], spans.starts[by_start]
        self.stops = np.zeros(len(blocks.sizes), np.int64)
        np.maximum.at(self.stops, spans.blocks, spans.stops)


class _OpenBlock:
    def __init__(self, keys: Sequence[str], first_row: int, memory: int) -> None:
        self.keys, self.first_row, self.memory = keys, first_row, memory
        self.columns: Sequence[LoadedBlock] | None = None
        self.waiting: list[_Wanted] = []


class _Wanted:
    """A request, with the block of each sample and its offset there."""

    def __init__(self, request: BatchRequest, places: Sequence[tuple[_OpenBlock, int]]) -> None:
        self.request, self.places = request, places
        self.missing = {block for block, _ in places if block.columns is None}


class BlockReadingRun:
    """A `Run` that passes each request on to another, once its blocks have been read."""

    def __init__(self, inner: Run, plan: BlockPlan) -> None:
        self._inner, self._plan, self._blocks = inner, plan, plan.blocks
        self._lock = threading.RLock()
        self._open: dict[int, _OpenBlock] = {}
        self._closing: list[tuple[int, int]] = []
        """A heap of the open blocks, by the position from which they are not needed."""
        self._memory = self._loading = 0
        self._wanted: dict[int, _Wanted] = {}
        self._reached = -1
        self._stopped: Future[None] = unstoppable_future()
        self._is_stopped = self._is_paused = False

    def submit(self, request: BatchRequest) -> None:
        if request.cells is not None or not len(self._plan.queue):
            return self._inner.submit(request)
        rows = self._blocks.rows_of(request.indices)
        numbers = self._blocks.holding(rows)
        offsets = (rows - self._blocks.starts[numbers]).tolist()
        with self._lock:
            blocks = [self._open.get(number) or self._start(number) for number in numbers.tolist()]
            places = [(b, at) for b, at in zip(blocks, offsets, strict=True) if b is not None]
            wanted = self._wanted[request.number] = _Wanted(request, places)
            for block in wanted.missing:
                block.waiting.append(wanted)
            self._close_up_to(request.positions[-1] + 1)
            if wanted.missing:
                return None
        if any(column.is_on_disk for block, _ in places for column in block.columns or ()):
            return blocking_pool.submit(lambda: self._pass_on(wanted))
        return self._pass_on(wanted)

    def concurrency(self) -> int:
        return self._inner.concurrency()

    def reads_in_flight(self) -> int:
        return self._loading + self._inner.reads_in_flight()

    def awaiting(self, number: int) -> str:
        if wanted := self._wanted.get(number):
            return f"{len(wanted.missing)} of the table's row groups"
        return self._inner.awaiting(number)

    def pause(self) -> None:
        self._is_paused = True
        self._inner.pause()

    def resume(self) -> bool:
        self._is_paused = not self._inner.resume()
        if self._is_paused:
            self._let_go()
        return not self._is_paused

    def stop(self) -> None:
        self._let_go()
        self._inner.stop()

    async def closed(self) -> None:
        await self._inner.closed()

    def _let_go(self) -> None:
        """A finaliser may call this, so the future, which has a lock, is set elsewhere."""
        if not self._is_stopped:
            self._is_stopped = self._is_paused = True
            self._open, self._wanted = {}, {}
            call_soon(background_loop(), self._stopped.set_result, None)

    def _start(self, number: int) -> _OpenBlock | None:
        """None if the block has nothing to read."""
        first, columns = self._blocks.table_of(number)
        if not columns or self._is_stopped:
            return None
        size, starts = int(self._blocks.sizes[number]), self._blocks.starts
        on_disk = self._memory + size > _MOST_IN_MEMORY
        keys, first_row = [column.key for column in columns], int(starts[number] - starts[first])
        block = self._open[number] = _OpenBlock(keys, first_row, 0 if on_disk else size)
        heapq.heappush(self._closing, (int(self._plan.stops[number]), number))
        self._memory += block.memory
        self._loading += 1
        pool = _remote_pool if columns[0].is_remote else _local_pool
        pool.submit(functools.partial(self._load, number, block, on_disk))
        return block

    def _load(self, number: int, block: _OpenBlock, on_disk: bool) -> None:
        first, columns = self._blocks.table_of(number)
        if self._is_stopped:
            return
        loaded = [c.load(number - first, on_disk=on_disk, stopped=self._stopped) for c in columns]
        with self._lock:
            block.columns, waiting, block.waiting = loaded, block.waiting, []
            self._loading -= 1
            if self._open.get(number) is block and not all(c.is_worth_keeping() for c in loaded):
                self._close(number)
            for wanted in waiting:
                wanted.missing.remove(block)
            ready = [wanted for wanted in waiting if not wanted.missing]
        for wanted in ready:
            self._pass_on(wanted)

    def _pass_on(self, wanted: _Wanted) -> None:
        request, forget = wanted.request, not self._plan.has_repeats
        cells: dict[tuple[str, int], Any] = {
            (key, block.first_row + offset): column.cell(offset, forget=forget)
            for block, offset in wanted.places
            for key, column in zip(block.keys, block.columns or (), strict=True)
        }
        if self._wanted.pop(request.number, None):
            request.cells = cells
            self._inner.submit(request)
            self._read_ahead()

    def _read_ahead(self) -> None:
        """It begins once a request has been served, so the first batch has the line to itself."""
        with self._lock:
            at, room = int(self._plan.starts.searchsorted(self._reached)), _BYTES_AHEAD
            for number in self._plan.queue[at : at + _BLOCKS_AHEAD].tolist():
                if room <= 0 or self._is_paused:
                    break
                room -= int(self._blocks.sizes[number])
                if number not in self._open:
                    self._start(number)

    def _close_up_to(self, position: int) -> None:
        self._reached = max(self._reached, position)
        while self._closing and self._closing[0][0] <= self._reached:
            self._close(heapq.heappop(self._closing)[1])

    def _close(self, number: int) -> None:
        if block := self._open.pop(number, None):
            self._memory -= block.memory
