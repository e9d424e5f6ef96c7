"""The files in a folder, a bucket or an archive, and the classes that its folders name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from asyncloader.index.source import absolute
from asyncloader.media.images.formats import IMAGE_EXTENSIONS
from asyncloader.runtime.loop import run_blocking
from asyncloader.storage import Reader, is_remote
from asyncloader.storage.archives.paths import as_folder, has_archive_suffix, may_enter_archive
from asyncloader.storage.cache import is_cache
from asyncloader.storage.uris import Location

# What archivers, file systems and network drives add, often with copies or thumbnails inside.
_SYSTEM_FOLDERS = frozenset(
    {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def has_image_extension(name: str) -> bool:
    return name.lower().endswith(IMAGE_EXTENSIONS)


def class_name(folder: str) -> str:
    """macOS spells an accent as a character of its own, which also sorts differently."""
    return unicodedata.normalize("NFC", folder)


class FolderListing:
    """Passes over all that is hidden. Paths are relative to the root."""

    def __init__(self, root: Location, reader: Reader) -> None:
        self.root = root
        self._keys: dict[str, list[str]] | None = None
        """A bucket or an archive has no folders to walk: its names are held, by first part."""
        files: list[str] = []
        uri, keys = absolute(root), None
        if may_enter_archive(as_folder(uri)):
            keys = run_blocking(reader.list_archive(uri))
        self.is_whole_archive = keys is not None and has_archive_suffix(uri)
        if keys is not None or is_remote(root):
            self._keys = defaultdict(list)
            for key in run_blocking(reader.list(uri)) if keys is None else keys:
                folder, slash, _ = key.partition("/")
                (self._keys[folder] if slash else files).append(key)
            folders = list(self._keys)
        else:
            with os.scandir(root) as scan:
                entries = list(scan)
            files = [entry.name for entry in entries if not entry.is_dir()]
            folders = [e.name for e in entries if e.is_dir() and not is_cache(e.path)]
        self.files = sorted(name for name in files if not is_hidden(name))
        """The files directly in the root."""
        self._folders: dict[str, list[str]] = defaultdict(list)
        for folder in sorted(folders):
            self._folders[class_name(folder)].append(folder)
        self.classes = sorted(name for name in self._folders if not is_hidden(name))

    def files_of(self, name: str, classes: Collection[str]) -> list[str]:
        """A class's files, from its folder in any spelling that is not itself among `classes`."""
        folders = self._folders.get(class_name(name), [name])
        own = [folder for folder in folders if folder == name or folder not in classes]
        return [path for folder in own for path in self._files_under(folder)]

    def wrapper(self) -> str | None:
        """The one folder of an archive that was made of a folder, if it has only folders in it."""
        if not (self.is_whole_archive and len(self.classes) == 1):
            return None
        images = list(filter(has_image_extension, self.files_of(self.classes[0], ())))
        return self.classes[0] if images and all(path.count("/") > 1 for path in images) else None

    def _files_under(self, folder: str) -> list[str]:
        """In torchvision's order: by folder and then by name."""
        if self._keys is not None:
            keys = (key for key in self._keys.get(folder, ()) if key[-1] != "/")
            shown = (key for key in keys if not any(map(is_hidden, key.split("/")[1:])))
            return sorted(shown, key=lambda key: key.rpartition("/")[::2])
        top, found = os.path.join(self.root, folder), {}
        if os.path.isdir(top):
            for place, subfolders, files in os.walk(top, onerror=_raise, followlinks=True):
                subfolders[:] = [name for name in subfolders if not is_hidden(name)]
                prefix = folder + place[len(top) :] + os.sep
                found[place] = [prefix + name for name in sorted(files) if name[0] != "."]
        return [path for place in sorted(found) for path in found[place]]


def _raise(error: OSError) -> None:
    raise error  # by default, a folder that cannot be read would be left out silently


def checked_classes(classes: Iterable[object]) -> list[str]:
    """The `classes` argument as a list of names that all differ."""
    if isinstance(classes, str | set | frozenset):  # a set would renumber them from run to run
        raise TypeError(f"classes must be a list of names, not a {type(classes).__name__}")
    names = list(map(str, classes))
    if len(set(map(class_name, names))) < len(names):
        raise ValueError("classes has a name twice")
    return names


def unlisted_classes(found: Sequence[str], classes: Sequence[str]) -> list[str]:
    known = set(map(class_name, classes))
    return [name for name in found if name not in known]
