"""Lists of links, some of them dead, under a real loader."""

import io
import logging
import threading

import pytest
from PIL import Image

from asyncloader import CsvImageDataset, DataLoader, IterableDataset, read_bytes
from asyncloader.storage import NotFoundError, ReadError
from asyncloader.storage.http import patience, retries
from asyncloader.storage.reader import _shared_reader
from tests.support.server import Server, hold, status

Image.new("RGB", (4, 4)).save(_file := io.BytesIO(), "PNG")
FILES = {"good": _file.getvalue(), "parked": b"<html>This domain is for sale</html>"}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr(patience, "SHORTEST_PATIENCE", 600.0)  # a busy machine is no bad host
    _shared_reader.cache_clear()  # a server may get the port of one that an earlier test failed
    with Server(FILES) as server:
        yield server


@pytest.fixture
def links(server, tmp_path):
    def dataset(names, **options):
        cells = (name if "://" in name or not name else f"{server.url}/{name}" for name in names)
        rows = "".join(f"{cell},{row}\n" for row, cell in enumerate(cells))
        (tmp_path / "links.csv").write_text(f"path,label\n{rows}")
        return CsvImageDataset(tmp_path / "links.csv", **options)

    return dataset


def labels(loader):
    return [label for _, batch in loader for label in batch.tolist()]


@pytest.mark.parametrize(("dead", "batch_size"), [("gone", 1), ("parked", 32), ("", 128)])
@pytest.mark.parametrize("start", [0, 60])
def test_a_run_of_dead_links_is_skipped(links, dead, batch_size, start):
    names = ["good"] * start + [dead] * 200 + ["good"] * (100 - start)
    loader = DataLoader(links(names), batch_size, on_error="skip")
    assert labels(loader) == [row for row, name in enumerate(names) if name == "good"]
    assert [index for index, _ in loader.failures] == list(range(start, start + 200))


def test_a_run_of_dead_links_is_replaced(links):
    loader = DataLoader(links(["gone"] * 128 + ["good"] * 200), 128, on_error="replace")
    assert len(delivered := labels(loader)) == 328
    assert min(delivered) >= 128


def test_a_run_of_dead_links_in_a_stream_is_skipped(server):
    urls = [f"{server.url}/{name}" for name in ["gone"] * 150 + ["good"] * 10]
    loader = DataLoader(IterableDataset.from_iterable(urls).map(read_bytes), 8, on_error="skip")
    assert (sum(map(len, loader)), len(loader.failures)) == (10, 150)


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_list_that_is_wholly_wrong_raises_early(links, on_error):
    loader = DataLoader(links(["gone"] * 20_000), 32, on_error=on_error, prefetch_factor=2)
    with pytest.raises(NotFoundError, match="giving up"):
        labels(loader)
    assert len(loader.failures) < 1000


def test_a_source_that_breaks_later_is_not_skipped_to_the_end(links, server):
    server.fault = lambda request: status(403) if len(server.requests) > 100 else None
    loader = DataLoader(links(["good"] * 20_000), 32, on_error="skip", prefetch_factor=2)
    with pytest.raises(PermissionError, match="drawn from the whole dataset"):
        labels(loader)
    assert len(loader.failures) < 1000


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_an_outage_of_the_main_host_is_raised_whatever_the_policy(
    links, server, monkeypatch, on_error
):
    monkeypatch.setattr(patience, "LONGEST_OUTAGE", 0.01)
    server.fault = lambda request: status(503) if len(server.requests) > 20 else None
    loader = DataLoader(links(["good"] * 60), 4, on_error=on_error, concurrency=1)
    with pytest.raises(ReadError, match="has been failing for"):
        labels(loader)
    assert loader.failures == []


@pytest.mark.parametrize("rows_before", [0, 64])
def test_rows_far_behind_a_waiting_batch_are_read_meanwhile(links, server, rows_before):
    last_is_asked = threading.Event()
    with Server(FILES) as second, Server(FILES) as third:
        second.fault = lambda request: hold(last_is_asked) if "held" in request.target else None
        third.fault = lambda request: last_is_asked.set() if "last" in request.target else None
        rows = (
            ["good"] * rows_before
            + [f"{second.url}/good?held"]
            + ["good", "good", f"{second.url}/good"] * 700
        )
        dataset = links([*rows, f"{third.url}/good?last"])
        assert len(labels(DataLoader(dataset, 64, on_error="skip"))) == len(rows) + 1


@pytest.mark.parametrize("kind", ["dataset", "stream"])
def test_reads_of_ones_own_that_wait_for_a_host_keep_no_other_from_starting(server, kind):
    class Links:
        def __len__(self):
            return len(urls)

        async def __getitem__(self, index):
            return await read_bytes(urls[index])

    last_is_asked = threading.Event()
    with Server(FILES) as second, Server(FILES) as third:
        second.fault = lambda request: None if "first" in request.target else hold(last_is_asked)
        third.fault = lambda request: last_is_asked.set()
        good, held = f"{server.url}/good", f"{second.url}/good"
        # More are held than the default concurrency, and more follow than the usual window.
        urls = [good, f"{second.url}/good?first"] + [good] * 200 + [held] * 80 + [good] * 1400
        urls.append(f"{third.url}/good")
        source = (
            Links() if kind == "dataset" else IterableDataset.from_iterable(urls).map(read_bytes)
        )
        loader = DataLoader(source, 50, on_error="skip")
        assert (sum(map(len, loader)), loader.failures) == (len(urls), [])


@pytest.mark.parametrize("cached", [False, True])
def test_an_empty_cell_follows_on_error(links, tmp_path, cached):
    dataset = links(["good", "", "good"], cache=tmp_path / "cache" if cached else None)
    assert labels(DataLoader(dataset, 1, on_error="skip")) == [0, 2]
    with pytest.raises(FileNotFoundError, match=r"(?s)URL is empty.*line 3"):
        labels(DataLoader(dataset, 3))


def test_stats_name_a_failing_host_and_retries_are_logged(links, caplog):
    caplog.set_level(logging.DEBUG, "asyncloader")
    with Server() as failing:
        failing.fault = lambda request: status(500)
        secret = failing.url.replace("//", "//user:secret@")
        dataset = links(["good"] * 9 + [f"{secret}/a?sig=secret"], retries=1)
        loader = DataLoader(dataset, 5, on_error="skip")
        assert len(labels(loader)) == 9
    (cost,) = (host for host in loader.stats().hosts if host.host == failing.url)
    assert (cost.retries, cost.failures, cost.seconds > 0) == (1, 1, True)
    assert f"{failing.url}: " in str(loader.stats())
    assert f"cannot read {failing.url}/a?...: HTTP 500" in caplog.messages[0]
    assert caplog.messages[0].startswith("retrying in")
    assert "secret" not in caplog.text + str(loader.stats())
