"""The geometry of rotating, shearing, scaling and shifting an image."""

import math
from typing import Any, NamedTuple

Pair = tuple[float, float]
"""Along x, and along y."""

Matrix = tuple[float, float, float, float, float, float]
"""The two rows of an affine map's matrix."""


class Affine(NamedTuple):
    """A shear, a clockwise turn and a scaling around `center`, then a shift. Angles are degrees."""

    size: tuple[int, int]
    """The result's height and width."""

    center: Pair
    angle: float = 0.0
    translate: Pair = (0, 0)
    scale: float = 1.0
    shear: Pair = (0.0, 0.0)

    def moved(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Where points of the image end up."""
        a, b, c, d = (self.scale * entry for entry in self._turn_and_shear())
        (center_x, center_y), (right, down) = self.center, self.translate
        x, y = x - center_x, y - center_y
        return a * x + b * y + (center_x + right), c * x + d * y + (center_y + down)

    def inverse(self) -> Matrix:
        """The map from a point of the result to the point of the image that it shows."""
        a, b, c, d = (entry / self.scale for entry in self._turn_and_shear())
        (center_x, center_y), (right, down) = self.center, self.translate
        x, y = center_x + right, center_y + down
        return d, -b, center_x - d * x + b * y, -c, a, center_y + c * x - a * y

    def _turn_and_shear(self) -> tuple[float, float, float, float]:
        """A matrix whose determinant is 1."""
        angle, shear_x, shear_y = map(math.radians, (self.angle, *self.shear))
        a = math.cos(angle - shear_y) / math.cos(shear_y)
        c = math.sin(angle - shear_y) / math.cos(shear_y)
        slope = math.tan(shear_x)
        return a, -a * slope - math.sin(angle), c, math.cos(angle) - c * slope


def middle(size: tuple[int, int]) -> Pair:
    return size[1] / 2, size[0] / 2


def rotation(
    size: tuple[int, int], angle: float, center: Pair | None = None, expand: bool = False
) -> Affine:
    """An anticlockwise turn. With `expand`, the result grows to hold the corners, as in Pillow."""
    height, width = size
    turn = Affine(size, center or middle(size), -angle)
    if not expand:
        return turn
    if center is None and angle % 180 == 90:
        rows, columns = width, height
    else:
        back = turn._replace(angle=angle)
        corners = [back.moved(x, y) for x in (0, width) for y in (0, height)]
        columns, rows = (
            math.ceil(round(max(places), 9)) - math.floor(round(min(places), 9))
            for places in zip(*corners, strict=True)
        )
    shift = (columns - width) / 2, (rows - height) / 2
    return turn._replace(size=(rows, columns), translate=shift)
