"""Reading several shards at once, and merging them in an order that timing cannot change."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing

from asyncloader.datasets.tar.records import Record, RecordParser
from asyncloader.datasets.tar.shares import Share
from asyncloader.runtime.tasks import TaskHost
from asyncloader.runtime.threads import cpu_pool
from asyncloader.storage import Reader

_PARSE_BYTES = 512 << 10  # enough to pay for the trip to a thread
_STEPS_AHEAD = 2


class OpenShard:
    """Reads and parses a little ahead of its consumer, in a task of its own."""

    def __init__(self, share: Share, reader: Reader, parser: RecordParser, host: TaskHost) -> None:
        self.ready: deque[Record] = deque()
        self._share = share
        self._parser = parser
        self._count = 0
        # An error is queued like records, so it is raised at its place in the order.
        self._steps: asyncio.Queue[list[Record] | Exception | None] = asyncio.Queue(_STEPS_AHEAD)
        self.task = host.start(lambda: self._read(reader), "shard")

    async def refill(self) -> bool:
        """Wait for more records in `ready`. False at the shard's end."""
        step = await self._steps.get()
        if isinstance(step, Exception):
            raise step
        self.ready += step or ()
        return step is not None

    async def _read(self, reader: Reader) -> None:
        chunks: list[bytes] = []
        size = 0
        try:
            async with aclosing(reader.stream(self._share.uri)) as stream:
                async for chunk in stream:
                    chunks.append(chunk)
                    size += len(chunk)
                    if size >= _PARSE_BYTES:
                        await self._parse(chunks, last=False)
                        chunks, size = [], 0
            await self._parse(chunks, last=True)
        except Exception as error:
            await self._steps.put(error)
        else:
            await self._steps.put(None)

    async def _parse(self, chunks: list[bytes], last: bool) -> None:
        _, turns, period = self._share
        steps = self._parser.feed(b"".join(chunks), last)
        while (records := await cpu_pool.run(lambda: next(steps, None))) is not None:
            first, self._count = self._count, self._count + len(records)
            if len(turns) < period:
                records = [r for i, r in enumerate(records, first) if i % period in turns]
            if records:
                await self._steps.put(records)


async def interleave(
    shares: Iterable[Share], width: int, open_shard: Callable[[Share], OpenShard], host: TaskHost
) -> AsyncGenerator[Record, None]:
    """One record from each of `width` open shards in turn; the next replaces a finished one."""
    waiting = deque(shares)
    shards: deque[OpenShard] = deque()
    try:
        while shards or waiting:
            while waiting and len(shards) < width:
                shards.append(open_shard(waiting.popleft()))
            shard = shards[0]
            if shard.ready or await shard.refill():
                shards.rotate(-1)
                yield shard.ready.popleft()
            else:
                shards.popleft()
    finally:
        for shard in shards:
            shard.task.cancel()
        await host.wait_for([shard.task for shard in shards])
