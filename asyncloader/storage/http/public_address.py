"""Keeping the requests to one host on a public address."""

import asyncio
import math
import socket
from time import monotonic

import pycurl

from asyncloader.runtime.threads import blocking_pool
from asyncloader.storage.addresses import is_public
from asyncloader.storage.errors import NotAllowedError, ReadError, ReadTimeoutError
from asyncloader.storage.http.curl import Settings

_KEPT_SECONDS = 60.0  # as in libcurl's own cache of names


class PublicAddress:
    """Resolves the name here, and tells libcurl the address, so that no second answer can differ.

    libcurl then reuses only connections to that address, and asks a proxy for a tunnel to it.
    """

    def __init__(self, name: str, timeout: float) -> None:
        self._name = name
        self._timeout = timeout
        self._addresses: list[str] = []
        self._resolved_at = self._moved_at = -math.inf
        self._lock = asyncio.Lock()

    async def settings(self) -> Settings:
        async with self._lock:
            if monotonic() - self._resolved_at > _KEPT_SECONDS:
                self._addresses = await self._resolve()
                self._resolved_at = monotonic()
        return _connect_to(self._addresses[0])

    def try_another(self, sent_at: float) -> None:
        """After a request that got no answer. Those that failed together move on only once."""
        if sent_at >= self._moved_at:
            self._moved_at = monotonic()
            self._addresses.append(self._addresses.pop(0))

    async def _resolve(self) -> list[str]:
        try:
            async with asyncio.timeout(self._timeout):
                addresses = await blocking_pool.run(addresses_of, self._name)
        except TimeoutError:
            problem = f"{self._name} was not resolved within timeout={self._timeout:g} s"
            raise ReadTimeoutError(problem) from None
        except OSError as error:
            raise ReadError(f"cannot resolve {self._name}: {error.strerror}") from error
        if not (public := list(filter(is_public, addresses))):
            raise NotAllowedError(
                f"{self._name} has no public address; see allow= and allow_private="
            )
        # One of each family first, since a whole family may be out of reach.
        other_family = [each for each in public if (":" in each) != (":" in public[0])]
        return list(dict.fromkeys([public[0], *other_family[:1], *public]))


def addresses_of(name: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


def _connect_to(address: str) -> Settings:
    """For any host and port in the URL, this address and the same port."""
    target = f"[{address}]" if ":" in address else address
    return (pycurl.CONNECT_TO, [f"::{target}:"]), (pycurl.HTTPPROXYTUNNEL, 1)
