"""`where`, `map`, `with_transform`, and splits that look at the samples' values."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncloader import (
    DataLoader,
    ImageFolder,
    IterableDataset,
    StackDataset,
    Subset,
    TarDataset,
    TensorDataset,
    random_split,
)
from asyncloader import transforms as T
from asyncloader.datasets.standard.array_images import ArrayImageDataset
from asyncloader.datasets.user import recipe_for
from asyncloader.runtime.steps import Where
from tests.support import sample_folder
from tests.support.loading import Numbers, SyncNumbers, plain


class Squares(ArrayImageDataset):
    def _load(self):
        self.classes = ["even", "odd"]
        return np.arange(6, dtype=np.uint8).repeat(12).reshape(6, 2, 2, 3), np.arange(6) % 2


def samples(dataset):
    return [plain(sample) for sample in DataLoader(dataset, None)]


def shape_of(dataset):
    return next(iter(DataLoader(dataset, None)))[0].shape[:2]


@pytest.mark.parametrize(
    "dataset",
    [
        Numbers(6),
        SyncNumbers(6),
        TensorDataset(np.arange(6)),
        Squares("."),
        Subset(range(9), [8, 7, 6, 2, 1, 0]),
        Numbers(2) + Numbers(4),
        StackDataset(a=Numbers(6), b=range(6)),
        Numbers(6).map(str),
    ],
    ids=lambda dataset: type(dataset).__name__,
)
def test_where_and_map_on_every_dataset(dataset):
    async def paired(sample):
        return 0, sample

    expected = samples(dataset)
    odd = dataset.where(np.arange(6) % 2 == 1)
    assert (samples(odd), odd.indices) == (expected[1::2], [1, 3, 5])
    assert samples(odd.where([False, True, True]).map(paired)) == [(0, s) for s in expected[3::2]]
    assert samples(dataset.where(np.zeros(6, bool))) == []


def test_where_takes_only_a_boolean_for_each_sample():
    with pytest.raises(TypeError, match="booleans, not int64"):
        Numbers(2).where([0, 1])
    for mask in ([True], True):
        with pytest.raises(ValueError, match="each of the 2 samples"):
            Numbers(2).where(mask)
    with pytest.raises(TypeError, match="filter"):
        IterableDataset.from_iterable([1]).where([True])


def test_map_only_adds_a_step(tmp_path):
    sample_folder.fill(tmp_path)
    photos = ImageFolder(tmp_path / "photos", T.Compose([T.Resize((4, 4)), T.ToTensor()]))
    mapped = pickle.loads(pickle.dumps(photos.map(list)))
    ((_, _, steps),) = recipe_for(mapped, fused=True).plan([0])
    assert [step.foreign for step in steps] == [False] * (len(steps) - 1) + [True]
    assert {step.where for step in steps} <= {Where.CPU, Where.INLINE}
    assert samples(mapped) == list(map(list, samples(photos)))
    assert (mapped.classes, mapped.targets) == (photos.classes, photos.targets)


def test_with_transform_changes_only_the_copy():
    whole = Squares(".", transform=T.Resize(4))
    part = whole.where(whole.targets == 1)
    for dataset in (whole, part, Subset(part, [0]), part + whole, part.map(tuple)):
        assert (shape_of(dataset.with_transform(T.Resize(8))), shape_of(dataset)) == (
            (8, 8),
            (4, 4),
        )
    assert part.with_transform(None).dataset.data is whole.data
    assert (part.targets.tolist(), (part + part).targets) == ([1] * 3, [1] * 6)
    shards = TarDataset("a.tar", len)
    assert (shards.with_transform(str).transform, shards.transform) == (str, len)


def test_a_transform_that_is_set_on_a_subset_takes_effect_there_alone():
    train, val = random_split(Squares("."), [4, 2], seed=0)
    val.transform, val.target_transform = T.Resize(8), str
    assert (shape_of(train), shape_of(val), train.transform) == ((2, 2), (8, 8), None)
    assert {type(label) for _, label in samples(val)} == {str}


@pytest.mark.parametrize("inner", [Numbers(2), [1, 2], TensorDataset(np.arange(2))])
def test_a_transform_that_could_not_take_effect_raises(inner):
    for dataset in (Subset(inner, [0]), Subset(inner, [0]) + Squares("."), StackDataset(inner)):
        with pytest.raises(TypeError, match="map"):
            dataset.transform = str
        with pytest.raises(TypeError, match="map"):
            dataset.with_transform(str)


def test_a_subclass_of_subset_may_have_a_transform_of_its_own():
    class Transformed(Subset):
        def __init__(self, dataset, indices, transform):
            self.transform = transform
            super().__init__(dataset, indices)

        async def __getitem__(self, index):
            return self.transform(await super().__getitem__(index))

    dataset = Transformed(Numbers(3), [2], str)
    assert (samples(dataset), samples(dataset.with_transform(float))) == (["2"], [2.0])


def test_a_repr_says_what_a_dataset_is():
    part = Squares(".", transform=T.ToTensor()).where([True] * 5 + [False])
    assert (
        repr(part) == "<Subset of 5 samples, dataset=<Squares of 6 samples, transform=ToTensor()>>"
    )
    assert repr(Subset([1, 2], [0])) == "<Subset of 1 samples, dataset=<list>>"


VALUES = st.lists(st.integers(0, 5), min_size=10, max_size=80)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(VALUES, st.integers(0, 99))
def test_strata_have_their_shares_of_parts_of_exact_sizes(values, seed):
    size, names = len(values), np.array(list(map(str, values)), object)
    counts = [size - size // 3 - size // 5, size // 3, size // 5]
    parts = random_split(range(size), counts, seed=seed, stratify=values)
    assert sorted(index for part in parts for index in part.indices) == list(range(size))
    for part, count in zip(parts, counts, strict=True):
        found = np.bincount(np.take(values, part.indices), minlength=6)
        assert len(part) == count
        assert np.abs(found - np.bincount(values, minlength=6) * count / size).max() < 2
    by_name = random_split(range(size), counts, seed=seed, stratify=names)
    assert [part.indices for part in by_name] == [part.indices for part in parts]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(VALUES.filter(lambda values: len(set(values)) > 2), st.integers(0, 99))
def test_a_group_stays_in_one_part_and_no_part_is_empty(groups, seed):
    parts = random_split(groups, [0.8, 0.1, 0.1], seed=seed, groups=groups)
    found = [{groups[index] for index in part.indices} for part in parts]
    assert all(found)
    assert (sum(map(len, found)), sum(map(len, parts))) == (len(set(groups)), len(groups))


def test_groups_and_strata_together():
    patients = np.random.default_rng(0).integers(0, 400, 2000)
    ill, seen = patients % 20 == 0, set()
    for seed in range(3):
        train, val = random_split(ill, [0.8, 0.2], seed=seed, stratify=ill, groups=patients)
        assert set(patients[train.indices]).isdisjoint(patients[val.indices])
        assert len(val) == pytest.approx(400, abs=5)
        assert ill[val.indices].sum() == pytest.approx(ill.sum() / 5, abs=5)
        seen.add(frozenset(val.indices))
    assert len(seen) == 3


def test_a_split_refuses_values_that_do_not_fit():
    with pytest.raises(ValueError, match="stratify takes one value for each of the 4"):
        random_split(range(4), [2, 2], seed=0, stratify=[0, 1])
    with pytest.raises(ValueError, match="1 groups cannot fill 2 parts"):
        random_split(range(4), [2, 2], seed=0, groups=[7] * 4)
