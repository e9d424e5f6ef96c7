"""The one engine that turns tickets into batches, wherever a runner puts it."""

from asyncloader.loader.engine.engine import Engine

__all__ = ["Engine"]
