"""Videos of which only parts are fetched."""

import asyncio
import functools
import io
import threading
import zipfile
from fractions import Fraction

import av
import numpy as np
import pytest

from asyncloader import CsvVideoDataset, DataLoader, TableDataset
from asyncloader import fields as F
from asyncloader.datasets.tables import long_videos
from asyncloader.media.video.decode import decode_clip
from asyncloader.media.video.mp4_tables import TrackTables
from asyncloader.storage import Reader, ReadError, ranged
from tests.support.archives import only_versions, zip_bytes
from tests.support.images import encoded
from tests.support.server import Server, stall, status
from tests.support.shards import tar_bytes
from tests.support.videos import encode, sequential_decode

GROUP, GROUPS = 10, 39
FORMATS = {
    "a.mp4": ("mp4", {}),
    "fragments.mp4": ("mp4", {"movflags": "frag_keyframe+empty_moov"}),
    "a.mkv": ("matroska", {}),
    "a.avi": ("avi", {}),
    "a.ts": ("mpegts", {}),
    "a.flv": ("flv", {}),
}


@functools.cache
def noise(codec, seed):
    frames = np.random.default_rng(seed).integers(0, 256, (3 * GROUP, 48, 64, 3), np.uint8)
    options = {"x264-params": f"keyint={GROUP}:scenecut=0:b-adapt=0:bframes=2", "qp": 5}
    return encode(frames, codec=codec, **options if codec == "libx264" else {"g": GROUP, "qmax": 2})


@functools.cache
def long_video(name, seed=0):
    """Three groups of frames over and over, with sound between them."""
    container, muxer = FORMATS[name]
    data, file = noise("mpeg4" if container == "avi" else "libx264", seed), io.BytesIO()
    with av.open(file, "w", container, container_options=muxer) as output:
        with av.open(io.BytesIO(data)) as source:
            stream = output.add_stream_from_template(source.streams.video[0])
        stream.time_base = Fraction(1, 30)
        sound = output.add_stream("mp3" if container == "avi" else "aac", rate=22050, layout="mono")
        for turn in range(GROUPS // 3):
            with av.open(io.BytesIO(data)) as source:
                for packet in list(source.demux())[:-1]:
                    packet.pts, packet.dts = (t + turn * 30 * 512 for t in (packet.pts, packet.dts))
                    packet.stream = stream
                    output.mux(packet)
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 22050), "i2"), "s16", "mono")
            samples.sample_rate, samples.pts = 22050, turn * 22050
            output.mux(sound.encode(samples))
    return file.getvalue()


@pytest.fixture(autouse=True)
def at_a_small_scale(monkeypatch):
    monkeypatch.setattr(long_videos, "LARGEST_READ_WHOLE", 100_000)
    for name in "_BLOCK", "_REPEATABLE_BLOCK", "_FIRST_READ", "_MOST_READ_AHEAD", "_MOST_KEPT":
        monkeypatch.setattr(ranged, name, getattr(ranged, name) // 16)


def spaced(data, count=3, start=None, end=None):
    choose = lambda length: np.linspace(0, length - 1, count).astype(int).tolist()  # noqa: E731
    return decode_clip(data, choose, lambda size: size, 1 << 30, start=start, end=end)


def clips(path, count=3, **options):
    return CsvVideoDataset({"path": [str(path)]}, num_frames=count, **options)


def load(dataset, **options):
    (clip,) = DataLoader(dataset, None, **options)
    return clip


def share_fetched(server, data):
    """Of the bytes that were asked for, each range counted once."""
    ranges = {request.headers.get("range", f"bytes=1-{len(data)}") for request in server.requests}
    bounds = (map(int, text.removeprefix("bytes=").split("-")) for text in ranges)
    return sum(last + 1 - first for first, last in bounds) / len(data)


@pytest.mark.parametrize("name", FORMATS)
def test_only_what_the_frames_need_is_fetched(name):
    data = long_video(name)
    with Server({name: data}) as server:
        dataset = clips(f"{server.url}/{name}", max_bytes=100_000)
        np.testing.assert_array_equal(load(dataset), spaced(data))
        has_index = name.endswith((".mp4", ".avi"))
        assert share_fetched(server, data) < (0.3 if has_index else 1.4)

        fetched, read_range = [], dataset.reader.read_range
        dataset.reader.read_range = lambda uri, start, stop, version: (
            fetched.append(stop - start) or read_range(uri, start, stop, version=version)
        )
        np.testing.assert_array_equal(load(dataset), spaced(data))
        assert 0 < sum(fetched) / len(data) < 0.4


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_span_needs_little_of_the_file(name):
    data = long_video(name)
    with Server({name: data}) as server:
        table = {"path": [name], "start": [7.1], "end": [7.6]}
        video = F.Video("path", 3, start="start", end="end")
        (clip,) = load(TableDataset(table, (video,), root=server.url))
        np.testing.assert_array_equal(clip, spaced(data, 3, 7.1, 7.6))
        assert share_fetched(server, data) < 0.3


def test_an_mp4s_own_tables_find_its_packets_among_the_sound():
    with av.open(io.BytesIO(data := long_video("a.mp4"))) as container:
        packets = [p for p in container.demux(video=0) if p.size]
    expected = [(p.dts - packets[0].dts, p.pos, p.size, p.is_keyframe, False) for p in packets]
    np.testing.assert_array_equal(
        TrackTables(data, 0, len(packets)).listing(), np.transpose(expected)
    )


@pytest.mark.parametrize("options", [{"ranges": False}, {"etags": False}])
def test_a_server_without_ranges_sends_the_file_once(options):
    data = long_video("a.mp4")
    with Server({"a.mp4": data}, **options) as server:
        dataset = clips(f"{server.url}/a.mp4", max_bytes=100_000)
        for _ in range(2):
            np.testing.assert_array_equal(load(dataset), spaced(data))
        assert sum("range" not in request.headers for request in server.requests) == 1


@pytest.mark.parametrize("slow", [False, True])
def test_a_local_file_above_max_bytes_is_read_in_parts(slow, tmp_path, monkeypatch):
    (tmp_path / "a.mp4").write_bytes(data := long_video("a.mp4"))
    dataset = clips(tmp_path / "a.mp4", max_bytes=100_000)
    monkeypatch.setattr(dataset.reader, "must_await", lambda uris: slow)
    np.testing.assert_array_equal(load(dataset), spaced(data))


def test_all_frames_of_a_file_above_max_bytes():
    data = long_video("a.mkv")
    with Server({"no extension": data}) as server:
        clip = load(clips(f"{server.url}/no%20extension", None, max_bytes=100_000))
    assert np.array_equal(clip, sequential_decode(data))


PACKED = {
    "stored.zip": zip_bytes,
    "deflated.zip": lambda files: zip_bytes(files, zipfile.ZIP_DEFLATED),
    "a.tar": tar_bytes,
}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("name", PACKED)
def test_videos_and_folders_of_frames_in_an_archive(name, remote, tmp_path):
    long, short = long_video("a.mp4"), noise("mpeg4", 0)
    frames = [(f"clip/{n}.png", encoded(frame, "PNG")) for n, frame in enumerate(spaced(long), 9)]
    (tmp_path / name).write_bytes(PACKED[name]([("short.mp4", short), *frames, ("long.mp4", long)]))
    with Server(tmp_path) as server:
        root = f"{server.url if remote else tmp_path}/{name}"
        table = {"path": ["long.mp4", "short.mp4", "clip", "clip/"]}
        dataset = CsvVideoDataset(table, root, num_frames=3, max_bytes=200_000)
        (batch,) = DataLoader(dataset, 4)
        np.testing.assert_array_equal(batch, [spaced(d) for d in (long, short, long, long)])
        assert share_fetched(server, long) < (1.3 if name == "deflated.zip" else 0.6)


def test_the_cache_spares_later_epochs_and_runs_the_frames(tmp_path):
    data = long_video("a.mp4")
    with Server({"a.mp4": data}) as server:
        new = functools.partial(clips, f"{server.url}/a.mp4", cache=tmp_path)
        load(dataset := new(immutable=True))
        assert 0 < share_fetched(server, data) < 0.4
        server.fault = lambda request: status(400)
        for again in dataset, new(immutable=True):
            np.testing.assert_array_equal(load(again), spaced(data))
        server.fault = only_versions
        np.testing.assert_array_equal(load(new()), spaced(data))
        server.fault = lambda request: None
        server.files["a.mp4"] = other = long_video("a.mp4", seed=1)
        np.testing.assert_array_equal(load(new()), spaced(other))


def test_a_copy_of_the_whole_file_in_the_cache_is_used(tmp_path):
    data = long_video("a.mp4")
    with Server({"a.mp4": data}) as server:
        load(clips(f"{server.url}/a.mp4", None, cache=tmp_path))
        server.fault = lambda request: None if "if-none-match" in request.headers else status(400)
        clip = load(clips(f"{server.url}/a.mp4", cache=tmp_path))
        np.testing.assert_array_equal(clip, spaced(data))


def test_a_video_that_is_replaced_between_epochs():
    with Server({"a.mp4": long_video("a.mp4")}) as server:
        load(dataset := clips(f"{server.url}/a.mp4"))
        server.files["a.mp4"] = other = long_video("a.mp4", seed=1)
        np.testing.assert_array_equal(load(dataset), spaced(other))


def test_an_early_clip_that_ends_last_keeps_what_a_late_one_learnt(tmp_path, monkeypatch):
    monkeypatch.setattr(long_videos, "usable_cpus", lambda: 2)
    monkeypatch.setattr(long_videos, "_cpus", long_videos._CpuSlots())
    (path := tmp_path / "a.mp4").write_bytes(long_video("a.mp4"))
    reader = Reader()
    decode = functools.partial(
        long_videos.LongVideos(reader, reader.read).decode_blocking, str(path)
    )

    def overtaken(video):
        decode(spaced)
        return spaced(video, 1)

    decode(overtaken)
    monkeypatch.delattr(ranged.FileBlocks, "read_exactly")  # no keyframe is looked at again
    np.testing.assert_array_equal(decode(spaced), spaced(path.read_bytes()))


def test_a_seed_gives_the_same_window_in_parts_in_a_worker_and_whole(tmp_path):
    (tmp_path / "a.mp4").write_bytes(long_video("a.mp4"))
    with Server(tmp_path) as server:
        whole = load(clips(tmp_path / "a.mp4", stride=4), seed=3)
        remote = clips(f"{server.url}/a.mp4", stride=4, max_bytes=100_000)
        for workers in 0, 1:
            np.testing.assert_array_equal(load(remote, seed=3, num_workers=workers), whole)


def test_a_failed_request_is_raised_as_it_is():
    with Server({"a.ts": long_video("a.ts")}) as server:
        server.fault = lambda request: status(400) if len(server.requests) > 6 else None
        with pytest.raises(ReadError, match="400"):
            load(clips(f"{server.url}/a.ts"))


async def test_videos_that_wait_for_their_server_leave_the_cpus_to_others(monkeypatch):
    monkeypatch.setattr(long_videos, "usable_cpus", lambda: 1)
    monkeypatch.setattr(long_videos, "_cpus", long_videos._CpuSlots())
    data, stalled = long_video("a.mp4"), threading.Event()

    def fault(request):
        if request.headers["range"] == "bytes=0-0":
            return None
        stalled.set()
        return stall

    with Server({"a.mp4": data}) as slow, Server({"a.mp4": data}) as quick:
        slow.fault = fault
        waiting = asyncio.ensure_future(clips(f"{slow.url}/a.mp4")[0])
        await asyncio.to_thread(stalled.wait)
        clip = await clips(f"{quick.url}/a.mp4")[0]
        np.testing.assert_array_equal(clip, spaced(data))
        waiting.cancel()
        await asyncio.wait([waiting])


async def test_cancelling_ends_the_request_that_a_decoder_waits_for():
    stalled, given_up = threading.Event(), threading.Event()

    async def hang(exchange):
        stalled.set()
        try:
            await stall(exchange)
        finally:
            given_up.set()

    with Server({"a.mp4": long_video("a.mp4")}) as server:
        server.fault = lambda request: None if request.headers["range"] == "bytes=0-0" else hang
        loading = asyncio.ensure_future(clips(f"{server.url}/a.mp4")[0])
        await asyncio.to_thread(stalled.wait)
        loading.cancel()
        await asyncio.to_thread(given_up.wait)
        await asyncio.wait([loading])
        assert loading.cancelled()
