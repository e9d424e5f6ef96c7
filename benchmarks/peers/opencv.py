"""Albumentations, on images that OpenCV decodes. Its resizing does not antialias."""

import albumentations as A
import cv2
import numpy as np
from albumentations.pytorch import ToTensorV2

from benchmarks.harness import MEAN, STD

cv2.setNumThreads(0)


def decode(data, flags=cv2.IMREAD_COLOR_RGB):
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def compose(*steps, last=(), **options):
    """The steps, and then to a normalised tensor."""
    return A.Compose([*steps, A.Normalize(MEAN, STD), *last, ToTensorV2()], **options)


def crop_and_flip(size=224, interpolation=cv2.INTER_LINEAR):
    return A.RandomResizedCrop((size, size), interpolation=interpolation), A.HorizontalFlip()


def augmented():
    transform = compose(*crop_and_flip())
    return lambda data: transform(image=decode(data))["image"]


def classification():
    """It has no TrivialAugmentWide, so this picks one of the same fourteen changes."""
    factors, none = (0.01, 1.99), {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}
    changes = [
        A.NoOp(p=1),
        *(A.Affine(shear={a: (-45, 45), b: 0}, p=1) for a, b in ("xy", "yx")),
        *(A.Affine(translate_px={a: (-32, 32), b: 0}, p=1) for a, b in ("xy", "yx")),
        A.Rotate(135, p=1),
        *(
            A.ColorJitter(**none | {n: factors}, p=1)
            for n in ("brightness", "contrast", "saturation")
        ),
        A.Sharpen(p=1),
        A.Posterize((2, 7), p=1),
        A.Solarize((0, 1), p=1),
        A.AutoContrast(p=1),
        A.Equalize(p=1),
    ]
    crop = crop_and_flip(interpolation=cv2.INTER_CUBIC)
    transform = compose(*crop, A.OneOf(changes, p=1), last=[A.Erasing(p=0.1)])
    return lambda data: transform(image=decode(data))["image"]


def simclr():
    jitter, blur = A.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8), A.GaussianBlur((23, 23), (0.1, 2.0))
    view = compose(*crop_and_flip(), jitter, A.ToGray(p=0.2), blur)
    return lambda data: [view(image=image)["image"] for image in [decode(data)] * 2]
