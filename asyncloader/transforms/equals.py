"""Which of our transforms does the same as one of torchvision's or timm's."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from asyncloader import transforms as ours
from asyncloader.transforms.base import FusedTransform, SampleTransform
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.conversions import Form
from asyncloader.transforms.image_types import tv_tensors
from asyncloader.transforms.resample import InterpolationMode

_PILLOW = frozenset({Form.PILLOW})
_FLOATS = frozenset({Form.FLOAT_TENSOR, Form.FLOAT_IMAGE})
_BYTES = frozenset({Form.PILLOW, Form.BYTE_TENSOR, Form.BYTE_IMAGE})
_ANY = _BYTES | _FLOATS


class Namesake(NamedTuple):
    forms: frozenset[Form]
    """The inputs on which the two agree. torchvision treats tensors and Pillow images unalike."""
    attributes: str
    """Those of torchvision's transform, which are the arguments of ours."""


NAMESAKES = {
    "AutoAugment": Namesake(_PILLOW, "policy interpolation fill"),
    "CenterCrop": Namesake(_ANY, "size"),
    "ColorJitter": Namesake(_PILLOW, "brightness contrast saturation hue"),
    "GaussianBlur": Namesake(_ANY, "kernel_size sigma"),
    "Grayscale": Namesake(_BYTES, "num_output_channels"),
    "Normalize": Namesake(_FLOATS, "mean std"),
    "Pad": Namesake(_ANY, "padding fill padding_mode"),
    "RandAugment": Namesake(_PILLOW, "num_ops magnitude num_magnitude_bins interpolation fill"),
    "RandomAdjustSharpness": Namesake(_PILLOW, "sharpness_factor p"),
    "RandomAffine": Namesake(_PILLOW, "degrees translate scale shear interpolation fill center"),
    "RandomAutocontrast": Namesake(_BYTES, "p"),
    "RandomCrop": Namesake(_ANY, "size padding pad_if_needed fill padding_mode"),
    "RandomEqualize": Namesake(_BYTES, "p"),
    "RandomErasing": Namesake(_FLOATS, "p scale ratio value"),
    "RandomGrayscale": Namesake(_BYTES, "p"),
    "RandomHorizontalFlip": Namesake(_ANY, "p"),
    "RandomPosterize": Namesake(_BYTES, "bits p"),
    "RandomResizedCrop": Namesake(_ANY, "size scale ratio interpolation"),
    "RandomRotation": Namesake(_PILLOW, "degrees interpolation expand center fill"),
    "RandomSolarize": Namesake(_BYTES, "threshold p"),
    "RandomVerticalFlip": Namesake(_ANY, "p"),
    "Resize": Namesake(_ANY, "size interpolation max_size"),
    "ScaleJitter": Namesake(_ANY, "target_size scale_range interpolation"),
    "TrivialAugmentWide": Namesake(_PILLOW, "num_magnitude_bins interpolation fill"),
}

_AS_FLOATS = {
    Form.BYTE_TENSOR: Form.FLOAT_TENSOR,
    Form.BYTE_IMAGE: Form.FLOAT_IMAGE,
    **{form: form for form in _FLOATS},
}
_AS_IMAGE = {
    Form.PILLOW: Form.BYTE_IMAGE,
    Form.BYTE_TENSOR: Form.BYTE_IMAGE,
    Form.FLOAT_TENSOR: Form.FLOAT_IMAGE,
}
_AS_PLAIN = {Form.BYTE_IMAGE: Form.BYTE_TENSOR, Form.FLOAT_IMAGE: Form.FLOAT_TENSOR}
_CONVERSIONS: dict[str, Mapping[Form, Form]] = {
    "ConvertImageDtype": _AS_FLOATS,
    "Identity": {form: form for form in _ANY},
    "PILToTensor": {Form.PILLOW: Form.BYTE_TENSOR},
    "ToDtype": _AS_FLOATS,
    "ToImage": _AS_IMAGE,
    "ToPILImage": dict.fromkeys(_BYTES - _PILLOW, Form.PILLOW),
    "ToPureTensor": {form: form for form in _ANY} | _AS_PLAIN,
    "ToTensor": {Form.PILLOW: Form.FLOAT_TENSOR},
    "timm.MaybePILToTensor": {Form.PILLOW: Form.BYTE_TENSOR},
    "timm.MaybeToTensor": {Form.PILLOW: Form.FLOAT_TENSOR},
}
"""For each transform that changes the image's type, what it makes of which input."""

_SMOOTH = (InterpolationMode.BILINEAR, InterpolationMode.BICUBIC)


class Equal(NamedTuple):
    steps: list[SampleTransform]
    form: Form
    """What the other library's transform would have given."""


class _GreyToRgb(FusedTransform):
    _images_only = True

    def _apply(self, canvas: Canvas, drawn: None) -> None:
        if canvas.channels == 1:
            canvas.restart(Canvas(canvas.as_array().repeat(3, axis=-1), 3))


class _NoEqual(ValueError):
    pass


def has_equals(name: str) -> bool:
    """Whether the class of this name has an equal, for some inputs and arguments."""
    return name in NAMESAKES or name in _CONVERSIONS or name in _OTHERS


def equal_of(name: str, step: Any, form: Form) -> Equal | None:
    """Ours for `step`, whose class is called `name`, if it is given an image in this form."""
    try:
        if name in NAMESAKES:
            return _namesake(name, step, form)
        if name in _CONVERSIONS:
            return _conversion(name, step, form)
        return _OTHERS[name](step, form) if name in _OTHERS else None
    except (ValueError, TypeError, AttributeError, RuntimeError):  # an argument that ours refuse
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _NoEqual


def _namesake(name: str, step: Any, form: Form) -> Equal:
    forms, attributes = NAMESAKES[name]
    _require(form in forms)
    arguments = {attribute: getattr(step, attribute) for attribute in attributes.split()}
    if "interpolation" in arguments:
        _check_interpolation(step, form)
    if hasattr(step, "_fill"):  # v2 looks a fill up by the value's exact type
        _require(step._fill.keys() <= {"others", tv_tensors().Mask})
        arguments["fill"] = step._fill
    if name == "RandomCrop" and is_v2(step) and step.padding:
        left, right, top, bottom = step.padding
        arguments["padding"] = left, top, right, bottom
    if name == "AutoAugment":  # a program may have put in policies of its own
        policies = step._policies if is_v2(step) else step.policies
        _require(policies == step._get_policies(step.policy))
    _check_arguments(name, step, form)
    broadcasts = name == "Normalize" and is_v2(step) and len(step.mean) == 3
    equal = getattr(ours, name)(**arguments)
    if "fill" in arguments and form in _BYTES:  # Pillow clips it
        _require(all(0 <= level <= 255 for level in np.ravel(equal.fill)))
    return Equal([_GreyToRgb()] * broadcasts + [equal], form)


def _check_arguments(name: str, step: Any, form: Form) -> None:
    """For those that ours takes too, but reads in another way."""
    if name == "Normalize":  # torchvision's also takes a mean for each pixel
        _require(all(np.shape(each)[1:] in ((), (1, 1)) for each in (step.mean, step.std)))
    if name == "Pad":  # it may cut a side off after it has added the others
        _require(np.min(step.padding) >= 0)
    if name == "Grayscale" and not is_v2(step):  # a grey tensor keeps its one channel
        _require(form is Form.PILLOW or step.num_output_channels == 1)


def _check_interpolation(step: Any, form: Form) -> None:
    interpolation = InterpolationMode(step.interpolation)
    if form is not Form.PILLOW:
        _require(interpolation in _SMOOTH and step.antialias)


def _conversion(name: str, step: Any, form: Form) -> Equal:
    _require(form in _CONVERSIONS[name])
    torch = sys.modules["torch"]
    if name in ("ToDtype", "ConvertImageDtype"):
        _require(step.dtype is torch.float32 and getattr(step, "scale", True))
    if name in ("ToTensor", "timm.MaybeToTensor"):
        _require(torch.get_default_dtype() is torch.float32)
    if name == "ToPILImage":
        _require(step.mode is None)
    result = _CONVERSIONS[name][form]
    return Equal([ours.ToTensor()] if result in _FLOATS and form in _BYTES else [], result)


def _classification_preset(step: Any, form: Form) -> Equal:
    """What a pretrained model's `weights.transforms()` gives."""
    _require(form in (Form.PILLOW, Form.BYTE_TENSOR))
    _check_interpolation(step, form)
    steps: list[SampleTransform] = [
        ours.Resize(step.resize_size, step.interpolation),
        ours.CenterCrop(step.crop_size),
        ours.ToTensor(),
        ours.Normalize(step.mean, step.std),
    ]
    return Equal(steps, Form.FLOAT_TENSOR)


def _rgb(step: Any, form: Form) -> Equal:
    return Equal([_GreyToRgb()], form)


def _timms_crop(step: Any, form: Form) -> Equal:
    _require(form is Form.PILLOW)
    choices = step.interpolation
    crops: list[SampleTransform] = [
        ours.RandomResizedCrop(step.size, step.scale, step.ratio, interpolation)
        for interpolation in (choices if isinstance(choices, tuple | list) else [choices])
    ]
    return Equal(crops if len(crops) == 1 else [ours.RandomChoice(crops)], form)


_OTHERS: dict[str, Callable[[Any, Form], Equal]] = {
    "ImageClassification": _classification_preset,
    "RGB": _rgb,
    "timm.RandomResizedCropAndInterpolation": _timms_crop,
}


def is_v2(step: Any) -> bool:
    return type(step).__module__.startswith("torchvision.transforms.v2.")
