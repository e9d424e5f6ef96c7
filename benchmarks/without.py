"""Switches for the loader's tuners and special cases, to show what each of them earns."""

import math
from unittest.mock import patch


def _nothing(*_):
    pass


# name: (the row that needs it, what to replace, its replacement)
PARTS = {
    "thread-tuner": (
        "images-32-pixels",
        "asyncloader.engine.thread_tuner.ThreadTuner.observe",
        _nothing,
    ),
    "inline-gathering": ("arrays-batch-1", "asyncloader.datasets.tensors.MOST_INLINE_BYTES", 0),
    "inline-collating": ("start-and-stop", "asyncloader.engine.engine.MOST_INLINE_BYTES", 0),
    "batch-memory": ("cache", "asyncloader.runtime.memory._SMALLEST_POOLED", math.inf),
    "concurrency-tuner": (
        "remote-32-pixels",
        "asyncloader.storage.http.concurrency.ConcurrencyTuner._tune",
        _nothing,
    ),
    "hedging": ("remote-stragglers", "asyncloader.storage.http.hedging._SOONEST_HEDGE", 1e9),
    "slow-disk": ("images-slow-disk", "asyncloader.storage.files._SLOW_SECONDS", math.inf),
    "small-jpegs": (
        "images-32-pixels",
        "asyncloader.media.images.small_jpegs.SmallJpegs.are_usual",
        _nothing,
    ),
    "jpeg-cut": ("images", "asyncloader.media.images.jpeg_part._FIXED_COST", math.inf),
}


def switch_off(name):
    _, target, replacement = PARTS[name]
    patch(target, replacement).start()
