"""Our transforms beside torchvision's, and torchvision's inside our pipeline."""

import functools
from itertools import permutations

import numpy as np
import pytest
from PIL import Image

from asyncloader import transforms as T
from tests.support.draws import as_sample
from tests.support.images import encoded, mean_error, opened, picture
from tests.support.pipelines import WholePipeline as ImagePipeline

pytestmark = pytest.mark.full

IMAGE = picture(121, 162)
JPEG = encoded(IMAGE)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def loaded(transform, data=JPEG):
    return ImagePipeline(transform, fused=False).from_bytes(data)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("name", "arguments", "tolerance"),
    [
        ("Resize", (50,), 0.3),
        ("Resize", ([200],), 0.3),
        ("Resize", ((33, 90), Image.Resampling.BICUBIC), 0.3),
        ("Resize", ((33, 90), Image.Resampling.NEAREST), 0),
        ("Resize", (50, Image.Resampling.BILINEAR, 60), 0.3),
        ("Resize", (None, Image.Resampling.BILINEAR, 60), 0.3),
        ("CenterCrop", (50,), 0),
        ("CenterCrop", ((51, 163),), 0),
        ("CenterCrop", ((200, 31),), 0),
        ("RandomCrop", ((127, 170), (1, 2, 7, 4), False, 9), 0),
        ("RandomCrop", ((125, 168), (3, 2), False, 0, "edge"), 0),
        ("RandomCrop", ((129, 170), 4, False, 0, "reflect"), 0),
        ("RandomCrop", ((129, 170), 4, False, 0, "symmetric"), 0),
        ("RandomResizedCrop", (40, (1, 1), (3, 3)), 0.3),
        ("RandomResizedCrop", (40, (1, 1), (0.5, 0.5)), 0.3),
        ("RandomHorizontalFlip", (1,), 0),
        ("RandomVerticalFlip", (1,), 0),
        ("ColorJitter", ((1.4, 1.4),), 0.1),
        ("ColorJitter", (0, (0.6, 0.6)), 0.1),
        ("ColorJitter", (0, 0, (1.7, 1.7)), 0.1),
        ("ColorJitter", (0, 0, 0, (0.2, 0.2)), 0.1),
        ("ColorJitter", (0, 0, 0, (-0.07, -0.07)), 0.1),
        ("ToTensor", (), 0),
    ],
)
def test_the_same_arguments_give_the_same_picture(v2, v1, name, arguments, tolerance, mode):
    image = Image.fromarray(IMAGE).convert(mode)
    theirs = getattr(v2 if None in arguments else v1, name)(*arguments)
    assert mean_error(getattr(T, name)(*arguments)(image), theirs(image)) <= tolerance


def test_all_four_colour_changes_together(v1):
    amounts = {"brightness": 1.3, "contrast": 0.7, "saturation": 1.4, "hue": 0.1}
    jitter = T.ColorJitter(**{name: (amount, amount) for name, amount in amounts.items()})
    changes = [v1.ColorJitter(**{name: (amount, amount)}) for name, amount in amounts.items()]
    orders = [v1.Compose(order)(Image.fromarray(IMAGE)) for order in permutations(changes)]
    for position in range(6):
        with as_sample(position):
            result = jitter(IMAGE)
        assert min(mean_error(result, expected) for expected in orders) < 0.2


def test_random_parts_are_spread_as_torchvisions(v1, torch):
    from scipy.stats import ks_2samp

    torch.manual_seed(0)
    crop, image = T.RandomResizedCrop(8), Image.new("L", (500, 300))
    theirs = [v1.RandomResizedCrop.get_params(image, crop.scale, crop.ratio) for _ in range(3000)]
    rng = np.random.default_rng(0)
    ours = [crop.draw((300, 500), rng) for _ in range(3000)]
    assert ks_2samp(ours, theirs).pvalue.min() > 0.001


@pytest.mark.parametrize("size", [32, 64, 128, 224])
def test_a_large_jpeg_is_within_a_grey_level(v1, size):
    data = encoded(picture(900, 1203), quality=90)
    ours, theirs = (
        m.Compose([m.Resize(size), m.CenterCrop(size), m.ToTensor(), m.Normalize(MEAN, STD)])
        for m in (T, v1)
    )
    assert mean_error(loaded(ours, data), theirs(opened(data))) * max(STD) * 255 < 1


def test_chains_for_pillow_images_run_unchanged(v1, v2, torch):
    from torchvision.models import ResNet18_Weights

    for chain in (
        v1.Compose([lambda image: image.rotate(5), v1.RandomResizedCrop(32), v1.ToTensor()]),
        v1.Compose([v1.RandAugment(), v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)]),
        v2.Compose([v2.RandomResizedCrop(32), v2.ToImage(), v2.ToDtype(torch.float32, True)]),
        v2.Compose([v2.ToImage(), v2.RandomResizedCrop(32), v2.ToDtype(torch.float32, True)]),
        v1.functional.to_tensor,
        ResNet18_Weights.DEFAULT.transforms(),
    ):
        torch.manual_seed(0)
        expected = chain(opened(JPEG))
        torch.manual_seed(0)
        assert torch.equal(loaded(chain), expected)


def test_chains_for_tensors_run_unchanged(v1, v2, torch):
    for chain in (
        v2.Compose([v2.Resize(32), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)]),
        v1.Compose([v1.ToPILImage(), v1.Resize(32), v1.ToTensor()]),
        torch.nn.Sequential(v1.CenterCrop(32), v1.ConvertImageDtype(torch.float32)),
    ):
        assert torch.equal(loaded(chain), chain(v1.PILToTensor()(opened(JPEG))))


def test_a_pillow_result_comes_back_as_an_array(v1, v2):
    for step in (v1.Resize(20), v2.Resize(20), functools.partial(v1.functional.resize, size=20)):
        result = loaded(step)
        assert isinstance(result, np.ndarray)
        assert np.array_equal(result, step(opened(JPEG)))


def test_a_users_wrapper_may_make_several_views(v2):
    class TwoViews:
        def __init__(self, view):
            self.view = view

        def __call__(self, image):
            return self.view(image), self.view(image)

    views = loaded(TwoViews(v2.Compose([v2.RandomResizedCrop(16), v2.ToImage()])))
    assert [view.shape for view in views] == [(3, 16, 16)] * 2


@pytest.mark.parametrize("choice", range(16))
def test_ours_and_theirs_mix_in_any_way(v1, choice):
    steps = [("Resize", 50), ("CenterCrop", 40), ("ToTensor",), ("Normalize", MEAN, STD)]
    mixed = [
        getattr(v1 if choice >> place & 1 else T, name)(*arguments)
        for place, (name, *arguments) in enumerate(steps)
    ]
    theirs = v1.Compose([getattr(v1, name)(*arguments) for name, *arguments in steps])
    assert mean_error(loaded(T.Compose(mixed)), theirs(opened(JPEG))) < 0.01


def test_ours_take_tensors_and_torchvisions_constants(v1, v2, torch):
    resize = T.Resize(30, v1.InterpolationMode.BICUBIC)
    result = loaded(T.Compose([v2.ToImage(), resize, v2.ToDtype(torch.int32)]))
    assert np.array_equal(result.permute(1, 2, 0), loaded(resize))


def test_a_clip_reaches_torchvision_as_a_tensor(v2):
    clip = np.stack([IMAGE, IMAGE[::-1]])
    result = ImagePipeline(v2.RandomHorizontalFlip(1), fused=True).from_array(clip)
    assert np.array_equal(result.permute(0, 2, 3, 1), clip[:, :, ::-1])


def test_torchvision_gets_a_pillow_image_from_users_code(v1, v2):
    # Given an array, v2's transforms would silently do nothing.
    view = v2.Compose([v2.Resize((16, 16)), v2.PILToTensor()])

    class Holder:
        def __init__(self):
            self.view = view

        def apply(self, image):
            return self.view(image)

    def indirect(image):
        return view(image)

    for step in (
        lambda image: next(view(image) for _ in range(2)),
        lambda image: indirect(image[:]),
        lambda image: v2.functional.pil_to_tensor(v2.Resize((16, 16))(image)),
        lambda image, view=view: view(image),
        functools.partial(lambda image, view: view(image), view=view),
        Holder().apply,
        v1.Lambda(indirect),
    ):
        assert np.array_equal(loaded(step), view(opened(JPEG)))


def test_a_users_module_of_steps_that_need_tensors_gets_one(v2, torch):
    class Prepare(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.resize, self.floats = v2.Resize(8), v2.ToDtype(torch.float32, scale=True)

        def forward(self, image):
            return self.floats(self.resize(image))

    expected = Prepare()(v2.PILToTensor()(opened(JPEG)))
    assert mean_error(loaded(Prepare()), expected) < 1 / 255
    assert torch.equal(loaded(T.Compose([Prepare()], image_type="tensor")), expected)


def test_a_users_own_step_may_make_the_tensor(v1, torch):
    def own(image):
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).float()

    for step in (own, v1.Lambda(own), v1.Lambda(lambda image: v1.functional.to_tensor(image))):
        chain = v1.Compose([v1.Resize((8, 9)), step, v1.Normalize(0.5, 0.5)])
        assert torch.equal(loaded(chain), chain(opened(JPEG)))


def test_users_code_that_converts_an_array_gets_one(v1, torch):
    flip = v1.RandomHorizontalFlip(1)
    for step in (
        lambda image: flip(Image.fromarray(image)),
        lambda image: flip(torch.from_numpy(image).permute(2, 0, 1)).permute(1, 2, 0),
        v1.Compose([Image.fromarray, flip]),
        lambda image: image[:, ::-1],
    ):
        assert np.array_equal(loaded(step), flip(opened(JPEG)))


def test_to_tensor_for_pillow_images_refuses_a_clip(v1):
    with pytest.raises(TypeError, match="cannot take a clip"):
        ImagePipeline(v1.ToTensor(), fused=True).from_array(IMAGE[None])
