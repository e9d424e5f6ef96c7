"""Whether another library's object still does what its class was shipped to do."""

import inspect
import sys
from typing import Any

_METHODS = frozenset(
    {"__call__", "forward", "transform", "make_params", "get_params", "_augmentation_space"}
    | {"_transform", "_get_params"}  # the names before torchvision 0.21
    | {"__getitem__", "__getitems__"}
)
_LIBRARIES = ("torch.", "torchvision.", "timm.")
_GUARD = "asyncloader.transforms.torchvision_guard"


def is_unmodified(instance: Any) -> bool:
    """False if the program has replaced a method, on it or on its class, or has added a hook."""
    cls, own = type(instance), vars(instance)
    if any(callable(getattr(cls, name, None)) or _is_table(cls, name) for name in own):
        return False
    if "_forward_hooks" in own:
        module = sys.modules["torch.nn.modules.module"]
        everywhere = module._global_forward_hooks or module._global_forward_pre_hooks
        if everywhere or own["_forward_hooks"] or own["_forward_pre_hooks"]:
            return False
    methods = (inspect.getattr_static(cls, name, None) for name in _METHODS.intersection(dir(cls)))
    return all(is_shipped(getattr(method, "__func__", method)) for method in methods)


def is_shipped(function: Any) -> bool:
    """By where it was written, which `functools.wraps` does not disguise."""
    module = getattr(function, "__globals__", {}).get("__name__", "")
    if module == _GUARD:
        return not hasattr(function, "__wrapped__") or is_shipped(function.__wrapped__)
    return bool(module.startswith(_LIBRARIES))


def _is_table(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), dict)
