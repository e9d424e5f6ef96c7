"""Fetching the files of public datasets, safely against interruption and other processes."""

import contextlib
import functools
import hashlib
import io
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, BinaryIO

from filelock import FileLock
from tqdm import tqdm

from asyncloader.runtime.loop import run_blocking
from asyncloader.runtime.threads import cpu_pool
from asyncloader.storage import Reader, ReadError, redact
from asyncloader.storage.replacing import replacing

_new_md5 = functools.partial(hashlib.md5, usedforsecurity=False)


def fill_once(folder: Path, is_filled: Callable[[], bool], fill: Callable[[], None]) -> None:
    """Fill `folder` unless it is full. Of the processes that try at once, the others wait."""
    if is_filled():  # before taking the lock, since the folder may be read-only
        return
    folder.mkdir(parents=True, exist_ok=True)
    # The system releases the lock of a process that dies.
    with FileLock(folder / ".download.lock"):
        if not is_filled():
            fill()


def has_md5(path: Path, md5: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, _new_md5).hexdigest() == md5


def download(urls: Sequence[str], path: Path, md5: str) -> None:
    """Unless `path` has this checksum, fetch it from the first mirror whose copy has."""
    if has_md5(path, md5):
        return
    failures = []
    for url in urls:
        try:
            with _writing(path) as file, tqdm(desc=path.name, unit="B", unit_scale=True) as bar:
                if (found := run_blocking(_fetch(url, file, bar))) != md5:
                    raise ReadError(f"its MD5 checksum is {found}, not {md5}")
            return
        except ReadError as error:
            failures.append(f"\n  {redact(url)}: {error}")
    raise RuntimeError(
        f"cannot download {path.name}; a copy put at {path} will be used instead{''.join(failures)}"
    )


def unpack(source: IO[bytes] | io.BufferedIOBase, path: Path) -> None:
    """Write an archive's member to `path`, which the archive itself has no say in."""
    with _writing(path) as file:
        shutil.copyfileobj(source, file, 1 << 20)


async def _fetch(url: str, file: BinaryIO, bar: "tqdm[Any]") -> str:
    """Copy `url` into `file`, and return its checksum."""
    digest = _new_md5()

    def take(chunk: bytes) -> None:
        digest.update(chunk)
        file.write(chunk)
        bar.update(len(chunk))

    async with contextlib.aclosing(Reader().stream(url, on_size=bar.reset)) as chunks:
        async for chunk in chunks:
            await cpu_pool.run(take, chunk)
    return digest.hexdigest()


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only once it is complete. The caller holds the lock."""
    path.parent.mkdir(exist_ok=True)
    with replacing(path, path.with_name(path.name + ".part")) as draft, draft.open("xb") as file:
        yield file
