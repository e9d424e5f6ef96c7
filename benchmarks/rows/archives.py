"""Images in a zip or a tar file, beside the same files loose and torch's loader with zipfile."""

import itertools
import os
import tarfile
import time
import zipfile
from functools import partial

from benchmarks.harness import OURS, Row, async_rate, data_folder, rate, url
from benchmarks.rows.images import CPUS, TINY, Job, our_transform, peer_decoder

PHOTOS, LATENCY, MANY = Job(), 0.03, 1_000_000
METHODS = {"stored.zip": zipfile.ZIP_STORED, "deflated.zip": zipfile.ZIP_DEFLATED}


def archive_of(job, name):
    return data_folder("archives") / f"{job.kind}-{name}"


def prepare(job, name):
    job.prepare()
    if (path := archive_of(job, name)).exists():
        return
    if name in METHODS:
        with zipfile.ZipFile(path, "w", METHODS[name]) as archive:
            for file in job.files():
                archive.write(file, file.name)
    else:
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
            for file in job.files():
                archive.add(file, file.name)


def ours(job, place, latency):
    from asyncloader import CsvImageDataset, DataLoader

    root = place() if latency is None else url(place(), latency)
    dataset = CsvImageDataset(job.index, root, our_transform() if job.augmented else None)
    return async_rate(DataLoader(dataset, job.batch, shuffle=True))


class Members:
    """Each worker opens the archive for itself, as it must."""

    def __init__(self, job, path, latency):
        self.rows = [line.split(",") for line in job.index.read_text().splitlines()[1:]]
        self.path, self.latency, self.decode, self.read = path, latency, peer_decoder(job), None

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        self.read = self.read or self.open()
        name, label = self.rows[index]
        return self.decode(self.read(name)), int(label)

    def open(self):
        if self.latency is None:
            file = self.path.open("rb")
        else:
            import fsspec

            # A block that holds a whole photo, so that each takes one request.
            file = fsspec.open(url(self.path, self.latency), block_size=256 << 10).open()
        if self.path.suffix == ".zip":
            return zipfile.ZipFile(file).read
        archive = tarfile.open(fileobj=file)  # noqa: SIM115
        members = {member.name: member for member in archive}
        return lambda name: archive.extractfile(members[name]).read()


def in_torch(job, name, latency):
    from torch.utils.data import DataLoader

    members = Members(job, archive_of(job, name), latency)
    workers, batch = (CPUS, job.batch) if latency is None else (32, 8)
    return rate(DataLoader(members, batch, shuffle=True, num_workers=workers))


def row(row_name, job, name, latency=None):
    peer = "zipfile" if name in METHODS else "tarfile"
    where = "on disk" if latency is None else f"over HTTP, {latency * 1000:.0f} ms a request"
    contenders = {
        OURS: partial(ours, job, partial(archive_of, job, name), latency),
        "asyncloader, loose files": partial(ours, job, lambda: job.files()[0].parent, latency),
    }
    if latency is None:
        contenders[f"torch + {peer}"] = partial(in_torch, job, name, latency)
    elif name in METHODS:  # each worker would walk a tar for longer than the row lasts
        contenders["torch + zipfile + fsspec"] = partial(in_torch, job, name, latency)
    images = "Photos" if job.augmented else "32-pixel JPEGs"
    what = f"{images} in a {name.replace('.', ' ')} file {where}"
    return Row(row_name, what, contenders, prepare=partial(prepare, job, name))


def many_files():
    return data_folder("archives") / "many.zip"


def prepare_many_files():
    if not many_files().exists():
        with zipfile.ZipFile(draft := many_files().with_suffix(".draft"), "w") as archive:
            for folder, file in itertools.product(range(1000), range(MANY // 1000)):
                archive.writestr(f"train/n{folder * 7919 % 1000:08}/{file}.jpg", b"x")
        os.replace(draft, many_files())


def time_to_first_file(library):
    from asyncloader.storage import Reader

    name, started = "train/n00000001/1.jpg", time.perf_counter()
    if library == OURS:
        assert Reader().read_local(many_files() / name) == b"x"
    else:
        assert zipfile.ZipFile(many_files()).read(name) == b"x"
    return time.perf_counter() - started


ROWS = [
    row("zip-photos", PHOTOS, "stored.zip"),
    row("zip-deflated-photos", PHOTOS, "deflated.zip"),
    row("tar-photos", PHOTOS, "plain.tar"),
    row("zip-32-pixels", TINY, "stored.zip"),
    row("tar-32-pixels", TINY, "plain.tar"),
    row("zip-remote-photos", PHOTOS, "stored.zip", LATENCY),
    row("tar-remote-photos", PHOTOS, "plain.tar", LATENCY),
    row("zip-remote-32-pixels", TINY, "stored.zip", LATENCY),
    Row(
        "zip-open",
        f"Opening a zip of {MANY:,} files, and reading one",
        {library: partial(time_to_first_file, library) for library in (OURS, "zipfile")},
        unit="s",
        lower_is_better=True,
        prepare=prepare_many_files,
    ),
]
