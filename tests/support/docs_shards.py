"""What the examples in docs/shards.md read."""

from asyncloader import decode_image
from tests.support.images import encoded
from tests.support.shards import tar_bytes


def prepare(folder, monkeypatch):
    (folder / "shards").mkdir()
    image = min((folder / "images").iterdir()).read_bytes()
    mask = encoded(decode_image(image)[..., 0] // 64, "PNG")
    files = {"cls": b"1", "jpg": image, "seg.png": mask, "txt": b"a picture"}
    for shard in range(4):
        (folder / f"shards/train-{shard:03}.tar").write_bytes(
            tar_bytes((f"{shard}-{i}.{name}", files[name]) for i in range(10) for name in files)
        )
