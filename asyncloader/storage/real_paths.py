"""Opening a path that was checked, even if someone has changed its folders since."""

import errno
import os
import stat
from pathlib import PurePath

from asyncloader.storage.errors import NotAllowedError

_NO_LINK = getattr(os, "O_NOFOLLOW", 0)
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | getattr(os, "O_DIRECTORY", 0) | _NO_LINK
# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_FILE = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0) | _NO_LINK


def open_real_path(path: str) -> int:
    """A descriptor of a regular file, reached through no symbolic link."""
    try:
        descriptor = _open_by_steps(path) if os.open in os.supports_dir_fd else os.open(path, _FILE)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise NotAllowedError(f"{path!r} is a link that allow= could not check") from None
        error.filename = path
        raise
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise NotAllowedError(f"{path!r} is not a regular file, and allow= admits no other")
    return descriptor


def _open_by_steps(path: str) -> int:
    root, *names = PurePath(path).parts
    descriptor = os.open(root, _FOLDER)
    for position, name in enumerate(names, 1):
        folder = descriptor
        try:
            descriptor = os.open(name, _FILE if position == len(names) else _FOLDER, dir_fd=folder)
        finally:
            os.close(folder)
    return descriptor
