"""The places where the engine can run."""

from typing import Any


class RayActors:
    """`runner="ray"`, with options for each actor: those of `ray.remote`, such as `resources`."""

    def __init__(self, **options: Any) -> None:
        self.options = options
