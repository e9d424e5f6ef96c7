"""A folder as a dataset: one subfolder for each class, or just images."""

import logging
import os
import re
from typing import Any

import numpy as np

from asyncloader.cli.text import counted
from asyncloader.datasets.tables.decoding import Transform
from asyncloader.datasets.tables.folder_listing import FolderListing, has_image_extension
from asyncloader.datasets.tables.image_folder import ImageFolder
from asyncloader.datasets.tables.pairs import PairDataset
from asyncloader.fields import Image
from asyncloader.index import Index
from asyncloader.index.index import listed_names
from asyncloader.index.source import absolute
from asyncloader.media.images.decode import MAX_PIXELS
from asyncloader.media.images.formats import IMAGE_EXTENSIONS
from asyncloader.storage import is_remote, join, open_reader, redact
from asyncloader.storage.archives.paths import (
    as_folder,
    file_holding,
    has_archive_suffix,
    may_enter_archive,
)
from asyncloader.storage.uris import is_bucket, root_of, split

logger = logging.getLogger("asyncloader")


def is_shard(location: str) -> bool:
    """Whether it names tar files, by their ending or by a pattern's."""
    path = split(location)[1] if is_remote(location) else location
    is_named_so = re.search(r"\.(tar(\.(gz|bz2|xz))?|tgz)[*}]?\Z", path, re.IGNORECASE)
    return bool(is_named_so) and not os.path.isdir(location)


def is_folder(location: str) -> bool:
    """A bucket or an archive has no folders to ask about, so there the name's ending tells."""
    path = as_folder(absolute(location))
    if may_enter_archive(path) if is_remote(path) else file_holding(path) != path:
        name = redact(location).replace(os.sep, "/").removesuffix("?...").rpartition("/")[2]
        return has_archive_suffix(location) or "." not in name
    if is_bucket(location):
        return location == root_of(location) or "." not in location.rpartition("/")[2]
    return os.path.isdir(absolute(location))


def open_folder(root: str, labelled: bool, **settings: Any) -> PairDataset | list[str]:
    """The folder's images, or its shards if it has at least as many of those."""
    flat, listing = _open_flat(root, **settings)
    if labelled and listing.classes:
        dataset = ImageFolder(root, allow_empty=True, **settings)
        sizes = np.bincount(np.asarray(dataset.index.labels, int), minlength=len(dataset.classes))
        filled = {name for name, size in zip(dataset.classes, sizes, strict=True) if size}
        if filled:
            if len(flat):
                loose = counted(len(flat), "image")
                logger.warning("left out %s outside the class folders; see --no-labels", loose)
            if empty := [name for name in dataset.classes if name not in filled]:
                logger.warning("ImageFolder needs allow_empty=True, as %s has no image", empty[0])
            return dataset
    if len(shards := sorted(filter(is_shard, listing.files))) >= max(len(flat), 1):
        return [join(root, name) for name in shards]
    if not len(flat):
        raise ValueError(
            f"{redact(root)} holds no images ({' '.join(IMAGE_EXTENSIONS)}), and no tar shards "
            "lie directly in it"
        )
    return flat


def _open_flat(
    root: str,
    transform: Transform | None = None,
    max_pixels: int | None = MAX_PIXELS,
    **options: Any,
) -> tuple[PairDataset, FolderListing]:
    """The images directly in `root`, and all that it holds."""
    reader, base = open_reader(root, **options), absolute(root)
    listing = FolderListing(root if is_remote(root) else base, reader)
    names = list(filter(has_image_extension, listing.files))
    index = Index(listed_names(names), base, local=not is_remote(root))
    dataset = PairDataset(index, Image(0, max_pixels=max_pixels), reader, transform)
    return dataset, listing
