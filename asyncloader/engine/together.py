"""Taking many small samples through their first steps together, where a step gains by that."""

import contextlib
from collections.abc import Callable
from time import perf_counter
from types import NoneType
from typing import Any

from asyncloader.collate.nesting import size_of
from asyncloader.datasets.recipe import Steps
from asyncloader.engine.batch import PendingBatch
from asyncloader.engine.route import Node, Work, run_plain_steps
from asyncloader.runtime.sample import SampleContext
from asyncloader.runtime.steps import Step, Where

LEAST_TOGETHER, MOST_TOGETHER = 8, 128
_MOST_HELD_BYTES = 64 << 10

_under_way: dict[SampleContext, list[Work]] = {}
"""The samples that each thread is taking through a step together."""


class Together:
    """`steps` follow each other on one thread, and the last is the one that gains."""

    def __init__(self, steps: Steps, is_wanted: Callable[[], bool]) -> None:
        self._steps = steps
        self.is_wanted = is_wanted

    @classmethod
    def starting(cls, steps: Steps) -> "Together | None":
        """For the first of `steps`. Never beside a user's code, which could hold up the rest."""
        if any(step.foreign for step in steps):
            return None
        for count, step in enumerate(steps, 1):
            if step.where is not Where.CPU and (count == 1 or step.where is not Where.INLINE):
                break
            if step.wants_many and count < len(steps):
                return cls(steps[:count], step.wants_many)
        return None

    def run(self, context: SampleContext, works: list[Work]) -> None:
        """`works` are all at the first step. Each goes on as far as `run_plain_steps` takes it."""
        started, node = perf_counter(), works[0][2]
        works = [work for work in works if not work[0].ended]
        count, values = len(works), [work[3] for work in works]
        try:
            for step in self._steps:
                if not works:
                    return
                context.batch, context.slot = works[0][:2]
                _under_way[context] = works
                results = _results(step, values)
                context.count_finished = None
                if NoneType in map(type, results):
                    works, values = _run_singly(context, node, works, values, results)
                else:
                    values = list(map(node.merge, values, results)) if node.merge else results
                assert node.next
                node = node.next
        finally:
            _under_way.pop(context, None)
        share = (perf_counter() - started) / count
        for (batch, slot, _, _), value in zip(works, values, strict=True):
            run_plain_steps(context, (batch, slot, node, value), share)


def holding_up(batch: PendingBatch) -> tuple[PendingBatch, int] | None:
    """The sample that is at work, if some of `batch` wait for it. It may be in a later batch."""
    for context, works in _under_way.copy().items():
        if any(work[0] is batch for work in works):
            if count_finished := context.count_finished:
                return works[min(count_finished(), len(works) - 1)][:2]
            assert isinstance(context.batch, PendingBatch)
            return context.batch, context.slot
    return None


def _results(step: Step, values: list[Any]) -> list[Any]:
    if step.for_many:
        for number in step.part:
            values = [value[number] for value in values]
        with contextlib.suppress(Exception):  # singly, the error will name the sample at fault
            return step.for_many(values)
    return [None] * len(values)


def _run_singly(
    context: SampleContext, node: Node, works: list[Work], values: list[Any], results: list[Any]
) -> tuple[list[Work], list[Any]]:
    """Run the step where its result is None. A sample that fails or is large leaves the others."""
    assert node.next
    staying, merged = [], []
    for work, value, result in zip(works, values, results, strict=True):
        is_large = False
        if result is None:
            context.batch, context.slot = batch, slot = work[:2]
            try:
                result = node.call(value)
            except BaseException as error:
                node.on_error(batch, slot, error)
                continue
            is_large = size_of(result) > _MOST_HELD_BYTES
        value = node.merge(value, result) if node.merge else result
        if is_large:
            run_plain_steps(context, (*work[:2], node.next, value))
        else:
            staying.append(work)
            merged.append(value)
    return staying, merged
