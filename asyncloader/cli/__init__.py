"""The `asyncloader` command."""

from asyncloader.cli.program import main

__all__ = ["main"]
