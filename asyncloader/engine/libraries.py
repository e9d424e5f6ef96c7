"""Libraries that keep generators of their own, which seeding the global ones does not reach."""

import threading
from types import ModuleType

from asyncloader.runtime.imports import when_imported

_installing = threading.RLock()
_installed = _in_worker = False


def seed_other_libraries(in_worker: bool) -> None:
    """Make them draw from each sample's generator, from now on or from their import."""
    global _installed, _in_worker
    _in_worker |= in_worker
    if not _installed:
        with _installing:
            if not _installed:
                when_imported("albumentations", _guard_albumentations)
                _installed = True


def _guard_albumentations(library: ModuleType) -> None:
    from asyncloader.transforms.albumentations_guard import guard_albumentations

    guard_albumentations(library, lambda: _in_worker)
