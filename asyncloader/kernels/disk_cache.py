"""Where a kernel's machine code is kept for later processes."""

import contextlib
import hashlib
import inspect
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba

_HERE = Path(__file__).parent
_IMPORT = re.compile(rb"^from asyncloader\.kernels\.(\w+) import", re.MULTILINE)


def cache_folder(function: Callable[..., Any]) -> str | None:
    """A writable folder for this version of `function` alone, if the machine has any."""
    source = Path(inspect.getfile(function))
    for root in (_chosen_folder, _package_folder, _user_folder, _temporary_folder):
        with contextlib.suppress(OSError, KeyError, RuntimeError):
            folder = root() / f"{source.stem}.{function.__name__}-{_version(source)}"
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
    return None


def has_code(folder: str) -> bool:
    return any(Path(folder).rglob("*.nbc"))


@contextlib.contextmanager
def one_process_compiles(folder: str) -> Iterator[None]:
    """Workers that start together wait for the first, and do not all compile the same code."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32" and not has_code(folder):
            import fcntl  # filelock's fork hooks could deadlock with the one that waits for us

            lock = stack.enter_context(open(os.path.join(folder, "lock"), "wb"))
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _version(source: Path) -> str:
    """numba itself notices a change only in the kernel's own file, not in those that it imports."""
    files = [source]
    for file in files:
        imported = (_HERE / f"{name.decode()}.py" for name in _IMPORT.findall(file.read_bytes()))
        files.extend(other for other in imported if other not in files)
    # Machines that share a folder would race for the entries of numba's index.
    machine = llvmlite.binding.get_host_cpu_name(), numba.__version__, sys.version
    settings = [vars(numba.config)[name] for name in ("BOUNDSCHECK", "CPU_NAME", "CPU_FEATURES")]
    parts = [file.read_bytes() for file in files], machine, settings
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def _chosen_folder() -> Path:
    return Path(os.environ["NUMBA_CACHE_DIR"], "asyncloader")


def _package_folder() -> Path:
    return _HERE / "__pycache__"


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "asyncloader-kernels")


def _temporary_folder() -> Path:
    if sys.platform == "win32":  # where each user has a temporary folder of their own
        return Path(tempfile.gettempdir(), "asyncloader-kernels")
    folder = Path(tempfile.gettempdir(), f"asyncloader-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"others could put code into {folder}")
    return folder
