"""Lightning's Fabric."""

from collections.abc import Callable
from typing import Any

from asyncloader.datasets.streams.plan import is_stream
from asyncloader.frameworks.counter import FrameworkCounter, with_all_ranks
from asyncloader.frameworks.dealing import dealt
from asyncloader.frameworks.handover import hand_over, is_loader, is_sharded
from asyncloader.frameworks.wrapping import wrap
from asyncloader.loader.data_loader import DataLoader


def install(module: Any) -> None:
    wrap(
        (module.Fabric, "setup_dataloaders", _setup_dataloaders),
        (module.Fabric, "save", _save),
    )


def _setup_dataloaders(
    original: Callable[..., Any], fabric: Any, *loaders: Any, **options: bool
) -> Any:
    if not any(map(is_loader, loaders)):
        return original(fabric, *loaders, **options)

    def set_up(loader: Any) -> Any:
        return original(fabric, loader, **options)

    ready = [_set_up(fabric, set_up, one) if is_loader(one) else set_up(one) for one in loaders]
    return ready[0] if len(ready) == 1 else ready


def _set_up(fabric: Any, set_up: Callable[[Any], Any], loader: DataLoader) -> DataLoader:
    """Fabric's own wrapper is left out: it has no state, and would undo a loaded one's epoch."""
    import torch.utils.data

    keeps_order = is_stream(loader.dataset) or is_sharded(loader)
    order = None if keeps_order else dealt(loader, set_up)
    device = set_up(torch.utils.data.DataLoader([])).device  # type: ignore[arg-type]
    copy, counter = hand_over(
        loader,
        FrameworkCounter,
        order,
        device=None if device is None or device.type == "cpu" else device,
        broadcast=fabric.broadcast if order else None,
    )
    counter.join_ranks(fabric.global_rank, fabric.world_size)
    vars(copy).setdefault("device", device)
    return copy


def _save(
    original: Callable[..., Any], fabric: Any, path: Any, state: Any, *args: Any, **kwargs: Any
) -> Any:
    if fabric.world_size > 1 and any(map(is_loader, state.values())):
        state = {
            key: with_all_ranks(value.state_dict(), fabric.world_size)
            if is_loader(value)
            else value
            for key, value in state.items()
        }
    return original(fabric, path, state, *args, **kwargs)
