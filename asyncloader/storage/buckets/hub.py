"""The Hugging Face Hub. A repository at one revision is a bucket."""

import importlib.util
import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from asyncloader.storage.backend import Identity
from asyncloader.storage.buckets.provider import Access, Provider, library, one_line
from asyncloader.storage.http.curl import Transfer
from asyncloader.storage.uris import redact

_REPOSITORY = re.compile(
    r"(?:(?P<kind>datasets|models|spaces)/|(?!(?:dataset|model|space|bucket|kernel)s?/))"
    r"(?P<name>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>.+))?",
    re.ASCII,
)
_ALIASES = {"~parquet": "refs/convert/parquet"}
_NEXT_PAGE = re.compile(r"<[^>?]*\?([!-=?-~]+)>\s*;\s*rel=\"?next\b")


@dataclass(repr=False)
class Hub(Provider):
    how_to_log_in = "set HF_TOKEN, or run `hf auth login`"
    serves_by_redirect = True

    token: str | None = None

    @classmethod
    def check_root(cls, root: str) -> None:
        if not _REPOSITORY.fullmatch(root.partition("://")[2]):
            raise ValueError(
                f"{redact(root)} names no repository; write hf://datasets/owner/name/path, "
                "hf://spaces/owner/name/path or, for a model, hf://owner/name/path"
            )

    def __post_init__(self) -> None:
        if not isinstance(self.token, str | None):
            raise TypeError("storage_options['token'] must be a str; for none, set 'anonymous'")
        repository = _REPOSITORY.fullmatch(self.bucket)
        assert repository
        self._kind, self._name = repository["kind"] or "models", repository["name"]
        revision = _checked(unquote(repository["revision"] or "main"))
        self._revision = quote(_ALIASES.get(revision, revision), safe="")
        self.endpoint = self.endpoint or os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        self.endpoint = self.endpoint.rstrip("/")

    @property
    def needs_headers(self) -> bool:
        return True  # they say why it refuses, and when its rate limit ends

    def find_credentials(self) -> None:
        self._found = None if self.anonymous else self.token or _usual_token()

    def identity(self) -> Identity:
        return Identity(self.endpoint or "", self._found or "")

    def access(self) -> Access:
        if _is_set("HF_HUB_OFFLINE"):
            raise ConnectionError("HF_HUB_OFFLINE is set")
        if not self._found:
            return Access(self.endpoint or "", anonymous=True)
        if not (self._found.isascii() and self._found.isprintable()):
            raise ValueError("the Hub's token holds a line break or the like")
        return Access(self.endpoint or "", {"Authorization": f"Bearer {self._found}"})

    def object_url(self, access: Access, key: str) -> str:
        kind = "" if self._kind == "models" else f"{self._kind}/"
        return f"{access.url}/{kind}{self._name}/resolve/{self._revision}/{quote(_checked(key))}"

    def page_url(self, access: Access, prefix: str, token: str, recursive: bool) -> str:
        folder = prefix and "/" + quote(_checked(prefix.rstrip("/")), safe="")
        query = token or f"recursive={str(recursive).lower()}"
        return f"{access.url}/api/{self._kind}/{self._name}/tree/{self._revision}{folder}?{query}"

    def parse_page(self, page: Transfer) -> tuple[list[str], str]:
        entries = json.loads(page.body())
        if not isinstance(entries, list):
            raise ValueError("it is not a list")
        # Only the link's query is used: a mirror links to the Hub itself, and gets our token.
        links = page.header("link")
        if not (following := _NEXT_PAGE.search(links)) and "next" in links:
            raise ValueError("it is cut short, and does not say where to go on")
        keys = [entry["path"] for entry in entries if entry["type"] == "file"]
        return keys, following[1] if following else ""

    def interpret(self, reply: Transfer) -> None:
        if reply.status >= 400:
            reply.reason = one_line(reply.header("x-error-message") or reply.header("x-error-code"))

    def is_own(self, url: str) -> bool:
        return f"{url}/".startswith(f"{self.endpoint}/")


def _checked(key: str) -> str:
    """A server would resolve such a name, and so the token would fetch something else."""
    if not {".", ".."}.isdisjoint(key.split("/")):
        raise ValueError(f"nothing on the Hub is called {key!r}: one of its parts is . or ..")
    return key


def _usual_token() -> str | None:
    """As huggingface_hub finds it, without the half second that importing it takes."""
    if _is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return None
    token = os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN") or _saved_token()
    # Logins that expire, profiles and Colab's secrets are known to the library alone.
    is_managed = (
        token.startswith("hf_oauth")
        or any(map(os.environ.get, ("HF_PROFILE", "HF_OIDC_RESOURCE")))
        or (not token and "google.colab" in sys.modules)
    )
    if is_managed and importlib.util.find_spec("huggingface_hub"):
        token = library("huggingface_hub").get_token() or ""
    return token.strip() or None


def _saved_token() -> str:
    home = (
        os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME', '~/.cache')}/huggingface"
    )
    path = os.path.expandvars(os.environ.get("HF_TOKEN_PATH") or f"{home}/token")
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")
