"""A list of links, two of them dead, and the server that they point to."""

import contextlib

from tests.support.server import Server


@contextlib.contextmanager
def prepare(folder, monkeypatch):
    with Server(folder) as server:
        urls = [f"{server.url}/images/{number}.jpg" for number in [*range(20), "gone"]] + [""]
        rows = "".join(f"{row},{url}\n" for row, url in enumerate(urls))
        (folder / "links.csv").write_text(f"id,url\n{rows}")
        yield {}
