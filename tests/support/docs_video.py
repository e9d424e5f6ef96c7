"""The files that docs/video.md expects."""

from PIL import Image

from tests.support.standard_files import write_files
from tests.support.videos import encode, moving_picture


def prepare(folder, monkeypatch):
    write_files(folder / "videos", {f"{i}.mp4": encode(moving_picture(10 + i)) for i in range(2)})
    (folder / "videos.csv").write_text("path,label\n0.mp4,run\n1.mp4,jump\n")
    (folder / "frames/walk").mkdir(parents=True)
    for number, pixels in enumerate(moving_picture(6), 1):
        Image.fromarray(pixels).save(folder / f"frames/walk/img_{number:05d}.jpg")
    (folder / "frames.csv").write_text("path,length,label\nwalk,6,walk\n")
    (folder / "actions.csv").write_text("path,start,end,label\n0.mp4,0.1,0.3,run\n")
