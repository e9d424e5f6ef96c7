"""Taking a sampler that can only be iterated back to the start of an epoch."""

import base64
import contextlib
import copy
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from asyncloader.runtime.indices import checksum, index_array
from asyncloader.runtime.states import has_state
from asyncloader.runtime.torch import imported_torch
from asyncloader.samplers.base import SeededSampler, order_key
from asyncloader.samplers.sequential import ListedSampler
from asyncloader.samplers.stock import LISTS, TORCHS_RANDOM_SAMPLERS, is_stock_sampler, is_torchs

Saved = dict[str, Any]
"""What decides an epoch's order, apart from the loader's seed and epoch. It is JSON-safe."""


def rewinder_for(sampler: Any) -> "Rewinder | None":
    if is_torchs(sampler, *TORCHS_RANDOM_SAMPLERS):
        return _TorchsRandom(sampler)
    if is_torchs(sampler, "DistributedSampler"):
        return _TorchsDistributed(sampler)
    if is_stock_sampler(sampler):
        return _Ours(sampler) if isinstance(sampler, SeededSampler) else Rewinder(sampler)
    return _Stateful(sampler) if has_state(sampler) else None


class Rewinder:
    """As it is, it serves a sampler whose order never changes."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler

    def fingerprint(self) -> str:
        if type(self._sampler) in LISTS:
            return ListedSampler(self._sampler)._fingerprint()
        return f"torch's {type(self._sampler).__name__}({len(self._sampler)})"

    def follow_seed(self, wholly: bool) -> None:
        """Let the loader's seed and epoch decide what the sampler leaves to chance.

        With `wholly`, they also take the place of its own generator or epoch.
        """

    def take_chosen_epoch(self) -> int | None:
        """The epoch that the program has set on the sampler since the last call, if any."""
        return None

    def moves_on(self) -> bool:
        """Whether going through an epoch changes what the next one is drawn from."""
        return False

    def save(self) -> Saved:
        """For the epoch that begins next."""
        return {}

    def surroundings(self) -> Saved:
        """What else a state records, as of the moment when it is saved."""
        return {}

    def load(self, saved: Saved, has_begun: bool) -> None:
        """As a state is loaded. The `saved` of an epoch that has begun also goes to `drawing`."""

    @contextlib.contextmanager
    def drawing(self, saved: Saved | None, seed: int, epoch: int) -> Iterator[Saved]:
        """Holds while an epoch's first item is drawn. Gives what will draw the same again."""
        yield {}


class _Ours(Rewinder):
    def fingerprint(self) -> str:
        return str(self._sampler._fingerprint())

    @contextlib.contextmanager
    def drawing(self, saved: Saved | None, seed: int, epoch: int) -> Iterator[Saved]:
        with _having(self._sampler, "seed", None if self._sampler.seed is None else seed):
            yield {}


class _Stateful(Rewinder):
    def fingerprint(self) -> str:
        return type(self._sampler).__name__

    def moves_on(self) -> bool:
        return True

    def save(self) -> Saved:
        return {"sampler": copy.deepcopy(self._sampler.state_dict())}

    def load(self, saved: Saved, has_begun: bool) -> None:
        if not has_begun:
            self._sampler.load_state_dict(saved["sampler"])

    @contextlib.contextmanager
    def drawing(self, saved: Saved | None, seed: int, epoch: int) -> Iterator[Saved]:
        if saved:
            self._sampler.load_state_dict(copy.deepcopy(saved["sampler"]))
        yield saved or self.save()


class _TorchsDistributed(Rewinder):
    def __init__(self, sampler: Any) -> None:
        super().__init__(sampler)
        self._seen = 0
        self._follows = False

    def fingerprint(self) -> str:
        sampler = self._sampler
        return (
            f"torch's DistributedSampler({len(sampler.dataset)}, shuffle={sampler.shuffle}, "
            f"seed={sampler.seed}, drop_last={sampler.drop_last})"
        )

    def follow_seed(self, wholly: bool) -> None:
        self._follows = wholly

    def take_chosen_epoch(self) -> int | None:
        seen, self._seen = self._seen, int(self._sampler.epoch)
        return None if seen == self._seen or self._seen < 0 else self._seen

    def save(self) -> Saved:
        return {"epoch": int(self._sampler.epoch)}

    def load(self, saved: Saved, has_begun: bool) -> None:
        self._seen = self._sampler.epoch = saved["epoch"]

    @contextlib.contextmanager
    def drawing(self, saved: Saved | None, seed: int, epoch: int) -> Iterator[Saved]:
        if saved or self._follows:
            self.load(saved or {"epoch": epoch}, has_begun=True)
        yield self.save()


class _TorchsRandom(Rewinder):
    """It draws from its own generator, or else from the loader's seed or torch's global generator.

    Loading must not set the global one. So after a resume a copy of it stands in, unless the
    program restores it too, or until the program seeds it anew.
    """

    def __init__(self, sampler: Any) -> None:
        super().__init__(sampler)
        self._torch = imported_torch()
        self._follows = False
        self._stand_in: Any = None
        self._global_when_saved: int | None = None
        self._global_seed = 0

    def fingerprint(self) -> str:
        sampler = self._sampler
        if is_torchs(sampler, "SubsetRandomSampler"):
            return f"{super().fingerprint()} of {checksum(index_array(sampler.indices))}"
        weighted = is_torchs(sampler, "WeightedRandomSampler")
        data = (
            checksum(np.array(sampler.weights.tolist())) if weighted else len(sampler.data_source)
        )
        return f"{super().fingerprint()} of {data}, replacement={sampler.replacement}"

    def follow_seed(self, wholly: bool) -> None:
        self._follows = wholly or self._sampler.generator is None

    def moves_on(self) -> bool:
        return not self._follows

    def save(self) -> Saved:
        if self._follows:
            return {"follows_seed": True}
        self._check_stand_in()
        own = self._sampler.generator
        state = (own or self._stand_in or self._torch.default_generator).get_state()
        return {"generator": base64.b64encode(state.numpy()).decode(), "is_own": own is not None}

    def surroundings(self) -> Saved:
        is_global = not (self._follows or self._sampler.generator or self._stand_in)
        return {"global": self._global_checksum() if is_global else None}

    def load(self, saved: Saved, has_begun: bool) -> None:
        self._follows = "follows_seed" in saved
        if self._follows:
            return
        if saved["is_own"] != (self._sampler.generator is not None):
            had = "a generator" if saved["is_own"] else "no generator"
            raise ValueError(f"the state is from another sampler: one with {had} of its own")
        if not saved["is_own"]:
            self._stand_in, self._global_when_saved = self._torch.Generator(), saved["global"]
            self._global_seed = self._torch.initial_seed()
        self._restore(self._sampler.generator or self._stand_in, saved)

    @contextlib.contextmanager
    def drawing(self, saved: Saved | None, seed: int, epoch: int) -> Iterator[Saved]:
        torch, generator, state = self._torch, self._sampler.generator, saved or self.save()
        self._check_stand_in()
        if self._follows:
            generator = torch.Generator().manual_seed(order_key(seed, epoch))
        elif generator:
            self._restore(generator, state)
        elif saved or self._stand_in:
            generator = self._restore(self._stand_in or torch.Generator(), state)
            if is_torchs(
                self._sampler, "RandomSampler"
            ):  # it takes only a seed from the global one
                drawn = torch.empty((), dtype=torch.int64).random_(generator=generator)
                generator = torch.Generator().manual_seed(int(drawn))
        with _having(self._sampler, "generator", generator):
            yield state

    def _check_stand_in(self) -> None:
        if self._stand_in and (
            self._global_when_saved == self._global_checksum()
            or self._global_seed != self._torch.initial_seed()
        ):
            self._stand_in = None

    def _global_checksum(self) -> int:
        return zlib.crc32(self._torch.get_rng_state().numpy())

    def _restore(self, generator: Any, saved: Saved) -> Any:
        state = bytearray(base64.b64decode(saved["generator"]))
        return generator.set_state(self._torch.frombuffer(state, dtype=self._torch.uint8))


@contextlib.contextmanager
def _having(sampler: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(sampler, name)
    setattr(sampler, name, value)
    try:
        yield
    finally:
        setattr(sampler, name, before)
