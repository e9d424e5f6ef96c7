"""hf:// and a scheme of fsspec's, beside torch with each one's own library."""

import os
import time
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.harness import OURS, Row, data_folder, url
from benchmarks.rows import images

LATENCY = 0.03


@dataclass(frozen=True)
class HubJob(images.Job):
    """The server is laid out as the Hub's resolver is. It does not redirect."""

    def prepare(self):
        super().prepare()
        link = data_folder("hub/datasets/owner/name/resolve") / "main"
        if not link.exists():
            link.symlink_to(self.files()[0].parent)

    def base(self):
        os.environ["HF_ENDPOINT"] = url(data_folder("hub"), LATENCY)
        os.environ["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        return "hf://datasets/owner/name"


class HubDataset(images.PeerDataset):
    """One request a file: `HfFileSystem` and `hf_hub_download` make more."""

    def __getitem__(self, index):
        from huggingface_hub import get_session, hf_hub_url

        uri, label = self.rows[index]
        address = hf_hub_url("owner/name", uri.rpartition("/")[2], repo_type="dataset")
        return self.decode(get_session().get(address).content), label


@dataclass(frozen=True)
class FsspecJob(images.Job):
    """A file system whose every call takes 30 ms. The wait is simulated."""

    def base(self):
        import fsspec
        from fsspec.implementations.local import LocalFileSystem

        class Distant(LocalFileSystem):
            @classmethod
            def _strip_protocol(cls, path):
                return path.removeprefix("distant://")

            def info(self, path, **options):
                time.sleep(LATENCY)
                return super().info(path, **options)

            def cat_file(self, path, start=None, end=None, **options):
                time.sleep(LATENCY)
                return super().cat_file(path, start, end, **options)

        fsspec.register_implementation("distant", Distant, clobber=True)
        return f"distant://{self.files()[0].parent}"


class FsspecDataset(images.PeerDataset):
    def __getitem__(self, index):
        import fsspec

        uri, label = self.rows[index]
        return self.decode(fsspec.filesystem("distant").cat_file(uri)), label


def row(name, what, job, library, dataset):
    peer = partial(images.with_torch, workers=32, dataset=dataset)
    # Its workers finish together. With batches of 64, such a burst would outlast the measurement.
    small = replace(job, batch=8)
    contenders = {
        OURS: partial(images.run, images.async_speed, images.ours, job),
        f"torch with {library}, 32 workers": partial(images.run, images.speed, peer, small),
    }
    return Row(name, what, contenders, prepare=job.prepare)


ROWS = [
    row("schemes-hub", "Photos at hf://, 30 ms a request", HubJob(), "huggingface_hub", HubDataset),
    row(
        "schemes-fsspec",
        "Photos through fsspec, 30 ms a call",
        FsspecJob(),
        "fsspec",
        FsspecDataset,
    ),
]
