"""numpy generators that are quick to make."""

import hashlib
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence


def generator_for(seed: int) -> np.random.Generator:
    """Like `numpy.random.default_rng`, which spends several microseconds on mixing its seed."""
    return np.random.Generator(np.random.PCG64(_Hashed(seed)))  # type: ignore[arg-type]


class _Hashed(ISpawnableSeedSequence):
    _parent: np.random.SeedSequence | None = None

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        digest = hashlib.blake2b(self._seed.to_bytes(16)).digest()
        return np.frombuffer(digest, dtype, n_words)

    def spawn(self, n_children: int) -> Any:
        self._parent = self._parent or np.random.SeedSequence(self._seed)
        return self._parent.spawn(n_children)
