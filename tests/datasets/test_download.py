import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from asyncloader.datasets.standard.download import download, fill_once
from tests.support.server import hold, short_body, stall, status
from tests.support.standard_files import md5

CONTENT = np.random.default_rng(0).bytes(300_000)
PROGRAM = """
import sys
from pathlib import Path
from asyncloader.datasets.standard.download import download, fill_once

url, path, md5 = sys.argv[1], Path(sys.argv[2]), sys.argv[3]

def is_filled():
    print(path.exists(), flush=True)
    return path.exists()

fill_once(path.parent, is_filled, lambda: download([url], path, md5))
"""
FILES = {"data.bin": CONTENT, "other.bin": b"other"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.bin"


def fetch(server, path, *names):
    download([f"{server.url}/{name}" for name in names or ["data.bin"]], path, md5(CONTENT))


def start_process(server, path):
    command = [sys.executable, "-c", PROGRAM, f"{server.url}/data.bin", path, md5(CONTENT)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def test_a_file_is_fetched_once_with_a_progress_bar(server, path, capsys):
    fetch(server, path)
    fetch(server, path)
    assert path.read_bytes() == CONTENT
    assert len(server.requests) == 1
    assert "data.bin: 100%" in capsys.readouterr().err


def test_a_damaged_copy_is_replaced(server, path):
    path.write_bytes(CONTENT[:-1])
    fetch(server, path)
    assert path.read_bytes() == CONTENT


def test_a_broken_connection_is_picked_up(server, path):
    server.script("data.bin", status(503), short_body())
    fetch(server, path)
    assert path.read_bytes() == CONTENT
    assert len(server.requests) == 3


def test_the_next_mirror_stands_in_for_a_bad_one(server, path):
    fetch(server, path, "missing.bin", "other.bin", "data.bin")
    assert path.read_bytes() == CONTENT


def test_a_failure_names_each_mirror_and_leaves_nothing(server, path):
    with pytest.raises(RuntimeError, match=rf"(?s)missing.*404.*other.*{md5(b'other')}, not"):
        fetch(server, path, "missing.bin", "other.bin")
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_download_is_not_taken_for_a_whole_one(server, path, stop):
    halfway = threading.Event()

    async def pause(exchange):
        halfway.set()
        await stall(exchange)

    server.script("data.bin", short_body(then=pause))
    with start_process(server, path) as process:
        assert halfway.wait(60)
        process.send_signal(stop)
    assert not path.exists()
    fill_once(path.parent, path.exists, lambda: fetch(server, path))
    assert path.read_bytes() == CONTENT
    assert not list(path.parent.glob("*.part"))


def test_concurrent_ranks_download_once(server, path):
    all_have_looked = threading.Event()
    server.fault = lambda request: hold(all_have_looked)
    processes = [start_process(server, path) for _ in range(3)]
    first_looks = [process.stdout.readline() for process in processes]
    all_have_looked.set()
    for process in processes:
        process.communicate()
    assert first_looks == ["False\n"] * 3
    assert [process.returncode for process in processes] == [0] * 3
    assert len(server.requests) == 1
    assert path.read_bytes() == CONTENT


def test_concurrent_threads_download_once(server, path):
    with ThreadPoolExecutor(4) as pool:
        fills = [
            pool.submit(fill_once, path.parent, path.exists, lambda: fetch(server, path))
            for _ in range(4)
        ]
    assert [fill.exception() for fill in fills] == [None] * 4
    assert len(server.requests) == 1


def test_a_full_folder_is_not_written_to(tmp_path):
    fill_once(tmp_path, lambda: True, pytest.fail)
    assert list(tmp_path.iterdir()) == []
