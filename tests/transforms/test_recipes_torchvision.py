"""The transforms of training recipes beside torchvision's: results, and what they draw."""

import collections

import numpy as np
import pytest
from PIL import Image

from asyncloader import transforms as T
from asyncloader.transforms.erasing import Erasure
from asyncloader.transforms.policies import sub_policies
from tests.support.images import mean_error, picture

pytestmark = pytest.mark.full

IMAGE = picture(61, 82) // 4 * 3 + 20  # so that there is contrast to gain
SIZE = IMAGE.shape[:2]
BOXES = [[10.0, 12, 40, 30], [0, 0, 82, 61], [70, 50, 80, 60]]
MASK = (IMAGE[..., 0] // 64).repeat(4, 0).repeat(4, 1)[:61, :82]
POLICIES = ["TrivialAugmentWide", "RandAugment", "AutoAugment"]


@pytest.fixture
def torch():
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield torch


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def floats(torch):
    return torch.from_numpy(T.ToTensor()(IMAGE))


def assert_same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test on each column, at a level of 0.0001."""
    ours, theirs = (np.sort(np.array(rows, np.float32).T.round(4)) for rows in (ours, theirs))
    for a, b in zip(np.atleast_2d(ours), np.atleast_2d(theirs), strict=True):
        points = np.concatenate([a, b])
        gaps = a.searchsorted(points, "right") / len(a) - b.searchsorted(points, "right") / len(b)
        assert np.abs(gaps).max() < 2.23 * np.sqrt(1 / len(a) + 1 / len(b))


def their_operations(transform, count):
    """What each of `count` calls would have applied."""
    calls, image = [], Image.fromarray(IMAGE)

    def record(image, name, magnitude, **_):
        calls[-1].append((name, magnitude))
        return image

    transform._apply_image_or_video_transform = record
    for _ in range(count):
        calls.append([])
        transform(image)
    return calls


@pytest.mark.parametrize(
    ("mode", "interpolation", "fill"),
    [("RGB", "nearest", None), ("RGB", "bilinear", (9, 99, 199)), ("L", "bicubic", 128)],
)
@pytest.mark.parametrize("name", POLICIES)
def test_each_operation_matches(v2, rng, name, mode, interpolation, fill):
    image = Image.fromarray(IMAGE).convert(mode)
    theirs = getattr(v2, name)(interpolation=v2.InterpolationMode(interpolation), fill=fill)
    ours = getattr(T, name)(interpolation=theirs.interpolation, fill=fill)
    for operation in {each for _ in range(250) for each in ours.draw(SIZE, rng)}:
        expected = theirs._apply_image_or_video_transform(
            image, *operation, theirs.interpolation, theirs._fill
        )
        errors = np.abs(np.asarray(ours.apply(image, [operation]), int) - expected)
        assert errors.max() <= 1, operation


def test_each_change_of_colour_matches_on_floats(torch, v2):
    image, theirs = floats(torch), v2.AutoAugment()
    names = ["Brightness", "Color", "Contrast", "Sharpness"]
    names += ["Solarize", "AutoContrast", "Equalize", "Invert"]
    for operation in [("Posterize", 3), *((name, 0.61) for name in names)]:
        expected = theirs._apply_image_or_video_transform(image, *operation, None, theirs._fill)
        result = T.AutoAugment().apply(image, [operation])
        assert (result - expected).abs().max() < 2e-4, operation


@pytest.mark.parametrize("name", POLICIES)
def test_operations_are_drawn_alike(v2, rng, name):
    ours = [getattr(T, name)().draw(SIZE, rng) for _ in range(2500)]
    theirs = their_operations(getattr(v2, name)(), 2500)
    assert_same_distribution(list(map(len, ours)), list(map(len, theirs)))
    magnitudes = collections.defaultdict(lambda: ([], []))
    for side, calls in enumerate((ours, theirs)):
        for operation, magnitude in (each for call in calls for each in call):
            magnitudes[operation][side].append(magnitude)
    for a, b in magnitudes.values():
        assert abs(len(a) - len(b)) < 4 * np.sqrt(len(a) + len(b))
        assert_same_distribution(a, b)


@pytest.mark.parametrize("bins", [10, 31])
@pytest.mark.parametrize("name", POLICIES)
def test_magnitudes_are_torchvisions(v2, rng, name, bins):
    for operation, (magnitudes, _) in getattr(v2, name)._AUGMENTATION_SPACE.items():
        if (expected := magnitudes(bins, 224, 331)) is not None:
            drawn = [
                getattr(T, name)()._operation(operation, level, bins, (224, 331), rng)[1]
                for level in range(bins)
            ]
            assert np.abs(drawn) == pytest.approx(expected.numpy(), abs=1e-5)


def test_the_policies_are_torchvisions(v2):
    for policy in v2.AutoAugmentPolicy:
        pairs = v2.AutoAugment(policy)._policies
        expected = [[(name, p, level or 0) for name, p, level in pair] for pair in pairs]
        assert sub_policies(T.AutoAugment(policy).policy) == expected


@pytest.mark.parametrize("mode", ["RGB", "L", "floats"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Grayscale", ()),
        ("Grayscale", (3,)),
        ("RandomGrayscale", (1,)),
        ("RandomSolarize", (0.4, 1)),
        ("RandomPosterize", (2, 1)),
        ("RandomEqualize", (1,)),
        ("RandomAutocontrast", (1,)),
        ("RandomAdjustSharpness", (0, 1)),
        ("RandomAdjustSharpness", (2, 1)),
        ("GaussianBlur", (23, 2.0)),
        ("GaussianBlur", (9, 0.1)),
        ("GaussianBlur", ((3, 121), 30.0)),
        ("Pad", (3, 1)),
        ("Pad", ((2, 5), 0, "reflect")),
        ("Pad", ((1, -2, 3, 4),)),
        ("Pad", (2, 0, "edge")),
        ("Pad", ((1, 2, 3, 4), 0, "symmetric")),
    ],
)
def test_fixed_changes_match(torch, v2, name, arguments, mode):
    image = floats(torch) if mode == "floats" else Image.fromarray(IMAGE).convert(mode)
    result, expected = (np.asarray(getattr(m, name)(*arguments)(image), float) for m in (T, v2))
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() <= (2e-4 if mode == "floats" else 1)


@pytest.mark.parametrize("image", [IMAGE * 0 + 7, IMAGE[:4, :4], IMAGE // 128 * 255])
def test_histograms_with_few_levels_match(v2, image):
    for name in ("RandomEqualize", "RandomAutocontrast"):
        expected = getattr(v2, name)(1)(Image.fromarray(image))
        assert np.array_equal(getattr(T, name)(1)(image), expected)


WARPS = [
    ("RandomRotation", {"degrees": 180}),
    ("RandomRotation", {"degrees": 180, "expand": True, "fill": 5}),
    ("RandomRotation", {"degrees": (90, 90), "expand": True}),
    ("RandomRotation", {"degrees": (10, 50), "center": (20, 11)}),
    ("RandomAffine", {"degrees": 0, "translate": (0.2, 0.3), "scale": (0.5, 2)}),
    ("RandomAffine", {"degrees": 30, "shear": 20, "center": (3, 4), "fill": 9}),
    ("RandomAffine", {"degrees": 30, "translate": (0.1, 0), "shear": (-5, 20, 10, 30)}),
]


def as_parameters(drawn):
    return {"angle": drawn} if isinstance(drawn, float) else drawn._asdict()


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(("name", "arguments"), WARPS)
def test_warps_match(v2, rng, name, arguments, interpolation):
    interpolation = v2.InterpolationMode(interpolation)
    ours, theirs = (getattr(m, name)(**arguments, interpolation=interpolation) for m in (T, v2))
    for _ in range(8):
        drawn = ours.draw(SIZE, rng)
        expected = theirs.transform(Image.fromarray(IMAGE), as_parameters(drawn))
        assert np.abs(ours.apply(IMAGE, drawn).astype(int) - expected).max() <= 1


def test_transparent_pixels_lend_a_warp_no_colour(v2):
    image = Image.fromarray(np.dstack([IMAGE, np.where(MASK > 1, 255, 0).astype(np.uint8)]))
    ours, theirs = (m.RandomRotation((20, 20), v2.InterpolationMode.BILINEAR) for m in (T, v2))
    assert mean_error(ours(image), theirs(image)) < 0.1


@pytest.mark.parametrize(("name", "arguments"), WARPS)
def test_warped_masks_and_boxes_match(torch, v2, rng, name, arguments):
    from torchvision import tv_tensors

    ours, theirs = (getattr(module, name)(**arguments) for module in (T, v2))
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=SIZE)
    points = tv_tensors.KeyPoints([[30.0, 20.0]], canvas_size=SIZE)
    slack = 1 if arguments.get("expand") else 1e-3  # v2 moves boxes to the corner, not the middle
    for _ in range(4):
        drawn = ours.draw(SIZE, rng)
        parameters = as_parameters(drawn)
        mask = theirs.transform(tv_tensors.Mask(MASK), parameters)
        assert np.mean(ours.apply(T.Mask(MASK), drawn) != mask.numpy()) < 0.002
        for value, like in [(T.Boxes(BOXES, canvas_size=SIZE), boxes), (boxes,) * 2, (points,) * 2]:
            result, expected = ours.apply(value, drawn), theirs.transform(like, parameters)
            assert tuple(result.canvas_size) == mask.shape
            np.testing.assert_allclose(np.asarray(result), expected.numpy(), atol=slack)


def test_scale_jitter_matches(v2, rng):
    ours, theirs = (module.ScaleJitter((90, 50), (0.3, 2)) for module in (T, v2))
    for size in (ours.draw(SIZE, rng) for _ in range(4)):
        expected = theirs.transform(Image.fromarray(IMAGE), {"size": size})
        assert mean_error(ours.apply(IMAGE, size), expected) < 0.5


@pytest.mark.parametrize("value", [0.5, (1, 2, 3)])
def test_erasing_matches(torch, v2, value):
    ours, theirs = (module.RandomErasing(value=value) for module in (T, v2))
    drawn = theirs.make_params([floats(torch)])
    erasure = Erasure(*(drawn[key] for key in "ijhw"))
    for image in (floats(torch), Image.fromarray(IMAGE)):
        assert np.array_equal(ours.apply(image, erasure), theirs.transform(image, drawn))


def test_erasing_noise_is_standard_normal(torch):
    erased = T.RandomErasing(value="random").apply(floats(torch), Erasure(0, 0, 30, 30))
    assert_same_distribution(erased[:, :30, :30].ravel().tolist(), torch.randn(2000).tolist())


def flat(drawn):
    if isinstance(drawn, dict):
        drawn = list(drawn.values())
    if isinstance(drawn, tuple | list):
        return [number for part in drawn for number in flat(part)]
    return [drawn] if isinstance(drawn, int | float) else []


@pytest.mark.parametrize(
    ("name", "arguments", "columns"),
    [
        ("RandomRotation", {"degrees": (-10, 70)}, [0]),
        ("RandomAffine", {"degrees": 9, "translate": (0.1, 0.4), "shear": 7}, range(6)),
        ("RandomAffine", {"degrees": 0, "scale": (1, 3), "shear": (1, 2, 3, 5)}, range(6)),
        ("GaussianBlur", {"kernel_size": 3}, [0]),
        ("ScaleJitter", {"target_size": (90, 50)}, [0, 1]),
        ("RandomErasing", {"p": 1, "ratio": (0.5, 5)}, range(4)),
        ("MixUp", {"alpha": 0.4}, [0]),
        ("CutMix", {"alpha": 2.0}, [1, 2, 3, 4, 0]),
    ],
)
def test_draws_are_distributed_alike(torch, v2, rng, name, arguments, columns):
    ours, theirs = (getattr(module, name)(**arguments) for module in (T, v2))
    image = [floats(torch)]
    a = np.array([flat(ours.draw(SIZE, rng)) for _ in range(1500)])[:, columns]
    b = np.array([flat(theirs.make_params(image)) for _ in range(1500)])[:, : len(columns)]
    assert_same_distribution(a, b)


@pytest.mark.parametrize("name", ["Grayscale", "Equalize", "Autocontrast", "Erasing"])
def test_default_probabilities_match(v2, rng, name):
    ours, theirs = (getattr(module, f"Random{name}")() for module in (T, v2))
    share = np.mean([bool(ours.draw(SIZE, rng)) for _ in range(2000)])
    assert share == pytest.approx(theirs.p, abs=0.04)


@pytest.mark.parametrize("kind", ["numpy", "torch", "float64", "with gradients"])
@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing_matches(torch, v2, name, kind):
    images, labels = torch.rand(5, 3, 20, 24), torch.tensor([3, 0, 1, 1, 2])
    images = images.double() if kind == "float64" else images
    images.requires_grad = kind == "with gradients"
    ours, theirs = (getattr(module, name)(num_classes=4) for module in (T, v2))
    share, box = ours.draw((20, 24), np.random.default_rng(1))
    theirs.make_params = lambda _: {"lam": share, "lam_adjusted": share, "box": box}
    batch = (images.numpy(), labels.numpy()) if kind == "numpy" else (images, labels)
    results = ours(*batch, rng=np.random.default_rng(1))
    for result, expected in zip(results, theirs(images, labels), strict=True):
        assert type(result) is type(batch[0])
        torch.testing.assert_close(torch.as_tensor(result), expected)
        assert getattr(result, "requires_grad", False) == expected.requires_grad


def test_containers_take_torchvisions_steps(v2):
    flip = T.RandomApply([v2.RandomHorizontalFlip(1)], p=1)
    assert np.array_equal(T.Compose([T.Pad(0), flip])(IMAGE), IMAGE[:, ::-1])
