"""Amazon S3, and the servers that speak its protocol."""

import contextlib
import functools
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_plus

import pycurl

from asyncloader.storage.backend import Identity
from asyncloader.storage.buckets.provider import Access, Provider, library, listing_url, parse_xml
from asyncloader.storage.http.curl import Transfer

_AMAZON_REGION = re.compile(r"\bs3\.[a-z0-9-]+\.(?=amazonaws\.com)")
_REGION = re.compile(r"[A-Za-z0-9-]{1,63}")
_ERROR_FIELD = re.compile(rb"<(Code|Region)>([\w-]{1,64})</")
# Content-Encoding is only a label that the object was stored with.
_AS_STORED = (pycurl.ACCEPT_ENCODING, "identity"), (pycurl.HTTP_CONTENT_DECODING, 0)
# Refusals that may pass, although their status is 400.
_TRANSIENT = re.compile(
    r"RequestTimeout.*|PriorRequestNotComplete|BadDigest|SlowDown|.*Throttl.*|TooManyRequests.*"
    r"|.*LimitExceeded.*|ProvisionedThroughputExceeded.*|TransactionInProgress.*"
)
_NO_REGION = (None, "aws-global")
_ELSEWHERE = ("PermanentRedirect", "TemporaryRedirect", "IllegalLocationConstraintException")


class _Unsent(Exception):
    """Stops a request of botocore's once its URL is known."""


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
        self._must_ask_region = False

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
        if self._must_ask_region:
            self._must_ask_region = False
            self.region = self._ask_region() or self.region
        url, region = self._place()
        ca_certs = self._session.get_config_variable("ca_bundle")
        if self._credentials is None:
            return Access(url, settings=_AS_STORED, ca_certs=ca_certs, anonymous=True)
        keys = self._credentials.get_frozen_credentials()
        signing = (
            (pycurl.AWS_SIGV4, f"aws:amz:{region}:s3"),
            (pycurl.PATH_AS_IS, 0),  # libcurl signs only paths that it may tidy
            (pycurl.USERNAME, keys.access_key),
            (pycurl.PASSWORD, keys.secret_key),
        )
        headers = {"x-amz-security-token": keys.token} if keys.token else {}
        sign = functools.partial(_sign, library("botocore.auth").S3SigV4Auth(keys, "s3", region))
        return Access(url, headers, "", _AS_STORED, ca_certs, signing=signing, sign=sign)

    def _place(self) -> tuple[str, str]:
        if self.region not in self._places:
            self._places[self.region] = self._locate()
        return self._places[self.region]

    def _locate(self) -> tuple[str, str]:
        """The bucket's URL and region. botocore's client knows every setting that bears on them."""
        urls = []

        def stop(request: Any, **_: Any) -> None:
            urls.append(request.url)
            raise _Unsent

        with self._client() as client, contextlib.suppress(_Unsent):
            client.meta.events.register_first("request-created.s3", stop)
            client.get_object(Bucket=self.bucket, Key="key")
        region = client.meta.region_name
        return urls[0].removesuffix("/key"), "us-east-1" if region in _NO_REGION else region

    def _ask_region(self) -> str:
        """S3 says where a bucket is even as it refuses."""
        with self._client() as client:
            try:
                reply = client.head_bucket(Bucket=self.bucket)
            except library("botocore.exceptions").ClientError as error:
                reply = error.response
        region = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", "")
        return region if _REGION.fullmatch(region) else ""

    def _client(self) -> contextlib.closing[Any]:
        config = library("botocore.config").Config(signature_version=library("botocore").UNSIGNED)
        client = self._session.create_client(
            "s3", region_name=self.region, endpoint_url=self.endpoint, config=config
        )
        return contextlib.closing(client)

    def interpret(self, reply: Transfer) -> None:
        if reply.headers:
            reply.headers.pop("content-encoding", None)
        if reply.status >= 400:
            reply.is_transient = bool(_TRANSIENT.fullmatch(_error_fields(reply).get("Code", "")))

    def learn_from(self, refusal: Transfer) -> bool:
        fields = _error_fields(refusal)
        code = fields.get("Code", "")
        region = refusal.header("x-amz-bucket-region") or fields.get("Region", "")
        if _REGION.fullmatch(region):
            is_new, self.region = region != self.region, region
            if is_new:
                return True
        elif code in _ELSEWHERE or (refusal.status < 400 and not refusal.location):
            self._must_ask_region = True
        return self._must_ask_region or code.startswith("ExpiredToken")

    def page_url(self, access: Access, prefix: str, token: str, recursive: bool) -> str:
        return listing_url(access, self.page_query(prefix, token), recursive)

    def page_query(self, prefix: str, token: str) -> dict[str, str]:
        return {
            "continuation-token": token,
            "encoding-type": "url",  # XML cannot hold every key
            "list-type": "2",
            "prefix": prefix,
        }

    def parse_page(self, page: Transfer) -> tuple[list[str], str]:
        listing = parse_xml(page, "ListBucketResult")
        keys = [key.text or "" for key in listing.iterfind("{*}Contents/{*}Key")]
        if listing.findtext("{*}EncodingType") == "url":
            keys = list(map(unquote_plus, keys))
        token = listing.findtext("{*}NextContinuationToken", "")
        if listing.findtext("{*}IsTruncated") == "true" and not token:
            raise ValueError("it is cut short, and does not say where to go on")
        return keys, token


def _sign(signer: Any, url: str) -> list[str]:
    request = library("botocore.awsrequest").AWSRequest("GET", url)
    signer.add_auth(request)
    del request.headers["x-amz-security-token"]  # every request has it already
    return [f"{name}: {value}" for name, value in request.headers.items()]


def _error_fields(reply: Transfer) -> dict[str, str]:
    return {name.decode(): text.decode() for name, text in _ERROR_FIELD.findall(reply.body())}
