"""Accelerate's `gather_for_metrics`, for a loader that a `DistributedSampler` has shared out.

Accelerate cuts repeated samples off the end of what it has gathered. This sampler's repeats end
several ranks' last batches, and without padding the ranks' batches differ in length.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from accelerate.utils import concatenate, gather_object, recursively_apply, send_to_device

from asyncloader.frameworks.handover import Order
from asyncloader.frameworks.prepared import OwnShard
from asyncloader.loader.data_loader import DataLoader
from asyncloader.samplers.distributed import DistributedSampler
from asyncloader.samplers.stock import is_torchs


def gather_for_metrics(
    original: Callable[..., Any], accelerator: Any, input_data: Any, use_gather_object: bool = False
) -> Any:
    active = accelerator.gradient_state.active_dataloader
    if type(active) is not OwnShard or not _may_differ(active, accelerator.num_processes):
        return original(accelerator, input_data, use_gather_object)
    kept = _rows_without_repeat(active._loader) if active.end_of_dataloader else slice(None)
    if use_gather_object or not _are_tensors(input_data):
        return gather_object(list(input_data)[kept])

    def trimmed(rows: Any) -> Any:
        return (rows if rows.ndim else rows[None])[kept].detach().cpu()

    own = recursively_apply(trimmed, input_data)
    return send_to_device(concatenate(gather_object([own])), accelerator.device)


def _may_differ(active: OwnShard, ranks: int) -> bool:
    """Whether the ranks' present batches may hold different numbers of new samples."""
    sampler, batch_size, drop_last, _ = Order.of(active._loader)
    if not (type(sampler) is DistributedSampler or is_torchs(sampler, "DistributedSampler")):
        return False
    if batch_size is None or drop_last or sampler.drop_last or sampler.num_replicas != ranks:
        return False
    is_padded = getattr(sampler, "pad", True)
    return bool(len(sampler.dataset) % ranks) and (active.end_of_dataloader or not is_padded)


def _rows_without_repeat(loader: DataLoader) -> slice:
    """Of this rank's last batch. A rank has at most one repeat, which is its last sample."""
    sampler, batch_size, _, _ = Order.of(loader)
    assert batch_size
    new = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))
    given = max(len(sampler), len(loader))  # ours also repeats one so that no batch is empty
    return slice(new % batch_size if given > new else None)


def _are_tensors(data: Any) -> bool:
    with contextlib.suppress(TypeError):
        recursively_apply(lambda tensor: tensor, data, error_on_other_type=True)
        return True
    return False
