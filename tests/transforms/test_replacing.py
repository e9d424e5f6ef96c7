"""torchvision's transforms, run as their equals, give what they would have given."""

import functools

import numpy as np
import pytest
from PIL import Image

from asyncloader import transforms as T
from asyncloader.runtime.replacement import replacing_torchvision
from asyncloader.transforms.compose import Chain
from asyncloader.transforms.decoder import Decoding
from asyncloader.transforms.kinds import Kind
from asyncloader.transforms.pipeline import ImagePipeline, SamplePipeline
from tests.support.images import encoded, mean_error, picture

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:The transform `ToTensor")]

IMAGE = picture(61, 82)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NEAREST, BICUBIC = Image.Resampling.NEAREST, Image.Resampling.BICUBIC


@pytest.fixture(params=["v1", "v2"])
def theirs(request):
    return request.getfixturevalue(request.param)


def finished(pipeline, value):
    rest = Chain([])
    rest.stages = pipeline.later
    return rest.run(value)


def run(transform, replace, pixels=IMAGE, **options):
    """The result, and the names of the steps that stayed."""
    with replacing_torchvision(replace) as slow_steps:
        pipeline = ImagePipeline(transform, fused=False, **options)
    return finished(pipeline, pipeline.from_array(pixels.copy())), slow_steps


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype
    assert mean_error(actual, expected) * (255 if actual.dtype.kind == "f" else 1) < 1


def assert_replaced(transform, slow=(), **options):
    actual, slow_steps = run(transform, True, **options)
    assert slow_steps == list(slow)
    assert_alike(actual, run(transform, False, **options)[0])


ON_ANY_TYPE = [
    ("CenterCrop", (40,)),
    ("CenterCrop", ((70, 31),)),
    ("RandomCrop", ((67, 90), (1, 2, 7, 4))),
    ("RandomCrop", ((65, 88), (3, 2), False, 0, "reflect")),
    ("GaussianBlur", ((9, 5), 1.5)),
    ("Pad", ((1, 2, 7, 4),)),
    ("Pad", ((3, 2), 0, "symmetric")),
    ("RandomHorizontalFlip", (1,)),
    ("RandomResizedCrop", (40, (1, 1), (3, 3))),
    ("RandomVerticalFlip", (1,)),
    ("Resize", (30,)),
    ("Resize", ((33, 90), BICUBIC)),
    ("Resize", (30, BICUBIC, 35)),
]
ON_BYTES = [
    ("Grayscale", (1,)),
    ("Grayscale", (3,)),
    ("Pad", (3, 99)),
    ("RandomAutocontrast", (1,)),
    ("RandomEqualize", (1,)),
    ("RandomGrayscale", (1,)),
    ("RandomPosterize", (3, 1)),
    ("RandomSolarize", (140, 1)),
]
ON_PILLOW_IMAGES = [
    ("RandomAdjustSharpness", (2, 1)),
    ("RandomAffine", ((20, 20), (0, 0), (1.2, 1.2), (5, 5, 9, 9), BICUBIC, 50)),
    ("RandomAffine", ((20, 20), None, None, (5, 5), NEAREST, 0, [10, 30])),
    ("RandomRotation", ((30, 30),)),
    ("RandomRotation", ((30, 30), BICUBIC, True, None, 200)),
    ("RandomRotation", ((30, 30), NEAREST, False, [10, 30])),
    ("ColorJitter", ((1.4, 1.4),)),
    ("ColorJitter", (0, 0, 0, (0.2, 0.2))),
    ("RandomCrop", ((67, 90), (1, 2, 7, 4), False, 99)),
    ("Resize", (30, NEAREST)),
    ("Resize", (30, Image.Resampling.LANCZOS)),
    ("Resize", (30, BICUBIC, None, None)),
]


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize(("name", "arguments"), ON_ANY_TYPE + ON_BYTES + ON_PILLOW_IMAGES)
def test_a_transform_of_pillow_images_has_an_equal(theirs, name, arguments, channels):
    assert_replaced(getattr(theirs, name)(*arguments), pixels=IMAGE[..., :channels])


@pytest.mark.parametrize("first", ["PILToTensor", "ToTensor"])
@pytest.mark.parametrize(("name", "arguments"), ON_ANY_TYPE)
def test_a_transform_of_tensors_has_an_equal(theirs, first, name, arguments):
    assert_replaced(theirs.Compose([getattr(theirs, first)(), getattr(theirs, name)(*arguments)]))


@pytest.mark.parametrize(("name", "arguments"), ON_BYTES)
def test_a_transform_of_uint8_tensors_has_an_equal(theirs, v1, name, arguments):
    stays = theirs is v1 and (name, arguments) == ("Grayscale", (3,))
    chain = theirs.Compose([theirs.PILToTensor(), getattr(theirs, name)(*arguments)])
    assert_replaced(chain, slow=[name] * stays)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("AutoAugment", {"interpolation": BICUBIC, "fill": 7}),
        ("RandAugment", {"num_ops": 3, "magnitude": 5, "num_magnitude_bins": 9}),
        ("RandomErasing", {"p": 0.2, "scale": (0.1, 0.2), "ratio": (1, 2), "value": "random"}),
        ("RandomErasing", {"value": (1, 2, 3)}),
        ("TrivialAugmentWide", {"num_magnitude_bins": 9, "interpolation": BICUBIC}),
    ],
)
def test_a_transform_that_always_draws_gets_the_same_arguments(theirs, name, arguments):
    first = theirs.ToTensor() if name == "RandomErasing" else theirs.CenterCrop(9)
    with replacing_torchvision(True):
        chain = theirs.Compose([first, getattr(theirs, name)(**arguments)])
        _, step = ImagePipeline(chain, fused=False).leading.steps
    assert repr(step) == repr(getattr(T, name)(**arguments))


def test_choices_have_an_equal_if_all_their_members_do(theirs, v2):
    flip, crop = theirs.RandomVerticalFlip(1), theirs.CenterCrop(9)
    assert_replaced(theirs.RandomApply([flip, crop], p=1))
    assert_replaced(theirs.RandomChoice([flip, theirs.Compose([crop, flip])], p=[0, 1]))
    assert_replaced(v2.ScaleJitter((40, 50), (0.8, 0.8)))
    assert_replaced(theirs.RandomApply([flip, theirs.RandomInvert(1)], p=1), slow=["RandomApply"])
    assert_replaced(theirs.RandomApply([theirs.ToTensor()], p=1), slow=["RandomApply"])


def test_whole_chains_end_in_torchvisions_types(v1, v2, torch):
    from torchvision.models import ResNet18_Weights

    floats, crop = v2.ToDtype(torch.float32, scale=True), v2.CenterCrop(30)
    for chain in (
        v1.Compose([crop, v1.ToTensor(), v1.Normalize(torch.tensor(MEAN), torch.tensor(STD))]),
        v1.Compose([v1.ToPILImage(), v1.Compose([crop, v1.PILToTensor()])]),
        v2.Compose([v2.ToImage(), crop]),
        v2.Compose([v2.ToImage(), crop, floats, v2.Normalize(MEAN, STD)]),
        v2.Compose([crop, v2.ToImage(), floats, v2.ToPureTensor()]),
        v2.Compose([crop, floats]),
        torch.nn.Sequential(v1.CenterCrop(32), v1.ConvertImageDtype(torch.float32)),
        T.Compose([T.CenterCrop(40), crop, T.RandomVerticalFlip(1), v1.ToTensor()]),
        T.Compose([crop, T.ToTensor()]),
        T.Compose([T.ToTensor(), v1.Normalize(MEAN, STD)]),
        T.Compose([crop], image_type="tensor"),
    ):
        assert_replaced(chain)
    preset = ResNet18_Weights.DEFAULT.transforms()
    actual, slow_steps = run(preset, True)
    assert not slow_steps
    assert_alike(actual * max(STD), run(preset, False)[0] * max(STD))


def test_grey_becomes_colour_where_it_does_in_torchvision(v2):
    for steps in ([v2.RGB()], [v2.ToImage(), v2.RGB()], [v2.ToTensor(), v2.Normalize(MEAN, STD)]):
        assert_replaced(v2.Compose(steps), pixels=IMAGE[..., :1])


def test_torchs_default_dtype_is_kept(v1, torch, request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    assert_replaced(v1.ToTensor(), slow=["ToTensor"])


def test_a_users_step_gets_what_it_would_have(v1, v2):
    seen = []

    def look(image):
        seen.append(type(image))
        return image

    for container in (v1.Compose, v2.Compose, T.Compose):
        for before in (v1.CenterCrop(30), v1.ToTensor(), v2.ToImage()):
            assert_replaced(container([before, look, v1.CenterCrop(20)]), slow=["look"])
            assert seen.pop() is seen.pop()


def test_what_differs_from_ours_stays_as_it_is(v1, v2, torch):
    class Flip(v1.RandomHorizontalFlip):
        pass

    patched, hooked = v1.Resize(30), v2.Resize(30)
    patched.forward = lambda image: image
    hooked.register_forward_hook(lambda module, inputs, result: result.rotate(90))
    for name, chain in (
        ("Flip", Flip(1)),
        ("Resize", patched),
        ("Resize", hooked),
        ("Resize", v2.Compose([v2.ToImage(), v2.Resize(30, antialias=False)])),
        ("Resize", v2.Compose([v2.ToImage(), v2.Resize(30, NEAREST)])),
        ("ToDtype", v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32)])),
        ("ToDtype", v2.Compose([v2.ToImage(), v2.ToDtype(torch.float64, scale=True)])),
        ("RandomCrop", v1.RandomCrop((57, 78), padding=-2)),
        ("RandomCrop", v2.RandomCrop((65, 86), 2, fill={Image.Image: 9, "others": 0})),
    ):
        actual, slow_steps = run(chain, True)
        assert slow_steps == [name]
        assert np.array_equal(actual, run(chain, False)[0])


def test_arguments_that_ours_would_read_otherwise_stay(v1, torch):
    by_pixel = torch.rand(3, *IMAGE.shape[:2])
    for first, step, pixels in (
        (v1.ToTensor(), v1.Normalize(by_pixel, 1), IMAGE),
        (v1.ToTensor(), v1.Pad((-70, 0, 30, 0), padding_mode="reflect"), IMAGE),
        (v1.PILToTensor(), v1.Grayscale(3), IMAGE[..., :1]),
        (v1.CenterCrop(9), v1.Pad(2, fill=300), IMAGE),
    ):
        assert_replaced(v1.Compose([first, step]), slow=[type(step).__name__], pixels=pixels)


def test_making_floats_of_floats_has_an_equal(theirs, torch):
    steps = [theirs.ToTensor(), theirs.ConvertImageDtype(torch.float32), theirs.CenterCrop(9)]
    assert_replaced(theirs.Compose(steps))


def test_a_later_step_can_view_a_uint8_tensor(theirs):
    steps = [theirs.PILToTensor(), theirs.Pad(2), lambda image: image.view(-1)]
    assert_replaced(theirs.Compose(steps), slow=["<lambda>"])


def test_a_patched_class_stays_as_it_is(v1, monkeypatch):
    forward = functools.wraps(v1.Resize.forward)(lambda self, image: image)
    monkeypatch.setattr(v1.Resize, "forward", forward)
    assert np.array_equal(run(v1.Resize(8), True)[0], IMAGE)


def test_a_clip_ends_as_a_tensor(v2):
    clip = np.stack([IMAGE, IMAGE[::-1]])
    assert_replaced(
        v2.Compose([v2.Resize(30), v2.RandomVerticalFlip(1)]), pixels=clip, holds="clip"
    )


@pytest.mark.parametrize("to_tensors", [False, True])
def test_masks_and_boxes_end_in_torchvisions_types(v2, torch, to_tensors):
    ending = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)] * to_tensors
    transform = v2.Compose([v2.Resize((30, 40)), v2.RandomHorizontalFlip(1), *ending])
    kinds = {"image": Decoding(), "mask": Kind.MASK, "boxes": Kind.BOXES, "other": Kind.OTHER}
    results = []
    for replace in (True, False):
        with replacing_torchvision(replace) as slow_steps:
            pipeline = SamplePipeline(transform, kinds, fused=True)
        assert bool(slow_steps) != replace
        values = {
            "image": pipeline.decoders["image"].decode(encoded(IMAGE, "PNG")),
            "mask": IMAGE[..., 0] // 64,
            "boxes": np.float32([[2, 4, 20, 24]]),
            "other": np.eye(3),
        }
        results.append(finished(pipeline, pipeline.from_values(values)))
    for key in kinds:
        ours, theirs = (result[key] for result in results)
        assert_alike(ours.compute() if hasattr(ours, "compute") else ours, theirs)
