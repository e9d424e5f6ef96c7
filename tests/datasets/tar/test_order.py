"""The order of shards: ours, or numpy's for a run that release 0.1.0 began."""

import json
from pathlib import Path

import numpy as np
import pytest

from asyncloader import DataLoader, TarDataset
from tests.support.shards import numbered_shards, write_shards

STORED = json.loads(Path(__file__).with_name("states_0_1.json").read_text())
STREAMS = {
    "shards": lambda shards: shards,
    "share": lambda shards: shards.shard(1, 2),
    "chain": lambda shards: shards + shards.filter(bool),
}


@pytest.fixture
def paths(tmp_path):
    return write_shards(tmp_path, numbered_shards([3, 4, 2, 5, 3, 4]))


def epoch(loader):
    return [batch.tolist() for batch in loader]


def test_the_order_is_fixed_and_owes_nothing_to_numpys_generators(paths, monkeypatch):
    monkeypatch.delattr(np.random, "default_rng")
    shards = TarDataset(paths, fields="__url__", shuffle_buffer=0, open_shards=1)
    loader = DataLoader(shards, None, seed=5)
    orders = ["".join(dict.fromkeys(Path(url).stem for url in loader)) for _ in range(2)]
    assert orders == ["014325", "251304"]


@pytest.mark.parametrize("name", STREAMS)
def test_a_stored_state_keeps_its_order_in_later_epochs_and_states(paths, name):
    def resumed(state):
        shards = TarDataset(paths, fields="cls", shuffle_buffer=3, open_shards=2)
        loader = DataLoader(STREAMS[name](shards), 4)
        loader.load_state_dict(json.loads(json.dumps(state)))
        return loader

    stored = STORED[name]
    loader = resumed(stored["state"])
    assert epoch(loader) == stored["rest"]
    for state in (stored["between"], loader.state_dict()):
        later = resumed(state)
        first = next(iter(later)).tolist()
        later = resumed(later.state_dict())
        assert [[first, *epoch(later)], epoch(later)] == stored["later"]
