"""The one engine that turns tickets into batches, wherever a runner puts it."""

from asyncloader.engine.engine import Engine

__all__ = ["Engine"]
