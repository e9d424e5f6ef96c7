"""Workers that are Ray actors. Ray places them and carries the batches."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import numpy as np

from asyncloader.runtime.extras import import_extra
from asyncloader.runtime.loop import start_task
from asyncloader.runtime.memory import allocate
from asyncloader.runtime.threads import blocking_pool
from asyncloader.workers.payload import Payload, SharedPayload
from asyncloader.workers.pickling import Packed, unpack_reply, unpack_request
from asyncloader.workers.pool import GRACE, WorkerLost
from asyncloader.workers.server import WorkerServer

ray = import_extra("ray", extra="ray", needed_for='runner="ray"')

# Whole CPUs would leave a second loader waiting for ever behind the first one's idle actors, and
# with no CPU at all Ray places actors at random.
_USUAL_OPTIONS = {"num_cpus": 0.01, "scheduling_strategy": "SPREAD"}
_FIXED_OPTIONS = {"max_restarts": 0, "max_task_retries": 0, "max_concurrency": 1 << 20}


class RayBackend:
    elastic = True
    inherits = False

    def __init__(self, options: Mapping[str, Any]) -> None:
        if not ray.is_initialized():
            _connect()
        self._actor = ray.remote(**{**_USUAL_OPTIONS, **options, **_FIXED_OPTIONS})(_LoaderActor)

    def usual_count(self) -> int:
        """This rank's share of the cluster's CPUs."""
        ranks = int(os.environ.get("WORLD_SIZE") or 1)
        return max(1, int(ray.cluster_resources().get("CPU", 0)) // ranks)

    def share(self, payload: Payload) -> SharedPayload:
        packed, (may_draw, _) = payload.pack(advice="")
        # Users' code may write to its arrays; ours reads them where they lie, once for each node.
        return SharedPayload(_if_connected(ray.put, (_as_arrays(packed), may_draw)), may_draw)

    def start(self, shared: SharedPayload) -> "_ActorHandle":
        return _ActorHandle(self._actor)


class _ActorHandle:
    def __init__(self, actor_class: Any) -> None:
        self.alive = True
        self._actor: Any = None
        self._start_error: Exception = WorkerLost("was never started")
        self._started, self._closing = asyncio.Event(), asyncio.Event()
        self.task = start_task(self._run(actor_class), "worker")

    async def call(self, request: Packed, shared: SharedPayload | None = None) -> Any:
        await self._started.wait()
        if self._actor is None:
            raise self._start_error
        try:
            payload = shared and shared.handle
            reply = await _if_connected(self._actor.call.remote, _as_arrays(request), payload)
        except ray.exceptions.RayTaskError:
            raise
        except (ray.exceptions.RayError, ConnectionError) as error:
            self.close()  # it may only have been out of reach
            await asyncio.wait([self.task])
            raise WorkerLost(f"was lost by Ray ({type(error).__name__}: {error})") from None
        if not reply.buffers:
            return unpack_reply(reply)
        return await blocking_pool.run(lambda: unpack_reply(_copied(reply)))

    def close(self) -> None:
        self.alive = False
        self._closing.set()

    async def _run(self, actor_class: Any) -> None:
        try:
            self._actor = await blocking_pool.run(_if_connected, actor_class.remote)
        except Exception as error:
            self.alive, self._start_error = False, error
            return
        finally:
            self._started.set()
        await self._closing.wait()
        with contextlib.suppress(Exception):  # it is stuck, dead or yet to start
            await asyncio.wait_for(_if_connected(self._actor.aclose.remote), GRACE)
        with contextlib.suppress(Exception):  # Ray has been shut down
            await blocking_pool.run(_if_connected, ray.kill, self._actor)


class _LoaderActor:
    _server: WorkerServer | None = None

    async def call(self, request: Packed, shared: tuple[Packed, bool] | None) -> Packed:
        def fetch_payload() -> Any:
            assert shared
            packed, copy = shared
            return unpack_request(_copied(packed) if copy else packed)

        self._server = self._server or WorkerServer(
            asyncio.get_running_loop(), shares_machine=False
        )
        reply: Future[Packed] = Future()
        self._server.handle(_copied(request), reply.set_result, fetch_payload)
        return _as_arrays(await asyncio.wrap_future(reply))

    async def aclose(self) -> None:
        if self._server:
            await self._server.aclose()


def _connect() -> None:
    """Join a cluster, but start none: it would listen on the network and report its usage."""
    try:
        ray.init(address="auto")
    except ConnectionError as error:
        raise ConnectionError(
            'runner="ray" found no running Ray cluster. Set RAY_ADDRESS, run `ray start --head` or '
            "call ray.init() first; on one machine, num_workers=N needs no Ray"
        ) from error


def _if_connected(function: Callable[..., Any], *args: Any) -> Any:
    if not ray.is_initialized():  # the call would start a new cluster
        raise ConnectionError("Ray was shut down while a DataLoader was still using it")
    return function(*args)


def _as_arrays(packed: Packed) -> Packed:
    """Ray stores arrays without pickling them again."""
    return Packed(packed.pickled, [np.frombuffer(buffer, np.uint8) for buffer in packed.buffers])


def _copied(packed: Packed) -> Packed:
    """Memory in the object store is read-only, and a batch that is kept would never free it."""
    copies = [allocate(buffer.shape, np.uint8) for buffer in packed.buffers]
    for copy, buffer in zip(copies, packed.buffers, strict=True):
        copy[:] = buffer
    return Packed(packed.pickled, copies)
