"""Which stage runs each step."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any

from asyncloader.datasets.recipe import DEFAULT_CONCURRENCY, Recipe, Steps
from asyncloader.engine.async_stage import AsyncStage
from asyncloader.engine.consumer import Consumer
from asyncloader.engine.demand_stage import DemandStage
from asyncloader.engine.draws import DrawWatch
from asyncloader.engine.messages import LoadSpec
from asyncloader.engine.route import Backlog, Callbacks, Node, QueuedStage, Stage, Work
from asyncloader.engine.thread_stage import GatedStage, ThreadStage
from asyncloader.engine.together import Together
from asyncloader.runtime.cpus import usable_cpus
from asyncloader.runtime.epoch_reads import MOST_HELD_UP, EpochReads
from asyncloader.runtime.own_thread import OwnThread, own_thread
from asyncloader.runtime.steps import Step, Where
from asyncloader.runtime.threads import Executor, blocking_pool, cpu_pool

LoopFor = Callable[[Where], asyncio.AbstractEventLoop]


class Stages:
    """One engine's stages and routes, each made when it is first needed, on any thread."""

    def __init__(
        self,
        spec: LoadSpec,
        recipe: Recipe,
        reads: EpochReads,
        consumer: Consumer,
        loop_for: LoopFor,
        in_worker: bool,
    ) -> None:
        self._spec, self._recipe, self._consumer = spec, recipe, consumer
        self._reads = reads
        self._loop_for = loop_for
        self._in_worker = in_worker
        self._backlog = Backlog()
        self._stages: dict[Hashable, Any] = {}
        self._routes: dict[tuple[Steps, int], Node] = {}
        self._watches: dict[Step, DrawWatch] = {}
        self._first_own_thread: OwnThread | None = None
        self._paused = False
        self.thread_count = 1
        """How many samples can be decoded at once."""

    def route(self, steps: Steps, callbacks: Callbacks) -> Node:
        """The first of the nodes for `steps`."""
        key = steps, id(callbacks)
        return self._routes.get(key) or self._routes.setdefault(key, self._link(steps, callbacks))

    def async_stages(self) -> list[AsyncStage]:
        return [stage for stage in self._backlog.stages if isinstance(stage, AsyncStage)]

    def pause(self) -> None:
        self._paused = True
        for stage in self._backlog.stages:
            stage.pause()

    def resume(self) -> None:
        self._paused = False
        for stage in self._backlog.stages:
            stage.resume()

    def clear(self) -> None:
        for stage in self._backlog.stages:
            stage.clear()

    def _link(self, steps: Steps, callbacks: Callbacks) -> Node:
        # Beside a step that may block, decoding stays on its thread rather than change pools.
        blocks = any(step.where is Where.BLOCKING for step in steps)
        node = None
        for position, step in reversed(list(enumerate(steps))):
            node = Node(step, node, callbacks)
            node.on_coroutine = self._await
            where = Where.BLOCKING if blocks and step.where is Where.CPU else step.where
            node.stage = self._stage(where, step.owner)
            if self._spec.in_order:  # or a slow sample must not hold up any other
                node.together = Together.starting(steps[position:])
            if step.foreign and (self._in_worker or where is not Where.ON_DEMAND):
                self._watch(node, step, sum(earlier.foreign for earlier in steps[:position]))
        assert node
        return node

    def _stage(self, where: Where, owner: Any) -> Stage | None:
        if where is Where.INLINE:
            return None
        if where is Where.ON_DEMAND and not self._spec.asked_ahead:
            return self._once((where, id(owner)), lambda: DemandStage(self._consumer.demand, owner))
        if where.is_async:
            return self._async_stage(where)
        concurrency = self._spec.concurrency
        is_serial = self._in_worker or (concurrency or 1) == 1
        if where is Where.OWN_THREAD or (where is Where.ON_DEMAND and is_serial):
            return self._thread_stage(self._own_thread(owner), 1)
        if where is Where.CPU or self._in_worker:  # where foreign calls take turns anyway
            return self._thread_stage(cpu_pool, min(usable_cpus(), concurrency or usable_cpus()))
        blocking_pool.limit = max(blocking_pool.limit, concurrency or usable_cpus())
        return self._thread_stage(blocking_pool, concurrency or usable_cpus())

    def _own_thread(self, owner: Any) -> OwnThread:
        thread = own_thread(owner, beside=self._first_own_thread)
        self._first_own_thread = self._first_own_thread or thread
        return thread

    def _thread_stage(self, executor: Executor, threads: int) -> Stage:
        # Calls on other pools may wait for each other, and overtaking a slow sample takes a thread.
        tuned = executor is cpu_pool and self._spec.in_order
        self.thread_count = max(self.thread_count, threads)
        key = executor.pool if isinstance(executor, OwnThread) else executor
        return self._once(key, lambda: ThreadStage(self._backlog, executor, threads, tuned))

    def _async_stage(self, where: Where) -> Stage:
        fixed, hosts = self._spec.concurrency, self._consumer.hosts

        def concurrency() -> int:
            if fixed:
                return fixed
            usual = self._recipe.concurrency() if where is Where.IO_LOOP else DEFAULT_CONCURRENCY
            return usual + min(len(self._reads.held_up), MOST_HELD_UP)

        return self._once(
            where,
            lambda: AsyncStage(
                self._backlog,
                host=lambda: hosts.on(self._loop_for(where)),
                concurrency=concurrency,
                is_fixed=bool(fixed),
                reads_files=where is Where.IO_LOOP,
            ),
        )

    def _await(self, work: Work, coroutine: Any) -> None:
        stage = self._async_stage(Where.CALLER_LOOP)
        assert isinstance(stage, AsyncStage)
        stage.add_coroutine(work, coroutine)

    def _watch(self, node: Node, step: Step, number: int) -> None:
        """Make `node` seed its calls, until its step is found not to draw."""
        if step not in self._watches:
            self._watches[step] = DrawWatch(step, None if self._in_worker else self._consumer)
        watch, free_call, free_stage = self._watches[step], node.call, node.stage
        if watch.is_free:
            return
        node.call, gated = watch.seeded(free_call, number), None
        if not (self._in_worker or step.where.is_async):
            bound = step.where is Where.OWN_THREAD
            executor = self._own_thread(step.owner) if bound else blocking_pool
            node.stage = gated = self._once(
                (GatedStage, executor),
                lambda: GatedStage(self._backlog, executor, self._consumer.gate),
            )

        def set_free(is_stuck: bool) -> None:
            node.call, node.stage = free_call, free_stage
            if isinstance(gated, GatedStage):
                gated.threads += is_stuck
                gated.redistribute()

        watch.on_free.append(set_free)
        if watch.is_free:  # since the look above
            set_free(False)

    def _once(self, key: Hashable, make: Callable[[], Stage]) -> Stage:
        if key not in self._stages:
            if isinstance(made := make(), QueuedStage):  # only now may other threads find it
                self._backlog.stages.append(made)
            made = self._stages.setdefault(key, made)
            if self._paused and hasattr(made, "pause"):
                made.pause()
        stage: Stage = self._stages[key]
        return stage
