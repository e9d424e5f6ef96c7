"""Storage in a child that was forked at any moment, and while the interpreter exits."""

import ssl
import textwrap

import pytest
import trustme

from tests.support.buckets import ACCESS_KEY, SECRET_KEY
from tests.support.loading import run_program
from tests.support.server import Server

FILES = {"a": b"content", "data/a": b"content"}
START = """
import asyncio, atexit, itertools, os, signal, sys, threading, traceback

def in_child(check):
    "The child's exit status. It ends as a program does, with finalisers and exit hooks."
    if not (child := os.fork()):
        signal.alarm(30)
        check()
        sys.exit()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

async def use(reader, uri):
    chunks = [chunk async for chunk in reader.stream(uri)]
    assert await reader.read(uri) == b"".join(chunks) == b"content"
    assert await reader.read_range(uri, 1, 4) == b"ont"
"""


def run(body, **names):
    source = START + "".join(f"{k} = {v!r}\n" for k, v in names.items()) + textwrap.dedent(body)
    done = run_program(source, "-W", "ignore:This process:DeprecationWarning")  # about fork
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def server(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Server(FILES, tls=context) as server:
        yield server


def test_children_read_and_cache_while_the_parents_threads_do(server, tmp_path):
    program = """
        from asyncloader.storage import open_reader
        reader, numbers, done = open_reader(cache=CACHE, retries=0), itertools.count(), []
        busy = threading.Semaphore(0)

        def keep_busy():
            while not done:
                asyncio.run(use(reader, f"{URL}/a?parent={next(numbers)}"))
                busy.release()

        threads = [threading.Thread(target=keep_busy) for _ in range(3)]
        [thread.start() for thread in threads]
        for n in range(6):
            busy.acquire()
            assert not in_child(lambda: asyncio.run(use(reader, f"{URL}/a?child={n}")))
        done.append(True)
        [thread.join() for thread in threads]
        later = open_reader(cache=CACHE, immutable=True)
        names = [*(f"child={n}" for n in range(6)), *(f"parent={n}" for n in range(next(numbers)))]
        print({later.read_kept(f"{URL}/a?{name}") for name in names})
    """
    assert run(program, URL=server.url, CACHE=str(tmp_path / "cache")) == "{b'content'}\n"


def test_a_fork_in_the_middle_of_a_transaction(tmp_path):
    program = """
        from asyncloader.storage.cache import Blob, Store, catalogue
        store, inside, forking = Store(CACHE), threading.Event(), threading.Event()
        insert = catalogue._insert
        catalogue._insert = lambda *args: (inside.set(), forking.wait(), insert(*args))
        os.register_at_fork(before=forking.set)  # the latest hook runs first
        writer = threading.Thread(target=store.put, args=[[Blob("parent", b"1", None)]])
        writer.start()
        inside.wait()
        status = in_child(lambda: store.put([Blob("child", b"2", None)]))
        writer.join()
        later = Store(CACHE)
        print(status, [bytes(later.view(name, later.find(name))) for name in ("parent", "child")])
    """
    assert run(program, CACHE=str(tmp_path)) == "0 [b'1', b'2']\n"


def test_a_childs_entries_outlast_the_parents_connection(tmp_path):
    program = """
        import gc
        from asyncloader.storage.cache import Blob, Store
        store, (opened, closed) = Store(CACHE), (os.pipe(), os.pipe())
        store.put([Blob("parent", b"1", None)])
        if not (child := os.fork()):
            store.put([Blob("early", b"2", None)])
            os.write(opened[1], b".")
            os.read(closed[0], 1)
            store.put([Blob("late", b"3", None)])
            os._exit(0)
        os.read(opened[0], 1)
        store.find("early")
        del store
        gc.collect()
        os.write(closed[1], b".")
        os.wait()
        print([bool(entry) for entry in Store(CACHE).find_all(["parent", "early", "late"])])
    """
    assert run(program, CACHE=str(tmp_path)) == "[True, True, True]\n"


def test_a_fork_in_the_middle_of_the_first_reads_import(server):
    program = """
        from asyncloader.storage import Reader
        reader, importing, forking = Reader(), threading.Event(), threading.Event()

        class Slow:
            def find_spec(name, *_):
                if name == "asyncloader.storage.http.hedging":
                    importing.set(), forking.wait()

        sys.meta_path.insert(0, Slow)
        os.register_at_fork(before=forking.set)
        read = lambda: asyncio.run(use(reader, f"{URL}/a"))
        threading.Thread(target=read).start()
        importing.wait()
        print(in_child(read))
    """
    assert run(program, URL=server.url) == "0\n"


@pytest.mark.full
def test_a_fork_while_a_credential_holds_its_lock(server):
    program = """
        from types import SimpleNamespace
        from asyncloader.storage import Reader
        lock, inside, forking = threading.Lock(), threading.Event(), threading.Event()

        def get_token(scope):
            with lock:
                inside.set(), forking.wait()
                return SimpleNamespace(token="dummy")

        credential = SimpleNamespace(get_token=get_token)
        reader = Reader(storage_options={"endpoint": URL, "credential": credential})
        os.register_at_fork(before=forking.set)
        read = lambda: asyncio.run(use(reader, "az://data/a"))
        threading.Thread(target=read).start()
        inside.wait()
        print(in_child(read))
    """
    assert run(program, URL=server.url) == "0\n"


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize("bucket", [False, pytest.param(True, marks=pytest.mark.full)])
def test_everything_works_in_an_exit_handler(server, tmp_path, used_before, bucket):
    program = """
        from asyncloader.runtime.loop import background_loop
        from asyncloader.storage import open_reader

        def read():
            for cache in None, CACHE:
                for uri in URI, LOCAL:
                    asyncio.run(use(open_reader(cache=cache, storage_options=OPTIONS), uri))
            print("read")

        read() if USED_BEFORE else background_loop()
        atexit.register(read)
    """
    (tmp_path / "a").write_bytes(b"content")
    keys = {"endpoint": server.url, "access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
    uri = "s3://data/a" if bucket else f"{server.url}/a"
    paths = {"CACHE": str(tmp_path / "cache"), "LOCAL": str(tmp_path / "a")}
    printed = run(program, URI=uri, OPTIONS=keys, USED_BEFORE=used_before, **paths)
    assert printed == "read\n" * (1 + used_before)
