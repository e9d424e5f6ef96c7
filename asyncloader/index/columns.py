"""What a column's name or its cells tell about it."""

import re

Column = str | int
"""A column's name or position."""

_PATH_NAME = re.compile(
    r"(image|img|video|clip|photo|picture|file|rel|relative|full)?"
    r"(path|filepath|file|filename|url|uri|)|fname|(image|img|video|clip)name"
)
_LABEL_NAME = re.compile(r"(label|class|category|target)(s|es|id|idx|index|name|label)?")
_NEVER_LABEL_NAME = re.compile(
    r"id|idx|index|no|nr|row(id|no|num|number)?|(unnamed|indexlevel|level)\d+"
    r"|(image|img|video|clip|photo|picture|file)id"
    r"|(n|nb|num|numberof|total)?frames|frames?(count|num)"
)
_EXTENSION = re.compile(
    r"\.(jpe?g|jfif|png|webp|bmp|tiff?|gif|p[pgbn]m|avif|heic|mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv"
    r"|flv)$",
    re.IGNORECASE,
)
_URL = re.compile(r"[a-z][a-z0-9]+://", re.IGNORECASE)


def is_path_name(name: str) -> bool:
    return bool(_plain(name) and _PATH_NAME.fullmatch(_plain(name)))


def is_label_name(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(_plain(name)))


def is_never_label_name(name: str) -> bool:
    """Whether it is the name of an id, a row number or a frame count."""
    return bool(_NEVER_LABEL_NAME.fullmatch(_plain(name)))


def has_extension(cell: str) -> bool:
    return bool(_EXTENSION.search(cell))


def looks_like_file(cell: str) -> bool:
    return has_extension(cell) or bool(_URL.match(cell))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
