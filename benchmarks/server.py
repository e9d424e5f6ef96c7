"""A file server that takes as little CPU from the contenders as it can: LISTENING_FDS FOLDER.

`GET /0.030/name` answers with the file after 30 ms. With `?limit=25` it admits 25 such requests a
second on each port, and refuses the rest with a 429. After `GET /refuse/2`, every answer for 2 s is
a 503. `GET /sent` tells how many bytes it has sent. It assumes a well-behaved client.
"""

import asyncio
import functools
import re
import resource
import socket
import sys
import time
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote

import uvloop

REFUSAL = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"
RANGE = re.compile(rb"\r\nRange: bytes=(\d+)-(\d*)")
PART = (
    b"HTTP/1.1 206 Partial Content\r\nETag: %b\r\n"
    b"Content-Range: bytes %d-%d/%d\r\nContent-Length: %d\r\n\r\n"
)
TOO_MANY = b"HTTP/1.1 429 Too Many Requests\r\nContent-Length: 0\r\n\r\n"


@functools.cache
def reply_to(target):
    _, latency, name = unquote(target.decode().partition("?")[0]).split("/", 2)
    path = (FOLDER / name).resolve()
    if not (path.is_relative_to(FOLDER) and path.is_file()):
        return float(latency), None, b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
    body, etag = path.read_bytes(), b'"%x"' % path.stat().st_mtime_ns
    head = b"HTTP/1.1 200 OK\r\nETag: %b\r\nContent-Length: %d\r\n\r\n" % (etag, len(body))
    return float(latency), etag, head + body


def part_of(reply, etag, first, last):
    body = memoryview(reply)[reply.index(b"\r\n\r\n") + 4 :]
    part = body[(first := int(first)) : int(last or len(body)) + 1]
    return PART % (etag, first, first + len(part) - 1, len(body), len(part)) + part


class Connection(asyncio.Protocol):
    refusing_until = 0.0
    sent = 0
    admitted_at: ClassVar = {}

    def connection_made(self, transport):
        self.transport, self.received = transport, b""
        self.call_later = asyncio.get_running_loop().call_later

    def data_received(self, data):
        self.received += data
        if self.received.endswith(b"\r\n\r\n"):
            request, self.received = self.received, b""
            target = request.split(b" ", 2)[1]
            if target.startswith(b"/refuse/"):
                Connection.refusing_until = time.monotonic() + float(target.rpartition(b"/")[2])
                self.send(b"HTTP/1.1 204 No Content\r\n\r\n")
                return
            if target == b"/sent":
                self.send(b"HTTP/1.1 204 No Content\r\nSent: %d\r\n\r\n" % Connection.sent)
                return
            latency, etag, reply = reply_to(target)
            if time.monotonic() < self.refusing_until:
                reply = REFUSAL
            elif b"?limit=" in target and not self.admits(float(target.rpartition(b"=")[2])):
                reply = TOO_MANY
            elif etag and etag in request:
                reply = b"HTTP/1.1 304 Not Modified\r\nETag: %b\r\n\r\n" % etag
            elif request.startswith(b"HEAD"):
                reply = reply[: reply.index(b"\r\n\r\n") + 4]
            elif etag and (wanted := RANGE.search(request)):
                reply = part_of(reply, etag, *wanted.groups())
            self.call_later(latency, self.send, reply)

    def admits(self, rate):
        port, now = self.transport.get_extra_info("sockname")[1], time.monotonic()
        if is_due := rate * (now - self.admitted_at.get(port, 0)) >= 1:
            self.admitted_at[port] = now
        return is_due

    def send(self, reply):
        if not self.transport.is_closing():
            Connection.sent += len(reply)
            self.transport.write(reply)


async def serve(*listeners):
    create_server = asyncio.get_running_loop().create_server
    servers = [await create_server(Connection, sock=each, backlog=4096) for each in listeners]
    await servers[0].serve_forever()


if __name__ == "__main__":
    FOLDER = Path(sys.argv[2]).resolve()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10_000), hard))
    uvloop.run(serve(*(socket.socket(fileno=int(n)) for n in sys.argv[1].split(","))))
