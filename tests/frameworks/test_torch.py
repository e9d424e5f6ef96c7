"""Against the real torch."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asyncloader
from asyncloader import DataLoader, Sampler, TensorDataset, pad_collate, pad_sequence
from asyncloader.collate.nesting import leaves
from tests.support.loading import Numbers, collect, flat, plain

pytestmark = pytest.mark.full

Pair = collections.namedtuple("Pair", "left right")


def sample_makers(torch):
    def array(dtype, shape):
        return lambda i: np.full(shape, i, dtype)

    dtypes = st.sampled_from(["u1", "i4", "i8", "f2", "f4", "f8", "?"])
    arrays = st.builds(array, dtypes, st.lists(st.integers(0, 3), max_size=2))
    leaf = st.one_of(
        st.sampled_from([int, float, bool, str, np.float32, np.int16]),
        arrays,
        arrays.map(lambda make: lambda i: torch.from_numpy(make(i))),
    )

    def nest(inner):
        members = st.lists(inner, min_size=1, max_size=3)
        return st.one_of(
            members.map(lambda makers: lambda i: tuple(make(i) for make in makers)),
            members.map(lambda makers: lambda i: [make(i) for make in makers]),
            members.map(lambda makers: lambda i: {f"k{n}": m(i) for n, m in enumerate(makers)}),
            st.tuples(inner, inner).map(lambda two: lambda i: Pair(two[0](i), two[1](i))),
        )

    return st.recursive(leaf, nest, max_leaves=6)


def described(batch):
    """Values, shapes, dtypes and nesting. Torch makes lists of tuples, so those count as one."""
    if hasattr(batch, "dtype"):
        return type(batch), batch.dtype, batch.shape, batch.tolist()
    if isinstance(batch, dict):
        return {key: described(member) for key, member in batch.items()}
    if isinstance(batch, tuple | list):
        return [isinstance(batch, Pair), *map(described, batch)]
    return batch


OPTIONS = st.one_of(
    st.fixed_dictionaries({"batch_size": st.integers(1, 5), "drop_last": st.booleans()}),
    st.fixed_dictionaries(
        {"batch_size": st.none() | st.integers(1, 5), "sampler": st.lists(st.integers(0, 6))}
    ),
    st.fixed_dictionaries({"batch_sampler": st.lists(st.lists(st.integers(0, 6), min_size=1))}),
)


@given(data=st.data(), options=OPTIONS)
def test_both_loaders_give_the_same(torch, data, options):
    make = data.draw(sample_makers(torch))

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 7

        def __getitem__(self, index):
            return make(index)

    theirs = torch.utils.data.DataLoader(Samples(), **options)
    ours = DataLoader(Samples(), **options, output="torch")
    assert len(ours) == len(theirs)
    assert list(map(described, ours)) == list(map(described, theirs))


async def test_torch_datasets_samplers_and_collate_fns_run_unchanged(torch):
    data = torch.utils.data

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

    def sampler():
        return data.RandomSampler(range(9), generator=torch.Generator().manual_seed(0))

    arrays = data.TensorDataset(torch.arange(9), torch.ones(9, 2))
    for dataset, options in [
        (arrays, lambda: {"batch_size": 4, "sampler": sampler()}),
        (arrays + arrays, lambda: {"batch_sampler": data.BatchSampler(sampler(), 4, False)}),
        (data.Subset(arrays, [4, 2]), lambda: {"collate_fn": data.default_collate}),
        (arrays, lambda: {"sampler": data.DistributedSampler(arrays, 2, 1)}),
        (Stream(), lambda: {"batch_size": 2}),
    ]:
        ours = [described(b) async for b in DataLoader(dataset, **options(), output="torch")]
        assert ours == list(map(described, data.DataLoader(dataset, **options())))


async def test_torchs_random_split_takes_our_async_datasets(torch):
    parts = torch.utils.data.random_split(Numbers(6), [4, 2])
    assert sorted(flat([flat(await collect(DataLoader(part, 3))) for part in parts])) == [*range(6)]


def test_torch_generators_and_manual_seed_fix_the_order(torch):
    def order(seed, own):
        generator = torch.Generator().manual_seed(seed) if own else torch.manual_seed(seed) and None
        return next(iter(DataLoader(range(40), 40, shuffle=True, generator=generator))).tolist()

    for own in True, False:
        assert order(1, own) == order(1, own) != order(2, own)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("width", [2, 1 << 19])
def test_tensors_stay_tensors_and_labels_follow(torch, dtype, width):
    rows = torch.arange(4).to(getattr(torch, dtype))[:, None].repeat(1, width)
    for dataset in TensorDataset(rows, np.arange(4)), list(zip(rows, range(4), strict=True)):
        values, labels = next(iter(DataLoader(dataset, 4)))
        assert values.dtype == rows.dtype
        assert values.equal(rows)
        assert labels.equal(torch.arange(4))


def test_mixed_tensor_dtypes_are_exact_or_refused(torch):
    assert asyncloader.default_collate([torch.tensor(1), torch.tensor(0.5)]).tolist() == [1, 0.5]
    assert asyncloader.default_collate([2, torch.tensor(3)]).equal(torch.tensor([2, 3]))
    with pytest.raises(ValueError, match="cannot hold"):
        asyncloader.default_collate([torch.tensor(2**24 + 1), torch.tensor(0.5)])


def test_padding_matches_torch(torch):
    sequences = [torch.rand(length, 2, requires_grad=True) for length in (2, 0, 3)]
    for arguments in (), (True, -1.5), (False, 2, "left"):
        expected = torch.nn.utils.rnn.pad_sequence(sequences, *arguments)
        assert pad_sequence(sequences, *arguments).equal(expected)
    assert all(map(torch.is_tensor, leaves(pad_collate([(s, 1) for s in sequences]))))


def test_output_converts_without_a_copy(torch):
    array = np.arange(3)
    tensor = next(iter(DataLoader([array], None, output="torch")))
    assert tensor.data_ptr() == array.ctypes.data
    assert np.shares_memory(next(iter(DataLoader([tensor], None, output="numpy"))), array)
    assert next(iter(DataLoader([array[::-1]], None, output="torch"))).tolist() == [2, 1, 0]


class TestTutorialHabits:
    async def test_peeking(self):
        loader = DataLoader(Numbers(9), 2)
        assert next(iter(loader)).tolist() == (await anext(aiter(loader))).tolist() == [0, 1]

    async def test_enumerate(self):
        loader = DataLoader(Numbers(3), 2)
        counted = [(step, batch.tolist()) async for step, batch in loader.enumerate(1)]
        assert counted == [(step, batch.tolist()) for step, batch in enumerate(loader, 1)]
        assert counted == [(1, [0, 1]), (2, [2])]

    async def test_options_as_keywords(self):
        options = {"batch_size": 2, "shuffle": False, "num_workers": 0, "pin_memory": False}
        loader = DataLoader(dataset=Numbers(3), **options)
        assert await collect(loader) == [[0, 1], [2]]
        assert (len(loader.dataset), loader.batch_size, len(loader.sampler)) == (3, 2, 3)

    async def test_a_static_or_identity_collate_fn(self):
        class WithCollate(Numbers):
            @staticmethod
            def collate(samples):
                return sum(samples)

        assert await collect(DataLoader(Numbers(4), 2, collate_fn=WithCollate.collate)) == [1, 5]
        as_is = DataLoader(TensorDataset(np.arange(2)), 2, collate_fn=lambda samples: samples)
        assert await collect(as_is) == [[(0,), (1,)]]

    def test_a_string_beside_an_array(self):
        batch = next(iter(DataLoader([("a", np.ones(1)), ("b", np.zeros(1))], 2)))
        assert plain(batch) == (["a", "b"], [[1], [0]])

    async def test_a_sampler_subclass_and_a_dataset_without_a_length(self):
        class Squares:
            def __getitem__(self, index):
                return index**2

        class Reversed(Sampler):
            def __init__(self, data_source):
                super().__init__(data_source)
                self.data_source = data_source

            def __iter__(self):
                return reversed(self.data_source)

        assert await collect(DataLoader(Squares(), 3, sampler=Reversed(range(3)))) == [[4, 1, 0]]
        with pytest.raises(TypeError, match="no __len__, so it needs a sampler"):
            DataLoader(Squares())
