"""How a reader presents itself to servers, and which of them it trusts."""

import os
import ssl
from dataclasses import dataclass, field

from asyncloader.storage.forks import no_fork
from asyncloader.storage.uris import Location


@dataclass(frozen=True, slots=True, kw_only=True)
class ConnectionOptions:
    """The `connection=` of a dataset or of `read_bytes`. Files are PEM, and are checked at once.

    Args:
        user_agent: The User-Agent that every host is sent.
        ca_certs: A file or folder of the certificates to trust, in the place of the system's.
        client_cert: A certificate to show. Like `headers`, it goes to one origin alone.
        client_key: Its private key, unless that is in the same file.
        key_password: The password of an encrypted key.
    """

    user_agent: str = "asyncloader"
    ca_certs: Location | None = None
    client_cert: Location | None = None
    client_key: Location | None = None
    key_password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        agent = self.user_agent
        if not isinstance(agent, str):
            raise TypeError(f"user_agent must be a str, not {type(agent).__name__}")
        if not (agent.strip() and agent.isascii() and agent.isprintable()):
            raise ValueError(f"user_agent must be one line of ASCII text, not {agent!r}")
        if self.client_cert is None and (self.client_key or self.key_password):
            raise ValueError("client_key and key_password need client_cert=")
        for name in ("ca_certs", "client_cert", "client_key"):
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, _existing(name, path))
        if self.ca_certs or self.client_cert:
            with no_fork:
                self._try_files()

    def _try_files(self) -> None:
        """libcurl would fail on every read, and ask for a missing password on the terminal."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            problem = f"ca_certs={self.ca_certs!r} holds no certificate in PEM form"
            if self.ca_certs and not os.path.isdir(self.ca_certs):
                context.load_verify_locations(self.ca_certs)
            problem = (
                f"client_cert={self.client_cert!r} cannot be used: it must be in PEM form, with "
                "its own key in the same file or in client_key, and key_password if that is locked"
            )
            if self.client_cert:
                context.load_cert_chain(self.client_cert, self.client_key, self.key_password or "")
        except ssl.SSLError as error:
            raise ValueError(problem) from error


def _existing(name: str, path: Location) -> str:
    """Absolute, since a worker may have another working folder."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {type(path).__name__}")
    if "-----BEGIN" in os.fspath(path):
        raise ValueError(f"{name} must be a file's path, not its contents")
    if not os.path.exists(path := os.path.expanduser(path)):
        raise FileNotFoundError(f"{name}={path!r} does not exist")
    return os.path.abspath(path)
