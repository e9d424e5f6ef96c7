"""What the samples of a `TableDataset` are made of."""

from asyncloader.fields.base import Field
from asyncloader.fields.boxes import Boxes
from asyncloader.fields.cells import Column, Label, Numbers
from asyncloader.fields.files import File, Image, Mask, Video
from asyncloader.fields.tags import Tags

__all__ = [
    "Boxes",
    "Column",
    "Field",
    "File",
    "Image",
    "Label",
    "Mask",
    "Numbers",
    "Tags",
    "Video",
]
