"""The Hugging Face Hub on loopback: its resolver, its listings, and a CDN at another origin."""

import contextlib
import hashlib
import json
import posixpath
import re
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.support.server import Server, serve, status

TOKEN = "hf_dummy"

_NAME = r"(?P<name>[^/]+/[^/]+)"
_PLACE = r"(?P<revision>[^/]+)(?:/(?P<path>.*))?"
_KIND = r"(?P<kind>datasets|models|spaces)"
_ROUTES = {
    "blob": rf"/api/resolve-cache/{_KIND}/{_NAME}/{_PLACE}",
    "tree": rf"/api/{_KIND}/{_NAME}/tree/{_PLACE}",
    "info": rf"/api/{_KIND}/{_NAME}(?:/revision/{_PLACE})?",
    "resolve": rf"/(?:(?P<kind>datasets|spaces)/)?{_NAME}/resolve/{_PLACE}",
}


class MockHub:
    """`repositories` maps "datasets/owner/name" to revisions, and those to names and bytes.

    Text files are served by the Hub, after a redirect within it, and the others by the CDN.
    The repositories of the owner "private" need `TOKEN`.
    """

    def __init__(self, server, cdn, repositories):
        self.server, self.cdn, self.repositories = server, cdn, repositories
        self.renamed = {}
        self.page_size = 3
        self.links_to = server.url
        self.fault = lambda request: None
        server.fault = lambda request: self.fault(request) or self._answer(request)

    def _answer(self, request):
        path = urlsplit(request.target).path
        routes = ((name, re.fullmatch(pattern, path)) for name, pattern in _ROUTES.items())
        route, found = next((each for each in routes if each[1]), (None, None))
        if not found:
            return status(404)
        if new_name := self.renamed.get(found["name"]):
            return status(307, {"Location": request.target.replace(found["name"], new_name)})
        repository = f"{found['kind'] or 'models'}/{found['name']}"
        is_known = request.headers.get("authorization") == f"Bearer {TOKEN}"
        if repository not in self.repositories or not (is_known or "/private/" not in repository):
            return _refusal(404 if is_known else 401, "RepoNotFound", "Repository not found")
        revision = found["revision"] or "main"
        if (files := self.repositories[repository].get(unquote(revision))) is None:
            return _refusal(404, "RevisionNotFound", f"Invalid rev id: {unquote(revision)}")
        name = unquote(found["path"] or "")
        if route == "info":
            return status(200, body=json.dumps({"id": found["name"], "sha": "0" * 40}).encode())
        if route == "tree":
            return self._page(request, files, name)
        if name not in files:
            return _refusal(404, "EntryNotFound", "Entry not found")
        if route == "blob":
            self.server.files[request.name] = files[name]
            return serve
        digest = hashlib.sha256(files[name]).hexdigest()
        headers = {"X-Repo-Commit": "0" * 40, "X-Linked-Etag": f'"{digest}"'}
        if name.endswith((".csv", ".txt", ".json")):
            inside = f"/api/resolve-cache/{repository}/{revision}/{quote(name)}?etag=%22{digest}%22"
            return status(307, headers | {"Location": inside})
        self.cdn.files[digest] = files[name]
        signed = f"{self.cdn.url}/{digest}?Expires=1&Signature=a%2fb~&Key-Pair-Id=dummy"
        return status(302, headers | {"Location": signed, "X-Linked-Size": len(files[name])})

    def _page(self, request, files, folder):
        url = urlsplit(request.target)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        recursive = query.get("recursive", "").lower() in ("true", "1")
        folders = {name[: at.start()] for name in files for at in re.finditer("/", name)}
        if folder and folder not in folders:
            return _refusal(404, "EntryNotFound", f"{folder} does not exist")
        entries = [
            {"type": "file" if path in files else "directory", "path": path, "oid": "0" * 40}
            | {"size": len(files.get(path, b""))}
            for path in [*sorted(folders), *sorted(files)]
            if posixpath.dirname(path) == folder
            or (recursive and path.startswith(folder and f"{folder}/"))
        ]
        start = int(query.get("cursor", "0=").removesuffix("="))
        stop, headers = start + self.page_size, {}
        if stop < len(entries):
            following = f"{self.links_to}{url.path}?recursive={recursive}&cursor={stop}%3D"
            headers["Link"] = f'<{following}>; rel="next"'
        return status(200, headers, json.dumps(entries[start:stop]).encode())


def _refusal(number, code, message):
    return status(number, {"X-Error-Code": code, "X-Error-Message": message})


@contextlib.contextmanager
def mock_hub(monkeypatch, repositories):
    with Server() as server, Server() as cdn:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield MockHub(server, cdn, repositories)
