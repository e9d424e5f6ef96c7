"""What a cloud's dialect must say: where a bucket is, who reads it, and what replies mean."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from asyncloader.runtime.extras import import_extra
from asyncloader.storage.backend import Identity
from asyncloader.storage.http.curl import Settings, Transfer

_LONGEST_REASON = 400

library = functools.partial(import_extra, extra="buckets", needed_for="reading from a bucket")


@dataclass(frozen=True, repr=False)
class Access:
    """Where a bucket is, and what proves the right to read it."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    query: str = ""
    settings: Settings = ()
    ca_certs: str | None = None
    anonymous: bool = False
    signing: Settings = ()
    """These make libcurl sign each request."""
    sign: Callable[[str], list[str]] | None = field(default=None, compare=False)
    """Gives the header lines that take their place, for a URL that libcurl cannot sign."""


@dataclass(repr=False)
class Provider(ABC):
    """One bucket's dialect. The fields after `bucket` are its `storage_options`."""

    how_to_log_in: ClassVar[str] = "see storage_options"
    serves_by_redirect: ClassVar[bool] = False
    """Whether its files lie on other hosts. Allowing the bucket then allows any public one."""

    bucket: str
    endpoint: str | None = None
    anonymous: bool = False

    @classmethod
    def check_root(cls, root: str) -> None:
        scheme, _, name = root.partition("://")
        if not name.replace("-", "").replace("_", "").replace(".", "").lstrip("$").isalnum():
            raise ValueError(
                f"{scheme}:// must be followed by a bucket's name alone; "
                "accounts and keys go in storage_options"
            )

    @property
    def needs_headers(self) -> bool:
        """Whether `interpret` or `learn_from` needs the headers of every reply."""
        return False

    @abstractmethod
    def find_credentials(self) -> None:
        """Search the usual places afresh. Blocks."""

    @abstractmethod
    def identity(self) -> Identity:
        """What `find_credentials` found. Blocks, but needs no network."""

    @abstractmethod
    def access(self) -> Access:
        """Access that will last some minutes yet. Blocks."""

    @abstractmethod
    def page_url(self, access: Access, prefix: str, token: str, recursive: bool) -> str:
        """Where a page of the listing is. `token` is empty for the first."""

    @abstractmethod
    def parse_page(self, page: Transfer) -> tuple[list[str], str]:
        """A page's keys, and the token of the next page if there is one."""

    def object_url(self, access: Access, key: str) -> str:
        url = f"{access.url}/{quote(key)}"
        return f"{url}?{access.query}" if access.query else url

    def is_own(self, url: str) -> bool:
        """Whether a redirect to `url` is followed with the credentials."""
        return False

    def interpret(self, reply: Transfer) -> None:  # noqa: B027
        """Note on a reply what it means."""

    def learn_from(self, refusal: Transfer) -> bool:
        """Take note if the next `access` can put a refusal right, and say whether it can."""
        return False


def listing_url(access: Access, fields: Mapping[str, str], recursive: bool) -> str:
    """The three clouds ask for a listing in the query. Empty values are left out."""
    asked = {**fields, "delimiter": "" if recursive else "/"}
    query = urlencode(sorted(item for item in asked.items() if item[1]), quote_via=quote)
    return f"{access.url}?{'&'.join(filter(None, (query, access.query)))}"


def parse_xml(page: Transfer, tag: str) -> ElementTree.Element:
    root = ElementTree.fromstring(page.body())
    if not root.tag.endswith(tag):
        raise ValueError(f"it is a <{root.tag}>, not a <{tag}>")
    return root


def one_line(text: str) -> str:
    """A server's words, fit for an error's message and for a terminal."""
    shown = "".join(c if c.isprintable() else " " for c in text[:_LONGEST_REASON])
    return " ".join(shown.split())
