"""Buckets against real servers, and against scripted ones where those cannot show a case."""

import asyncio
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from asyncloader.storage import (
    AccessDeniedError,
    Reader,
    ReadError,
    SourceChangedError,
    join,
    read_bytes,
)
from asyncloader.storage.buckets import bucket as bucket_module
from tests.support import buckets
from tests.support.buckets import ACCESS_KEY, ACCOUNT, ACCOUNT_KEY, SECRET_KEY
from tests.support.server import Server, redirect, reset, short_body, status

pytestmark = pytest.mark.full

NAMES = ["a.jpg", "cat/b c.jpg", "cat/deep/é+&=,;@$!'(1).jpg", "what?#1.jpg", "100%25~*.jpg"]
KEYS = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
FILES = {"data/a": b"content"}


def server_fixture(start):
    @pytest.fixture(scope="module")
    def fixture(tmp_path_factory):
        with start(tmp_path_factory.mktemp(start.__name__)) as store:
            store.put({f"photos/{name}": name.encode() for name in NAMES} | {"photos2/x": b"x"})
            yield store

    return fixture


s3 = server_fixture(buckets.seaweedfs)
azure = server_fixture(buckets.azurite)
gcs = server_fixture(buckets.gcs_emulator)


@pytest.fixture(params=["s3", "azure", "gcs"])
def store(request):
    return request.getfixturevalue(request.param)


async def test_lists_and_reads_any_name(store):
    reader = Reader(storage_options=store.options)
    assert await reader.list(f"{store.uri}/photos") == sorted(NAMES)
    assert await reader.list(f"{store.uri}/photos/") == sorted(NAMES)
    assert await reader.list(f"{store.uri}/nothing") == []
    flat = sorted(name for name in NAMES if "/" not in name)
    assert await reader.list(f"{store.uri}/photos", recursive=False) == flat
    assert "photos2/x" in await reader.list(store.uri)
    for name in NAMES:
        assert await reader.read(join(f"{store.uri}/photos", name)) == name.encode()


async def test_missing_object(store):
    with pytest.raises(FileNotFoundError, match=f"{store.uri}/nothing"):
        await read_bytes(f"{store.uri}/nothing", storage_options=store.options)


async def test_streams(store):
    data = random.Random(0).randbytes(5 << 20)
    store.put({"big": data})
    reader = Reader(storage_options=store.options, max_bytes=1000)
    assert b"".join([chunk async for chunk in reader.stream(f"{store.uri}/big")]) == data


async def test_ranges_are_of_one_version(store):
    data, uri = random.Random(0).randbytes(100_000), f"{store.uri}/ranged"
    store.put({"ranged": data})
    reader = Reader(storage_options=store.options)
    version = await reader.stat(uri)
    assert version.size == len(data)
    assert await reader.read_range(uri, 70_000, 70_010) == data[70_000:70_010]
    assert await reader.read_range(uri, 99_000, 200_000) == data[99_000:]
    store.put({"ranged": data[::-1]})
    with pytest.raises(SourceChangedError):
        await Reader(storage_options=store.options).read_range(uri, 0, 10, version=version)


@pytest.mark.parametrize("name", ["s3", "azure"])
async def test_revalidates(name, request):
    store = request.getfixturevalue(name)
    reader, uri = Reader(storage_options=store.options), f"{store.uri}/changing"
    store.put({"changing": b"old"})
    _, validator = await reader.read_if_changed(uri, None)
    assert await reader.read_if_changed(uri, validator) == (None, validator)
    store.put({"changing": b"new"})
    assert (await reader.read_if_changed(uri, validator))[0] == b"new"


@pytest.mark.parametrize("name", ["s3", "azure"])
async def test_public_buckets_need_no_credentials(name, request):
    store = request.getfixturevalue(name)
    store.put({"open": b"to all"}, "public")
    reader = Reader(storage_options={"endpoint": store.options["endpoint"], "anonymous": True})
    public = store.uri.replace("data", "public")
    assert await reader.list(public) == ["open"]
    assert await reader.read(f"{public}/open") == b"to all"
    with pytest.raises(PermissionError):
        await reader.read(f"{store.uri}/photos/a.jpg")


@pytest.mark.parametrize(("name", "key"), [("s3", "secret_access_key"), ("azure", "account_key")])
async def test_a_wrong_key_is_refused_and_not_shown(name, key, request):
    store = request.getfixturevalue(name)
    with pytest.raises(AccessDeniedError, match=r"403 Forbidden \((Signature|Author)") as caught:
        await read_bytes(
            f"{store.uri}/photos/a.jpg", storage_options=store.options | {key: "d3Jvbmcx"}
        )
    assert "d3Jvbmcx" not in str(caught.value)
    assert "sig=" not in str(caught.value)


@pytest.mark.parametrize("name", ["s3", "azure"])
async def test_an_empty_object_has_a_version(name, request):
    store = request.getfixturevalue(name)
    store.put({"empty": b""})
    assert (await Reader(storage_options=store.options).stat(f"{store.uri}/empty")).size == 0


async def test_s3_listing_runs_over_pages(s3):
    names = [f"{i:04}" for i in range(1010)]
    s3.put({f"many/{name}": b"" for name in names})
    assert await Reader(storage_options=s3.options).list(f"{s3.uri}/many") == names


async def test_azure_listing_runs_over_pages(azure, monkeypatch):
    from asyncloader.storage.buckets.azure import Azure

    query = Azure.page_query
    monkeypatch.setattr(Azure, "page_query", lambda *args: query(*args) | {"maxresults": "2"})
    assert await Reader(storage_options=azure.options).list(f"{azure.uri}/photos") == sorted(NAMES)


async def test_gcs_listing_runs_over_pages_and_leaves_out_folder_markers(server):
    pages = [
        {"items": [{"name": "p/"}, {"name": "p/a"}], "nextPageToken": "t/1="},
        {"items": [{"name": "p/b"}]},
    ]
    first, second = (status(200, body=json.dumps(page).encode()) for page in pages)
    server.script("storage/v1/b/data/o", first, status(503), second)
    reader = Reader(storage_options={"endpoint": server.url, "anonymous": True})
    assert await reader.list("gs://data/p") == ["a", "b"]
    assert parse_qs(urlsplit(server.requests[-1].target).query)["pageToken"] == ["t/1="]


@pytest.mark.parametrize(
    "page",
    [
        b"not xml",
        b"<html><body>Welcome</body></html>",
        b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
        b"<ListBucketResult><NextContinuationToken>t</NextContinuationToken></ListBucketResult>",
    ],
)
async def test_a_broken_listing_is_an_error_and_not_a_short_one(server, page):
    server.fault = lambda request: status(200, body=page)
    with pytest.raises(ReadError, match="listing of s3://data"):
        await Reader(storage_options={"endpoint": server.url, **KEYS}).list("s3://data")


async def test_aws_variables(s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.options["endpoint"])
    assert await Reader().read("s3://data/photos/a.jpg") == b"a.jpg"


def write_profile(folder, endpoint, secret=SECRET_KEY):
    (folder / "config").write_text(f"[profile lab]\nendpoint_url = {endpoint}\n")
    (folder / "credentials").write_text(
        f"[lab]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {secret}\n"
    )


async def test_aws_profiles(s3, tmp_path, monkeypatch):
    write_profile(tmp_path, s3.options["endpoint"])
    uri = "s3://data/photos/a.jpg"
    assert await Reader(storage_options={"profile": "lab"}).read(uri) == b"a.jpg"
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert await Reader().read(uri) == b"a.jpg"
    with pytest.raises(AccessDeniedError, match=r"ProfileNotFound.*typo"):
        await Reader(storage_options={"profile": "typo", **s3.options}).read(uri)


async def test_rewritten_keys_are_found_after_a_refusal(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket_module, "_SEARCH_EVERY", 0)
    write_profile(tmp_path, s3.options["endpoint"], secret="outdated")
    reader, uri = Reader(storage_options={"profile": "lab"}), "s3://data/photos/a.jpg"
    with pytest.raises(AccessDeniedError):
        await reader.read(uri)
    write_profile(tmp_path, s3.options["endpoint"])
    assert await asyncio.gather(*(reader.read(uri) for _ in range(4))) == [b"a.jpg"] * 4


async def test_a_login_after_a_refusal_is_noticed(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket_module, "_SEARCH_EVERY", 0)
    (tmp_path / "config").write_text("[profile lab]\n")
    options = {"profile": "lab", "endpoint": s3.options["endpoint"]}
    reader, uri = Reader(storage_options=options), "s3://data/photos/a.jpg"
    with pytest.raises(AccessDeniedError, match="no credentials were found"):
        await reader.read(uri)
    write_profile(tmp_path, s3.options["endpoint"])
    assert await reader.read(uri) == b"a.jpg"
    with pytest.raises(FileNotFoundError, match=r"\(NoSuchKey\)$"):
        await reader.read("s3://data/nothing")


async def test_expiring_aws_credentials_are_refreshed(server, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket_module, "_RENEW_EVERY", 0)
    (tmp_path / "keys.py").write_text(
        "import datetime as d, json, uuid\n"
        "end = d.datetime.now(d.UTC) + d.timedelta(minutes=1)\n"
        "print(json.dumps(dict(Version=1, AccessKeyId='dummy', SecretAccessKey='dummy',"
        " SessionToken=uuid.uuid4().hex, Expiration=end.isoformat())))"
    )
    command = f"{sys.executable} {tmp_path / 'keys.py'}"
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {command}\n")
    reader = Reader(storage_options={"endpoint": server.url})
    assert [await reader.read("s3://data/a") for _ in range(2)] == [b"content"] * 2
    assert len({request.headers["x-amz-security-token"] for request in server.requests}) == 2


async def test_without_credentials_it_asks_anonymously_and_says_so(server, monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda self: None)
    reader = Reader(storage_options={"endpoint": server.url})
    assert await reader.read("s3://data/a") == b"content"
    assert "authorization" not in server.requests[0].headers
    server.script("data/a", status(403))
    with pytest.raises(AccessDeniedError, match="no credentials were found"):
        await reader.read("s3://data/a")


async def test_follows_a_bucket_to_its_region(server):
    elsewhere = status(301, {"x-amz-bucket-region": "eu-west-3"})
    server.fault = lambda r: None if "/eu-west-3/s3/" in r.headers["authorization"] else elsewhere
    reader = Reader(storage_options={"endpoint": server.url, **KEYS}, retries=0)
    assert await asyncio.gather(*(reader.read("s3://data/a") for _ in range(8))) == [b"content"] * 8


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("data", "https://data.s3.eu-west-3.amazonaws.com"),
        ("my.data", "https://s3.eu-west-3.amazonaws.com/my.data"),
    ],
)
def test_amazon_addresses(name, url):
    from asyncloader.storage.buckets.s3 import S3

    provider = S3(name, region="eu-west-3", **KEYS)
    provider.find_credentials()
    assert provider.access().url == url


async def test_buckets_follow_the_one_policy_and_keep_their_signatures(server):
    with Server({"moved": b"content"}) as other:
        server.script("data/a", status(503), reset, short_body(), redirect(f"{other.url}/moved"))
        options = {"endpoint": server.url, "session_token": "dummy-token", **KEYS}
        extra = {"x-amz-request-payer": "requester"}
        assert await read_bytes("s3://data/a", storage_options=options, headers=extra) == b"content"
    assert "x-amz-request-payer" in server.requests[-1].headers["authorization"]
    assert not [name for name in other.requests[0].headers if name.startswith(("auth", "x-amz"))]


async def test_google_application_credentials_are_refreshed(server, tmp_path, monkeypatch):
    import trustme

    key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
    account = {"type": "service_account", "project_id": "dummy", "private_key": key}
    account |= {"client_email": "dummy@example.org", "token_uri": f"{server.url}/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    monkeypatch.setattr(bucket_module, "_RENEW_EVERY", 0)
    tokens = [{"access_token": f"t{i}", "expires_in": life} for i, life in enumerate((60, 3600))]
    server.script("token", *(status(200, body=json.dumps(token).encode()) for token in tokens))
    server.files[name := "download/storage/v1/b/data/o/a"] = b"content"
    reader = Reader(storage_options={"endpoint": server.url})
    assert [await reader.read("gs://data/a") for _ in range(3)] == [b"content"] * 3
    sent = [request.headers["authorization"] for request in server.requests_for(name)]
    assert sent == ["Bearer t0", "Bearer t1", "Bearer t1"]


async def test_gcs_emulator_variable(gcs, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.options["endpoint"])
    reader = Reader(storage_options={"anonymous": True})
    assert await reader.read("gs://data/photos/a.jpg") == b"a.jpg"


async def test_azure_connection_string_and_sas(azure, monkeypatch):
    from azure.storage.blob import generate_container_sas

    endpoint, uri = azure.options["endpoint"], "az://data/photos/a.jpg"
    sas = generate_container_sas(ACCOUNT, "data", ACCOUNT_KEY, permission="r", expiry="2999-01-01")
    options = {"endpoint": endpoint, "sas_token": f"?{sas}"}
    assert await read_bytes(uri, storage_options=options) == b"a.jpg"
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING",
        f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint={endpoint}",
    )
    assert await Reader().read(uri) == b"a.jpg"


async def test_azure_tokens_are_renewed_and_outlast_a_failed_renewal(server, monkeypatch):
    monkeypatch.setattr(bucket_module, "_RENEW_EVERY", 0)
    tokens = ["t1", "t0"]
    credential = SimpleNamespace(get_token=lambda scope: SimpleNamespace(token=tokens.pop()))
    reader = Reader(storage_options={"endpoint": server.url, "credential": credential})
    assert [await reader.read("az://data/a") for _ in range(3)] == [b"content"] * 3
    sent = [request.headers["authorization"] for request in server.requests]
    assert sent == ["Bearer t0", "Bearer t1", "Bearer t1"]


@pytest.mark.parametrize(
    ("uri", "options", "message"),
    [
        ("s3://data/a", {"endpoint_url": "x"}, r"\['endpoint_url'\], but s3:// takes .*'endpoint'"),
        ("s3://data/a", {"access_key_id": "dummy"}, "needs both"),
        ("s3://key:secret@data/a", {}, "bucket's name alone"),
        ("gs://data/a", {"endpoint": "127.0.0.1"}, "must start with https://"),
        ("s3://data/a", {"anonymous": "maybe"}, "true or false, not 'maybe'"),
        ("s3:///a", {}, "bucket's name alone"),
    ],
)
async def test_bad_settings(server, uri, options, message):
    with pytest.raises(ValueError, match=message):
        await read_bytes(uri, storage_options={"endpoint": server.url, "anonymous": True} | options)


@pytest.mark.parametrize(("anonymous", "signed"), [("false", True), ("True", False)])
async def test_anonymous_may_be_text(server, anonymous, signed):
    options = {"endpoint": server.url, "anonymous": anonymous, **KEYS}
    await read_bytes("s3://data/a", storage_options=options)
    assert ("authorization" in server.requests[0].headers) == signed


async def test_azure_needs_an_account():
    with pytest.raises(ValueError, match="AZURE_STORAGE_ACCOUNT"):
        await read_bytes("az://data/a", storage_options={"anonymous": True})


async def test_a_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(ModuleNotFoundError, match="'buckets' extra"):
        await Reader(storage_options={"endpoint": server.url, **KEYS}).read("s3://data/a")


def test_fifty_short_programs_exit_cleanly(s3):
    program = (
        "import asyncio, sys; from asyncloader.storage import read_bytes;"
        f"read = read_bytes('s3://data/photos/a.jpg', storage_options={s3.options});"
        "sys.stdout.buffer.write(asyncio.run(read))"
    )

    def run(_):
        done = subprocess.run([sys.executable, "-c", program], capture_output=True)
        return done.returncode, done.stdout, done.stderr

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(run, range(50))) == {(0, b"a.jpg", b"")}
