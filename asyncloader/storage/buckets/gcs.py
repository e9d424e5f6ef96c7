"""Google Cloud Storage, through its JSON interface."""

import contextlib
import json
import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from asyncloader.storage.backend import Identity
from asyncloader.storage.buckets.bucket import Access, Provider, library

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_only"]


@dataclass(repr=False)
class Gcs(Provider):
    credentials: Any = None

    def __post_init__(self) -> None:
        if not self.endpoint and (emulator := os.environ.get("STORAGE_EMULATOR_HOST")):
            self.endpoint = emulator if "://" in emulator else f"http://{emulator}"
            self.anonymous = self.credentials is None

    def find_credentials(self) -> None:
        found = None if self.anonymous else self.credentials
        if found is not None:
            found = library("google.auth.credentials").with_scopes_if_required(found, _SCOPES)
        elif not self.anonymous:
            absent = library("google.auth.exceptions").DefaultCredentialsError
            named = "GOOGLE_APPLICATION_CREDENTIALS" in os.environ  # then its faults are errors
            with contextlib.nullcontext() if named else contextlib.suppress(absent):
                found, _ = library("google.auth").default(_SCOPES)
        self._found = found

    def identity(self) -> Identity:
        found, secret = self._found, None
        if found is None:
            secret = ""
        elif isinstance(found, library("google.oauth2.service_account").Credentials):
            # Only the key's holder can sign, and the same text gets the same signature.
            user = ascii((found.service_account_email, getattr(found, "_subject", None)))
            secret = found.sign_bytes(user.encode()).hex()
        elif isinstance(found, library("google.oauth2.credentials").Credentials):
            secret = found.refresh_token or found.token or None
        return Identity(self.endpoint or "", secret)

    def access(self) -> Access:
        headers: dict[str, str] = {}
        if self._found is not None:
            if not self._found.valid:
                transport = library("google.auth.transport.requests").Request()
                with transport.session:
                    self._found.refresh(transport)
            self._found.apply(headers)
        endpoint = (self.endpoint or "https://storage.googleapis.com").rstrip("/")
        return Access(f"{endpoint}/storage/v1/b/{self.bucket}/o", headers)

    def object_url(self, access: Access, key: str) -> str:
        url = "/download/storage/v1/b/".join(access.url.rsplit("/storage/v1/b/", 1))
        return f"{url}/{quote(key, safe='')}?alt=media"

    def page_query(self, prefix: str, token: str) -> dict[str, str]:
        return {"fields": "items(name),nextPageToken", "pageToken": token, "prefix": prefix}

    def parse_page(self, body: bytes) -> tuple[list[str], str]:
        page = json.loads(body)
        return [item["name"] for item in page.get("items", ())], page.get("nextPageToken", "")
