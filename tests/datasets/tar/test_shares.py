import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader import TarDataset
from asyncloader.datasets.tar.shares import expand, shares_of


def test_patterns_and_lists_expand_in_order(tmp_path):
    assert expand(tmp_path / "a-{08..10}.tar") == [f"{tmp_path}/a-{n:02}.tar" for n in (8, 9, 10)]
    urls = expand(["https://example.org/{b,c}.tar?sig=%2F,1", "/d.tar"])
    assert urls == [f"https://example.org/{name}.tar?sig=%2F,1" for name in "bc"] + ["/d.tar"]


def test_globs_match_in_sorted_order_within_braces(tmp_path, monkeypatch):
    folder = tmp_path / "run [1]"
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name in "b-1.tar", "b-0.tar", "a-0.tar", "a-[0].tar", ".b-2.tar", "b-3.txt":
        (folder / name).touch()

    def found(shards):
        return [os.path.relpath(uri) for uri in TarDataset(shards).shards]

    assert found("{b,a}-?.tar") == ["b-0.tar", "b-1.tar", "a-0.tar"]
    assert found(["*-[01].tar", "a-[0].tar"]) == ["a-0.tar", "b-0.tar", "b-1.tar", "a-[0].tar"]
    assert found(f"{tmp_path.as_uri()}/**/b-*.tar") == ["b-0.tar", "b-1.tar"]
    with pytest.raises(FileNotFoundError, match=r"no file matches c-\*\.tar"):
        TarDataset("{a,c}-*.tar")


@pytest.mark.parametrize(
    ("shards", "message"), [([], "empty"), ("", "empty"), ("{0..99999999999}.tar", "more than")]
)
def test_no_shards_and_too_many_are_refused(shards, message):
    with pytest.raises(ValueError, match=message):
        expand(shards)


@given(st.integers(1, 30), st.integers(1, 30))
def test_shares_are_equal_disjoint_and_complete(count, world_size):
    uris = list(map(str, range(count)))
    taken = []
    for rank in range(world_size):
        shares = shares_of(uris, rank, world_size)
        turns = [(share.uri, turn) for share in shares for turn in share.turns]
        assert len(turns) == count
        assert sum(len(share.turns) < world_size for share in shares) <= 2
        taken += turns
    assert sorted(taken) == [(uri, turn) for uri in sorted(uris) for turn in range(world_size)]
