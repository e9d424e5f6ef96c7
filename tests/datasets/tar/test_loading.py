"""TarDataset through the loader."""

import json

import pytest

from asyncloader import DataLoader, TarDataset
from asyncloader import transforms as T
from tests.support.server import Server
from tests.support.shards import collect, numbered_shards, tar_bytes, write_shards

SHARDS = numbered_shards([5, 9, 2, 7])
ALL = list(range(23))


@pytest.fixture
def paths(tmp_path):
    return write_shards(tmp_path, SHARDS)


def augmented(paths, **options):
    transform = T.Compose([T.RandomResizedCrop(8), T.ToTensor()])
    return TarDataset(paths, transform, shuffle_buffer=6, open_shards=2, **options)


async def epoch(loader):
    return [(images.tobytes(), labels.tolist()) async for images, labels in loader]


def labels_of(batches):
    return [label for _, labels in batches for label in labels]


async def test_epochs_are_complete_shuffled_anew_and_fixed_by_the_seed(paths):
    loader = DataLoader(augmented(paths), 4, seed=0)
    first, second = await epoch(loader), await epoch(loader)
    assert sorted(labels_of(first)) == sorted(labels_of(second)) == ALL
    assert labels_of(first) != labels_of(second)
    assert await epoch(DataLoader(augmented(paths), 4, seed=0, concurrency=1)) == first
    assert await epoch(DataLoader(augmented(paths), 4, seed=0, num_workers=2)) == first


@pytest.mark.parametrize("world_size", [1, 3])
async def test_it_resumes_exactly_at_every_cut(paths, world_size):
    def new_loader(seed):
        return DataLoader(augmented(paths).shard(0, world_size), 4, seed=seed)

    loader = new_loader(seed=0)
    batches, states = [], []
    for _ in range(2):
        async for images, labels in loader:
            batches.append((images.tobytes(), labels.tolist()))
            states.append(json.dumps(loader.state_dict()))
    for cut, state in enumerate(states[:-1], 1):
        resumed = new_loader(seed=None)
        resumed.load_state_dict(json.loads(state))
        rest = []
        while len(rest) < len(batches) - cut:
            rest += await epoch(resumed)
        assert rest == batches[cut:]


async def test_a_state_fits_moved_shards_but_not_other_ones(paths, tmp_path_factory):
    loader = DataLoader(augmented(paths), 4, seed=0)
    await anext(aiter(loader))
    moved = DataLoader(augmented(write_shards(tmp_path_factory.mktemp("moved"), SHARDS)), 4)
    moved.load_state_dict(loader.state_dict())
    assert len(labels_of(await epoch(moved))) == len(ALL) - 4
    with pytest.raises(ValueError, match="dataset"):
        DataLoader(augmented(paths[1:]), 4).load_state_dict(loader.state_dict())


async def test_a_bad_sample_is_named_and_can_be_skipped(paths):
    paths[2].write_bytes(tar_bytes([("cat.cls", b"99"), ("cat.jpg", b"not an image")]))
    with pytest.raises(ValueError, match=r"'cat' in .*2\.tar"):
        await collect(DataLoader(TarDataset(paths), 4))
    loader = DataLoader(TarDataset(paths), 4, on_error="skip")
    assert len(labels_of(await epoch(loader))) == len(ALL) - 2
    assert len(loader.failures) == 1


@pytest.mark.parametrize("on_error", ["raise", "skip"])
async def test_a_truncated_shard_is_an_error_whatever_the_policy(paths, on_error):
    paths[1].write_bytes(SHARDS["1.tar"][:12_288])
    with pytest.raises(ValueError, match=r"1\.tar: the archive is truncated"):
        await collect(DataLoader(TarDataset(paths), 4, on_error=on_error))


@pytest.mark.parametrize("num_workers", [0, 1])
async def test_a_cache_spares_the_network_and_changes_no_batch(tmp_path, num_workers):
    with Server(dict(SHARDS)) as server:

        def new_loader(**options):
            dataset = augmented(server.url + "/{0..3}.tar", **options)
            return DataLoader(dataset, 4, seed=0, num_workers=num_workers)

        plain, cached = new_loader(), new_loader(cache=tmp_path)
        assert await epoch(cached) == await epoch(plain)
        second = await epoch(plain)
        server.requests.clear()
        assert await epoch(cached) == second
        assert not server.requests
        assert cached.stats().cache_hits == 4

        server.files["3.tar"] = SHARDS["0.tar"]
        later_run = labels_of(await epoch(new_loader(cache=tmp_path)))
        assert sorted(later_run) == sorted([*range(16), *range(5)])


async def test_ranks_cover_everything_once_although_they_list_the_shards_differently(paths):
    ranks = TarDataset(paths).shard(0, 2), TarDataset(paths[::-1]).shard(1, 2)
    assert sorted([label for rank in ranks async for _, label in rank]) == ALL


async def test_paths_may_start_at_home_and_outlast_a_change_of_folder(paths, monkeypatch):
    monkeypatch.setenv("HOME", str(paths[0].parent))
    monkeypatch.chdir(paths[0].parent)
    dataset = TarDataset(["~/{0,1}.tar", "{2,3}.tar"])
    monkeypatch.chdir("..")
    assert sorted([label async for _, label in dataset]) == ALL


def test_fields_need_an_order(paths):
    with pytest.raises(TypeError, match="fields must be"):
        TarDataset(paths, fields={"jpg", "cls"})
