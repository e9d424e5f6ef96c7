"""What a parent and a worker process say over their socket.

A message is a tuple of plain values, pickled, after its length. The parent sends
`("call", id, pickled, buffers, payload)` and `("free", start)`. The worker answers a call with
`(id, pickled, None)`, or with `(id, sizes, start)` for a reply that is in its shared file.
"""

import os
import pickle
import socket
import struct
import weakref
from typing import Any

LENGTH = struct.Struct("<Q")

_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def frame(message: tuple[Any, ...]) -> bytes:
    data = pickle.dumps(message, 5)
    return LENGTH.pack(len(data)) + data


def keep_from_forks(connection: socket.socket) -> socket.socket:
    """A copy in a forked child would hide this process's death from the other end."""
    _sockets.add(connection)
    return connection


def _close_copies() -> None:
    for connection in list(_sockets):
        if (descriptor := connection.detach()) >= 0:
            os.close(descriptor)


os.register_at_fork(after_in_child=_close_copies)
