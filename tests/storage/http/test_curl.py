"""The shared connections, through the life of a process."""

import asyncio
import pickle
import subprocess
import sys
import textwrap
import threading
import weakref

import pytest

from asyncloader.runtime.loop import background_loop, on_loop
from asyncloader.storage import Reader, read_bytes
from tests.support.loading import until_freed
from tests.support.server import short_body, stall

FILES = {"a": b"content"}


def run_program(server, body):
    start = "import asyncio, os, sys\nfrom asyncloader.storage import *\nURL = sys.argv[1]\n"
    # Not `-X dev`, which also reports each callback that a busy machine holds up.
    flags = ["-W", "default", "-W", "ignore:This process:DeprecationWarning"]  # about fork
    command = [sys.executable, *flags, "-c", start + textwrap.dedent(body), server.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


async def test_host_names_are_resolved(server):
    assert await read_bytes(f"http://localhost:{server.port}/a") == b"content"


def test_readers_and_loops_share_connections(server):
    for _ in range(5):
        assert asyncio.run(Reader().read(f"{server.url}/a")) == b"content"
    assert server.connections == 1


async def test_a_used_reader_pickles_and_can_be_collected(server):
    reader = Reader(origin=server.url, headers={"X-Key": "1"})
    await reader.read(f"{server.url}/a")
    copy = pickle.loads(pickle.dumps(reader))
    assert await on_loop(background_loop(), copy.read(f"{server.url}/a")) == b"content"
    assert server.requests[1].headers["x-key"] == "1"
    gone = weakref.ref(*(backend.session for backend in reader._state().backends.values()))
    del reader
    await until_freed(gone)


async def test_cancelling_hangs_up(server):
    async def stall_and_tell(exchange):
        loop.call_soon_threadsafe(read.cancel)
        await stall(exchange)
        hung_up.set()

    loop, hung_up = asyncio.get_running_loop(), threading.Event()
    server.script("a", stall_and_tell)
    read = asyncio.create_task(read_bytes(f"{server.url}/a"))
    with pytest.raises(asyncio.CancelledError):
        await read
    assert hung_up.wait(10)
    assert await read_bytes(f"{server.url}/a") == b"content"


def test_exit_is_silent_with_reads_and_streams_under_way(server):
    server.files["big"] = bytes(8 << 20)
    server.fault = lambda request: stall if request.name == "stuck" else None
    program = """
        from asyncloader.runtime.loop import background_loop, run_blocking
        for _ in range(20):
            asyncio.run_coroutine_threadsafe(read_bytes(f"{URL}/stuck"), background_loop())
        stream = Reader().stream(f"{URL}/big")
        async def start():
            return await anext(stream)
        print(len(run_blocking(start())) > 0)
    """
    assert run_program(server, program) == "True\n"


def test_sockets_are_watched_where_there_is_no_epoll(server):
    server.files["big"] = bytes(8 << 20)
    server.script("big", short_body(), short_body())
    program = """
        from asyncloader.storage.http import curl, sockets
        curl.BestSockets = sockets.Sockets
        async def main():
            streamed = [chunk async for chunk in Reader().stream(f"{URL}/big")]
            reads = await asyncio.gather(*(read_bytes(f"{URL}/a") for _ in range(100)))
            print(sum(map(len, streamed)), set(reads))
        asyncio.run(main())
    """
    assert run_program(server, program) == f"{8 << 20} {{b'content'}}\n"


def test_idle_connections_are_given_back(server):
    server.latency = 0.15  # reads in flight outlast several checks
    program = """
        import time
        from asyncloader.storage.http import curl
        curl._IDLE_SECONDS = 0.05
        async def main():
            reads = [read_bytes(f"{URL}/a", retries=0) for _ in range(60)]
            return set(await asyncio.gather(*reads))
        for _ in range(2):
            print(asyncio.run(main()))
            while len(os.listdir("/dev/fd")) > 30:
                time.sleep(0.01)
    """
    assert run_program(server, program) == "{b'content'}\n" * 2


def test_a_forked_child_reads_and_leaves_its_parents_connections_alone(server):
    program = """
        reader = Reader(retries=0)
        asyncio.run(reader.read(f"{URL}/a?parent"))
        if not os.fork():
            sys.exit(asyncio.run(reader.read(f"{URL}/a?child")) != b"content")
        print(os.wait()[1], asyncio.run(reader.read(f"{URL}/a?parent")))
    """
    assert run_program(server, program) == "0 b'content'\n"
    assert [request.connection for request in server.requests] == [1, 2, 1]


def test_reads_stay_inside_the_descriptor_limit(server):
    server.latency = 0.05
    program = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        async def main():
            reader = Reader(retries=0)
            reads = asyncio.gather(*(reader.read(f"{URL}/a") for _ in range(1000)))
            while not reads.done():
                files = [os.open(os.devnull, os.O_RDONLY) for _ in range(40)]
                list(map(os.close, files))
                await asyncio.wait([reads], timeout=0.01)
            print(set(await reads), reader.concurrency() <= 192)
        asyncio.run(main())
    """
    assert run_program(server, program) == "{b'content'} True\n"
