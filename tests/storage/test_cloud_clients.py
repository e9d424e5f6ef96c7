"""Each cloud's own client is the oracle: where it reads from a scripted server, so do we."""

import asyncio
import contextlib
import functools
import gc
import gzip
import json
import random
import re
import ssl
import threading
import time
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme

from asyncloader.storage import AccessDeniedError, Reader, ReadError
from asyncloader.storage.buckets import bucket as bucket_module
from asyncloader.storage.http import retries
from tests.support.buckets import ACCESS_KEY, ACCOUNT, ACCOUNT_KEY, SECRET_KEY
from tests.support.server import (
    Server,
    changed_headers,
    chunked,
    reset,
    serve,
    short_body,
    status,
)

pytestmark = [
    pytest.mark.full,
    pytest.mark.usefixtures("loopback"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]

DATA = random.Random(0).randbytes(50_000)
KEYS = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}


class Cloud:
    """A server with one bucket, called data. `fault` answers before the files do."""

    def __init__(self, server):
        self.server, self.endpoint = server, server.url
        self.fault = lambda request: None
        server.fault = self.answer

    def answer(self, request):
        return self.fault(request)

    def put(self, key, content):
        self.server.files[self.folder + key] = content

    def reader(self, **options):
        return Reader(storage_options={"endpoint": self.endpoint, **self.options(), **options})


class Amazon(Cloud):
    uri, folder = "s3://data", "data/"

    def options(self):
        return KEYS

    def download(self, key):
        import botocore.session

        client = botocore.session.Session().create_client(
            "s3", None, None, True, None, self.endpoint, ACCESS_KEY, SECRET_KEY
        )
        with contextlib.closing(client):
            return client.get_object(Bucket="data", Key=key)["Body"].read()


class Google(Cloud):
    uri, folder = "gs://data", "download/storage/v1/b/data/o/"

    def options(self):
        from google.auth.credentials import Credentials

        class Counting(Credentials):
            def refresh(self, request):
                self.token = str(int(self.token or 0) + 1)

        return {"credentials": Counting()}

    def download(self, key, user_project=None):
        from google.cloud import storage

        credentials, endpoint = self.options()["credentials"], {"api_endpoint": self.endpoint}
        client = storage.Client("dummy", credentials, client_options=endpoint)
        retry = storage.retry.DEFAULT_RETRY.with_delay(0.001, 0.001)
        with contextlib.closing(client):
            return client.bucket("data", user_project).blob(key).download_as_bytes(retry=retry)


class Microsoft(Cloud):
    uri, folder = "az://data", f"{ACCOUNT}/data/"

    def __init__(self, server):
        super().__init__(server)
        self.endpoint += f"/{ACCOUNT}"

    def answer(self, request):
        if "x-ms-range" in request.headers:
            request.headers["range"] = request.headers["x-ms-range"]
        return self.fault(request)

    def options(self):
        return {"account": ACCOUNT, "account_key": ACCOUNT_KEY}

    def download(self, key, credential=None, **options):
        from azure.storage.blob import BlobClient, LinearRetry

        credential = credential or {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY}
        retry = LinearRetry(backoff=0, random_jitter_range=0)
        with BlobClient(self.endpoint, "data", key, None, credential, retry_policy=retry) as blob:
            return blob.download_blob(**options).readall()


@functools.cache
def one_loader(search_path):
    """Each session would read botocore's descriptions of the service again."""
    from botocore.loaders import create_loader

    return create_loader(search_path)


@pytest.fixture(autouse=True)
def quick_and_tidy(monkeypatch):
    monkeypatch.setattr("botocore.session.create_loader", one_loader)
    quick = SimpleNamespace(**vars(time) | {"sleep": lambda _: None})
    monkeypatch.setattr("botocore.endpoint.time", quick)
    monkeypatch.setenv("AWS_RETRY_MODE", "legacy")  # which tries more often, and for more reasons
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)
    monkeypatch.setenv("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")  # on a thread
    yield
    gc.collect()  # their clients leave sockets open, which must not be laid at another test's door


@contextlib.contextmanager
def serving(kind, **options):
    with Server(**options) as server:
        cloud = kind(server)
        cloud.put("a", DATA)
        yield cloud


@pytest.fixture(params=[Amazon, Google, Microsoft])
def cloud(request):
    with serving(request.param) as cloud:
        yield cloud


@pytest.fixture
def tls(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    return SimpleNamespace(context=context, bundle=str(tmp_path / "authority.pem"))


async def streamed(reader, uri):
    return b"".join([chunk async for chunk in reader.stream(uri)])


async def in_ranges(reader, uri):
    return await reader.read_range(uri, 0, 7) + await reader.read_range(uri, 7, 1 << 20)


async def our_reads(cloud, key="a", prepare=lambda: None, **options):
    """What a whole read, a stream and ranges give, each from a new reader."""
    results = []
    for read in Reader.read, streamed, in_ranges:
        prepare()
        results.append(await read(cloud.reader(**options), f"{cloud.uri}/{key}"))
    return results


async def agrees_after(cloud, faults):
    """Whether their client gets past these faults. If it does, so must we."""

    def prepare():
        remaining = iter(faults)
        cloud.fault = lambda request: next(remaining, None) if request.name == name else None

    name = f"{cloud.folder}a"
    prepare()
    try:
        theirs = cloud.download("a")
    except Exception:
        return False
    assert await our_reads(cloud, "a", prepare) == [theirs] * 3
    return theirs == DATA


def refusal(number, code, headers=None, more=""):
    body = f"<?xml version='1.0'?><Error><Code>{code}</Code>{more}</Error>".encode()
    return status(number, {"Content-Type": "application/xml", **(headers or {})}, body)


FAULTS = [
    *(status(number) for number in (401, 408, 429, 500, 502, 503, 504, 509)),
    refusal(400, "RequestTimeout"),
    refusal(400, "ExpiredToken"),
    refusal(403, "AccessDenied"),
    refusal(503, "SlowDown"),
    refusal(500, "OperationTimedOut"),
    reset,
    short_body(),
    chunked,
    changed_headers({"ETag": None}),
]


async def test_after_any_one_fault(cloud):
    assert sum([await agrees_after(cloud, [fault]) for fault in FAULTS]) >= 10


async def test_after_several_faults(cloud):
    rng, passing = random.Random(0), FAULTS[:-2]
    assert sum([await agrees_after(cloud, rng.choices(passing, k=3)) for _ in range(12)]) >= 2


@pytest.mark.parametrize(
    ("code", "times"),
    [("RequestTimeout", 4), ("BadDigest", 4), ("Throttling", 4), ("ExpiredToken", 2)],
)
async def test_s3_refusals_that_pass(code, times):
    with serving(Amazon) as cloud:
        assert await agrees_after(cloud, [refusal(400, code)] * times)


async def test_any_key_and_an_empty_object(cloud):
    files = {key: key.encode() for key in ["a b+c%2F~é?#&=;,'(1)*.jpg", "x//y", "x\\y", "x/y."]}
    for key, content in (files | {"empty": b""}).items():
        cloud.put(key, content)
        assert [cloud.download(key)] * 3 == await our_reads(cloud, key) == [content] * 3


@pytest.mark.parametrize("token", [None, "dummy"])
@pytest.mark.parametrize("key", ["x/../a", "./a", "x/..", "é +%2f/./a"])
async def test_s3_signs_a_key_with_dots_between_its_slashes_as_it_is(key, token):
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    signer = S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1")

    def check_signature(request):
        names, given = re.findall(r"=([^,]+)", request.headers["authorization"])[1:]
        signed = {name: request.headers[name] for name in names.split(";")}
        asked = AWSRequest("GET", cloud.endpoint + request.target, signed)
        asked.context["timestamp"] = signed["x-amz-date"]
        text = signer.string_to_sign(asked, signer.canonical_request(asked))
        return None if given == signer.signature(text, asked) else status(403)

    with serving(Amazon) as cloud:
        cloud.put(key, b"not the file a")
        cloud.fault = check_signature
        assert cloud.download(key) == b"not the file a"
        assert await our_reads(cloud, key, session_token=token) == [b"not the file a"] * 3
        assert cloud.server.requests[-1].headers.get("x-amz-security-token") == token
        reader = cloud.reader(session_token=token)
        contents = [await reader.read(f"s3://data/{name}") for name in ("a", key, "a")]
        assert contents == [DATA, b"not the file a", DATA]


@pytest.mark.parametrize(
    ("encoding", "stored"),
    [
        ("gzip", gzip.compress(DATA)),
        ("gzip", gzip.compress(DATA[:100]) + gzip.compress(DATA[100:])),
        ("UTF-8", DATA),
        ("aws-chunked", DATA),
    ],
    ids=["gzip", "members", "text", "chunked"],
)
async def test_an_object_stored_with_a_content_encoding(cloud, encoding, stored):
    cloud.put("a", stored)
    labels = {"Content-Encoding": encoding, "x-goog-stored-content-encoding": encoding}
    cloud.fault = lambda request: changed_headers(labels)
    theirs = cloud.download("a")
    assert theirs == (stored if isinstance(cloud, Amazon) else DATA)
    assert await our_reads(cloud) == [theirs] * 3


@pytest.mark.parametrize("end", [gzip.compress(DATA)[:-9], b"no gzip"], ids=["cut", "other"])
async def test_a_damaged_member_of_gzip_is_an_error(end):
    with serving(Microsoft) as cloud:
        cloud.put("a", gzip.compress(bytes(5 << 20)) + end)
        cloud.fault = lambda request: changed_headers({"Content-Encoding": "gzip"})
        options = {"endpoint": cloud.endpoint, "anonymous": True}
        for read in Reader.read, streamed:
            with pytest.raises(ReadError, match="cannot read az://data/a"):
                await read(Reader(storage_options=options, retries=1), "az://data/a")


@pytest.mark.parametrize(
    "elsewhere",
    [
        refusal(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"}),
        refusal(400, "AuthorizationHeaderMalformed", more="<Region>eu-west-1</Region>"),
        refusal(400, "IllegalLocationConstraintException"),
        refusal(301, "PermanentRedirect"),
        refusal(307, "TemporaryRedirect", {"Location": "/nowhere"}),
        status(302, {"Location": "/nowhere", "x-amz-bucket-region": "eu-west-1"}),
        status(301),
    ],
)
async def test_s3_finds_the_region_in_the_header_the_body_or_by_asking(elsewhere):
    def answer(request):
        if request.method == "HEAD":
            return status(403, {"x-amz-bucket-region": "eu-west-1"})
        return None if "/eu-west-1/" in request.headers.get("authorization", "") else elsewhere

    with serving(Amazon) as cloud:
        cloud.fault = answer
        assert [cloud.download("a")] * 3 == await our_reads(cloud) == [DATA] * 3


async def test_s3_addressing_style(tmp_path):
    (tmp_path / "config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
    with serving(Amazon) as cloud:
        cloud.endpoint, cloud.server.files = f"http://localhost:{cloud.server.port}", {"a": DATA}
        assert [cloud.download("a")] * 3 == await our_reads(cloud) == [DATA] * 3
    hosts = {request.headers["host"] for request in cloud.server.requests}
    assert hosts == {f"data.localhost:{cloud.server.port}"}


async def test_aws_ca_bundle(tls, monkeypatch):
    with serving(Amazon, tls=tls.context) as cloud:
        with pytest.raises(ReadError, match="certificate"):
            await our_reads(cloud)
        monkeypatch.setenv("AWS_CA_BUNDLE", tls.bundle)
        assert [cloud.download("a")] * 3 == await our_reads(cloud) == [DATA] * 3


async def test_a_search_that_finds_nothing_keeps_the_credentials_that_work(monkeypatch):
    monkeypatch.setattr(bucket_module, "_SEARCH_EVERY", 0)
    monkeypatch.setattr(bucket_module, "_RENEW_EVERY", 0)
    with serving(Amazon) as cloud:
        denied = refusal(403, "AccessDenied")
        cloud.fault = lambda r: None if "authorization" in r.headers and "/a" in r.name else denied
        reader = cloud.reader()
        assert await reader.read("s3://data/a") == DATA
        monkeypatch.setattr("botocore.session.Session.get_credentials", lambda self: None)
        with pytest.raises(AccessDeniedError, match=r"\(AccessDenied\)$"):
            await reader.read("s3://data/private")
        assert await reader.read("s3://data/a") == DATA


async def test_gcs_renews_a_token_that_is_refused_before_its_time():
    with serving(Google) as cloud:
        cloud.fault = lambda r: status(401) if r.headers["authorization"] == "Bearer 1" else None
        assert [cloud.download("a")] * 3 == await our_reads(cloud) == [DATA] * 3


PAYS = "Bucket is a requester pays bucket but no user project provided."


@pytest.mark.parametrize("body", [PAYS, json.dumps({"error": {"code": 400, "message": PAYS}})])
async def test_gcs_requester_pays(body):
    def answer(request):
        paid = parse_qs(urlsplit(request.target).query).get("userProject") == ["my project"]
        return None if paid else status(400, body=body.encode())

    with serving(Google) as cloud:
        cloud.fault = answer
        with pytest.raises(ReadError, match=rf"400 Bad Request \({PAYS} .*'user_project'"):
            await cloud.reader().read("gs://data/a")
        assert cloud.download("a", "my project") == DATA
        assert await our_reads(cloud, user_project="my project") == [DATA] * 3


class Tokens:
    """An Azure credential whose tokens name their tenant."""

    def __init__(self, life=3600):
        self.life, self.count = life, 0

    def get_token(self, *scopes, tenant_id="home", **_):
        from azure.core.credentials import AccessToken

        self.count += 1
        return AccessToken(tenant_id, int(time.time()) + self.life)


async def test_azure_follows_a_challenge_to_the_accounts_tenant(tls, monkeypatch):
    challenge = "Bearer authorization_uri=https://login.invalid/other/oauth2/authorize"
    wrong = status(401, {"WWW-Authenticate": f"{challenge} resource_id=https://storage.azure.com"})
    for name in "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE":
        monkeypatch.setenv(name, tls.bundle)
    with serving(Microsoft, tls=tls.context) as cloud:
        cloud.fault = lambda r: None if r.headers["authorization"] == "Bearer other" else wrong
        assert cloud.download("a", Tokens()) == DATA
        assert await our_reads(cloud, account_key=None, credential=Tokens()) == [DATA] * 3


@pytest.mark.parametrize(("life", "asked"), [(3600, 1), (60, 3)])
async def test_azure_asks_for_a_token_only_near_its_end(life, asked, monkeypatch):
    monkeypatch.setattr(bucket_module, "_RENEW_EVERY", 0)
    with serving(Microsoft) as cloud:
        reader = cloud.reader(account_key=None, credential=(tokens := Tokens(life)))
        assert [await reader.read("az://data/a") for _ in range(3)] == [DATA] * 3
    assert tokens.count == asked


async def test_reads_go_on_while_a_token_is_renewed(monkeypatch):
    class Slow(Tokens):
        def get_token(self, *scopes):
            if self.count:
                renewing.set()
                finish.wait()
            return super().get_token(*scopes)

    monkeypatch.setattr(bucket_module, "_RENEW_EVERY", 0)
    renewing, finish = threading.Event(), threading.Event()
    with serving(Microsoft) as cloud:
        reader = cloud.reader(account_key=None, credential=Slow(life=60))
        await reader.read("az://data/a")
        waiting = asyncio.ensure_future(reader.read("az://data/a"))
        try:
            await asyncio.to_thread(renewing.wait)
            assert await reader.read("az://data/a") == DATA
        finally:
            finish.set()
        assert await waiting == DATA


async def test_azure_states_its_version_without_credentials_too():
    with serving(Microsoft) as cloud:
        old = refusal(409, "PublicAccessNotPermitted")
        cloud.fault = lambda request: serve if "x-ms-version" in request.headers else old
        assert await our_reads(cloud, anonymous=True) == [DATA] * 3
        assert await our_reads(cloud, sas_token="sig=dummy") == [DATA] * 3
