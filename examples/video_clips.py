"""Batch videos of different lengths: python examples/video_clips.py. Needs the video extra."""

import asyncio
import tempfile
from pathlib import Path

import av
import numpy as np

from asyncloader import CsvVideoDataset, DataLoader, concat_collate, pad_collate
from asyncloader import transforms as T


def write_videos(folder):
    """Six videos in which a bar moves left or right, and their index."""
    bar = np.zeros((96, 128, 3), np.uint8)
    bar[:, 60:68] = 255
    rows = ["path,label"]
    for length in range(10, 22, 2):
        label, speed = ("left", -2) if length % 4 else ("right", 2)
        with av.open(folder / f"{length}.mp4", "w") as video:
            stream = video.add_stream("libx264", rate=25, width=128, height=96)
            for time in range(length):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(bar, speed * time, 1))))
            video.mux(stream.encode())
        rows.append(f"{length}.mp4,{label}")
    (folder / "videos.csv").write_text("\n".join(rows))


async def main(folder):
    transform = T.Compose([T.Resize(48), T.CenterCrop(48), T.ToTensor()])
    videos = await CsvVideoDataset.open(folder / "videos.csv", transform=transform)

    async for (clips, lengths), labels in DataLoader(videos, 3, collate_fn=pad_collate):
        print("padded:", clips.shape, lengths, [videos.classes[label] for label in labels])

    async for (frames, lengths), _ in DataLoader(videos, 3, collate_fn=concat_collate):
        print("joined:", frames.shape, lengths)

    # A fixed number of frames needs no special collating.
    sampled = await CsvVideoDataset.open(folder / "videos.csv", transform=transform, num_frames=4)
    async for clips, _ in DataLoader(sampled, 6):
        print("sampled:", clips.shape)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_videos(Path(name))
        asyncio.run(main(Path(name)))
