"""Releases of the frameworks that lack a private name which we wrap or import."""

import inspect
import sys
import warnings

import accelerate
import lightning
import pytest
from lightning.pytorch.trainer.connectors import data_connector
from lightning.pytorch.utilities import CombinedLoader
from torch.utils import data as torchs

from asyncloader import DataLoader, frameworks
from tests.frameworks.launched.with_lightning import fit
from tests.support.ranks import RANK, RANKS, samples_of_all_ranks

# The framework, the methods to take our wrappers off, and a program that goes through a loader.
CASES = {
    "accelerate": (
        accelerate,
        [(accelerate.Accelerator, "prepare"), (accelerate.Accelerator, "prepare_data_loader")],
        lambda loader: [b.tolist() for b in accelerate.Accelerator(cpu=True).prepare(loader)],
    ),
    "fabric": (lightning.fabric, [(lightning.Fabric, "setup_dataloaders")], None),
    "lightning": (
        lightning.pytorch,
        [(data_connector._DataConnector, "_prepare_dataloader"), (CombinedLoader, "__iter__")],
        lambda loader: fit(loader, max_epochs=1).trained,
    ),
}


def import_as_unknown(name, monkeypatch):
    framework, methods, _ = CASES[name]
    for owner, method in methods:
        monkeypatch.setattr(owner, method, inspect.unwrap(getattr(owner, method)))
    with monkeypatch.context() as missing, warnings.catch_warnings(action="error"):
        if name == "lightning":  # the last one to be wrapped
            missing.delattr(framework.loops._FitLoop, "_load_combined_loader_states")
        else:
            missing.setitem(sys.modules, f"asyncloader.frameworks.{name}", None)
        frameworks._install(name, framework)


@pytest.mark.parametrize("name", ["accelerate", "lightning"])
def test_only_a_loader_that_every_rank_would_go_through_is_refused(name, monkeypatch):
    import_as_unknown(name, monkeypatch)
    run, rows = CASES[name][2], range(4)
    sharded = DataLoader(rows, sampler=torchs.DistributedSampler(rows, RANKS, RANK), output="torch")
    whole = DataLoader(rows, output="torch")
    for loader in [torchs.DataLoader(rows), sharded, *[whole] * (RANKS == 1)]:
        assert samples_of_all_ranks(run(loader)) == [*rows]
    if RANKS > 1:
        with pytest.raises(RuntimeError, match=f"version of {name}.* same samples"):
            run(whole)


@pytest.mark.skipif(RANKS == 1, reason="needs two ranks")
def test_fabric_refuses_it_too(monkeypatch):
    import_as_unknown("fabric", monkeypatch)
    (fabric := lightning.Fabric(accelerator="cpu", devices=RANKS)).launch()
    with pytest.raises(RuntimeError, match="same samples"):
        fabric.setup_dataloaders(DataLoader(range(4)))
