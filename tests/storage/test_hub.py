"""hf:// against a mock of the Hub, with huggingface_hub as the oracle."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from asyncloader import read_bytes
from asyncloader.index.globs import expand_globs
from asyncloader.storage import (
    AccessDeniedError,
    NotAllowedError,
    NotFoundError,
    Reader,
    ReadError,
    SourceChangedError,
    join,
    open_reader,
    parent,
)
from asyncloader.storage.buckets import bucket as bucket_module
from asyncloader.storage.buckets import hub as hub_module
from asyncloader.storage.http import hedging, public_address
from tests.support.mock_hub import TOKEN, mock_hub
from tests.support.server import Server, short_body, status

pytestmark = pytest.mark.usefixtures("loopback")

NAMES = [
    "a.txt",
    "b.bin",
    "x/a@2x.bin",
    "x/y z/é%20+#?.txt",
    "x/y z/c.bin",
    "xy/d.bin",
    "empty.bin",
]
REVISIONS = ["main", "v1.0", "my/branch", "refs/convert/parquet", "refs/pr/7"]
REPOSITORIES = ["datasets/o/n", "models/o/n", "spaces/o/n", "datasets/private/n.v2"]
PRIVATE = "hf://datasets/private/n.v2"


def content(repository, revision, name):
    return b"" if name == "empty.bin" else f"{repository} {revision} {name}".encode()


@pytest.fixture
def hub(loopback, monkeypatch):
    repositories = {
        each: {rev: {name: content(each, rev, name) for name in NAMES} for rev in REVISIONS}
        for each in REPOSITORIES
    }
    with mock_hub(monkeypatch, repositories) as hub:
        yield hub


def from_their_library(program, given=None):
    """In a process of its own, as the library reads the environment when it is imported."""
    start = "import json, os, sys; os.environ.update(HF_HUB_DISABLE_TELEMETRY='1')\n"
    start += f"given = {given!r}\n"
    done = subprocess.run([sys.executable, "-c", start + program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


ROOTS = [
    "hf://datasets/o/n",
    "hf://o/n",
    "hf://models/o/n@v1.0",
    "hf://spaces/o/n@my%2Fbranch",
    "hf://datasets/o/n@refs/convert/parquet",
    "hf://datasets/o/n@refs%2Fconvert%2Fparquet",
    f"{PRIVATE}@refs/pr/7",
]
PATTERNS = ["*.bin", "**/*.bin", "x*/*", "x/y z/*.txt"]
ORACLE = """
from huggingface_hub import HfFileSystem
system = HfFileSystem(max_workers=1)
def under(paths):
    return sorted(system.resolve_path(path).path for path in paths if system.isfile(path))
print(json.dumps([
    {
        "files": {n: system.cat_file(f"{root}/{n}").decode() for n in under(system.find(root))},
        "part": system.cat_file(f"{root}/b.bin", 3, 11).decode(),
        "globs": [under(system.glob(f"{root}/{pattern}")) for pattern in given[1]],
    }
    for root in given[0]
]))
"""


@pytest.mark.full
async def test_reads_lists_and_matches_as_huggingface_hub_does(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    reader, ours = Reader(), []
    for root in ROOTS:
        files = {n: (await reader.read(join(root, n))).decode() for n in await reader.list(root)}
        part = (await reader.read_range(f"{root}/b.bin", 3, 11)).decode()
        found = [expand_globs([f"{root}/{pattern}"], reader) for pattern in PATTERNS]
        globs = [[uri.removeprefix(f"{root}/") for uri in uris] for uris in found]
        ours.append({"files": files, "part": part, "globs": globs})
    assert all(sorted(each["files"]) == sorted(NAMES) for each in ours)
    assert ours == from_their_library(ORACLE, (ROOTS, PATTERNS))


TOKEN_SETTINGS = [
    ({}, "saved"),
    ({"HF_TOKEN": "new\n", "HUGGING_FACE_HUB_TOKEN": "old"}, "new"),
    ({"HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "old"}, "old"),
    ({"HF_TOKEN_PATH": "~/elsewhere"}, "elsewhere"),
    ({"HF_TOKEN_PATH": "~/absent"}, None),
    ({"HF_HOME": None}, "usual"),
    ({"HF_HOME": None, "XDG_CACHE_HOME": "~"}, "saved"),
    ({"HF_TOKEN": "new", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "yes"}, None),
]


@pytest.mark.parametrize("oracle", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize(("variables", "token"), TOKEN_SETTINGS)
async def test_the_token_comes_from_the_usual_places(
    hub, variables, token, oracle, tmp_path, monkeypatch
):
    saved = {"huggingface/token": "saved", ".cache/huggingface/token": "usual"}
    for name, text in (saved | {"elsewhere": "elsewhere"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(f"{text}\r\n".encode())
    home = {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path), "XDG_CACHE_HOME": None}
    for name, value in (home | variables).items():
        monkeypatch.setenv(name, value or "")
        if value is None:
            monkeypatch.delenv(name)
    if oracle:
        program = "from huggingface_hub.utils import get_token_to_send as get\n"
        assert from_their_library(f"{program}print(json.dumps(get(None)))") == token
    else:
        await Reader().read("hf://o/n/b.bin")
        assert hub.server.requests[0].headers.get("authorization") == (token and f"Bearer {token}")


async def test_a_login_that_expires_is_left_to_the_library(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_oauth_outdated")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    monkeypatch.setattr(hub_module, "library", lambda _: SimpleNamespace(get_token=lambda: TOKEN))
    assert await Reader().list(f"{PRIVATE}/xy") == ["d.bin"]


@pytest.mark.parametrize("revision", [*REVISIONS[:2], *REVISIONS[3:], "my%2Fbranch", "~parquet"])
async def test_revisions(hub, revision):
    meant = {"my%2Fbranch": "my/branch", "~parquet": "refs/convert/parquet"}.get(revision, revision)
    root = f"hf://datasets/o/n@{revision}"
    assert await read_bytes(f"{root}/x/a@2x.bin") == content("datasets/o/n", meant, "x/a@2x.bin")
    assert parent(f"{root}/a.txt") == root
    assert join(f"{root}/x", "../../../b.bin") == f"{root}/b.bin"


async def test_the_token_follows_redirects_within_the_hub_and_no_others(hub):
    hub.renamed["private/old"] = "private/n.v2"
    reader = Reader(storage_options={"token": TOKEN}, origin=PRIVATE, headers={"X-Mine": "1"})
    for name in "a.txt", "b.bin":
        uri, expected = f"hf://datasets/private/old/{name}", content(REPOSITORIES[3], "main", name)
        assert await reader.read(uri) == expected
        assert await reader.read_range(uri, 2, 9) == expected[2:9]
        assert b"".join([chunk async for chunk in reader.stream(uri)]) == expected
    assert {request.headers["x-mine"] for request in hub.server.requests} == {"1"}
    assert all("Signature=a%2fb~" in request.target for request in hub.cdn.requests)
    assert not {"authorization", "x-mine"} & {n for r in hub.cdn.requests for n in r.headers}


async def test_a_listing_stays_with_a_mirror_that_links_elsewhere(hub):
    with Server() as elsewhere:
        hub.links_to = elsewhere.url
        reader = Reader(storage_options={"token": TOKEN})
        assert await reader.list(PRIVATE) == sorted(NAMES)
        assert await reader.list(f"{PRIVATE}/x/", recursive=False) == ["a@2x.bin"]
    assert not elsewhere.requests


@pytest.mark.parametrize(
    "page",
    [
        status(200, body=b"<html>"),
        status(200, body=b'{"error": "none"}'),
        status(200, body=b"[{}]"),
        status(200, {"Link": '<https://hub.invalid/more>; rel="next"'}, b"[]"),
        status(200, {"Link": '<https://hub.invalid/?cursor=1>; rel="next"'}, b"[]"),
    ],
)
async def test_a_broken_listing_is_an_error_and_not_a_short_one(hub, page):
    hub.fault = lambda request: page
    with pytest.raises(ReadError, match="listing of hf://o/n"):
        await Reader().list("hf://o/n")


def rate_limited(seconds):
    policy = '"fixed window";"resolvers";q=3000;w=300'
    return status(429, {"RateLimit": f'"resolvers";r=0;t={seconds}', "RateLimit-Policy": policy})


async def test_a_rate_limit_is_waited_for_as_the_hub_announces_it(hub):
    reader, name = Reader(), "o/n/resolve/main/b.bin"
    expected = await reader.read("hf://o/n/b.bin")
    hub.server.script(name, rate_limited(0), status(503))
    hub.server.script("api/models/o/n/tree/main", rate_limited(0))
    assert await reader.read("hf://o/n/b.bin") == expected
    assert await reader.list("hf://o/n") == sorted(NAMES)
    hub.fault = lambda request: rate_limited(3600)
    with pytest.raises(ReadError, match=r"429 .* a wait of 3600 s"):
        await reader.read("hf://o/n/b.bin")


async def test_a_broken_download_gets_a_new_signed_url(hub):
    faults = iter([short_body()])
    hub.cdn.fault = lambda request: next(faults, None)
    chunks = [chunk async for chunk in Reader().stream("hf://o/n/b.bin")]
    assert b"".join(chunks) == content("models/o/n", "main", "b.bin")
    assert len(hub.server.requests) == 2


async def test_ranges_go_straight_to_the_cdn_until_its_url_expires(hub, monkeypatch):
    monkeypatch.setattr(hedging, "_SOONEST_HEDGE", 60.0)  # a hedge would be one more request
    reader, uri = Reader(), "hf://o/n/b.bin"
    expected = content("models/o/n", "main", "b.bin")

    async def in_ranges():
        return b"".join([await reader.read_range(uri, n, n + 1) for n in range(len(expected))])

    assert await in_ranges() == expected
    assert len(hub.server.requests) == 1
    hub.cdn.script(hub.cdn.requests[0].name, status(403))
    assert await in_ranges() == expected
    assert len(hub.server.requests) == 2
    hub.repositories["models/o/n"]["main"]["b.bin"] = expected[::-1]
    assert await in_ranges() == expected
    assert await reader.read_range(uri, 0, 99, version=await reader.stat(uri)) == expected[::-1]
    with pytest.raises(SourceChangedError):
        await in_ranges()


async def test_refusals_give_the_hubs_reason_and_a_login_is_noticed(hub, monkeypatch):
    monkeypatch.setattr(bucket_module, "_SEARCH_EVERY", 0)
    reader = Reader()
    with pytest.raises(AccessDeniedError, match=r"\(Repository not found\); no cred.*HF_TOKEN"):
        await reader.read(f"{PRIVATE}/a.txt")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert await reader.read(f"{PRIVATE}/a.txt")
    with pytest.raises(NotFoundError, match=rf"{PRIVATE}@v9/a.txt: .*\(Invalid rev id: v9\)$"):
        await reader.read(f"{PRIVATE}@v9/a.txt")
    with pytest.raises(AccessDeniedError):
        await read_bytes(f"{PRIVATE}/a.txt", storage_options={"anonymous": True})


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("hf://gpt2", "names no repository"),
        ("hf://datasets/mnist", "names no repository"),
        ("hf://dataset/o/n/a.txt", "names no repository"),
        ("hf://buckets/o/n/a.txt", "names no repository"),
        ("hf://datasets/o/n@/a.txt", "names no repository"),
        ("hf://datasets/../api/a.txt", "names no repository"),
        ("hf://user:secret@o/n/a.txt", "^hf://o/n names no repository"),
        ("hf://o/n/../../../../api/whoami-v2", "one of its parts"),
        ("hf://o/n@%2E%2E/a.txt", "one of its parts"),
    ],
)
async def test_malformed_uris_ask_nothing(hub, uri, message):
    with pytest.raises(ValueError, match=message):
        await read_bytes(uri)
    assert not hub.server.requests


async def test_offline_only_an_immutable_cache_serves(hub, tmp_path, monkeypatch):
    uri, cache = "hf://o/n/b.bin", tmp_path / "cache"
    expected = await open_reader(uri, cache=cache, immutable=True).read(uri)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert await open_reader(uri, cache=cache, immutable=True).read(uri) == expected
    with pytest.raises(ReadError, match="HF_HUB_OFFLINE"):
        await read_bytes(uri)
    assert len(hub.server.requests) == 1


async def test_the_cache_keeps_a_private_file_from_those_without_the_token(hub, tmp_path):
    uri, kept = f"{PRIVATE}/b.bin", {"cache": tmp_path / "cache", "immutable": True}
    await open_reader(uri, storage_options={"token": TOKEN}, **kept).read(uri)
    with pytest.raises(AccessDeniedError):
        await open_reader(uri, **kept).read(uri)
    files = [path for path in kept["cache"].rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in path.read_bytes() for path in files)


async def test_allowing_a_repository_allows_its_files_on_the_cdn_and_nothing_else(hub):
    allow = ["hf://datasets/o/n", "hf://o/n@v1.0/x"]
    for uri in "hf://datasets/o/n/a.txt", "hf://datasets/o/n/b.bin", "hf://o/n@v1.0/x/a@2x.bin":
        assert await read_bytes(uri, allow=allow, allow_private=True) == await read_bytes(uri)
    hub.server.requests.clear()
    for uri in [
        f"{PRIVATE}/a.txt",
        "hf://datasets/o/n@refs/pr/7/a.txt",
        "hf://datasets/o/n2/a.txt",
        "hf://datasets/o/n/../../private/n.v2/a.txt",
        "hf://o/n@v1.0/b.bin",
        f"{hub.server.url}/o/n/resolve/main/a.txt",
    ]:
        with pytest.raises(NotAllowedError):
            await read_bytes(uri, allow=allow)
    with pytest.raises(NotAllowedError):
        await read_bytes("hf://o/n/a.txt", allow=["https://", "http://"])
    assert not hub.server.requests


async def test_the_hub_may_redirect_to_a_private_address_only_if_that_is_allowed(hub, monkeypatch):
    repository, expected = "hf://datasets/o/n", content("datasets/o/n", "main", "b.bin")
    uri = f"{repository}/b.bin"
    with pytest.raises(NotAllowedError, match="no public address"):
        await read_bytes(uri, allow=repository)
    with pytest.raises(NotAllowedError, match="no public address"):
        await read_bytes(uri, allow=[repository, hub.cdn.url], allow_private=False)
    assert not hub.cdn.requests
    assert await read_bytes(uri, allow=[repository, hub.cdn.url]) == expected
    monkeypatch.setattr(public_address, "is_public", lambda address: True)
    assert await read_bytes(uri, allow=repository) == expected
