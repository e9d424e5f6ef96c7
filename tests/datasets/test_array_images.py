import numpy as np
import pytest

from asyncloader import CIFAR10, DataLoader, default_collate, random_split
from asyncloader import transforms as T
from tests.support.standard_files import cifar_files, write_files

NORMALISE = [T.ToTensor(), T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))]


@pytest.fixture
def dataset(tmp_path):
    write_files(tmp_path, cifar_files(CIFAR10))
    return CIFAR10(tmp_path)


@pytest.mark.parametrize("steps", [[], NORMALISE, [T.Resize(20), T.CenterCrop(16), *NORMALISE]])
@pytest.mark.parametrize("split", [False, True])
async def test_whole_batches_equal_single_samples(dataset, steps, split):
    dataset.transform = T.Compose(steps)
    assert dataset._recipe(fused=True).plan_whole([0]) is not None
    dataset = random_split(dataset, [25, 15], seed=0)[0] if split else dataset
    order = [[5, 0, -1, 5], [24]]
    batches = [batch async for batch in DataLoader(dataset, batch_sampler=order)]
    for batch, indices in zip(batches, order, strict=True):
        expected = default_collate([await dataset[index] for index in indices])
        for field, expected_field in zip(batch, expected, strict=True):
            np.testing.assert_array_equal(field, expected_field, strict=True)


def test_each_sample_has_a_draw_of_its_own(dataset):
    dataset.transform = T.RandomHorizontalFlip()
    images, _ = next(iter(DataLoader(dataset, 40, seed=0)))
    kept = (images == dataset.data).all(axis=(1, 2, 3))
    assert 5 < kept.sum() < 35
    np.testing.assert_array_equal(images[~kept], dataset.data[~kept, :, ::-1])


async def test_nothing_that_is_handed_out_can_change_the_data(dataset):
    def blank(image):
        image[:] = 0
        return image

    before = dataset.data.copy()
    blank((await dataset[0])[0])
    for dataset.transform in (None, blank, T.Compose([T.CenterCrop(32), blank])):
        async for images, _ in DataLoader(dataset, 8):
            blank(images)
    np.testing.assert_array_equal(dataset.data, before)


async def test_transforms_may_be_async(dataset):
    async def corner(image):
        return image[0, 0]

    async def name(label):
        return dataset.classes[label]

    dataset.transform, dataset.target_transform = corner, name
    corners, names = await anext(aiter(DataLoader(dataset, 40)))
    np.testing.assert_array_equal(corners, dataset.data[:, 0, 0])
    assert names == [f"class {label}" for label in dataset.targets]


def test_data_and_targets_may_be_replaced(dataset):
    dataset.data = dataset.data[::4]
    with pytest.raises(ValueError, match="10 images, but targets 40"):
        list(DataLoader(dataset))
    dataset.targets = list(range(10))
    ((images, labels),) = DataLoader(dataset, 16)
    np.testing.assert_array_equal(images, dataset.data)
    assert labels.tolist() == dataset.targets


def test_a_bad_index_fails_alone(dataset):
    loader = DataLoader(dataset, batch_sampler=[[1, 40, 2]], on_error="skip")
    ((images, _),) = loader
    np.testing.assert_array_equal(images, dataset.data[1:3])
    assert [(index, type(error)) for index, error in loader.failures] == [(40, IndexError)]
