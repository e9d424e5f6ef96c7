"""Google Cloud Storage, through its JSON interface."""

import contextlib
import html
import json
import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from asyncloader.storage.backend import Identity
from asyncloader.storage.buckets.provider import Access, Provider, library, listing_url, one_line
from asyncloader.storage.http.curl import Transfer

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_only"]


@dataclass(repr=False)
class Gcs(Provider):
    credentials: Any = None
    user_project: str | None = None

    def __post_init__(self) -> None:
        self._found: Any = None
        self._token_was_refused = False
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
            was_refused, self._token_was_refused = self._token_was_refused, False
            if was_refused or not self._found.valid:
                transport = library("google.auth.transport.requests").Request()
                with transport.session:
                    self._found.refresh(transport)
            self._found.apply(headers)
        domain = os.environ.get("GOOGLE_CLOUD_UNIVERSE_DOMAIN") or "googleapis.com"
        endpoint = (self.endpoint or f"https://storage.{domain}").rstrip("/")
        query = urlencode({"userProject": self.user_project}) if self.user_project else ""
        url = f"{endpoint}/storage/v1/b/{self.bucket}/o"
        return Access(url, headers, query, anonymous=self._found is None)

    def object_url(self, access: Access, key: str) -> str:
        url = "/download/storage/v1/b/".join(access.url.rsplit("/storage/v1/b/", 1))
        return f"{url}/{quote(key, safe='')}?alt=media{access.query and '&'}{access.query}"

    def interpret(self, reply: Transfer) -> None:
        if 400 <= reply.status < 500:
            text = reply.body().decode(errors="replace")
            try:
                text = str(json.loads(text)["error"]["message"])
            except (ValueError, LookupError, TypeError):  # a download's errors are escaped text
                text = "" if text.startswith("<") else html.unescape(text)
            reply.reason = one_line(text)
            if "requester pays" in text.lower() and not self.user_project:
                reply.reason += " Name it as storage_options['user_project']."

    def learn_from(self, refusal: Transfer) -> bool:
        self._token_was_refused = refusal.status == 401 and self._found is not None
        return self._token_was_refused

    def page_url(self, access: Access, prefix: str, token: str, recursive: bool) -> str:
        return listing_url(access, self.page_query(prefix, token), recursive)

    def page_query(self, prefix: str, token: str) -> dict[str, str]:
        return {"fields": "items(name),nextPageToken", "pageToken": token, "prefix": prefix}

    def parse_page(self, page: Transfer) -> tuple[list[str], str]:
        listing = dict(json.loads(page.body()))
        return [item["name"] for item in listing.get("items", ())], listing.get("nextPageToken", "")
