"""docs/reference.md is what the docstrings say, and they describe everything that is public."""

import inspect
import re

import pytest

import asyncloader
from asyncloader import storage
from docs import make_reference
from tests.support.loading import run_program


@pytest.fixture(scope="module")
def descriptions():
    """The text under each name's heading, without the lines that are not from its docstring."""
    page = re.sub(r"(?ms)^```text$.*?^```$", "", make_reference.render())
    page = re.sub(r"(?m)^(Also has|Subclass of) .*", "", page)
    return dict(re.findall(r"(?ms)^####? (\S+)\n\s*(.*?)\s*(?=^#|\Z)", page))


def tabled(text):
    return {
        name
        for names in re.findall(r"(?m)^\| (`.*?) \| \S", text)
        for name in re.findall(r"\w+", names)
    }


def test_the_page_is_current():
    is_current = make_reference.PAGE.read_text(encoding="utf-8") == make_reference.render()
    assert is_current, "docs/reference.md is out of date: run make reference"


def test_every_public_name_is_there(descriptions):
    names = set(asyncloader.__all__) - {"fields", "transforms"}
    names |= {f"fields.{name}" for name in asyncloader.fields.__all__}
    names |= {f"transforms.{name}" for name in asyncloader.transforms.__all__}
    names |= {name for name in storage.__all__ if name.endswith("Error")}
    assert names - descriptions.keys() == set(), "add them to SECTIONS in docs/make_reference.py"


def test_every_name_and_method_has_a_description(descriptions):
    assert [name for name, text in descriptions.items() if not text] == []


@pytest.mark.parametrize("name", ["DataLoader", "Dataset", "Batcher"])
def test_every_method_is_there(descriptions, name):
    public = {f"{name}.{member}" for member in dir(getattr(asyncloader, name)) if member[0] != "_"}
    assert public == {heading for heading in descriptions if heading.startswith(f"{name}.")}


def test_every_argument_of_the_loader_is_described(descriptions):
    arguments = inspect.signature(asyncloader.DataLoader).parameters
    assert tabled(descriptions["DataLoader"]) == arguments.keys()


def test_every_statistic_of_the_loader_is_described(descriptions):
    assert tabled(descriptions["LoaderStats"]) == vars(asyncloader.DataLoader([]).stats()).keys()


def test_a_signature_has_defaults_and_no_annotations():
    async def read(self, uri: str, mode="RGB", *, most: int = 256 << 20, then=sorted, **more): ...

    call = make_reference.signature("read", read, bound=True).splitlines()[1]
    assert call == 'await read(uri, mode="RGB", *, most=256 * 2**20, then=sorted, **more)'


def test_the_page_needs_no_optional_package():
    done = run_program(
        f"""
        import runpy, sys
        optional = "av azure botocore fsspec google pandas pycocotools ray torch torchvision"
        sys.modules.update(dict.fromkeys(optional.split()))
        print(ascii(runpy.run_path({make_reference.__file__!r})["render"]()))
        """
    )
    assert done.stdout.strip() == ascii(make_reference.render())
