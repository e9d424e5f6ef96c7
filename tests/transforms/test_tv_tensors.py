"""Masks and boxes beside torchvision's v2 transforms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncloader import get_rng
from asyncloader import transforms as T
from asyncloader.transforms.pipeline import Decoding, Kind, SamplePipeline
from tests.support.draws import as_sample
from tests.support.images import encoded, picture
from tests.support.pipelines import with_later

pytestmark = pytest.mark.full

IMAGE = picture(30, 40)
MASK = np.arange(30 * 40).reshape(30, 40)
BOXES = np.array([[5, 4, 20, 25], [36, 26, 40, 30]], np.float32)
FORMATS = ["XYXY", "XYWH", "CXCYWH", "XYWHR", "CXCYWHR", "XYXYXYXY"]


@pytest.fixture(scope="module")
def tv():
    from torchvision import tv_tensors

    return tv_tensors


sides = st.integers(1, 70)
sizes = st.tuples(sides, sides)
filters = st.sampled_from(["bilinear", "bicubic", "nearest", "nearest-exact"])
steps = st.one_of(
    st.builds(T.Resize, sizes | sides, filters),
    st.builds(T.RandomResizedCrop, sizes, interpolation=filters),
    st.builds(T.CenterCrop, sizes),
    st.builds(T.RandomCrop, sizes, st.integers(0, 4), st.just(True), st.integers(0, 9)),
    st.sampled_from([T.RandomHorizontalFlip(), T.RandomVerticalFlip()]),
)


def with_v2(v2, step, drawn, size, value):
    """What v2 makes of `value` for our draw."""
    F = v2.functional
    if isinstance(step, T.Resize | T.RandomResizedCrop):
        interpolation = v2.InterpolationMode(step.interpolation.value)
        return F.resize(F.crop(value, *drawn) if drawn else value, list(step.size), interpolation)
    if isinstance(step, T.RandomHorizontalFlip):
        return F.horizontal_flip(value) if drawn else value
    if isinstance(step, T.RandomVerticalFlip):
        return F.vertical_flip(value) if drawn else value
    if isinstance(step, T.CenterCrop):
        # Where it must pad, v2 can put boxes a pixel beside their image.
        down, across = (max(new - old, 0) for new, old in zip(step.size, size, strict=True))
        padding = [across // 2, down // 2, (across + 1) // 2, (down + 1) // 2]
        return F.center_crop(F.pad(value, padding) if any(padding) else value, list(step.size))
    crop = v2.RandomCrop(step.size, step.padding[0], True, step.fill)
    params = crop.make_params([value]) | {"top": drawn[0], "left": drawn[1]}
    return crop.transform(value, params)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(size=sizes, chain=st.lists(steps, min_size=1, max_size=3), position=st.integers(0, 99))
def test_masks_and_boxes_agree_with_v2_for_the_same_draw(v2, tv, size, chain, position):
    rng = np.random.default_rng(position)
    mask = rng.integers(0, 256, (2, *size), np.uint8)
    corners = np.sort(rng.random((5, 2, 2)), axis=1).reshape(5, 4) * (size[::-1] * 2)
    corners = corners.astype(np.float32)
    theirs = [tv.Mask(mask), tv.BoundingBoxes(corners, format="XYXY", canvas_size=size)]
    sample = np.zeros((*size, 3), np.uint8), T.Mask(mask), T.Boxes(corners), *theirs
    with as_sample(position):
        _, *results = T.Compose(chain)(sample)
    with as_sample(position):
        for step in chain:
            size = tuple(theirs[0].shape[-2:])
            drawn = step.draw(size, get_rng())
            theirs = [with_v2(v2, step, drawn, size, value) for value in theirs]
    for mask, boxes in (results[:2], results[2:]):
        assert np.array_equal(mask, theirs[0])
        np.testing.assert_allclose(boxes, theirs[1], rtol=1e-5, atol=1e-3)
        assert tuple(boxes.canvas_size) == tuple(theirs[1].canvas_size)


@pytest.mark.parametrize("format", FORMATS)
def test_tv_tensors_come_back_as_they_were(v2, tv, torch, format):
    upright = tv.BoundingBoxes(BOXES, format="XYXY", canvas_size=(30, 40))
    if format in FORMATS[:3]:
        boxes = v2.ConvertBoundingBoxFormat(format)(upright)
    else:
        turned = tv.BoundingBoxes([[18.0, 14, 10, 6, 20]], format="CXCYWHR", canvas_size=(30, 40))
        boxes = v2.ConvertBoundingBoxFormat(format)(turned)
    sample = {
        "image": v2.ToImage()(IMAGE),
        "video": tv.Video(torch.zeros(2, 3, 30, 40)),
        "mask": tv.Mask(MASK),
        "boxes": boxes,
        "points": tv.KeyPoints([[12.0, 9.0]], canvas_size=(30, 40)),
        "labels": torch.arange(len(boxes)),
    }
    ours, theirs = (
        m.Compose(
            [
                m.RandomHorizontalFlip(1),
                m.Resize((60, 60)),
                m.CenterCrop(44),
                m.SanitizeBoundingBoxes(),
            ]
        )(sample)
        for m in (T, v2)
    )
    assert (ours["boxes"].format, len(ours["boxes"])) == (boxes.format, 1)
    for key, expected in theirs.items():
        assert type(ours[key]) is type(expected)
        torch.testing.assert_close(ours[key], expected, rtol=0, atol=1 if key == "image" else 1e-3)


def test_a_users_transform_gets_tv_tensors_as_arrays(tv, v2):
    class Transpose(T.Transform):
        def apply(self, value, drawn):
            return value[:, [1, 0, 3, 2]] if isinstance(value, T.Boxes) else value.swapaxes(0, 1)

    boxes = tv.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(30, 40))
    image, mask, boxes = Transpose()(v2.ToImage()(IMAGE), tv.Mask(MASK), boxes)
    assert np.array_equal(image, IMAGE.transpose(2, 1, 0))
    assert np.array_equal(mask, MASK.T)
    assert (boxes.tolist(), boxes.canvas_size) == ([[2, 1, 4, 3]], (40, 30))


def test_v2_transforms_our_masks_and_boxes_however_it_is_reached(v2):
    flip, sample = v2.RandomHorizontalFlip(1), (IMAGE, T.Mask(MASK), T.Boxes(BOXES))
    expected = T.RandomHorizontalFlip(1)(sample)
    for result in (
        T.Compose([flip])(*sample),
        T.Compose([flip])(sample),
        T.Compose([lambda *values: flip(*values)])(*sample),
        T.Compose([T.RandomVerticalFlip(0), v2.RandomApply([flip], 1), T.CenterCrop((30, 40))])(
            sample
        ),
    ):
        assert list(map(type, result)) == [np.ndarray, T.Mask, T.Boxes]
        assert all(map(np.array_equal, result, expected))


def load(transform, kinds, **values):
    pipeline = SamplePipeline(transform, kinds, fused=True)
    decoded = {key: it.decode(encoded(IMAGE, "PNG")) for key, it in pipeline.decoders.items()}
    return with_later(pipeline, pipeline.from_values)(values | decoded)


@pytest.mark.parametrize("to_tensor", ["ToImage", "PILToTensor"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_v2_recipe_for_detection_runs_on_declared_fields(v2, torch, wrapped, to_tensor):
    others = {"names": np.array(["a", "b"]), "volume": np.ones((4, 5, 3), np.uint8)}
    kinds = dict.fromkeys(others, Kind.OTHER) | {"left": Decoding(), "right": Decoding()}
    kinds |= {"mask": Kind.MASK, "boxes": Kind.BOXES, "labels": Kind.BOX_LABELS}
    recipe = v2.Compose(
        [
            getattr(v2, to_tensor)(),
            v2.CenterCrop((20, 30)),
            v2.SanitizeBoundingBoxes(),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )
    transform = (lambda sample: recipe(sample)) if wrapped else recipe
    result = load(transform, kinds, **others, mask=MASK, boxes=BOXES, labels=np.array([7, 8]))
    for key in ("left", "right"):
        np.testing.assert_allclose(result[key], T.ToTensor()(IMAGE[5:25, 5:35]), atol=1e-6)
    assert np.array_equal(result["mask"], MASK[5:25, 5:35])
    assert (result["boxes"].tolist(), result["labels"].tolist()) == ([[0, 0, 15, 20]], [7])
    np.testing.assert_equal({key: result[key] for key in others}, others)


def test_pillow_style_transforms_take_a_samples_only_image():
    from torchvision import transforms as v1

    chain = v1.Compose([v1.Resize((8, 9)), v1.ToTensor()])
    result = load(chain, {"image": Decoding(), "tags": Kind.OTHER}, tags=np.ones(3))
    assert (result["image"].shape, result["tags"].tolist()) == ((3, 8, 9), [1, 1, 1])
    with pytest.raises(TypeError, match="Resize takes a single image"):
        load(chain, {"image": Decoding(), "mask": Kind.MASK}, mask=MASK)
    for step in (chain, lambda mask: chain(mask)):
        with pytest.raises(TypeError, match="Resize takes a single image"):
            T.Compose([step])(T.Mask(MASK))
