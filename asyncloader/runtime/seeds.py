"""Seeds: where they come from, and how one gives many."""

import hashlib
import operator
import secrets
from typing import Any

import numpy as np

from asyncloader.runtime.torch import imported_torch


def derive_seed(*parts: int | str) -> int:
    """A seed that depends on every part. Saved states rely on this never changing."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 11  # 53 bits survive any JSON library


def given_seed(seed: int | None, generator: Any) -> int | None:
    """The seed that a `seed=` and `generator=` pair of arguments asks for, if any."""
    if generator is None:
        return None if seed is None else operator.index(seed)
    if seed is not None:
        raise ValueError("pass seed or generator, not both")
    if isinstance(generator, np.random.Generator):
        return int(generator.integers(1 << 53))
    torch = imported_torch()
    if torch and isinstance(generator, torch.Generator):
        return int(torch.randint(1 << 53, (), generator=generator, device=generator.device))
    raise TypeError(
        f"generator must be a numpy or torch Generator, not {type(generator).__name__}; "
        "for a number, pass seed="
    )


def fresh_seed() -> int:
    """A seed for those who gave none. Like torch's loader, it follows `torch.manual_seed`."""
    generator = getattr(imported_torch(), "default_generator", None)
    seed = given_seed(None, generator)
    return secrets.randbits(53) if seed is None else seed
