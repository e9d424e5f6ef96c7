"""Keras 3, on any of its backends."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras.src.trainers import data_adapters
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from asyncloader.frameworks.counter import TrainerCounter
from asyncloader.frameworks.handover import hand_over, is_loader, is_sharded
from asyncloader.frameworks.wrapping import wrap
from asyncloader.loader.data_loader import DataLoader


def install(module: Any) -> None:
    wrap(
        (data_adapters, "get_data_adapter", _get_data_adapter),
        (module.Model, "fit", _fit),
    )


def _get_data_adapter(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    data = given["x"]
    if not (is_loader(data) or isinstance(data, _Adapter)):
        return original(*args, **kwargs)
    for name in "y", "sample_weight", "class_weight":
        if given.get(name) is not None:
            raise ValueError(f"a DataLoader excludes {name}; yield (x, y, sample_weight) samples")
    return _Adapter(data) if is_loader(data) else data


def _fit(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    """Only a callback learns the epoch, which is not 0 after `initial_epoch` or a backup."""
    if not is_loader(args[0] if args else kwargs.get("x")):
        return original(model, *args, **kwargs)
    call = inspect.signature(original).bind(model, *args, **kwargs)
    adapter = call.arguments["x"] = _Adapter(call.arguments["x"])
    callbacks = call.arguments.get("callbacks") or []
    noting = keras.callbacks.LambdaCallback(on_epoch_begin=adapter.note_epoch)
    if isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks.append(noting)
    else:
        call.arguments["callbacks"] = [noting, *keras.tree.flatten(callbacks)]
    return original(*call.args, **call.kwargs)


class _Adapter(DataAdapter):  # type: ignore[misc]
    has_partial_batch = partial_batch_size = None

    def __init__(self, loader: DataLoader) -> None:
        distribution = keras.distribution.distribution()
        shards = getattr(distribution, "num_data_shards", 1)
        wants_share = getattr(distribution, "auto_shard_dataset", False) and shards > 1
        if wants_share and not is_sharded(loader):  # it refuses torch's loader here too
            raise ValueError(
                "Keras cannot share a DataLoader among processes; pass the loader a "
                f"DistributedSampler with num_replicas={shards}, or a stream's shard()"
            )
        arrays = keras.backend.backend() != "torch"
        self._loader, self._counter = hand_over(loader, TrainerCounter, arrays=arrays)
        self._epoch: int | None = None
        self._counter.trainers_epoch = lambda: self._epoch

    def note_epoch(self, epoch: int, logs: object) -> None:
        self._epoch = epoch

    @property
    def num_batches(self) -> int | None:
        with contextlib.suppress(TypeError, NotImplementedError):
            return len(self._loader)
        return None

    @property
    def batch_size(self) -> int | None:
        return self._loader.batch_size

    def get_torch_dataloader(self) -> Any:
        return self._loader

    def get_numpy_iterator(self) -> Iterator[Any]:
        for batch in self._loader:
            yield keras.tree.map_structure(_as_array, batch)

    def get_jax_iterator(self, super_batch: int | None = None) -> Any:
        batches = self.get_numpy_iterator()
        if super_batch:
            return data_adapter_utils.super_batch_iterator(batches, super_batch, stack_fn=np.stack)
        return batches

    def get_tf_dataset(self) -> Any:
        from keras.src.utils.module_utils import tensorflow

        def batches() -> Iterator[Any]:
            return map(keras.tree.lists_to_tuples, self.get_numpy_iterator())

        trial = _Adapter(self._loader).get_numpy_iterator()  # a copy's, to use up no epoch
        first = list(itertools.islice(trial, data_adapter_utils.NUM_BATCHES_FOR_TENSOR_SPEC))
        signature = keras.tree.lists_to_tuples(data_adapter_utils.get_tensor_spec(first))
        return tensorflow.data.Dataset.from_generator(batches, output_signature=signature)


def _as_array(value: Any) -> Any:
    return value.numpy(force=True) if hasattr(value, "numpy") else value
