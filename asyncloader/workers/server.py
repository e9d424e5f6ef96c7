"""The worker's side of a run, in a process or a Ray actor: engines, driven by requests."""

import asyncio
import dataclasses
import functools
import gc
import inspect
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from asyncloader.datasets.recipe import Recipe
from asyncloader.engine import Engine
from asyncloader.engine.errors import add_note
from asyncloader.engine.local import LocalRunner
from asyncloader.engine.messages import BatchRequest, BatchResult, Failure, LoadSpec
from asyncloader.engine.placement import OUR_COLLATES
from asyncloader.runtime.cpus import usable_cpus
from asyncloader.runtime.loop import call_soon
from asyncloader.runtime.threads import cpu_pool, raisable
from asyncloader.workers.errors import picklable_error
from asyncloader.workers.info import WorkerInfo, set_worker_info
from asyncloader.workers.payload import OpenRequest, Payload
from asyncloader.workers.pickling import Packed, pack_reply, unpack_request
from asyncloader.workers.pool import GRACE, WorkerStuck
from asyncloader.workers.seeding import (
    Seeded,
    prepare_process,
    seed_globals,
    seeded,
    turn_is_taken,
)

Send = Callable[[Packed], None]

_INFO_FIELDS = {field.name for field in dataclasses.fields(WorkerInfo)}


class Reply(NamedTuple):
    value: Any = None
    error: BaseException | None = None
    width: int = 0
    reads_in_flight: int = 0


class WorkerServer:
    """Answers each request once, through its `send`, from whichever thread has the answer.

    A request is `(verb, run, argument)`. A run is opened, given requests to load, asked what they
    are awaiting, and closed. Users' async code runs on `loop`.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, shares_machine: bool) -> None:
        self._loop = loop
        self._shares_machine = shares_machine
        self._id = 0
        self._engines: dict[int, Engine] = {}
        self._unanswered: dict[int, dict[int, Send]] = {}
        self._kept: tuple[LoadSpec, Recipe] | None = None
        self._recipes: dict[int, weakref.ref[Recipe]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def handle(
        self, message: Packed, send: Send, fetch_payload: Callable[[], Payload] | None
    ) -> None:
        """From any one thread. Only "open" comes with a payload."""
        try:
            verb, run, argument = unpack_request(message)
        except Exception as error:
            return self._answer(send, Reply(error=add_note(error, "while unpickling in a worker")))
        if verb == "open":
            assert fetch_payload
            call_soon(self._loop, self._start, self._open(argument, fetch_payload), send)
        elif run not in self._engines:  # Ray may let "close" overtake
            self._answer(send, Reply())
        elif verb == "load":
            self._load(run, argument, send)
        elif verb == "awaiting":
            self._answer(send, self._reply(run, self._engines[run].awaiting(argument)))
        else:
            call_soon(self._loop, self._start, self._stop(run).closed(), send)
        return None

    async def aclose(self) -> None:
        """End every run, and let their datasets exit."""
        closing = [self._stop(run).closed() for run in list(self._engines)]
        await asyncio.gather(*closing, *self._tasks, return_exceptions=True)

    async def _open(self, request: OpenRequest, fetch_payload: Callable[[], Payload]) -> None:
        self._id = request.worker
        spec, recipe = loaded = self._kept or await self._set_up(request, fetch_payload)
        self._kept = loaded if request.persistent else None
        self._unanswered[request.run] = {}
        if not request.persistent:
            self._recipes[request.run] = weakref.ref(recipe)
        emit = functools.partial(self._emit, request.run)
        self._engines[request.run] = LocalRunner().start(spec, recipe, emit, self._loop)

    async def _set_up(
        self, request: OpenRequest, fetch_payload: Callable[[], Payload]
    ) -> tuple[LoadSpec, Recipe]:
        prepare_process()
        await self._drop_old_datasets()
        if not self._engines and turn_is_taken():
            raise WorkerStuck
        request.environment.adopt()
        share = usable_cpus() // request.workers if self._shares_machine else 1
        cpu_pool.limit = 1 if request.may_draw else max(1, share)
        seed_globals(request.seed, "start")
        try:
            payload = fetch_payload()
        except Exception as error:
            raise add_note(error, "while unpickling the dataset in a worker")  # noqa: B904
        set_worker_info(WorkerInfo(request.worker, request.workers, request.seed, payload.dataset))
        if init := payload.worker_init_fn:
            # On the thread that will call the dataset: a database connection may insist on that.
            lane = payload.recipe().lane
            try:
                outcome = await lane.run(init, request.worker) if lane else init(request.worker)
                if inspect.isawaitable(outcome):
                    await outcome
            except Exception as error:
                raise add_note(error, _in_init(request.worker, error))  # noqa: B904
        spec, recipe = payload.spec, payload.recipe()
        if not request.may_draw:
            return spec, recipe
        if spec.collate_fn and spec.collate_fn not in OUR_COLLATES:
            spec = dataclasses.replace(spec, collate_fn=seeded(spec.collate_fn))
        return spec, Seeded(recipe)

    def _load(self, run: int, request: BatchRequest, send: Send) -> None:
        self._unanswered[run][request.number] = send
        self._engines[run].submit(request)

    def _emit(self, run: int, result: BatchResult) -> None:
        if send := self._unanswered.get(run, {}).pop(result.number, None):
            if result.error is not None:
                result.error = picklable_error(result.error, self._id)
            result.failures = [
                (slot, Failure(index, picklable_error(error, self._id)))
                for slot, (index, error) in result.failures
            ]
            if result.costs:
                result.costs.threads = min(result.costs.threads, cpu_pool.limit)
            self._answer(send, self._reply(run, result))

    def _stop(self, run: int) -> Engine:
        engine, unanswered = self._engines.pop(run), self._unanswered.pop(run)
        engine.stop()
        for number in list(unanswered):
            if send := unanswered.pop(number, None):
                self._answer(send, Reply())
        return engine

    async def _drop_old_datasets(self) -> None:
        """The next copy may need their memory, or open the same database."""
        if not (old := [self._recipes.pop(run) for run in self._recipes.keys() - self._engines]):
            return
        if not self._engines:
            set_worker_info(None)
        deadline = self._loop.time() + GRACE
        while self._loop.time() < deadline:
            gc.collect()
            if not any(recipe() for recipe in old):
                if not self._engines:
                    gc.freeze()  # what is left is modules, which later collections can skip
                return
            await asyncio.sleep(0.005)  # for a call under way, or the dataset's exit

    def _reply(self, run: int, value: Any) -> Reply:
        engine = self._engines.get(run)
        return Reply(value, None, engine.width(), engine.reads_in_flight()) if engine else Reply()

    def _start(self, work: Awaitable[None], send: Send) -> None:
        async def finish() -> None:
            try:
                await work
            except BaseException as error:
                self._answer(send, Reply(error=raisable(error)))
            else:
                self._answer(send, Reply())

        task = self._loop.create_task(finish(), name="asyncloader.server")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _answer(self, send: Send, reply: Reply) -> None:
        try:
            if reply.error is not None:
                reply = Reply(error=picklable_error(reply.error, self._id))
            send(pack_reply(tuple(reply)))
        except Exception as error:
            add_note(error, "while sending a batch from a worker, for which it must pickle")
            send(pack_reply((None, picklable_error(error, self._id))))


def _in_init(worker: int, error: Exception) -> str:
    """A note, with advice for the two ways in which a function written for torch fails here."""
    note = f"in worker_init_fn({worker})"
    if isinstance(error, ValueError) and "main thread" in str(error):
        return f"{note}; make it `async def` to have it run on a worker process's main thread"
    if isinstance(error, AttributeError) and error.obj is None and error.name in _INFO_FIELDS:
        return f"{note}; torch's get_worker_info() is None here, so use asyncloader's"
    return note
