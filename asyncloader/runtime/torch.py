"""The one place that looks for torch. A program that does not use it never imports it."""

import re
import sys
from typing import Any


def imported_torch(submodule: str = "") -> Any:
    """`torch`, or a submodule such as ".utils.data", if the program has imported it; else None."""
    return sys.modules.get("torch" + submodule)


def refuse_old_torch(purpose: str) -> None:
    """For code that is known to fail with a torch that is older than the stated minimum."""
    version = str(getattr(imported_torch(), "__version__", ""))
    if (found := re.match(r"(\d+)\.(\d+)", version)) and (int(found[1]), int(found[2])) < (2, 3):
        raise RuntimeError(f"asyncloader needs torch 2.3 or later to {purpose}, not {version}")
