"""Eight evenly spaced frames at 224 pixels from each of many 10-second H.264 clips.

torchcodec needs FFmpeg's shared libraries on the library path. PyAV's own copies will do, linked
under their usual names, and then both decode with the same code.
"""

import functools

import numpy as np

from benchmarks.harness import OURS, Row, async_rate, data_folder, photos, rate

FRAMES, SIDE, BATCH = 8, 224, 4
LENGTH, ROWS_IN_INDEX = 300, 1200


def film(photo, width, height):
    """A slow pan and zoom over a photo, with a sensor's grain."""
    from PIL import Image

    image = Image.open(photo).convert("RGB")
    grain = np.random.default_rng(0).integers(0, 6, (7, height, width, 1), np.uint8)
    for number, t in enumerate(np.linspace(0, 1, LENGTH)):
        box = np.array([0.2 * t, 0.1 * t, 0.7 + 0.3 * t, 0.6 + 0.3 * t]) * (image.size * 2)
        pixels = np.asarray(image.resize((width, height), Image.BILINEAR, tuple(box)))
        yield np.minimum(pixels, 250) + grain[number % len(grain)]


def prepare(name, width, height, keyframe_interval, count):
    import av

    folder = data_folder(name)
    if (folder / "index.csv").exists():
        return
    for number, photo in enumerate(photos()[:count]):
        with av.open(folder / f"{number}.mp4", "w") as video:
            options = {"g": str(keyframe_interval)}
            stream = video.add_stream("libx264", 30, options, width=width, height=height)
            stream.thread_type = "FRAME"  # x264's own default, which keeps a frame in one slice
            for pixels in film(photo, width, height):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            video.mux(stream.encode())
    rows = "".join(f"{row % count}.mp4,{row % count}\n" for row in range(ROWS_IN_INDEX))
    (folder / "index.csv").write_text("path,label\n" + rows)


def ours(name):
    from asyncloader import CsvVideoDataset, DataLoader
    from asyncloader import transforms as T

    index = data_folder(name) / "index.csv"
    videos = CsvVideoDataset(index, transform=T.Resize((SIDE, SIDE)), num_frames=FRAMES)
    return async_rate(DataLoader(videos, BATCH, shuffle=True))


def spaced(count):
    return np.linspace(0, count - 1, FRAMES).astype(int).tolist()


def with_pyav(path):
    """Converts only the frames that it keeps."""
    import av

    with av.open(path) as video:
        wanted = spaced(video.streams.video[0].frames)
        frames = (frame for i, frame in enumerate(video.decode(video=0)) if i in wanted)
        return np.stack([f.to_ndarray(format="rgb24", width=SIDE, height=SIDE) for f in frames])


def with_pyav_converting_all(path):
    import av

    with av.open(path) as video:
        size = {"width": SIDE, "height": SIDE}
        frames = [frame.to_ndarray(format="rgb24", **size) for frame in video.decode(video=0)]
    return np.stack([frames[number] for number in spaced(len(frames))])


def with_torchcodec(path):
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    video = VideoDecoder(path, transforms=[Resize((SIDE, SIDE))])
    return video.get_frames_at(spaced(len(video))).data


def with_decord(path):
    from decord import VideoReader

    video = VideoReader(path, width=SIDE, height=SIDE, num_threads=1)
    return video.get_batch(spaced(len(video))).asnumpy()


class Videos:
    def __init__(self, folder, decode):
        self.paths = sorted(map(str, folder.glob("*.mp4")))
        self.decode = decode

    def __len__(self):
        return ROWS_IN_INDEX

    def __getitem__(self, index):
        label = index % len(self.paths)
        return self.decode(self.paths[label]), label


def in_torch(name, decode):
    from torch.utils.data import DataLoader

    from asyncloader.runtime.cpus import usable_cpus

    videos = Videos(data_folder(name), decode)
    return rate(DataLoader(videos, BATCH, shuffle=True, num_workers=usable_cpus()))


def row(name, width, height, keyframe_interval, count):
    peers = {
        "PyAV loop": with_pyav,
        "PyAV loop, converting all": with_pyav_converting_all,
        "torchcodec": with_torchcodec,
        "decord": with_decord,
    }
    return Row(
        name,
        f"{FRAMES} frames at {SIDE} px from 10 s of {width}x{height} H.264, "
        f"keyframes at most {keyframe_interval} frames apart",
        {OURS: functools.partial(ours, name)}
        | {f"torch + {peer}": functools.partial(in_torch, name, f) for peer, f in peers.items()},
        unit="clips/s",
        prepare=functools.partial(prepare, name, width, height, keyframe_interval, count),
    )


ROWS = [
    row("video", 456, 256, keyframe_interval=250, count=6),
    row("video-short-groups", 456, 256, keyframe_interval=30, count=6),
    row("video-720p", 1280, 720, keyframe_interval=128, count=2),
]
