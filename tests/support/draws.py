"""Fixed random numbers for code that runs outside a loader."""

import contextlib

from asyncloader.runtime.sample import BatchContext, SampleContext, current_sample


@contextlib.contextmanager
def as_sample(position):
    """Inside, `get_rng()` draws what it would for the sample at `position`."""
    token = current_sample.set(SampleContext(BatchContext(0, [position])))
    try:
        yield
    finally:
        current_sample.reset(token)
