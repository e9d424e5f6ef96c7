"""A second public home of `RayActors`."""

from asyncloader.workers.choice import RayActors

__all__ = ["RayActors"]
