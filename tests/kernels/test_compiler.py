import os
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

from asyncloader.kernels import disk_cache
from asyncloader.kernels.compiler import array, kernel, subroutine
from tests.support.images import encoded, picture
from tests.support.loading import run_program

HELD_UP = """
import threading
from numba.extending import overload
from asyncloader.kernels.compiler import kernel

started, go_on, compilations = threading.Event(), threading.Event(), []

def doubled(value): ...

@overload(doubled)
def compile_doubled(value):
    started.set()
    go_on.wait()
    compilations.append(value)
    return lambda value: 2 * value

@kernel
def double(value: int): return doubled(value)
"""


@subroutine
def doubled(value):
    return 2 * value


@kernel
def total(values: Annotated[np.ndarray, array(np.uint8, 1)], data: bytes, start: int) -> int:
    for value in values:
        start += doubled(value)
    return start + len(data)


def successor(number: int) -> int:
    return number + 1


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run_held_up(tmp_path, cache):
    """Runs a program beside a kernel whose compilation waits for `go_on`."""
    (tmp_path / "held_up.py").write_text(HELD_UP)

    def run(source, **variables):
        path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
        done = run_program(source, env={**os.environ, "PYTHONPATH": path, **variables})
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


def test_a_kernel_has_the_one_signature_of_its_annotations():
    assert total(np.arange(4, dtype=np.uint8), b"ab", 1) == 15
    assert total(np.frombuffer(b"\1\2", np.uint8), b"", 0) == 6
    with pytest.raises(TypeError, match="No matching definition"):
        total(np.zeros(3), b"", 0)


def test_loading_images_without_a_transform_does_not_import_numba(tmp_path):
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats/0.jpg").write_bytes(encoded(picture(300, 400)))
    (tmp_path / "cats/1.png").write_bytes(encoded(picture(300, 400), "PNG"))
    done = run_program(
        f"""
        import sys
        from asyncloader import DataLoader, ImageFolder, transforms as T
        unused = T.Compose([T.RandomResizedCrop(8), T.ToTensor(), T.Normalize(0.5, 0.5)])
        ((images, _),) = DataLoader(ImageFolder({str(tmp_path)!r}), 2)
        print(len(images), "numba" in sys.modules or "llvmlite" in sys.modules)
        """
    )
    assert done.stdout == "2 False\n"


def test_threads_and_a_fork_share_a_compilation_under_way(run_held_up):
    printed = run_held_up(
        """
        import os
        from concurrent.futures import ThreadPoolExecutor
        from held_up import *
        results = ThreadPoolExecutor(3).map(double, range(3))
        started.wait()
        os.register_at_fork(before=go_on.set)
        if not os.fork():
            print(ThreadPoolExecutor(1).submit(kernel(double.__wrapped__), 4).result(), flush=True)
            os._exit(0)
        os.wait()
        print(*results, len(compilations))
        """,
        NUMBA_DISABLE_JIT="1",  # which is meant for the user's own functions
    )
    assert printed == ["8", "0", "2", "4", "1"]


def test_the_exit_waits_for_a_compilation_and_later_processes_load_it(run_held_up):
    run_held_up(
        """
        import atexit
        from held_up import *
        threading.Thread(target=double, args=[1], daemon=True).start()
        started.wait()
        atexit.register(go_on.set)
        """
    )
    later = "from held_up import *; go_on.set(); print(double(2), len(compilations))"
    assert run_held_up(later) == ["4", "0"]


def test_a_kernel_on_disk_is_loaded_without_the_compilers_libraries(run_held_up):
    program = """
        import sys
        from held_up import *
        go_on.set()
        print(double(2), "numba.np.linalg" in sys.modules)
        """
    assert run_held_up(program) == ["4", "True"]
    assert run_held_up(program) == ["4", "False"]


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi"])
def test_a_cut_file_in_the_cache_is_made_again(cache, pattern, kept):
    kernel(successor)(0)
    (file,) = cache.rglob(pattern)
    size = int(file.stat().st_size * kept)
    os.truncate(file, size)
    assert [kernel(successor)(number) for number in (1, 2)] == [2, 3]
    assert file.stat().st_size > size


def test_the_first_writable_folder_is_taken(tmp_path, monkeypatch):
    (blocked := tmp_path / "a file").touch()  # permissions would not stop root
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(disk_cache, "_package_folder", lambda: blocked)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def folders_with_code(user_cache):
        monkeypatch.setenv("XDG_CACHE_HOME", str(user_cache))
        assert kernel(successor)(1) == 2
        files = [file.replace(file.with_suffix(".seen")) for file in [*tmp_path.rglob("*.nbc")]]
        return [file.relative_to(tmp_path).parts[0] for file in files]

    assert folders_with_code(tmp_path / "home") == ["home"]
    (temporary,) = folders_with_code(blocked)
    (tmp_path / temporary).chmod(0o777)
    assert folders_with_code(blocked) == []


def test_a_change_in_an_imported_file_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "_HERE", tmp_path)
    (tmp_path / "first.py").write_text("from asyncloader.kernels.second import b")
    (tmp_path / "second.py").write_text("from asyncloader.kernels.third import a as b")
    versions = set()
    for number in 1, 2, 1:
        (tmp_path / "third.py").write_text(f"a = {number}")
        versions.add(disk_cache._version(tmp_path / "first.py"))
    assert len(versions) == 2
