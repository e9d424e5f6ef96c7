"""Imports of optional libraries."""

import importlib
from typing import Any


def import_extra(module: str, *, extra: str, needed_for: str) -> Any:
    """Import `module`, or say which extra of this package brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{needed_for} needs {error.name}: install asyncloader with its {extra!r} extra "
            f'(in a clone, pip install ".[{extra}]")',
            name=error.name,
        ) from error
