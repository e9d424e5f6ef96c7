"""Image and clip transforms with torchvision's names and arguments."""

from asyncloader.transforms.color import ColorJitter
from asyncloader.transforms.compose import Compose
from asyncloader.transforms.crop import CenterCrop, RandomCrop
from asyncloader.transforms.flip import RandomHorizontalFlip, RandomVerticalFlip
from asyncloader.transforms.resample import InterpolationMode
from asyncloader.transforms.resize import RandomResizedCrop, Resize
from asyncloader.transforms.tensor import Normalize, ToTensor

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "InterpolationMode",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToTensor",
]
