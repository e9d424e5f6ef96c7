"""Transforms for images, clips, masks and boxes, with torchvision's names and arguments."""

from asyncloader.transforms.auto_augment import AutoAugment, RandAugment, TrivialAugmentWide
from asyncloader.transforms.base import Transform
from asyncloader.transforms.choice import RandomApply, RandomChoice
from asyncloader.transforms.color import ColorJitter
from asyncloader.transforms.compose import Compose
from asyncloader.transforms.crop import CenterCrop, Pad, RandomCrop
from asyncloader.transforms.effects import (
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomPosterize,
    RandomSolarize,
)
from asyncloader.transforms.erasing import RandomErasing
from asyncloader.transforms.filters import GaussianBlur
from asyncloader.transforms.flip import RandomHorizontalFlip, RandomVerticalFlip
from asyncloader.transforms.marks import Boxes, Mask
from asyncloader.transforms.mixing import CutMix, MixUp
from asyncloader.transforms.policies import AutoAugmentPolicy
from asyncloader.transforms.resample import InterpolationMode
from asyncloader.transforms.resize import RandomResizedCrop, Resize
from asyncloader.transforms.sanitize import SanitizeBoundingBoxes
from asyncloader.transforms.scale_jitter import ScaleJitter
from asyncloader.transforms.tensor import Normalize, ToTensor
from asyncloader.transforms.views import Views
from asyncloader.transforms.warp import RandomAffine, RandomRotation

__all__ = [
    "AutoAugment",
    "AutoAugmentPolicy",
    "Boxes",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "CutMix",
    "GaussianBlur",
    "Grayscale",
    "InterpolationMode",
    "Mask",
    "MixUp",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
    "ToTensor",
    "Transform",
    "TrivialAugmentWide",
    "Views",
]
