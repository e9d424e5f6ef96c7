"""Amazon S3, and the servers that speak its protocol."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus

import pycurl

from asyncloader.storage.backend import Identity
from asyncloader.storage.buckets.bucket import Access, Provider, library, parse_xml
from asyncloader.storage.http.curl import Transfer

_AMAZON = re.compile(r"https://s3[\w.-]*\.amazonaws\.com(\.cn)?")
_AMAZON_REGION = re.compile(r"\bs3\.[a-z0-9-]+\.(?=amazonaws\.com)")
_HOST_LABEL = re.compile(r"[a-z0-9-]{3,63}")


@dataclass(repr=False)
class S3(Provider):
    region: str | None = None
    profile: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None

    def __post_init__(self) -> None:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            raise ValueError("storage_options needs both access_key_id and secret_access_key")
        self._places: dict[str | None, tuple[str, str]] = {}

    def find_credentials(self) -> None:
        session: Any = library("botocore.session").Session(profile=self.profile)
        if self.access_key_id:
            session.set_credentials(self.access_key_id, self.secret_access_key, self.session_token)
        credentials = None if self.anonymous else session.get_credentials()
        self._session, self._credentials = session, credentials

    def identity(self) -> Identity:
        url, _ = self._place()
        # Amazon's bucket names are the same in every region.
        endpoint = _AMAZON_REGION.sub("s3.", url)
        if self._credentials is None:
            return Identity(endpoint, "")
        if isinstance(self._credentials, library("botocore.credentials").RefreshableCredentials):
            return Identity(endpoint, None)
        return Identity(endpoint, ascii(tuple(self._credentials.get_frozen_credentials()[:3])))

    def access(self) -> Access:
        url, region = self._place()
        if self._credentials is None:
            return Access(url)
        keys = self._credentials.get_frozen_credentials()
        signing = (
            (pycurl.AWS_SIGV4, f"aws:amz:{region}:s3"),
            (pycurl.PATH_AS_IS, 0),  # libcurl signs only paths that it may tidy
            (pycurl.USERNAME, keys.access_key),
            (pycurl.PASSWORD, keys.secret_key),
        )
        return Access(url, {"x-amz-security-token": keys.token} if keys.token else {}, "", signing)

    def _place(self) -> tuple[str, str]:
        if self.region not in self._places:
            self._places[self.region] = self._locate()
        return self._places[self.region]

    def _locate(self) -> tuple[str, str]:
        """The bucket's URL and region. botocore's client knows every setting that bears on them."""
        config = library("botocore.config").Config(signature_version=library("botocore").UNSIGNED)
        found = self._session.create_client(
            "s3", region_name=self.region, endpoint_url=self.endpoint, config=config
        ).meta
        endpoint = found.endpoint_url.rstrip("/")
        region = "us-east-1" if found.region_name in (None, "aws-global") else found.region_name
        if _AMAZON.fullmatch(endpoint) and _HOST_LABEL.fullmatch(self.bucket):
            return endpoint.replace("://", f"://{self.bucket}.", 1), region
        return f"{endpoint}/{self.bucket}", region

    def object_url(self, access: Access, key: str) -> str:
        if access.signing and not {".", ".."}.isdisjoint(key.split("/")):
            raise ValueError(f"cannot sign for the key {key!r}: one of its parts is . or ..")
        return super().object_url(access, key)

    def follow(self, reply: Transfer) -> bool:
        region = reply.header("x-amz-bucket-region")
        if moved := bool(_HOST_LABEL.fullmatch(region)) and region != self.region:
            self.region = region
        return moved

    def page_query(self, prefix: str, token: str) -> dict[str, str]:
        return {
            "continuation-token": token,
            "encoding-type": "url",  # XML cannot hold every key
            "list-type": "2",
            "prefix": prefix,
        }

    def parse_page(self, body: bytes) -> tuple[list[str], str]:
        page = parse_xml(body, "ListBucketResult")
        keys = [key.text or "" for key in page.iterfind("{*}Contents/{*}Key")]
        if page.findtext("{*}EncodingType") == "url":
            keys = list(map(unquote_plus, keys))
        token = page.findtext("{*}NextContinuationToken", "")
        if page.findtext("{*}IsTruncated") == "true" and not token:
            raise ValueError("it is cut short, and does not say where to go on")
        return keys, token
