"""One credential's reply is never another's without the server's word."""

import base64
import hashlib
import pickle
import re
from types import SimpleNamespace

import pytest

from asyncloader import CsvImageDataset, DataLoader
from asyncloader.datasets.recipe import SMALLEST_CACHED_IMAGE
from asyncloader.storage import AccessDeniedError
from asyncloader.storage.cache import CachedReader, Store
from tests.support.images import encoded, picture
from tests.support.server import Server

LONG_AGO = "Mon, 01 Jan 2024 00:00:00 GMT"
CONTENT = {
    user: encoded(picture(48, 48, seed), "PNG").ljust(SMALLEST_CACHED_IMAGE, b"\0")
    for seed, user in enumerate(["ann", "bob"])
}


class Tenants(Server):
    """Gives each user their own content. A token is "hush", the user's name and a number."""

    def __init__(self):
        super().__init__()
        self.validators = lambda body: {"ETag": f'"{hashlib.md5(body).hexdigest()}"'}
        self.fault = lambda request: self.answer

    async def answer(self, exchange):
        asked = exchange.request.headers
        kind, _, basic = asked.get("authorization", "").partition(" ")
        text = f"{exchange.request} {base64.b64decode(basic) if kind == 'Basic' else ''}"
        if not (user := re.search("hush(ann|bob)", text)):
            return await exchange.send(403, {}, b"")
        body = CONTENT[user[1]]
        headers = self.validators(body)
        if {asked.get("if-none-match"), asked.get("if-modified-since")} & set(headers.values()):
            return await exchange.send(304, headers, b"")
        if "range" in asked:
            return await exchange.send(
                206, headers | {"Content-Range": f"bytes 0-0/{len(body)}"}, body[:1]
            )
        return await exchange.send(200, headers, body)

    def downloads(self):
        """Of the requests since the last call: how many there were, and how many got a file."""
        requests, self.requests = self.requests, []
        return len(requests), sum(request.status == 200 for request in requests)


@pytest.fixture
def server():
    with Tenants() as server:
        yield server


def header(name):
    return lambda url, token, _: (f"{url}/a", {"origin": url, "headers": {name: token}})


def query(form):
    return lambda url, token, _: (f"{url}/a?{form.format(token)}", {})


def password(url, token, _):
    return url.replace("//", f"//user:{token}@") + "/a", {}


def s3_options(url, token, _):
    keys = {"access_key_id": token, "secret_access_key": "hush"}
    return "s3://data/a", {"storage_options": {"endpoint": url, **keys}}


def s3_variables(url, token, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", token)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    return "s3://data/a", {}


def google(url, token, _):
    from google.oauth2.credentials import Credentials

    return "gs://data/a", {"storage_options": {"endpoint": url, "credentials": Credentials(token)}}


def azure_sas(url, token, _):
    return "az://data/a", {"storage_options": {"endpoint": url, "sas_token": f"sig={token}"}}


WAYS = [
    *map(header, ["Authorization", "Cookie", "X-Api-Key", "X-Session"]),
    password,
    query("AWSAccessKeyId={}&Expires=1&Signature=hush"),
    query("sv=2021-08-06&sr=c&sp=r&se=2030-01-01&sig={}"),
    *(
        pytest.param(way, marks=pytest.mark.full)
        for way in (s3_options, s3_variables, google, azure_sas)
    ),
]


async def read(reader, uri):
    return await reader.read(uri)


async def stream(reader, uri):
    return b"".join([chunk async for chunk in reader.stream(uri)])


@pytest.mark.parametrize("get", [read, stream])
@pytest.mark.parametrize("way", WAYS)
async def test_each_credential_is_asked_about_once(server, tmp_path, monkeypatch, way, get):
    async def as_user(token):
        uri, options = way(server.url, token, monkeypatch)
        reader = CachedReader(Store(tmp_path / "cache"), immutable=True, **options)
        return await get(reader, uri), *server.downloads()

    assert await as_user("hushann1") == (CONTENT["ann"], 1, 1)
    assert await as_user("hushann1") == (CONTENT["ann"], 0, 0)
    assert await as_user("hushann2") == (CONTENT["ann"], 1, 0)  # refreshed
    assert await as_user("hushann1") == (CONTENT["ann"], 0, 0)
    assert (await as_user("hushbob1"))[::2] == (CONTENT["bob"], 1)
    assert await as_user("hushann2") == (CONTENT["ann"], 0, 0)
    assert await as_user("hushbob1") == (CONTENT["bob"], 0, 0)
    with pytest.raises(AccessDeniedError):
        await as_user("stranger")
    assert not any(b"hush" in path.read_bytes() for path in tmp_path.glob("cache/*/*"))


@pytest.mark.parametrize("get", [read, stream])
@pytest.mark.parametrize("name", ["Authorization", "X-Project"])
@pytest.mark.parametrize("same", [{"Last-Modified": LONG_AGO}, {"ETag": 'W/"1"'}, {}], ids=str)
async def test_a_validator_that_users_may_share_confirms_nothing(server, tmp_path, same, name, get):
    server.validators = lambda body: same
    for user in ["ann", "bob"] * 2:
        options = {"origin": server.url, "headers": {name: f"hush{user}"}, "immutable": True}
        assert (
            await get(CachedReader(Store(tmp_path), **options), f"{server.url}/a") == CONTENT[user]
        )
    assert server.downloads() == (2, 2)
    with pytest.raises(AccessDeniedError):
        await get(CachedReader(Store(tmp_path), immutable=True), f"{server.url}/a")


async def test_anothers_check_does_not_stand_for_ones_own(server, tmp_path):
    def reader(token):
        return CachedReader(Store(tmp_path), origin=server.url, headers={"Cookie": token})

    ranks = [reader(f"hushann{rank}") for rank in range(3)]
    for _ in range(2):
        for rank in ranks:
            await pickle.loads(pickle.dumps(rank)).read(f"{server.url}/a")
    assert server.downloads() == (3, 1)
    for next_run in [reader("hushann0"), reader("hushann1")]:
        await next_run.read(f"{server.url}/a")
    assert server.downloads() == (2, 0)


async def test_a_refreshed_token_is_noted_in_a_full_cache(server, tmp_path):
    async def read_all(token):
        store = Store(tmp_path, len(CONTENT["ann"]) * 3)
        reader = CachedReader(store, immutable=True, origin=server.url, headers={"Cookie": token})
        for name in "cab" if store.room() < store.limit else "abc":
            await reader.read(f"{server.url}/{name}")
        return server.downloads()

    assert [await read_all(f"hushann{n}") for n in (1, 2, 2)] == [(3, 3), (3, 1), (1, 1)]


@pytest.mark.parametrize("immutable", [False, True])
def test_pixels_follow_the_credential(server, tmp_path, immutable):
    (tmp_path / "index.csv").write_text("path,label\n" + "a.png,0\nb.png,0\n")
    options = {"cache": tmp_path / "cache", "immutable": immutable}
    datasets = [
        CsvImageDataset(tmp_path / "index.csv", server.url, headers={"Cookie": token}, **options)
        for token in ("hushann", "hushbob")
    ]
    for _ in range(2):
        for seed, dataset in enumerate(datasets):
            ((images, _),) = DataLoader(dataset, 2)
            assert images.tobytes() == picture(48, 48, seed).tobytes() * 2
    assert server.downloads() == (4, 4)


async def test_urls_that_only_look_signed_do_not_collide(server, tmp_path):
    server.validators = lambda body: {"ETag": '"1"'}
    reader = CachedReader(Store(tmp_path), immutable=True)
    for name in "sku", "st", "policy", "x-amz-user":
        for user, content in CONTENT.items():
            assert await reader.read(f"{server.url}/a?{name}=hush{user}&sig=1") == content


@pytest.mark.full
async def test_tokens_stand_for_one_user_within_a_dataset_only(server, tmp_path):
    def reader(token):
        credential = SimpleNamespace(get_token=lambda scope: SimpleNamespace(token=token))
        options = {"endpoint": server.url, "credential": credential}
        return CachedReader(Store(tmp_path), immutable=True, storage_options=options)

    first = reader("hushann1")
    assert await first.read("az://data/a") == CONTENT["ann"]
    worker = CachedReader.__new__(CachedReader)
    worker.__setstate__(first.__getstate__())
    assert (await worker.read("az://data/a"), *server.downloads()) == (CONTENT["ann"], 1, 1)
    assert await reader("hushbob1").read("az://data/a") == CONTENT["bob"]


@pytest.mark.full
async def test_an_etag_means_nothing_at_another_endpoint(tmp_path, monkeypatch):
    with Tenants() as first, Tenants() as second:
        for server, user in (first, "ann"), (second, "bob"):
            server.validators = lambda body: {"ETag": '"1"'}
            uri, _ = s3_variables(server.url, f"hush{user}", monkeypatch)
            assert await CachedReader(Store(tmp_path), immutable=True).read(uri) == CONTENT[user]
