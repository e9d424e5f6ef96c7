"""Azure Blob Storage. In `az://container/name`, the account comes from the settings."""

import os
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import unquote

from asyncloader.storage.backend import Identity
from asyncloader.storage.buckets.provider import Access, Provider, library, listing_url, parse_xml
from asyncloader.storage.http.curl import Transfer

_SCOPE = "https://storage.azure.com/.default"
# Without it, Azure answers as it did in 2009: a 404 or 409 for a 401, and no open-ended ranges.
_VERSION = {"x-ms-version": "2021-12-02"}
_RENEW_BEFORE = 300  # seconds before a token expires
_TENANT = re.compile(r"authorization_uri=\"?https://[^/]+/([\w.-]+)/")


@dataclass(repr=False)
class Azure(Provider):
    account: str | None = None
    account_key: str | None = None
    sas_token: str | None = None
    connection_string: str | None = None
    credential: Any = None

    def __post_init__(self) -> None:
        self._token_source: Any = None
        self._token: Any = None
        self._challenge: dict[str, str] = {}
        if not (self.account_key or self.sas_token or self.connection_string or self.credential):
            self.account_key = _variable("KEY", "ACCOUNT_KEY")
            self.sas_token = _variable("SAS_TOKEN")
            if not (self.account or self.endpoint):
                self.connection_string = _variable("CONNECTION_STRING")
        self.account = self.account or _variable("ACCOUNT", "ACCOUNT_NAME")
        if not (self.account or self.endpoint or self.connection_string):
            raise ValueError(
                f"az://{self.bucket} needs an account: set AZURE_STORAGE_ACCOUNT or "
                "AZURE_STORAGE_CONNECTION_STRING, or pass storage_options={'account': ...}"
            )

    def find_credentials(self) -> None:
        if self.connection_string:
            service = library("azure.storage.blob").BlobServiceClient
            with service.from_connection_string(self.connection_string) as client:
                self.endpoint, _, self.sas_token = client.url.partition("?")
                self.account = client.account_name
                self.account_key = getattr(client.credential, "account_key", None)
        self._token_source, self._token = self.credential, None
        if not (self.anonymous or self.account_key or self.sas_token or self.credential):
            identity = library("azure.identity").DefaultAzureCredential()
            try:
                self._token = identity.get_token(_SCOPE)
            except library("azure.core.exceptions").ClientAuthenticationError:
                identity = None
            self._token_source = identity

    def identity(self) -> Identity:
        if self.anonymous:
            return Identity(self._url(), "")
        without_key = "" if self._token_source is None else None
        return Identity(self._url(), self.sas_token or self.account_key or without_key)

    @property
    def needs_headers(self) -> bool:
        return self._token_source is not None  # a refusal names the tenant there

    def _url(self) -> str:
        endpoint = self.endpoint or f"https://{self.account}.blob.core.windows.net"
        return f"{endpoint.rstrip('/')}/{self.bucket}"

    def access(self) -> Access:
        url = self._url()
        if self.anonymous or not (self.sas_token or self.account_key or self._token_source):
            return Access(url, _VERSION, anonymous=True)
        if self.sas_token:
            return Access(url, _VERSION, self.sas_token.lstrip("?"))
        if self.account_key:
            expiry = datetime.now(UTC) + timedelta(hours=1)
            signature = library("azure.storage.blob").generate_container_sas(
                self.account, self.bucket, self.account_key, permission="rl", expiry=expiry
            )
            return Access(url, _VERSION, signature)
        # Some credentials keep no token, and start a program for each that they are asked for.
        if getattr(self._token, "expires_on", 0) < time.time() + _RENEW_BEFORE:
            challenge, self._challenge = self._challenge, {}
            self._token = self._token_source.get_token(_SCOPE, **challenge)
        return Access(url, {"Authorization": f"Bearer {self._token.token}", **_VERSION})

    def learn_from(self, refusal: Transfer) -> bool:
        if refusal.status != 401 or self._token is None:
            return False
        tenant = _TENANT.search(refusal.header("www-authenticate"))
        self._token, self._challenge = None, {"tenant_id": tenant[1]} if tenant else {}
        return True

    def page_url(self, access: Access, prefix: str, token: str, recursive: bool) -> str:
        return listing_url(access, self.page_query(prefix, token), recursive)

    def page_query(self, prefix: str, token: str) -> dict[str, str]:
        return {"comp": "list", "marker": token, "prefix": prefix, "restype": "container"}

    def parse_page(self, page: Transfer) -> tuple[list[str], str]:
        listing = parse_xml(page, "EnumerationResults")
        keys = [
            unquote(name.text or "") if name.get("Encoded") == "true" else name.text or ""
            for blob in listing.iterfind("Blobs/Blob")
            if blob.findtext("Properties/ResourceType") != "directory"
            for name in blob.iterfind("Name")
        ]
        return keys, listing.findtext("NextMarker", "")


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{name}") for name in names)), None)
