"""Telling whether a sampler or stream of the user's can be saved."""

from typing import Any


def has_state(source: Any) -> bool:
    return hasattr(source, "state_dict") and hasattr(source, "load_state_dict")
