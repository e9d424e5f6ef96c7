"""Every Python sample in the docs runs, and every link between the pages holds."""

import ast
import asyncio
import contextlib
import importlib.util
import inspect
import re
from pathlib import Path

import pytest

from tests.support import sample_folder
from tests.support.server import Server

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_MORE = re.compile(r"\b(albumentations|torch|torchvision|ray|webdataset)\b|(s3|gs|az)://")


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def case(page):
    code = re.sub("#.*", "", "".join(samples(page)))
    return pytest.param(
        page, id=page.stem, marks=[pytest.mark.full] if NEEDS_MORE.search(code) else []
    )


def prepare(page, folder, monkeypatch):
    """Run the page's own set-up, if it has one, as a context of the texts to replace."""
    name = f"tests.support.docs_{page.stem.replace('-', '_')}"
    if importlib.util.find_spec(name) is None:
        return contextlib.nullcontext({})
    prepared = importlib.import_module(name).prepare(folder, monkeypatch) or {}
    return contextlib.nullcontext(prepared) if isinstance(prepared, dict) else prepared


@pytest.mark.parametrize("page", [case(page) for page in PAGES if samples(page)])
async def test_samples_run(page, tmp_path, monkeypatch):
    sample_folder.fill(tmp_path)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with Server(tmp_path) as server, prepare(page, tmp_path, monkeypatch) as its_own:
        replacements = its_own | {"https://example.org": server.url}
        for sample in samples(page):
            for old, new in replacements.items():
                sample = sample.replace(old, new)
            code = compile(sample, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if "asyncio.run(" in sample:
                await asyncio.to_thread(eval, code, namespace)
            elif inspect.iscoroutine(running := eval(code, namespace)):
                await running
    assert len(namespace) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_hold(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
