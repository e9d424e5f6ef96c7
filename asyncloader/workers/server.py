"""The worker's side of a run, in a process or a Ray actor: engines, driven by requests."""

import asyncio
import dataclasses
import functools
import gc
import inspect
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.consumer import Consumer
from asyncloader.engine.engine import Engine
from asyncloader.engine.messages import BatchRequest, BatchResult, Failure, LoadSpec
from asyncloader.runtime import global_generators
from asyncloader.runtime.cpus import usable_cpus
from asyncloader.runtime.imports import when_imported
from asyncloader.runtime.loop import background_loop, call_soon
from asyncloader.runtime.notes import add_note
from asyncloader.runtime.own_thread import OwnThread, own_thread
from asyncloader.runtime.steps import Where
from asyncloader.runtime.threads import cpu_pool, raisable
from asyncloader.workers.errors import picklable_error
from asyncloader.workers.info import WorkerInfo, set_worker_info
from asyncloader.workers.payload import OpenRequest, Payload
from asyncloader.workers.pickling import Packed, pack_reply, unpack_request
from asyncloader.workers.pool import GRACE, WorkerStuck

Send = Callable[[Packed], None]

_INFO_FIELDS = {field.name for field in dataclasses.fields(WorkerInfo)}


class Reply(NamedTuple):
    value: Any = None
    error: BaseException | None = None
    concurrency: int = 0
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
        self._consumers: dict[int, Consumer] = {}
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
            call_soon(self._loop, self._start, self._stop(run), send)
        return None

    async def aclose(self) -> None:
        """End every run, and let their datasets exit."""
        closing = [self._stop(run) for run in list(self._engines)]
        await asyncio.gather(*closing, *self._tasks, return_exceptions=True)

    async def _open(self, request: OpenRequest, fetch_payload: Callable[[], Payload]) -> None:
        self._id = request.worker
        spec, recipe = loaded = self._kept or await self._set_up(request, fetch_payload)
        self._kept = loaded if request.persistent else None
        self._unanswered[request.run] = {}
        if not request.persistent:
            self._recipes[request.run] = weakref.ref(recipe)
        emit = functools.partial(self._emit, request.run)
        consumer = self._consumers[request.run] = Consumer(
            lambda _: self._on_cancelled(request.run)
        )
        self._engines[request.run] = Engine(
            spec, recipe, emit, consumer, self._loop_for, in_worker=True
        )

    def _loop_for(self, where: Where) -> asyncio.AbstractEventLoop:
        return self._loop if where is Where.CALLER_LOOP else background_loop()

    def _on_cancelled(self, run: int) -> None:
        for number in list(self._unanswered.get(run, ())):
            error = RuntimeError("the loader's tasks were cancelled from outside")
            self._emit(run, BatchResult(number, error=error))

    async def _set_up(
        self, request: OpenRequest, fetch_payload: Callable[[], Payload]
    ) -> tuple[LoadSpec, Recipe]:
        _prepare_process()
        await self._drop_old_datasets()
        if not self._engines and global_generators.Claim.is_held():
            raise WorkerStuck
        request.environment.adopt()
        share = usable_cpus() // request.workers if self._shares_machine else 1
        cpu_pool.limit = 1 if request.may_draw else max(1, share)
        global_generators.seed(global_generators.seeds_for(request.seed, "start"))
        try:
            payload = fetch_payload()
        except Exception as error:
            raise add_note(error, "while unpickling the dataset in a worker")  # noqa: B904
        set_worker_info(WorkerInfo(request.worker, request.workers, request.seed, payload.dataset))
        if init := payload.worker_init_fn:
            # On the thread that will call the dataset: a database connection may insist on that.
            thread = _plain_thread(payload.recipe())
            try:
                outcome = await thread.run(init, request.worker) if thread else init(request.worker)
                if inspect.isawaitable(outcome):
                    await outcome
            except Exception as error:
                raise add_note(error, _in_init(request.worker, error))  # noqa: B904
        return payload.spec, payload.recipe()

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

    def _stop(self, run: int) -> Coroutine[Any, Any, None]:
        engine, unanswered = self._engines.pop(run), self._unanswered.pop(run)
        engine.stop()
        hosts = self._consumers.pop(run).hosts
        hosts.close()
        for number in list(unanswered):
            if send := unanswered.pop(number, None):
                self._answer(send, Reply())
        return hosts.settled()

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
        return (
            Reply(value, None, engine.concurrency(), engine.reads_in_flight())
            if engine
            else Reply()
        )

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


def _plain_thread(recipe: Recipe) -> OwnThread | None:
    """The one thread that will call the dataset's plain code, if it has any."""
    thread = None
    for step in recipe.all_steps():
        if step.where is Where.ON_DEMAND:
            thread = own_thread(step.owner, beside=thread)
    return thread


@functools.cache
def _prepare_process() -> None:
    """torch takes seconds to import, so that is left to the dataset, which may do it mid-sample."""

    def adopt(torch: Any) -> None:
        torch.set_num_threads(1)
        global_generators.seed_torch_again()

    when_imported("torch", adopt, around=global_generators.undisturbed)


def _in_init(worker: int, error: Exception) -> str:
    """A note, with advice for the two ways in which a function written for torch fails here."""
    note = f"in worker_init_fn({worker})"
    if isinstance(error, ValueError) and "main thread" in str(error):
        return f"{note}; make it `async def` to have it run on a worker process's main thread"
    if isinstance(error, AttributeError) and error.obj is None and error.name in _INFO_FIELDS:
        return f"{note}; torch's get_worker_info() is None here, so use asyncloader's"
    return note
