"""Parquet files that hold their images, as on the Hugging Face Hub."""

import json
import pickle
import threading
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from asyncloader import (
    ConcatDataset,
    CsvImageDataset,
    DataLoader,
    DistributedSampler,
    TableDataset,
    WeightedRandomSampler,
    random_split,
)
from asyncloader import fields as F
from asyncloader import transforms as T
from asyncloader.index import IndexFileError, row_groups
from asyncloader.index.stored import StoredColumn
from asyncloader.loader.feeds import blocks as reading
from asyncloader.samplers import block_orders, blocks
from asyncloader.storage import SourceChangedError, ranged
from asyncloader.storage.http import hedging
from tests.support.hub import NAMES, numbered_image, numbers_in, write_hub_file, write_hub_set
from tests.support.images import encoded
from tests.support.loading import until_freed
from tests.support.server import Server, stall, status
from tests.support.videos import encode, moving_picture, sequential_decode

FIELDS = {"image": F.Image("image"), "label": F.Label("label"), "id": F.Column("id")}
PAIR = F.Image("image"), F.Label("label")
EVERYTHING = list(range(400))


@pytest.fixture(autouse=True)
def _small_window(monkeypatch):
    """Eight of the forty row groups, so that these files are larger than what is held."""
    for module in blocks, block_orders, row_groups:
        monkeypatch.setattr(module, "MIXED_BYTES", 1 << 17)
    monkeypatch.setattr(reading, "_BYTES_AHEAD", 1)
    monkeypatch.setattr(hedging, "_SOONEST_HEDGE", 60.0)  # a hedge would count as reading twice


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_hub_set(tmp_path_factory.mktemp("hub") / "data", side=32)


class Remote:
    def __init__(self, server, files):
        self.server = server
        self.urls = [f"{server.url}/{file.name}" for file in files]
        self.size = sum(file.stat().st_size for file in files)

    def served(self):
        """The share of the files' bytes asked for since the last call."""
        requests, self.server.requests = self.server.requests, []
        spans = [request.headers["range"][6:].split("-") for request in requests]
        return sum(int(last) + 1 - int(first) for first, last in spans) / self.size


@pytest.fixture
def remote(files):
    with Server({file.name: file.read_bytes() for file in files}) as server:
        yield Remote(server, files)


def ids_in(batches):
    ids = []
    for batch in batches:
        assert numbers_in(batch["image"]) == batch["id"].tolist()
        assert batch["label"].tolist() == (batch["id"] // 100).tolist()
        ids += batch["id"].tolist()
    return ids


def test_the_hub_layout(files, monkeypatch):
    monkeypatch.chdir(files[0].parent.parent)
    train = TableDataset(
        "data/train-*.parquet", {"image": F.Image("image"), "label": F.Label("label")}
    )
    batches = list(DataLoader(train, batch_size=20, shuffle=True, seed=0))

    numbers = [number for batch in batches for number in numbers_in(batch["image"])]
    assert sorted(numbers) == EVERYTHING
    assert [label for b in batches for label in b["label"].tolist()] == [n // 100 for n in numbers]
    assert np.mean([len(set(batch["label"].tolist())) for batch in batches]) > 3
    assert train.classes == NAMES


async def test_csv_image_dataset_finds_the_columns(files):
    dataset = CsvImageDataset(files, classes=sorted(NAMES))
    image, label = await dataset[-1]
    assert (numbers_in([image]), dataset.classes[label]) == ([399], "eel")
    numbers = [n for images, _ in DataLoader(dataset, 50, True) for n in numbers_in(images)]
    assert sorted(numbers) == EVERYTHING


async def test_paths_that_are_typed_as_binary_stay_paths(tmp_path):
    (tmp_path / "a.png").write_bytes(numbered_image(7))
    pa.parquet.write_table(pa.table({"path": [b"a.png"]}), tmp_path / "index.parquet")
    assert numbers_in([await CsvImageDataset(tmp_path / "index.parquet")[0]]) == [7]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (pa.binary(), {}),
        (pa.large_binary(), {"compression": "zstd", "data_page_version": "2.0"}),
        (pa.dictionary(pa.int32(), pa.binary()), {"compression": "none"}),
        (pa.binary(), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    ],
)
def test_binary_cells_for_each_kind_of_field(tmp_path, kind, options):
    masks = [encoded(np.full((16, 16), number, np.uint8), "PNG") for number in range(9)]
    columns = {"a.png": map(numbered_image, range(9)), "mask": masks, "note": [b"same"] * 9}
    table = pa.table({name: pa.array(cells).cast(kind) for name, cells in columns.items()})
    pa.parquet.write_table(table, tmp_path / "set", row_group_size=4, **options)
    fields = F.Image("a.png"), F.Mask("mask"), F.File("note", bytes.decode)
    ((images, masks, notes),) = DataLoader(TableDataset(tmp_path / "set", fields), 9, shuffle=True)
    assert numbers_in(images) == masks[:, 0, 0].tolist()
    assert (sorted(numbers_in(images)), list(notes)) == (list(range(9)), ["same"] * 9)


async def test_videos(tmp_path):
    videos = [encode(moving_picture(6, seed=seed)) for seed in range(3)]
    path = write_hub_file(tmp_path / "clips.parquet", videos, [0] * 3, more={"end": [0.1] * 3})
    ((clips,),) = [
        b async for b in DataLoader(TableDataset(path, [F.Video("image", end="end")]), 3)
    ]
    assert np.array_equal(clips, [sequential_decode(video)[:3] for video in videos])


def test_opening_reads_no_image_and_an_epoch_reads_each_once(files, remote):
    dataset = TableDataset(remote.urls, FIELDS)
    footers = sum(pa.parquet.read_metadata(file).serialized_size for file in files) / remote.size
    assert remote.served() < footers + 0.01
    for options in {"shuffle": True}, {"shuffle": False}, {"shuffle": True, "in_order": False}:
        assert sorted(ids_in(DataLoader(dataset, 16, **options))) == EVERYTHING
        assert 0.98 < footers + remote.served() < 1.05


def test_a_cache_keeps_the_groups_of_one_version(files, remote, tmp_path):
    def epoch():
        dataset = TableDataset(remote.urls[0], FIELDS, cache=tmp_path)
        remote.served()
        return sorted(ids_in(DataLoader(dataset, 16, shuffle=True))), remote.served() > 0

    assert epoch() == (EVERYTHING[:100], True)
    assert epoch() == (EVERYTHING[:100], False)
    remote.server.files[files[0].name] = files[1].read_bytes()
    assert epoch() == (EVERYTHING[100:200], True)
    remote.server.fault = lambda request: status(403)
    with pytest.raises(PermissionError):
        epoch()


def test_a_name_without_an_extension_is_not_downloaded_to_be_kept(files):
    with Server({"train": files[0].read_bytes()}) as server:
        dataset = TableDataset(f"{server.url}/train", FIELDS)
        assert ids_in(DataLoader(dataset, 50)) == EVERYTHING[:100]
        assert sum("range" not in request.headers for request in server.requests) == 1


def test_a_server_without_ranges(files):
    with Server(files[0].parent, ranges=False) as server:
        dataset = TableDataset(f"{server.url}/{files[0].name}", FIELDS)
        assert sorted(ids_in(DataLoader(dataset, 50, shuffle=True))) == EVERYTHING[:100]


def test_subsets_and_concatenations_read_each_group_once(remote):
    dataset = TableDataset(remote.urls, FIELDS)
    train, val = random_split(dataset, [0.5, 0.5], seed=0)
    owls = dataset.where(dataset.column("label") == 2)
    for part, shuffle, ids, most in [
        (train, True, train.indices, 1.05),
        (val, False, val.indices, 1.05),
        (owls, True, range(200, 300), 0.27),
        (dataset.map(dict), True, EVERYTHING, 1.05),
        (ConcatDataset([owls, val]), True, [*range(200, 300), *val.indices], 1.3),
    ]:
        remote.served()
        assert sorted(ids_in(DataLoader(part, 16, shuffle))) == sorted(ids)
        assert remote.served() < most


def test_ranks_read_their_own_groups(remote):
    dataset, ids = TableDataset(remote.urls, FIELDS), []
    remote.served()
    for rank in range(3):
        ids += ids_in(DataLoader(dataset, 16, sampler=DistributedSampler(dataset, 3, rank)))
        assert remote.served() < 0.4
    assert sorted(ids) == EVERYTHING


def test_workers_get_the_same_batches_for_one_reading(remote):
    dataset = TableDataset(remote.urls, FIELDS)
    expected = ids_in(DataLoader(dataset, 16, shuffle=True, seed=0))
    remote.served()
    with DataLoader(dataset, 16, shuffle=True, seed=0, num_workers=2) as loader:
        assert ids_in(loader) == expected
    assert remote.served() < 1.05


@pytest.mark.parametrize("cut", [1, 12, 20])
def test_resuming_is_exact_and_skips_the_finished_groups(remote, cut):
    def new_loader():
        return DataLoader(TableDataset(remote.urls, FIELDS), 16, shuffle=True, seed=0)

    expected, first = ids_in(new_loader()), new_loader()
    for number, _ in enumerate(first, 1):
        if number == cut:
            break
    second = new_loader()
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    remote.served()
    rest = ids_in(second)
    assert rest == expected[cut * 16 :]
    assert remote.served() < (len({number // 10 for number in rest}) + 2) / 40


def test_resuming_on_another_number_of_ranks(files):
    dataset, ids, state = TableDataset(files, FIELDS), [], None
    for ranks, steps in (4, 3), (3, 2), (1, 100):
        saved = state
        for rank in range(ranks):
            loader = DataLoader(dataset, 8, sampler=DistributedSampler(dataset, ranks, rank))
            if saved:
                loader.load_state_dict(saved)
            ids += ids_in(batch for _, batch in zip(range(steps), loader, strict=False))
            state = loader.state_dict()
    assert sorted(ids) == EVERYTHING


@pytest.mark.parametrize("on_disk", [False, True])
async def test_only_a_few_groups_are_held(files, monkeypatch, on_disk):
    held, counts, load = weakref.WeakSet(), [], StoredColumn.load

    def watched(*arguments, **options):
        held.add(group := load(*arguments, **options))
        assert group.is_on_disk == on_disk
        return group

    monkeypatch.setattr(StoredColumn, "load", watched)
    monkeypatch.setattr(row_groups, "MOST_GROUP_BYTES_IN_MEMORY", 0 if on_disk else 1 << 20)
    loader = DataLoader(TableDataset(files, FIELDS), 4, shuffle=True, prefetch_factor=2)
    ids = ids_in(batch for batch in loader if not counts.append(len(held)))
    assert sorted(ids) == EVERYTHING
    assert 8 <= max(counts) <= 20  # a thread that has passed a batch on may hold its groups yet
    await until_freed(lambda: held)


def test_a_group_larger_than_max_bytes_comes_in_parts(remote, monkeypatch):
    monkeypatch.setattr(ranged, "_MOST_IN_A_REQUEST", 20_000)
    dataset = TableDataset(remote.urls[0], FIELDS, max_bytes=5000)
    assert ids_in(DataLoader(dataset, 50)) == EVERYTHING[:100]


async def test_other_samplers_and_lone_reads(files):
    dataset = pickle.loads(pickle.dumps(TableDataset(files, FIELDS)))
    assert numbers_in([(await dataset[i])["image"] for i in (0, 399, 0, -250)]) == [0, 399, 0, 150]
    sampler = WeightedRandomSampler(np.ones(400), 100, seed=0)
    assert ids_in([b async for b in DataLoader(dataset, 16, sampler=sampler)]) == list(sampler)


def test_augmentations_are_those_of_the_same_images_in_memory(files):
    transform = T.Compose([T.RandomResizedCrop(8), T.RandomHorizontalFlip()])
    tables = files[0], pa.parquet.read_table(files[0])
    stored, held = (DataLoader(TableDataset(t, PAIR, transform), 100, seed=0) for t in tables)
    assert np.array_equal(next(iter(stored))[0], next(iter(held))[0])


async def test_cells_with_only_a_path(tmp_path):
    (tmp_path / "b.png").write_bytes(numbered_image(1))
    named = {"bytes": None, "path": "b.png"}
    for images, numbers in ([numbered_image(0), named], [0, 1]), ([named, named], [1, 1]):
        dataset = TableDataset(write_hub_file(tmp_path / "set.parquet", images, [0, 0]), PAIR)
        assert [numbers_in(batch[0]) async for batch in DataLoader(dataset, 2)] == [numbers]
    private = {"bytes": None, "path": str(tmp_path / "b.png")}
    write_hub_file(tmp_path / "set.parquet", [numbered_image(0), private], [0, 0])
    with Server(tmp_path) as server:
        dataset = await TableDataset.open(f"{server.url}/set.parquet", PAIR)
        with pytest.raises(IndexFileError, match="row 2: a remote index cannot name a local file"):
            await dataset[1]


def test_class_names(tmp_path):
    def labels(name, numbers, names=NAMES):
        return write_hub_file(tmp_path / name, [b""] * len(numbers), numbers, names)

    test = labels("test", [-1, 3, 0])
    assert TableDataset(test, PAIR).targets == [-1, 3, 0]
    assert TableDataset(test, [F.Label("label", ["eel", "tabby"])]).targets == [-1, 0, 1]
    with pytest.raises(IndexFileError, match=r"row 3: .*'tabby' is not in classes"):
        TableDataset(test, [F.Label("label", ["eel"])])
    with pytest.raises(IndexFileError, match=r"row 1: .*'4' is not .* 4 classes"):
        TableDataset(labels("more", [4]), PAIR)
    with pytest.raises(IndexFileError, match=r"other: .* other class names"):
        TableDataset([test, labels("other", [0], NAMES[::-1])], PAIR)


@pytest.fixture
def damaged(tmp_path):
    """Row 3 is no image, row 5 is empty, and the group of rows 11 to 20 fails its checksum."""
    images = list(map(numbered_image, range(30)))
    images[2], images[4] = b"not an image", None
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    cells = [image or {"bytes": None, "path": None} for image in images]
    path = write_hub_file(tmp_path / "bad.parquet", cells, [0] * 30, **options)
    path.write_bytes(path.read_bytes().replace(images[15][100:120], bytes(20)))
    return TableDataset(path, PAIR)


@pytest.mark.parametrize("options", [{"shuffle": True}, {"sampler": range(30)}, {"num_workers": 1}])
def test_damage_is_named_and_follows_on_error(damaged, options):
    with DataLoader(damaged, 8, on_error="skip", **options) as loader:
        numbers = [number for images, _ in loader for number in numbers_in(images)]
    errors = dict(loader.failures)
    assert sorted(errors) == [2, 4, *range(10, 20)]
    assert sorted([*numbers, *errors]) == list(range(30))
    assert "bad.parquet, row 3" in "".join(errors[2].__notes__)
    assert "bad.parquet, row 5: the cell is empty" in str(errors[4])
    assert "bad.parquet, row 13: the file is damaged" in str(errors[12])


def test_damage_raises_or_is_replaced(damaged):
    with pytest.raises(IndexFileError, match=r"bad.parquet, row 11: the file is damaged"):
        list(DataLoader(damaged.where(np.arange(30) > 5), 1))
    batches = list(DataLoader(damaged, 10, shuffle=True, on_error="replace"))
    assert [len(images) for images, _ in batches] == [10, 10, 10]


def test_a_file_that_is_cut_short_is_refused(files, tmp_path):
    (tmp_path / "cut.parquet").write_bytes(files[0].read_bytes()[:-100])
    with Server(tmp_path) as server:
        for folder in tmp_path, server.url:
            with pytest.raises(IndexFileError, match=r"cut.parquet: .*cut short"):
                TableDataset([files[0], f"{folder}/cut.parquet"], PAIR)


def test_a_file_that_is_replaced_is_noticed(files, remote, tmp_path):
    (local := tmp_path / "set.parquet").write_bytes(files[0].read_bytes())
    datasets = TableDataset(local, PAIR), TableDataset(remote.urls[0], PAIR)
    local.write_bytes(files[1].read_bytes() + b" ")
    remote.server.files[files[0].name] = files[1].read_bytes()
    for dataset, error in zip(datasets, (IndexFileError, SourceChangedError), strict=True):
        with pytest.raises(error, match="changed"):
            list(DataLoader(dataset, 10))


def test_a_failed_request_is_not_held_against_the_group(files, remote):
    dataset = TableDataset(remote.urls[0], FIELDS, retries=0).where(np.arange(100) < 10)
    remote.server.script(files[0].name, status(500))
    loader = DataLoader(dataset, 2, on_error="skip", prefetch_factor=1)
    assert ids_in(loader)[-2:] == [8, 9]
    assert loader.failures[0].error.status == 500


def test_leaving_hangs_up_on_a_stalled_server(remote):
    dataset, hung_up = TableDataset(remote.urls[0], FIELDS), threading.Event()

    async def stalled(exchange):
        await stall(exchange)
        hung_up.set()

    remote.server.fault = lambda request: stalled
    with DataLoader(dataset, 4, timeout=0.1) as loader, pytest.raises(TimeoutError, match="groups"):
        next(iter(loader))
    assert hung_up.wait(5)


def grouped_file(path, ids, images=None):
    more = {"id": ids, "row": list(range(len(ids)))}
    return write_hub_file(path, list(map(numbered_image, images or ids)), [0] * len(ids), more=more)


@pytest.mark.parametrize("shuffle", [False, True])
async def test_grouped_rows_leave_their_images_in_the_file(tmp_path, monkeypatch, shuffle):
    ids = [*(n // 3 for n in range(240)), *range(80, 120), 7]
    path = grouped_file(tmp_path / "a.parquet", ids)
    fields = {"image": F.Image("image"), "rows": F.Column("row")}
    dataset = TableDataset(path, fields, group_by="id")
    assert len(pickle.dumps(dataset)) < 20 * len(numbered_image(0))
    assert numbers_in([(await dataset[100])["image"]]) == [100]
    monkeypatch.setattr(StoredColumn, "_read_alone", None)  # the loader reads each group once
    for part, wanted in (dataset, range(120)), (dataset.where(np.arange(120) > 4), range(5, 120)):
        found = {
            numbers_in([sample["image"]])[0]: sample["rows"].tolist()
            async for sample in DataLoader(part, None, shuffle=shuffle)
        }
        assert found == {n: [row for row, own in enumerate(ids) if own == n] for n in wanted}


def test_grouped_rows_must_hold_the_same_image(tmp_path):
    ids = [*range(25), 3]
    path = grouped_file(tmp_path / "a.parquet", ids, images=list(range(26)))
    with pytest.raises(IndexFileError, match=r"row 26: the file differs .* same 'id'"):
        TableDataset(path, PAIR, group_by="id")
    with pytest.raises(IndexFileError, match=r"holds files; .* or 'image.path'"):
        TableDataset(path, PAIR, group_by="image")
