import os
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader.storage import is_remote, join, parent, redact, uris


def test_is_remote():
    assert all(map(is_remote, ["http://a/b", "HTTPS://a", "s3://b/k", "gs://b/k", "az://c/k"]))
    assert all(map(is_remote, ["hf://o/n/a", "sftp://h/a", "arrow_hdfs://h/a"]))
    assert not any(map(is_remote, ["file:///a", "FILE:///a", "C://a", "a/b://c"]))
    assert not any(map(is_remote, ["a.jpg", "/http://a", "https.jpg", "C:\\a", Path("s3")]))


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://user:secret@host/a.jpg?sig=secret#secret", "https://host/a.jpg?..."),
        ("https://secret@host:8443/a@2x.jpg", "https://host:8443/a@2x.jpg"),
        ("https://user:se@cret@host/a", "https://host/a"),
        ("https://user:se/cret@host/a", "https://host/a"),
        ("https://host:8443/a@2x.jpg", "https://host:8443/a@2x.jpg"),
        ("http://[::1]:80/a@2x.jpg", "http://[::1]:80/a@2x.jpg"),
        ("ftp://user:secret@host/a?secret", "ftp://host/a?..."),
        ("s3://bucket/what?.jpg", "s3://bucket/what?.jpg"),
        ("/data/what?#.jpg", "/data/what?#.jpg"),
    ],
)
def test_redact(uri, shown):
    assert redact(uri) == shown


@pytest.mark.parametrize(
    ("base", "name", "joined"),
    [
        ("https://h/images", "a.jpg", "https://h/images/a.jpg"),
        ("https://h/images/?sig=a%2Fb", "c/a.jpg", "https://h/images/c/a.jpg?sig=a%2Fb"),
        ("https://h", "a b#1?%.jpg", "https://h/a%20b%231%3F%25.jpg"),
        ("https://h/x/y", "./../a.jpg", "https://h/x/a.jpg"),
        ("https://h/x", "../../../a.jpg", "https://h/a.jpg"),
        ("https://h/x", "/etc/hosts", "https://h/x/etc/hosts"),
        ("https://h", "//other/a", "https://h/other/a"),
        ("https://h/x", "s3://b/k", "s3://b/k"),
        ("s3://b/what?", "a b#%.jpg", "s3://b/what?/a b#%.jpg"),
        (Path("data"), "a.jpg", os.path.join("data", "a.jpg")),
        ("data", "https://h/a?b", "https://h/a?b"),
    ],
)
def test_join(base, name, joined):
    assert join(base, name) == joined


@given(st.text(st.characters(codec="utf-8", exclude_characters="/"), min_size=1))
def test_any_name_reaches_the_server_as_itself(name):
    url = urlsplit(join("https://h/images?q=1", name))
    assert (url.netloc, unquote(url.path), url.query) == ("h", f"/images/{name}", "q=1")


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("file:///C:/my%20data/a.jpg", "C:/my data/a.jpg"),
        ("file://localhost/C:/a.jpg", "C:/a.jpg"),
        ("file://C:/a.jpg", "C:/a.jpg"),
        ("file://server/share/a.jpg", "//server/share/a.jpg"),
    ],
)
def test_file_uris_on_windows(uri, path, monkeypatch):
    monkeypatch.setattr(uris, "os", SimpleNamespace(name="nt", fspath=os.fspath))
    assert uris.local_path(uri) == path


def test_parent():
    assert parent("https://h/a/index.csv?sig=x/y") == "https://h/a?sig=x/y"
    assert parent("s3://b/index.csv") == "s3://b"
    assert parent(Path("a/index.csv")) == "a"
