"""The one place that looks for torch. A program that does not use it never imports it."""

import sys
from typing import Any


def imported_torch(submodule: str = "") -> Any:
    """`torch`, or a submodule such as ".utils.data", if the program has imported it; else None."""
    return sys.modules.get("torch" + submodule)
