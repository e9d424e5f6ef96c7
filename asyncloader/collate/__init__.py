"""Samples to a batch, and back."""

from asyncloader.collate.default import default_collate, default_convert, stacking_key
from asyncloader.collate.fields import CollateError
from asyncloader.collate.ragged import concat_collate, pad_collate, pad_sequence
from asyncloader.collate.split import split_batch

__all__ = [
    "CollateError",
    "concat_collate",
    "default_collate",
    "default_convert",
    "pad_collate",
    "pad_sequence",
    "split_batch",
    "stacking_key",
]
