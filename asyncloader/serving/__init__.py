"""Batching the concurrent requests of a service."""

from asyncloader.serving.batcher import Batcher
from asyncloader.serving.requests import Overloaded
from asyncloader.serving.stats import BatcherStats

__all__ = ["Batcher", "BatcherStats", "Overloaded"]
