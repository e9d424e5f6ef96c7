"""Small files over HTTP: the cost of a request, stragglers, and the self-tuned concurrency.

Run as a program (LISTENING_FD FOLDER), it is the benchmarks' server with one request in 100 slow.
"""

import asyncio
import itertools
import os
import random
import resource
import socket
import subprocess
import sys
import time
import urllib.request
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, SECONDS, Row, async_rate, rate, url
from benchmarks.rows.images import TINY, Job, ours, remote_peers

IN_FLIGHT = 256
TIME_TO_TUNE = 3
SPELL, TIME_TO_RECOVER, STRETCH = 2, 8, 1.5


def with_usual_descriptor_limit():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def tiny(latency):
    return Job(TINY.kind, TINY.batch, latency)


def our_speed(job, **options):
    with_usual_descriptor_limit()
    return async_rate(ours(job, **options)())


def peer_speed(job, peer):
    return rate(peer(job)())


def with_stragglers(contender):
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        command = [sys.executable, "-m", __name__, str(listener.fileno())]
        os.environ["BENCHMARK_ORIGIN"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [*command, os.environ["BENCHMARK_DATA"]], pass_fds=[listener.fileno()]
        )
    try:
        return contender()
    finally:
        server.kill()


def against_peers(name, what, workers, gathering_workers, setting=lambda contender: contender()):
    job, peers = tiny(0.03), remote_peers(workers, gathering_workers)
    contenders = {OURS: partial(our_speed, job)}
    contenders |= {label: partial(peer_speed, job, peer) for label, peer in peers.items()}
    contenders = {label: partial(setting, contender) for label, contender in contenders.items()}
    return Row(name, what, contenders, prepare=job.prepare)


def settled_speed(job, concurrency):
    with_usual_descriptor_limit()
    loader = ours(job, concurrency=concurrency)()
    started = time.perf_counter()
    for _ in loader:
        if time.perf_counter() - started > TIME_TO_TUNE - SECONDS / 3:
            break
    return async_rate(loader)


def against_fixed_widths(milliseconds, widths):
    job = tiny(milliseconds / 1000)
    contenders = {OURS: partial(settled_speed, job, None)}
    contenders |= {f"concurrency={n}": partial(settled_speed, job, n) for n in widths}
    what = f"Self-tuned concurrency beside fixed values, {milliseconds} ms a request"
    return Row(f"remote-tuning-{milliseconds}-ms", what, contenders, prepare=job.prepare)


def recovery_time(job, concurrency):
    """From the end of a spell of 503s to that of the last stretch that is 15% too slow."""
    with_usual_descriptor_limit()
    batches = itertools.chain.from_iterable(itertools.repeat(ours(job, concurrency=concurrency)()))

    def arrivals(seconds):
        started = time.perf_counter()
        times = (time.perf_counter() - started for _ in batches)
        return np.array(list(itertools.takewhile(lambda at: at < seconds, times)))

    arrivals(TIME_TO_TUNE)
    usual = len(arrivals(STRETCH))
    urllib.request.urlopen(f"{os.environ['BENCHMARK_ORIGIN']}/refuse/{SPELL}").close()
    after = arrivals(SPELL + TIME_TO_RECOVER) - SPELL
    ends = np.arange(0, TIME_TO_RECOVER, 0.05)
    counts = after.searchsorted(ends) - after.searchsorted(ends - STRETCH)
    return ends[counts < 0.85 * usual].max()


async def cpu_per_request(read):
    urls, done = itertools.cycle([url(path, 0.03) for path in TINY.files()]), 0

    async def keep_reading():
        nonlocal done
        while True:
            await read(next(urls))
            done += 1

    tasks = [asyncio.create_task(keep_reading()) for _ in range(IN_FLIGHT)]
    await asyncio.sleep(SECONDS / 3)
    done, started = 0, time.process_time()
    await asyncio.wait(tasks, timeout=SECONDS)
    cost = (time.process_time() - started) / done * 1e6
    assert all(task.cancel() for task in tasks), "a read failed"
    return cost


def our_request():
    from asyncloader.runtime.loop import run_blocking
    from asyncloader.storage import Reader

    return run_blocking(cpu_per_request(Reader().read))


def aiohttp_request():
    import aiohttp
    import uvloop

    async def measure():
        connector, cookies = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(connector=connector, cookie_jar=cookies) as session:

            async def read(url):
                async with session.get(url) as reply:
                    return await reply.read()

            return await cpu_per_request(read)

    return uvloop.run(measure())


FAR = Job(TINY.kind, 64, 0.3)  # small batches, so that a stretch has many
ROWS = [
    Row(
        "remote-request",
        f"CPU for one small request, {IN_FLIGHT} in flight",
        {OURS: our_request, "aiohttp on uvloop": aiohttp_request},
        unit="µs",
        lower_is_better=True,
        prepare=TINY.prepare,
    ),
    against_peers("remote-32-pixels", "32-pixel JPEGs over HTTP, 30 ms a request", 64, (4, 6)),
    against_peers(
        "remote-stragglers",
        "The same, but 1 request in 100 takes 1 s",
        64,
        (8, 16),
        with_stragglers,
    ),
    against_fixed_widths(1, (32, 64, 256)),
    against_fixed_widths(30, (256, 512, 700)),
    against_fixed_widths(300, (512, 700)),
    Row(
        "remote-recovery",
        f"Back to full speed after {SPELL} s of nothing but 503s, 300 ms a request",
        {
            OURS: partial(recovery_time, FAR, None),
            "concurrency=700": partial(recovery_time, FAR, 700),
        },
        unit="s",
        lower_is_better=True,
        prepare=FAR.prepare,
    ),
]


def serve_with_stragglers(descriptor, folder):
    import uvloop

    from benchmarks import server

    def reply_to(target):
        latency, *reply = usual_reply_to(target)
        return 1.0 if random.random() < 0.01 else latency, *reply

    usual_reply_to, server.reply_to, server.FOLDER = server.reply_to, reply_to, folder.resolve()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10_000), hard))
    uvloop.run(server.serve(socket.socket(fileno=descriptor)))


if __name__ == "__main__":
    serve_with_stragglers(int(sys.argv[1]), Path(sys.argv[2]))
