"""Eight evenly spaced frames at 224 pixels from each of many 10-second H.264 clips.

torchcodec needs FFmpeg's shared libraries on the library path. PyAV's own copies will do, linked
under their usual names, and then both decode with the same code. DALI is no peer here, since on the
CPU it decodes only VP8, VP9 and MJPEG.
"""

import asyncio
import functools
import itertools
import os
import urllib.request

import numpy as np

from benchmarks.harness import OURS, Row, async_rate, data_folder, photos, rate, url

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


LONG_BYTES, LONG_GROUP, LATENCY = 200_000_000, 60, 0.03
VIDEOS_REVISITED = 4  # so few that each has been met by the end of the warm-up


def long_video():
    return data_folder("video-long") / "long.mp4"


def prepare_long():
    """One group of frames over and over, since encoding all would take minutes."""
    import av

    if long_video().exists():
        return
    with av.open(group := long_video().with_stem("group"), "w") as video:
        options = {"g": str(LONG_GROUP), "crf": "18"}
        stream = video.add_stream("libx264", 30, options, width=640, height=360)
        stream.thread_type = "FRAME"
        for pixels in itertools.islice(film(photos()[0], 640, 360), LONG_GROUP):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        video.mux(stream.encode())
    with av.open(group) as source, av.open(long_video(), "w") as video:
        stream = video.add_stream_from_template(source.streams.video[0])
        length = source.streams.video[0].duration
        for turn in range(LONG_BYTES // group.stat().st_size):
            source.seek(0)
            for packet in list(source.demux())[:-1]:
                packet.pts, packet.dts = packet.pts + turn * length, packet.dts + turn * length
                packet.stream = stream
                video.mux(packet)


def long_urls(videos):
    """So many different ones in turn. Nothing that is learnt of one video helps with another."""
    return [f"{url(long_video(), LATENCY)}#{row % videos}" for row in range(ROWS_IN_INDEX)]


def our_long_videos(videos=ROWS_IN_INDEX):
    from asyncloader import CsvVideoDataset
    from asyncloader import transforms as T

    index = {"path": long_urls(videos), "label": [0] * ROWS_IN_INDEX}
    return CsvVideoDataset(index, transform=T.Resize((SIDE, SIDE)), num_frames=FRAMES)


def with_pyav_over_fsspec(uri, block_size):
    """Seeks to the keyframe before each frame, and trusts the frame rate to be constant."""
    import av
    import fsspec

    with fsspec.open(uri, block_size=block_size) as file, av.open(file) as video:
        stream, frames = video.streams.video[0], []
        for number in spaced(stream.frames):
            time = round(number / stream.guessed_rate / stream.time_base)
            video.seek(time, stream=stream)
            frame = next(frame for frame in video.decode(stream) if frame.pts >= time)
            frames.append(frame.to_ndarray(format="rgb24", width=SIDE, height=SIDE))
        return np.stack(frames)


class LongVideos:
    def __init__(self, block_size, videos=ROWS_IN_INDEX):
        self.urls, self.block_size = long_urls(videos), block_size

    def __len__(self):
        return len(self.urls)

    def __getitem__(self, index):
        return with_pyav_over_fsspec(self.urls[index], self.block_size), 0


def long_video_rate(block_size=None, videos=ROWS_IN_INDEX):
    if block_size is None:
        from asyncloader import DataLoader

        return async_rate(DataLoader(our_long_videos(videos), 1))
    from torch.utils.data import DataLoader

    return rate(DataLoader(LongVideos(block_size, videos), 1, num_workers=8 * os.cpu_count()))


def megabytes_fetched(block_size=None):
    def sent():
        with urllib.request.urlopen(f"{os.environ['BENCHMARK_ORIGIN']}/sent") as reply:
            return int(reply.headers["Sent"])

    before = sent()
    if block_size is None:
        asyncio.run(our_long_videos()[0])
    else:
        LongVideos(block_size)[0]
    return (sent() - before) / 1e6


def long_row(name, what, measure, **options):
    blocks = {
        "5 MiB blocks (its default)": 5 << 20,
        "1 MiB blocks": 1 << 20,
        "64 KiB blocks": 64 << 10,
    }
    peers = {
        f"PyAV + fsspec, {label}": functools.partial(measure, size)
        for label, size in blocks.items()
    }
    what += (
        f"{FRAMES} frames from 200 MB of 640x360 H.264 over HTTP, {LATENCY * 1000:.0f} ms a request"
    )
    return Row(name, what, {OURS: measure} | peers, prepare=prepare_long, **options)


ROWS = [
    long_row("video-remote", "", long_video_rate, unit="clips/s"),
    long_row(
        "video-remote-again",
        "From videos that were read before, ",
        functools.partial(long_video_rate, videos=VIDEOS_REVISITED),
        unit="clips/s",
    ),
    long_row(
        "video-remote-bytes", "Fetched for ", megabytes_fetched, unit="MB", lower_is_better=True
    ),
    row("video", 456, 256, keyframe_interval=250, count=6),
    row("video-short-groups", 456, 256, keyframe_interval=30, count=6),
    row("video-720p", 1280, 720, keyframe_interval=128, count=2),
]
