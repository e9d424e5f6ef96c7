"""Hugging Face's Trainer, for a loader that a subclass returns without preparing it.

Like torch's loader, such a one is not shared among the ranks. It does need to give tensors.
"""

from collections.abc import Callable
from typing import Any

from asyncloader.frameworks.counter import FrameworkCounter
from asyncloader.frameworks.handover import hand_over, is_loader
from asyncloader.frameworks.wrapping import wrap

_METHODS = frozenset({"get_eval_dataloader", "get_test_dataloader", "get_train_dataloader"})
_WRAPPED = "_asyncloader_wrapped"


def install(module: Any) -> None:
    wrap((module.Trainer, "__init__", _init))


def _init(original: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> None:
    kind = type(trainer)
    for name in _METHODS:
        method = getattr(kind, name)
        if not (method.__module__ == "transformers.trainer" or hasattr(method, _WRAPPED)):
            wrap((kind, name, _get_loader))
            setattr(getattr(kind, name), _WRAPPED, True)
    original(trainer, *args, **kwargs)


def _get_loader(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    loader = original(*args, **kwargs)
    return hand_over(loader, FrameworkCounter)[0] if is_loader(loader) else loader
