"""Running the leading steps of a torchvision chain as their equals in this package.

The type of torchvision's image is followed from step to step, and restored after the last one
that is replaced. A step with no equal ends this, since nothing tells what it returns.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from asyncloader.runtime.replacement import is_for_a_loader, note_slow_step, replaces_torchvision
from asyncloader.transforms.base import is_ours
from asyncloader.transforms.choice import RandomApply, RandomChoice
from asyncloader.transforms.compose import Compose, Step, flatten
from asyncloader.transforms.conversions import Convert, Form
from asyncloader.transforms.equals import Equal, equal_of, has_equals, is_v2
from asyncloader.transforms.image_types import ImageType
from asyncloader.transforms.torchvision_steps import is_torchvisions, needs_tensor
from asyncloader.transforms.unmodified import is_unmodified
from asyncloader.transforms.views import Views

Holds = Literal["image", "clip", "labelled image", "sample", "anything"]
"""What a transform is given. Images are uint8, grey or RGB. A sample has such images and no clips;
if it has one and no masks or boxes, it is a labelled image."""

_CHOICES = {"RandomApply": RandomApply, "RandomChoice": RandomChoice}


def name_of(step: Any) -> str:
    return str(getattr(step, "__name__", type(step).__name__))


class Translation:
    """Takes steps for as long as they are ours or have equals, which gather in `steps`."""

    def __init__(self, form: Form, holds: Holds = "image") -> None:
        self.steps: list[Step] = []
        self.form = form
        self._holds = holds

    def take(self, step: Step) -> Step | None:
        """Returns what is left of `step`: nothing, all of it, or a container's last members."""
        takes_samples = is_v2(step) or is_ours(step) or type(step) is Compose
        if self._holds == "sample" and not takes_samples:
            return step
        if self._holds == "labelled image" and not takes_samples:
            # What was left of it would be given the sample, and not its image.
            whole = Translation(self.form)
            if whole.take(step) is not None:
                return step
            self.steps, self.form = self.steps + whole.steps, whole.form
            return None
        members = _members(step)
        if members is None:
            if (equal := self._equal(step)) is None:
                return step
            self.steps += equal.steps
            self.form = equal.form
            return None
        for position, member in enumerate(members):
            if (left := self.take(member)) is not None:
                is_whole = position == 0 and left is member
                return step if is_whole else _like(step, [left, *members[position + 1 :]])
        return None

    def _equal(self, step: Any) -> Equal | None:
        form = self.form
        if is_ours(step):
            if _makes_views(step):
                return None
            if not step._moves_channels or form.is_float:
                return Equal([step], form)
            return Equal([step], Form.FLOAT_ARRAY) if form in (Form.ARRAY, Form.PILLOW) else None
        name = _shipped_name(step)
        is_tv_image = form in (Form.BYTE_IMAGE, Form.FLOAT_IMAGE)
        if (is_tv_image and not is_v2(step)) or (name == "ToPILImage" and self._holds == "clip"):
            return None
        if name == "ToPureTensor" and self._holds == "sample":  # it would unwrap the masks too
            return None
        return self._choice(name, step) if name in _CHOICES else equal_of(name, step, form)

    def _choice(self, name: str, step: Any) -> Equal | None:
        """It has an equal if each member has, and none changes the image's type."""
        branches = []
        for member in step.transforms:
            branch = Translation(self.form, self._holds)
            if branch.take(member) is not None or branch.form is not self.form:
                return None
            branches.append(Compose(branch.steps))
        try:
            return Equal([_CHOICES[name](branches, step.p)], self.form)
        except ValueError:
            return None


def with_equals(
    transform: Step | None, image_type: ImageType | None, holds: Holds
) -> tuple[list[Step], ImageType | None]:
    """The steps that a built-in dataset runs for `transform`, and the `image_type` for them."""
    if transform is None or not is_for_a_loader():
        return [] if transform is None else [transform], image_type
    flat = flatten([transform], image_type)
    if holds == "anything" or not replaces_torchvision():
        note_slow_steps([transform])
        return [transform], image_type
    translation, count, left = Translation(Form.ARRAY, holds), 0, None
    while count < len(flat) and left is None:
        (step, wanted), before = flat[count], translation.form
        if before in (Form.ARRAY, Form.FLOAT_ARRAY) and is_torchvisions(step):
            following = [each for each, _ in flat[count:] if not is_ours(each)]
            if (form := _first_form(following, wanted, before, holds)) is None:
                break
            translation.form = form
        elif wanted:
            break
        if (left := translation.take(step)) is step:
            translation.form, left = before, None
            break
        count += 1
    rest = [step for step, _ in flat[count:]]
    note_slow_steps([left, *rest] if left else rest)
    form = translation.form
    if all(is_ours(step) for step, _ in flat[:count]):
        return [transform], image_type
    is_array = form is Form.FLOAT_ARRAY or (form is Form.PILLOW and not (left or rest))
    return [
        *translation.steps,
        *([] if is_array else [Convert(form)]),
        *([left] if left else []),
        *(Compose([step], image_type=wanted) for step, wanted in flat[count:]),
    ], None


def _first_form(
    steps: Sequence[Step], image_type: ImageType | None, form: Form, holds: Holds
) -> Form | None:
    """The form in which `Chain` would hand an array to these steps of torchvision's."""
    if image_type == "numpy" or (image_type == "pil" and (form.is_float or holds == "clip")):
        return None
    if form is Form.FLOAT_ARRAY:
        return Form.FLOAT_TENSOR
    if image_type:
        return Form.PILLOW if image_type == "pil" else Form.BYTE_TENSOR
    return Form.BYTE_TENSOR if holds == "clip" or needs_tensor(steps) else Form.PILLOW


def note_slow_steps(steps: Sequence[Step]) -> None:
    """Name the first of the steps that were left, and the later ones that never have an equal."""
    foreign = [leaf for step in steps for leaf in _leaves(step) if not _is_fast(leaf)]
    for position, step in enumerate(foreign):
        if position == 0 or not (replaces_torchvision() and _may_have_equal(step)):
            note_slow_step(name_of(step))


def _may_have_equal(step: Any) -> bool:
    if (name := _shipped_name(step)) in _CHOICES:
        return all(_may_have_equal(leaf) for each in step.transforms for leaf in _leaves(each))
    return has_equals(name) or is_ours(step)


def _makes_views(step: Any) -> bool:
    return isinstance(step, Views) or any(map(_makes_views, getattr(step, "transforms", ())))


def _is_fast(step: Step) -> bool:
    return is_ours(step) or isinstance(step, Convert)


def _leaves(step: Step) -> Iterator[Step]:
    members = step.transforms if type(step) is Compose else _members(step)
    if members is None:
        yield step
    for member in members or ():
        yield from _leaves(member)


def _shipped_name(step: Any) -> str:
    """The name of its class, if it is torchvision's or timm's own and unmodified."""
    cls = type(step)
    is_timms = cls.__module__.startswith("timm.data.")
    if not (is_timms or cls.__module__.startswith("torchvision.transforms.")):
        return ""
    return "timm." * is_timms + cls.__name__ if is_unmodified(step) else ""


def _members(step: Any) -> list[Step] | None:
    """Those of a container that does nothing but run them in turn."""
    if type(step) is Compose:
        return None if step.image_type else list(step.transforms)
    if type(step) is getattr(sys.modules.get("torch.nn"), "Sequential", None):
        return list(step) if is_unmodified(step) else None
    return list(step.transforms) if _shipped_name(step) == "Compose" else None


def _like(container: Any, members: list[Step]) -> Step:
    is_sequential = not hasattr(container, "transforms")
    cls = sys.modules["torchvision.transforms"].Compose if is_sequential else type(container)
    rebuilt: Step = cls(members)
    return rebuilt
