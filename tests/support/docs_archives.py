"""What the examples in docs/archives.md read."""

from tests.support.archives import zip_bytes
from tests.support.images import encoded, picture
from tests.support.shards import tar_bytes


def prepare(folder, monkeypatch):
    images = [(f"train/{name}/1.jpg", encoded(picture(16, 16))) for name in ("cat", "dog")]
    index = b"path,label\ntrain/cat/1.jpg,cat\ntrain/dog/1.jpg,dog\n"
    (folder / "photos.zip").write_bytes(zip_bytes([*images, ("labels.csv", index)]))
    (folder / "photos.tar").write_bytes(tar_bytes(images))
    (folder / "train.csv").write_bytes(index)
    dogs = [("labels.csv", b"id,breed\n0a1f,pug\n"), ("train/0a1f.jpg", images[0][1])]
    (folder / "dog-breeds.zip").write_bytes(zip_bytes(dogs))
