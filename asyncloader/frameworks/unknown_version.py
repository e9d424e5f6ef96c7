"""A framework that lacks a private name which we need would give all ranks the same samples.

So it refuses our loader on several ranks. This uses only the frameworks' public names.
"""

import importlib
from collections.abc import Callable, Iterable
from typing import Any

from asyncloader.frameworks.handover import is_loader, is_sharded
from asyncloader.frameworks.wrapping import wrap


def refuse_unshared_loaders(integration: str, framework: Any, cause: Exception) -> None:
    """Keras refuses a type that it does not know, and Hugging Face's Trainer uses Accelerate."""

    def check(values: Iterable[Any], ranks: int) -> None:
        if ranks > 1 and any(is_loader(value) and not is_sharded(value) for value in values):
            raise RuntimeError(
                f"asyncloader does not know this version of {framework.__name__} ({cause}), so "
                f"all {ranks} ranks would get the same samples; upgrade asyncloader, or give the "
                'DataLoader output="torch" and a DistributedSampler or a stream\'s shard()'
            ) from cause

    def checking(ranks: str) -> Callable[..., Any]:
        def call(original: Callable[..., Any], owner: Any, *args: Any, **kwargs: Any) -> Any:
            check([*args, *kwargs.values()], getattr(owner, ranks))
            return original(owner, *args, **kwargs)

        return call

    def iterate(original: Callable[..., Any], combined: Any) -> Any:
        from torch import distributed

        iterator = original(combined)  # or Lightning's clean-up would raise, and hide our error
        is_joined = distributed.is_available() and distributed.is_initialized()
        check(combined.flattened, distributed.get_world_size() if is_joined else 1)
        return iterator

    if integration == "accelerate":
        for name in "prepare", "prepare_data_loader":
            wrap((framework.Accelerator, name, checking("num_processes")))
    elif integration == "fabric":
        wrap((framework.Fabric, "setup_dataloaders", checking("world_size")))
    elif integration == "lightning":  # its loaders may come from hooks, but all end up in this
        utilities = importlib.import_module(f"{framework.__name__}.utilities")
        wrap((utilities.CombinedLoader, "__iter__", iterate))
