"""timm's transforms as steps."""

import numpy as np
import pytest
from PIL import Image

from asyncloader import DataLoader, ImageFolder
from asyncloader import transforms as T
from tests.support.images import encoded, mean_error, picture
from tests.support.standard_files import write_files

pytestmark = pytest.mark.full

IMAGE = picture(60, 80)


@pytest.fixture
def data():
    from timm import data

    return data


@pytest.fixture
def root(tmp_path):
    write_files(tmp_path / "a", {f"{n}.png": encoded(IMAGE, "PNG") for n in range(4)})
    return tmp_path


@pytest.mark.parametrize(
    ("options", "slow"),
    [
        ({"interpolation": "bicubic"}, ()),
        ({"use_prefetcher": True}, ()),
        ({"crop_mode": "border"}, ("ResizeKeepRatio", "CenterCropOrPad")),
    ],
)
def test_an_evaluation_transform_gives_what_it_gives_by_hand(data, root, options, slow):
    transform = data.create_transform(32, mean=(0, 0, 0), std=(1 / 255,) * 3, **options)
    ((images, _),) = loader = DataLoader(ImageFolder(root, transform), batch_size=4)
    expected = transform(Image.fromarray(IMAGE))
    assert images.dtype == expected.dtype
    assert mean_error(images[0], expected) < 1
    assert loader.stats().slow_steps == slow


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("options", "slow"),
    [
        ({"interpolation": "random"}, ()),
        ({"auto_augment": "rand-m9-mstd0.5", "re_prob": 0.5}, ("RandAugment", "RandomErasing")),
    ],
)
def test_a_training_transform_differs_everywhere_and_follows_the_seed(data, root, options, slow):
    dataset = ImageFolder(root, data.create_transform(32, is_training=True, **options))

    def two_epochs(**options):
        with DataLoader(dataset, batch_size=2, seed=1, **options) as loader:
            batches = [images.numpy() for _ in range(2) for images, _ in loader]
        assert loader.stats().slow_steps == slow
        return [image.tobytes() for images in batches for image in images]

    images = two_epochs()
    assert len(set(images)) == 8
    assert images == two_epochs(num_workers=2, multiprocessing_context="fork")


def test_a_step_on_its_own_gets_the_type_that_it_needs(data):
    augment = data.rand_augment_transform("rand-m9", {})
    assert T.Compose([T.Resize((9, 9)), augment])(IMAGE).shape == (9, 9, 3)
    erase = data.random_erasing.RandomErasing(1, device="cpu")
    assert (T.Compose([T.ToTensor(), erase])(np.full_like(IMAGE, 9)) == 0).any()
    assert T.Compose([data.transforms.MaybePILToTensor()])(IMAGE).shape == (3, 60, 80)
