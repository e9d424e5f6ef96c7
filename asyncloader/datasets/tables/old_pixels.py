"""Pixels that version 0.1.0 cached, which are served once their file shows them to be right.

It noted no orientation, read none from XMP or a PNG's texts, and misread some TIFF files.
"""

import contextlib
import re
from typing import Any

from PIL import ImageFile

from asyncloader.media.images.jpeg import JPEG_START
from asyncloader.media.images.jpeg_header import read_header
from asyncloader.media.images.png_chunks import PNG_START, read_png
from asyncloader.media.images.tiff_tags import TIFF_STARTS
from asyncloader.media.images.webp import is_plain_webp, is_webp
from asyncloader.media.orientation import UPRIGHT, Orientation
from asyncloader.runtime.sample import current_counters
from asyncloader.storage import is_remote
from asyncloader.storage.cache import Blob, CachedReader

_OVERLOOKED_IN_JPEG = re.compile(rb"tiff:Orientation|Exif\0\0Exif\0\0")


def old_orientation(
    reader: CachedReader, uri: str, name: str, version: Any, apply_exif: bool
) -> Orientation | None:
    """The turn that the pixels under `name` have had, or None if they must be decoded again.

    The answer is kept beside them, so the file is read only once more.
    """
    store, name = reader.store, f"orientation of {name}"
    if entry := store.find(name):
        if entry.note == version and (kept := store.view(name, entry)):
            return Orientation(kept[0])
        store.discard(name, entry)
    if not is_remote(uri):
        data: bytes | None = reader.read_local(uri)
    elif (data := reader.read_kept(uri)) is not None:
        current_counters().cache_hits -= 1  # the caller counts the sample
    orientation = None
    # With that switch on, a damaged file may have been decoded in part.
    if data is not None and not ImageFile.LOAD_TRUNCATED_IMAGES:
        with contextlib.suppress(ValueError):
            orientation = _orientation_if_unchanged(data, apply_exif)
    if orientation is not None:
        store.put([Blob(name, bytes([orientation]), version)])
    return orientation


def _orientation_if_unchanged(data: bytes, apply_exif: bool) -> Orientation | None:
    if data.startswith(TIFF_STARTS):
        return None
    if not apply_exif:
        return UPRIGHT
    if data.startswith(JPEG_START):
        orientation = read_header(data)[3]
        return None if orientation != UPRIGHT and _OVERLOOKED_IN_JPEG.search(data) else orientation
    if data.startswith(PNG_START):
        return UPRIGHT if read_png(data).orientation == UPRIGHT else None
    return None if is_webp(data) and not is_plain_webp(data) else UPRIGHT
