"""Which threads decode and collate."""

from typing import Any

from asyncloader.collate import concat_collate, default_collate, default_convert, pad_collate
from asyncloader.collate.nesting import size_of
from asyncloader.datasets.recipe import Recipe
from asyncloader.engine.messages import LoadSpec
from asyncloader.runtime.awaitables import is_async
from asyncloader.runtime.cpus import usable_cpus
from asyncloader.runtime.threads import ThreadPool, blocking_pool, cpu_pool, lane_for

OUR_COLLATES = (default_collate, None, default_convert, pad_collate, concat_collate)
_LIGHT_BYTES = 1 << 19
_LIGHT_SAMPLES = 1024


def decoding_threads(job: LoadSpec, recipe: Recipe) -> tuple[ThreadPool, int]:
    """A pool, and how many of its threads to use at once."""
    if recipe.lane:
        return recipe.lane, 1
    if not recipe.may_block:
        return _cpus(job)
    threads = job.concurrency or usable_cpus()
    blocking_pool.limit = max(blocking_pool.limit, threads)
    return blocking_pool, threads


def collating_threads(job: LoadSpec, recipe: Recipe) -> tuple[ThreadPool, int]:
    if job.collate_fn in OUR_COLLATES or (job.concurrency or 1) > 1:
        return _cpus(job)
    # Like a sync dataset, a user's function may keep state, and may share it with the dataset.
    return recipe.lane or lane_for(job.collate_fn), 1


def collates_in_place(job: LoadSpec, pool: ThreadPool, samples: Any) -> bool:
    """Whether the thread that finished a batch should collate it, rather than pass it to `pool`."""
    collate_fn = job.collate_fn
    if collate_fn not in OUR_COLLATES:
        return pool.is_current() or is_async(collate_fn)
    if collate_fn is None or collate_fn is default_convert:
        return True
    try:
        count = len(samples)
        is_light = count <= _LIGHT_SAMPLES and size_of(samples[0]) * count <= _LIGHT_BYTES
    except (LookupError, TypeError):  # a __getitems__ may return what only its collate_fn knows
        is_light = False
    return is_light or pool.is_current()


def _cpus(job: LoadSpec) -> tuple[ThreadPool, int]:
    return cpu_pool, min(usable_cpus(), job.concurrency or usable_cpus())
