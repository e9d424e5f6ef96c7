"""Transforms for images, clips, masks and boxes, with torchvision's names and arguments."""

from asyncloader.transforms.base import Transform
from asyncloader.transforms.color import ColorJitter
from asyncloader.transforms.compose import Compose
from asyncloader.transforms.crop import CenterCrop, RandomCrop
from asyncloader.transforms.flip import RandomHorizontalFlip, RandomVerticalFlip
from asyncloader.transforms.marks import Boxes, Mask
from asyncloader.transforms.resample import InterpolationMode
from asyncloader.transforms.resize import RandomResizedCrop, Resize
from asyncloader.transforms.sanitize import SanitizeBoundingBoxes
from asyncloader.transforms.tensor import Normalize, ToTensor
from asyncloader.transforms.views import Views

__all__ = [
    "Boxes",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "InterpolationMode",
    "Mask",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "SanitizeBoundingBoxes",
    "ToTensor",
    "Transform",
    "Views",
]
