"""Our datasets inside torch's loader and inside plain datasets; tensors inside a collate_fn."""

import asyncio
import pickle

import numpy as np
import pytest

import asyncloader
from asyncloader import (
    CsvImageDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    TarDataset,
    TensorDataset,
    default_collate,
    pad_collate,
)
from tests.support import sample_folder
from tests.support.loading import Noisy, Numbers, SyncNumbers, flat, plain, run_program
from tests.support.server import Server, serve
from tests.support.shards import numbered_shards, write_shards

needs_torch = pytest.mark.full


@pytest.fixture
def data():
    import torch

    return torch.utils.data


class Meeting(Dataset):
    """No read ends until four have begun."""

    def __init__(self):
        self.barrier = asyncio.Barrier(4)

    def __len__(self):
        return 8

    async def __getitem__(self, index):
        await self.barrier.wait()
        return index


class Doubled:
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return 2 * self.inner[index]


class Forwarding(Doubled):
    def __getattr__(self, name):
        return getattr(self.inner, name)


class ForwardingThroughAHelper(Doubled):
    def __getattr__(self, name):
        return self.look_up(name)

    def look_up(self, name):
        return getattr(self.inner, name)


@needs_torch
def test_the_reads_of_a_batch_overlap(data):
    for dataset in Meeting(), Meeting().blocking(), data.Subset(Meeting(), range(8)):
        assert flat(map(plain, data.DataLoader(dataset, 4))) == [*range(8)]


@needs_torch
def test_the_requests_of_a_built_in_dataset_overlap(data, tmp_path):
    sample_folder.fill(tmp_path)
    barrier = asyncio.Barrier(2)

    async def meet(exchange):
        await barrier.wait()
        await serve(exchange)

    with Server(tmp_path) as server:
        crop = asyncloader.transforms.CenterCrop(8)
        dataset = CsvImageDataset(tmp_path / "val.csv", f"{server.url}/images", crop)
        expected = plain(next(iter(DataLoader(dataset, 2))))
        for name in "22.jpg", "23.jpg":
            server.script(f"images/{name}", meet)
        assert [tuple(plain(batch)) for batch in data.DataLoader(dataset, 2)] == [expected]


@needs_torch
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total)")
@pytest.mark.parametrize("workers", [0, 2])
def test_every_kind_of_dataset_gives_each_sample_once(data, tmp_path, workers):
    class Counting(IterableDataset):
        async def __aiter__(self):
            for number in range(9):
                yield number

    class WrittenForTorch(data.IterableDataset):
        def __iter__(self):
            worker = data.get_worker_info()
            return iter(range(worker.id, 9, worker.num_workers) if worker else range(9))

    shards = write_shards(tmp_path, numbered_shards([4, 3, 2]))
    for dataset in [
        Numbers(9),
        SyncNumbers(9),
        TensorDataset(np.arange(9)).map(sum),
        Numbers(4) + Numbers(5).map(lambda number: number + 4),
        data.ConcatDataset([Numbers(9).blocking()]),
        Counting(),
        Counting().shuffle(4).filter(lambda _: True),
        IterableDataset.from_iterable(WrittenForTorch()).map(int),
        IterableDataset.from_iterable(range(4)) + IterableDataset.from_iterable(range(4, 9)),
        TarDataset(shards, fields="cls"),
    ]:
        context = "fork" if workers else None
        loader = data.DataLoader(dataset, 2, num_workers=workers, multiprocessing_context=context)
        assert sorted(flat(map(plain, loader))) == [*range(9)], dataset


@needs_torch
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total)")
def test_a_stream_inside_one_sample_is_not_shared_among_workers(data):
    class Totals(SyncNumbers):
        def __getitem__(self, index):
            return sum(IterableDataset.from_iterable(range(5)).blocking())

    loader = data.DataLoader(Totals(2), num_workers=2, multiprocessing_context="fork")
    assert plain(list(loader)) == [[10], [10]]


@needs_torch
def test_draws_follow_torchs_seed_and_differ_between_batches(data):
    import torch

    def draws(dataset, seed):
        torch.manual_seed(seed)
        return flat(plain(drawn) for _, drawn in data.DataLoader(dataset, 2))

    for dataset in Noisy(6), data.ConcatDataset([Noisy(6).blocking()]):
        assert draws(dataset, 0) == draws(dataset, 0)
        assert len({*draws(dataset, 0), *draws(dataset, 1)}) == 12


@needs_torch
def test_an_error_keeps_its_type_and_names_the_sample(data):
    with pytest.raises(KeyError, match="while loading index 3"):
        list(data.DataLoader(Numbers(4, bad=[3]), 2))


@needs_torch
@pytest.mark.parametrize("wrapper", [Doubled, Forwarding, ForwardingThroughAHelper])
def test_torch_never_goes_round_a_wrapper(data, wrapper):
    assert plain(list(data.DataLoader(wrapper(Numbers(3).blocking()), 3))) == [[0, 2, 4]]


@pytest.mark.parametrize("wrapper", [Doubled, Forwarding, ForwardingThroughAHelper])
@pytest.mark.parametrize("options", [{}, {"concurrency": 3}])
async def test_a_plain_wrapper_works_in_our_loader(wrapper, options):
    loader = DataLoader(wrapper(Numbers(3).blocking()), 3, **options)
    assert plain([batch async for batch in loader]) == plain(list(loader)) == [[0, 2, 4]]


def test_a_blocking_dataset_is_a_plain_sequence_that_keeps_the_fast_path():
    rows = pickle.loads(pickle.dumps(TensorDataset(np.arange(3)).blocking()))
    assert plain([len(rows), rows[-1], list(rows)]) == [3, (2,), [(0,), (1,), (2,)]]
    assert repr(rows) == f"{rows.dataset!r}.blocking()"
    assert flat(map(plain, DataLoader(Meeting().blocking(), 4))) == [*range(8)]


def test_a_streams_samples_may_come_from_a_later_base_class():
    class Three:
        def __iter__(self):
            return iter(range(3))

    class Stream(IterableDataset, Three):
        pass

    assert list(Stream()) == flat(map(plain, DataLoader(Stream(), 2))) == [0, 1, 2]
    assert list(Stream().map(str).blocking()) == ["0", "1", "2"]


@needs_torch
def test_a_stream_is_torchs_when_torch_is_imported_later():
    done = run_program(
        """
        from asyncloader import IterableDataset
        import torch
        print(*torch.utils.data.DataLoader(IterableDataset.from_iterable(range(3)), 3))
        """
    )
    assert done.stdout == "tensor([0, 1, 2])\n", done.stderr


def kinds_seen(samples):
    return [type(field).__name__ for field in (*default_collate(samples), *pad_collate(samples)[0])]


async def kinds_seen_later(samples):
    await asyncio.sleep(0)
    return kinds_seen(samples)


@needs_torch
@pytest.mark.parametrize("collate", [kinds_seen, kinds_seen_later])
@pytest.mark.parametrize(("output", "kind"), [("torch", "Tensor"), (None, "ndarray")])
def test_a_collate_fn_gets_the_loaders_kind_from_ours(collate, output, kind):
    samples = [(np.ones(2), 1)] * 2
    for dataset in samples, TensorDataset(np.ones((2, 2)), np.arange(2)):
        assert list(DataLoader(dataset, 2, collate_fn=collate, output=output)) == [[kind] * 4]
    assert kinds_seen(samples) == ["ndarray"] * 4
