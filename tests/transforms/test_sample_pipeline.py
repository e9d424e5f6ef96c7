"""The pipelines' two parts, and samples whose kinds a dataset declares."""

import functools

import numpy as np
import pytest

from asyncloader import concat_collate, decode_image, default_collate
from asyncloader import transforms as T
from asyncloader.runtime.deferred import Deferred
from asyncloader.transforms.pipeline import Decoding, ImagePipeline, Kind, SamplePipeline
from tests.support.draws import as_sample
from tests.support.images import encoded, mean_error, picture
from tests.support.pipelines import with_later

JPEG = encoded(picture(403, 601), quality=90)
MASK = np.arange(403 * 601, dtype=np.int32).reshape(403, 601)
BOXES = np.array([[100, 50, 400, 300], [590, 395, 600, 400]], np.float32)
VOLUME = np.ones((4, 5, 3), np.uint8)
KINDS = {
    "image": Decoding(),
    "mask": Kind.MASK,
    "boxes": Kind.BOXES,
    "class": Kind.BOX_LABELS,
    "volume": Kind.OTHER,
}
CROP, FLIP = T.RandomResizedCrop(24, scale=(0.5, 1)), T.RandomHorizontalFlip()


def loaded(transform, *, fused=False, position=0, **changes):
    pipeline = SamplePipeline(transform, KINDS, fused=fused)
    image = pipeline.decoders["image"].decode_to_use(JPEG)
    values = {"image": image, "mask": MASK, "boxes": BOXES, "class": ["a", "b"], "volume": VOLUME}
    with as_sample(position):
        return with_later(pipeline, pipeline.from_values)(values | changes)


def test_the_later_stages_say_whose_code_they_are():
    class Own(T.Transform):
        def apply(self, value, drawn):
            return value

    steps = [T.Resize(8), FLIP, np.invert, T.CenterCrop(4), FLIP, Own(), T.ToTensor()]
    pipeline = ImagePipeline(T.Compose(steps), fused=True)
    value = pipeline.from_bytes(JPEG)
    assert value.shape == (8, 11, 3)
    assert [foreign for _, foreign in pipeline.later][:4] == [True, False, True, False]
    assert functools.reduce(lambda it, stage: stage[0](it), pipeline.later, value).shape == (
        3,
        4,
        4,
    )
    assert ImagePipeline(T.Compose(steps[:2]), fused=True).later == []
    assert len(ImagePipeline(np.invert, fused=True).later) == 1


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("middle", [[], [lambda sample: sample]])
def test_masks_and_boxes_stay_right_with_a_smaller_decode(middle, position):
    transform = T.Compose([CROP, *middle, FLIP, T.ToTensor()])
    pixels, *_ = SamplePipeline(transform, KINDS, fused=True).decoders["image"].decode(JPEG)
    with as_sample(position):
        image, mask, boxes = T.Compose([CROP, FLIP])(
            decode_image(JPEG), T.Mask(MASK), T.Boxes(BOXES)
        )
    result = loaded(transform, position=position)
    assert len(pixels) < 403
    assert mean_error(result["image"], T.ToTensor()(image)) < 1 / 255
    for key, expected in (("mask", mask), ("boxes", boxes), ("volume", VOLUME)):
        assert type(result[key]) is np.ndarray
        assert np.array_equal(result[key], expected)


def test_images_are_written_straight_into_the_batch():
    transform = T.Compose([CROP, FLIP, T.ToTensor()])
    fused, plain = (
        [loaded(transform, fused=fused, position=position) for position in range(3)]
        for fused in (True, False)
    )
    assert isinstance(fused[0]["image"], Deferred)
    np.testing.assert_equal(default_collate(fused), default_collate(plain))


def test_declared_labels_go_with_their_boxes():
    sanitize = T.SanitizeBoundingBoxes()
    samples = [
        loaded(T.Compose([T.CenterCrop(300), dict, T.Resize((9, 9)), sanitize])),
        loaded(T.Compose([T.Resize((403, 601)), sanitize, T.Resize((9, 9))])),
    ]
    batch = concat_collate(samples)
    assert (batch["class"], batch["boxes"][1].tolist()) == ([["a"], ["a", "b"]], [1, 2])


def test_a_users_step_sees_marks_and_need_not_keep_them():
    def plain(sample):
        assert (type(sample["mask"]), type(sample["boxes"])) == (T.Mask, T.Boxes)
        sample["mask"][0] = 0
        lists = {"boxes": sample["boxes"].tolist()}
        return {key: np.array(value) for key, value in sample.items()} | lists

    mask = np.broadcast_to(MASK, MASK.shape)
    result = loaded(T.Compose([plain, T.RandomVerticalFlip(1), T.ToTensor()]), mask=mask)
    assert np.array_equal(result["mask"], [*MASK[:0:-1], [0] * 601])
    assert result["boxes"][0].tolist() == [100, 103, 400, 353]
    assert np.array_equal(result["volume"], VOLUME)


def test_a_tuple_of_images_of_any_mode_and_a_clip():
    kinds = Decoding("L"), Decoding("RGBA"), Kind.IMAGE, Kind.OTHER
    pipeline = SamplePipeline(T.Resize((8, 9)), kinds, fused=False)
    images = [decoder.decode(JPEG) for decoder in pipeline.decoders.values()]
    result = pipeline.from_values((*images, np.ones((2, 20, 30, 3), np.uint8), VOLUME))
    assert [each.shape for each in result] == [(8, 9, 1), (8, 9, 4), (2, 8, 9, 3), (4, 5, 3)]


@pytest.mark.parametrize("transform", [None, CROP, dict])
def test_a_mask_of_another_size_is_refused(transform):
    with pytest.raises(ValueError, match=r"sample\['mask'\] has the shape \(402, 601\)"):
        loaded(transform, mask=MASK[1:])


def test_views_share_one_smaller_decode_and_stay_fused():
    view = T.Compose([CROP, FLIP, T.ToTensor()])
    single, double = (ImagePipeline(t, fused=True) for t in (view, T.Views([view, view])))
    with as_sample(0):
        expected = [single.from_bytes(JPEG).compute() for _ in range(2)]
    with as_sample(0):
        assert np.array_equal([each.compute() for each in double.from_bytes(JPEG)], expected)
    assert double.decode_key == single.decode_key
    for other, rows in ((T.Resize(60), 202), (T.CenterCrop(8), 403)):
        pipeline = ImagePipeline(T.Views([T.Resize(8), other]), fused=True)
        assert len(pipeline.decode(JPEG).pixels) == rows
