"""Azure Blob Storage. In `az://container/name`, the account comes from the settings."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import unquote

from asyncloader.storage.backend import Identity
from asyncloader.storage.buckets.bucket import Access, Provider, library, parse_xml

_SCOPE = "https://storage.azure.com/.default"
_VERSION = "2021-12-02"


@dataclass(repr=False)
class Azure(Provider):
    account: str | None = None
    account_key: str | None = None
    sas_token: str | None = None
    connection_string: str | None = None
    credential: Any = None

    def __post_init__(self) -> None:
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
        self._token_source = self.credential
        if not (self.anonymous or self.account_key or self.sas_token or self.credential):
            identity = library("azure.identity").DefaultAzureCredential()
            try:
                identity.get_token(_SCOPE)
            except library("azure.core.exceptions").ClientAuthenticationError:
                identity = None
            self._token_source = identity

    def identity(self) -> Identity:
        if self.anonymous:
            return Identity(self._url(), "")
        without_key = "" if self._token_source is None else None
        return Identity(self._url(), self.sas_token or self.account_key or without_key)

    def _url(self) -> str:
        endpoint = self.endpoint or f"https://{self.account}.blob.core.windows.net"
        return f"{endpoint.rstrip('/')}/{self.bucket}"

    def access(self) -> Access:
        url = self._url()
        if self.anonymous:
            return Access(url)
        if self.sas_token:
            return Access(url, query=self.sas_token.lstrip("?"))
        if self.account_key:
            expiry = datetime.now(UTC) + timedelta(hours=1)
            signature = library("azure.storage.blob").generate_container_sas(
                self.account, self.bucket, self.account_key, permission="rl", expiry=expiry
            )
            return Access(url, query=signature)
        if self._token_source is None:
            return Access(url)
        token = self._token_source.get_token(_SCOPE).token
        return Access(url, {"Authorization": f"Bearer {token}", "x-ms-version": _VERSION})

    def page_query(self, prefix: str, token: str) -> dict[str, str]:
        return {"comp": "list", "marker": token, "prefix": prefix, "restype": "container"}

    def parse_page(self, body: bytes) -> tuple[list[str], str]:
        page = parse_xml(body, "EnumerationResults")
        keys = [
            unquote(name.text or "") if name.get("Encoded") == "true" else name.text or ""
            for blob in page.iterfind("Blobs/Blob")
            if blob.findtext("Properties/ResourceType") != "directory"
            for name in blob.iterfind("Name")
        ]
        return keys, page.findtext("NextMarker", "")


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{name}") for name in names)), None)
