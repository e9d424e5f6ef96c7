"""A fence for tests that run other people's clients: nothing but loopback can be reached."""

import contextlib
import socket


@contextlib.contextmanager
def only_loopback(monkeypatch):
    """Python's sockets refuse other hosts. libcurl and child processes get a proxy that is shut."""
    refused, resolve, connect = [], socket.getaddrinfo, socket.socket.connect

    def checked(host):
        host = host.decode() if isinstance(host, bytes) else host
        if host not in ("127.0.0.1", "localhost") and not str(host).endswith(".localhost"):
            refused.append(host)
            raise PermissionError(f"a test tried to reach {host}")
        return "127.0.0.1"

    def fenced_resolve(host, *args, **options):
        return resolve(checked(host), *args, **options)

    def fenced_connect(self, address):
        if isinstance(address, tuple):
            checked(address[0])
        connect(self, address)

    with socket.socket() as shut:
        shut.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{shut.getsockname()[1]}"
        for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
            value = "127.0.0.1,localhost" if name == "no_proxy" else f"http://{address}"
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        for name in "GCE_METADATA_HOST", "GCE_METADATA_IP":
            monkeypatch.setenv(name, address)
        monkeypatch.setenv("HF_ENDPOINT", f"http://{address}")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{address}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setattr(socket, "getaddrinfo", fenced_resolve)
        monkeypatch.setattr(socket.socket, "connect", fenced_connect)
        yield
    assert not refused
