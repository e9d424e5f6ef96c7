"""Values on their way to another process: pickled, with their large arrays kept apart."""

import contextlib
import functools
import inspect
import io
import marshal
import mmap
import os
import pickle
import random
import sys
import types
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from asyncloader.collate.tensors import as_tensor, is_tensor
from asyncloader.runtime.torch import imported_torch

LARGE = 1 << 15
"""Smaller buffers cost less inside the pickle than beside it."""

_NEVER_DRAW = {
    "asyncloader",
    "builtins",
    "cloudpickle",
    "collections",
    "functools",
    "marshal",
    "numpy",
    "operator",
    "pathlib",
    "pyarrow",
    "types",
    "typing",
}

_SLOW_LIBRARIES = ("torch", "torchvision")

_CachedFunction = type(functools.cache(len))

# Sending a class from a script or notebook back by value would overwrite the original's methods,
# so a worker names it by its address in the parent.
_sent_classes: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
_parent_ids: "weakref.WeakKeyDictionary[type, int]" = weakref.WeakKeyDictionary()


class Packed(NamedTuple):
    pickled: Any
    buffers: Sequence[Any]


class Contents(NamedTuple):
    """What pickling found out about a dataset's code."""

    may_draw: bool
    """Some of it may draw from a global generator."""
    slow_libraries: tuple[str, ...]
    """Those that it is likely to import, of the ones that take seconds."""


def pack_request(value: Any) -> Packed:
    return _ToWorker(is_dataset=False).pack(value)


def pack_dataset(value: Any) -> tuple[Packed, Contents]:
    pickler = _ToWorker(is_dataset=True)
    packed = pickler.pack(value)
    return packed, Contents(pickler.may_draw, _slow_libraries(pickler.modules))


def unpack_request(packed: Packed) -> Any:
    value, classes = pickle.loads(packed.pickled, buffers=packed.buffers)
    _parent_ids.update((kind, address) for address, kind in classes.items())
    _sent_classes.update(classes)  # so that a worker can try out a reply on itself
    return value


def pack_reply(value: Any) -> Packed:
    return _Pickler().pack(value)


def unpack_reply(packed: Packed) -> Any:
    return pickle.loads(packed.pickled, buffers=packed.buffers)


def register_classes_for_fork() -> None:
    """Before a fork, which hands over every class without pickling it."""
    found, unvisited = {}, [object]
    while unvisited:
        if id(kind := unvisited.pop()) not in found:
            found[id(kind)] = kind
            unvisited += type.__subclasses__(kind)
    _sent_classes.update(
        (address, kind) for address, kind in found.items() if not _is_importable(kind)
    )


def adopt_forked_classes() -> None:
    """After that fork."""
    for address, kind in _sent_classes.items():
        with contextlib.suppress(TypeError):  # its metaclass makes it unhashable
            _parent_ids[kind] = address


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self._file = io.BytesIO()
        buffers: list[memoryview] = []

        def keep_inside(buffer: pickle.PickleBuffer) -> bool:
            if (view := buffer.raw()).nbytes >= LARGE:
                buffers.append(view)
            return view.nbytes < LARGE

        self._buffers = buffers
        super().__init__(self._file, 5, keep_inside)

    def pack(self, value: Any) -> Packed:
        self.dump(value)
        return Packed(self._file.getvalue(), self._buffers)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            if value.nbytes >= LARGE and not value.flags.forc:  # or numpy would put it inside
                return value.copy().__reduce_ex__(5)
        elif type(value) is getattr(imported_torch(), "Tensor", None):
            return _reduce_tensor(value)
        elif isinstance(value, type) and value in _parent_ids:
            return _parent_class, (_parent_ids[value],)
        return super().reducer_override(value)


class _ToWorker(_Pickler):
    """Also carries the code that a worker cannot import."""

    def __init__(self, is_dataset: bool) -> None:
        super().__init__()
        self.may_draw = False
        self.modules: set[str] = set()
        self._is_dataset = is_dataset
        self._classes: dict[int, type] = {}

    def pack(self, value: Any) -> Packed:
        return super().pack((value, self._classes))  # it is full by the time that it is reached

    def reducer_override(self, value: Any) -> Any:
        if self._is_dataset and (reduced := self._reduce_dataset_part(value)):
            return reduced
        if isinstance(value, type):
            if not _is_importable(value):
                _sent_classes[id(value)] = self._classes[id(value)] = value
            return cloudpickle.Pickler.reducer_override(self, value)
        if type(value) is types.CodeType:  # cloudpickle drops the file name that tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CachedFunction and not _is_importable(value):  # it pickles by name
            return _cached_function, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:  # it holds a lock before Python 3.12
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)

    def _reduce_dataset_part(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return _reduce_mapped(value)
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            module = value.__module__ or ("builtins" if inspect.isbuiltin(value) else "__main__")
            self.may_draw |= module.partition(".")[0] not in _NEVER_DRAW
            _carry_if_unfindable(module)
            if _is_importable(value):  # other code travels with just the names that it uses
                self.modules.add(module)
        elif isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif is_tensor(value):
            self.modules.add("torch")
        for name, generator in _global_generators().items():
            # After `from random import choice`, a copy would repeat itself in every worker.
            if value is generator is not None:
                self.may_draw = True
                return _global_generator, (name,)
        return None


def _slow_libraries(modules: set[str]) -> tuple[str, ...]:
    """Those that the modules belong to, or import at their top. A wrong answer costs only time."""
    found = set(modules)
    for name in modules:
        if name.partition(".")[0] not in _NEVER_DRAW:
            for value in list(getattr(sys.modules.get(name), "__dict__", {}).values()):
                if issubclass(type(value), types.ModuleType):
                    found.add(str(vars(value).get("__name__")))
                elif issubclass(type(value), type | types.FunctionType):
                    found.add(str(value.__module__))
    packages = {name.partition(".")[0] for name in found}
    return tuple(name for name in _SLOW_LIBRARIES if name in packages)


def _is_importable(value: Any) -> bool:
    name = getattr(value, "__module__", None)
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    by_value = name in cloudpickle.list_registry_pickle_by_value()
    found = getattr(module, "__dict__", {}).get(getattr(value, "__qualname__", None))
    return not by_value and found is value


def _cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _carry_if_unfindable(name: str) -> None:
    """Send the code of a module that was loaded from a path, as a worker cannot import it."""
    if name not in _looked_for and name != "__main__" and name in sys.modules:
        _looked_for.add(name)
        if not any(finder.find_spec(name.partition(".")[0], None) for finder in sys.meta_path):
            cloudpickle.register_pickle_by_value(sys.modules[name])


_looked_for: set[str] = set()


def _parent_class(address: int) -> type:
    return _sent_classes[address]


def _global_generators() -> dict[str, Any]:
    return {
        "random": vars(random)["_inst"],
        "numpy": vars(np.random.mtrand)["_rand"],
        "torch": getattr(imported_torch(), "default_generator", None),
    }


def _global_generator(name: str) -> Any:
    __import__(name)
    return _global_generators()[name]


def _reduce_tensor(tensor: Any) -> Any:
    """torch's own way copies a view's whole storage into the pickle."""
    torch = imported_torch()
    special = tensor.is_quantized or tensor.is_nested or tensor.requires_grad or vars(tensor)
    if special or not tensor.is_cpu or tensor.layout != torch.strided or not tensor.numel():
        return NotImplemented
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))  # channels_last
    dense = tensor.resolve_conj().resolve_neg().permute(order).contiguous()
    data = dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()
    return _tensor, (tensor.dtype, data, tuple(dense.shape), order)


def _tensor(dtype: Any, data: Any, shape: tuple[int, ...], order: list[int]) -> Any:
    return as_tensor(data).view(dtype).view(shape).permute([*map(order.index, sorted(order))])


def _reduce_mapped(array: Any) -> Any:
    """How to map an array again, if it is a view of a `numpy.memmap`: a pickle would copy it."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (type(array) in (np.ndarray, np.memmap) and isinstance(whole, np.memmap)):
        return None
    if not (isinstance(whole.base, mmap.mmap) and whole.filename and whole.mode != "c"):
        return None
    if not (array.size and os.path.exists(whole.filename)):
        return None
    if array is not whole:
        start = array.ctypes.data - whole.ctypes.data
        return np.ndarray, (array.shape, array.dtype, whole, start, array.strides)
    mode, order = "r" if whole.mode == "r" else "r+", "F" if whole.flags.fnc else "C"
    return np.memmap, (whole.filename, whole.dtype, mode, whole.offset, whole.shape, order)
