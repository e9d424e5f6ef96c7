import contextlib
import functools
import io
import itertools
import pickle
import struct
import sys
import wave
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncloader.media.video.decode import decode_clip, decode_video
from asyncloader.media.video.length import stated_length
from asyncloader.media.video.mp4_tables import TrackTables
from asyncloader.media.video.parts import LongVideo
from asyncloader.media.video.reader import VideoReader
from tests.support.images import all_that_is_said
from tests.support.videos import encode, moving_picture, remux, sequential_decode

FRAMES = moving_picture(50)
TICKS_A_FRAME = 512
CLUSTER = b"\x1f\x43\xb6\x75"
UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 9, 50)).tolist()


def h264(container="mp4", params="", **options):
    params = "keyint=12:scenecut=0:bframes=3:b-adapt=0" + params
    return encode(FRAMES, container, **{"x264-params": params}, **options)


def hevc(params=""):
    params = "keyint=16:bframes=7:b-adapt=0:log-level=none:pools=none" + params
    return encode(moving_picture(50, 64, 64), "mp4", "libx265", **{"x265-params": params})


def mpeg4(container, **options):
    return encode(FRAMES, container, "mpeg4", g=12, **options)


def shifted(packets, frames):
    for packet in packets:
        packet.pts += frames * TICKS_A_FRAME
        packet.dts += frames * TICKS_A_FRAME
    return packets


def lose_order(packets):
    for position, packet in enumerate(packets):
        packet.pts = packet.dts = position * TICKS_A_FRAME
    return packets


def mark_all_as_keyframes(packets):
    for packet in packets:
        packet.is_keyframe = True
    return packets


def from_second_keyframe(packets):
    return packets[[i for i, packet in enumerate(packets) if packet.is_keyframe][1] :]


def with_header_count(data, count):
    at = data.index(b"strh") + 40
    return data[:at] + struct.pack("<I", count) + data[at + 4 :]


def av1():
    """Under root, this encoder makes its caller's thread real-time, which children inherit."""
    frames = moving_picture(50, 64, 64)
    with ThreadPoolExecutor(1) as spare:
        return spare.submit(encode, frames, "mp4", "libsvtav1", g=12, preset=12).result()


SEEKABLE = {
    "b-frames": h264,
    "no b-frames": lambda: h264(params=":bframes=0"),
    "open groups": lambda: h264(params=":open-gop=1"),
    "variable rate": lambda: h264("matroska", times=UNEVEN),
    "late start": lambda: h264("mpegts", times=range(900, 950)),
    "edit list": lambda: remux(h264(), "mp4", lambda packets: shifted(packets, -5)),
    "fragments": lambda: h264(muxer={"movflags": "frag_keyframe+empty_moov"}),
    "flv": lambda: h264("flv"),
    "10 bits": lambda: h264(pix_fmt="yuv420p10le"),
    "odd size": lambda: encode(moving_picture(50, 37, 51), pix_fmt="yuv444p", g=12),
    "hevc": hevc,
    "hevc in mpegts": lambda: remux(hevc(":repeat-headers=1"), "mpegts", list),
    "hevc layers": lambda: hevc(":temporal-layers=3"),
    "vp9": lambda: encode(FRAMES, "webm", "libvpx-vp9", g=12),
    "av1": av1,
    "mpeg4": lambda: mpeg4("mp4", bf=2),
    "mpeg2": lambda: encode(FRAMES, "mpegts", "mpeg2video", g=12, bf=2),
    "mjpeg": lambda: encode(FRAMES, "avi", "mjpeg", pix_fmt="yuvj420p"),
    "header counts too many": lambda: with_header_count(mpeg4("avi"), 70),
    "header counts too few": lambda: with_header_count(mpeg4("avi"), 7),
}
AWKWARD = {
    "no timestamps": lambda: h264("h264"),
    "b-frames in avi": lambda: h264("avi"),
    "mpeg4 b-frames in avi": lambda: mpeg4("avi", bf=2),
    "order lost": lambda: remux(h264(params=":open-gop=1"), "mp4", lose_order),
    "false keyframes": lambda: remux(h264(), "mp4", mark_all_as_keyframes),
    "gradual refresh": lambda: h264(params=":intra-refresh=1:bframes=0"),
    "interlaced": lambda: h264(params=":interlaced=1"),
    "cut between keyframes": lambda: remux(h264(), "mpegts", lambda packets: packets[5:]),
    "cut at an open group": lambda: remux(hevc(), "matroska", from_second_keyframe),
    "clock goes back": lambda: h264("mpegts", times=range(900, 950)) + h264("mpegts", crf=35),
    "vp8": lambda: encode(FRAMES, "webm", "libvpx", g=12),
    "gif": lambda: encode(FRAMES, "gif", "gif", pix_fmt="rgb8"),
}


@functools.cache
def video(kind):
    return (SEEKABLE | AWKWARD)[kind]()


@pytest.mark.parametrize("kind", SEEKABLE | AWKWARD)
def test_each_frame_is_that_of_a_sequential_decode(kind):
    data = video(kind)
    expected = sequential_decode(data)
    np.testing.assert_array_equal(decode_video(data), expected, strict=True)
    for number in range(len(expected)):
        assert np.array_equal(decode_video(data, [number])[0], expected[number]), number
    with pytest.raises(IndexError, match=f"the video has {len(expected)} frames"):
        decode_video(data, [0, len(expected)])


@pytest.mark.parametrize("kind", SEEKABLE | AWKWARD)
def test_a_choice_is_made_from_the_true_count(kind):
    clip = decode_clip(video(kind), lambda count: [count - 1, count // 2], lambda s: s, 1 << 30)
    expected = sequential_decode(video(kind))
    np.testing.assert_array_equal(clip, expected[[-1, len(expected) // 2]])


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.sampled_from([*SEEKABLE, *AWKWARD]), st.lists(st.integers(0, 99), min_size=1))
def test_frames_come_in_the_order_asked_for_with_repeats(kind, numbers):
    expected = sequential_decode(video(kind))
    numbers = np.array(numbers) % len(expected)
    np.testing.assert_array_equal(decode_video(video(kind), numbers), expected[numbers])


@pytest.fixture
def decoded(monkeypatch):
    """The timestamps of the frames that the decoder produces."""
    times, decode = [], VideoReader._decode

    def spy(self, packet):
        frames = decode(self, packet)
        times.extend(frame.pts for frame in frames)
        return frames

    monkeypatch.setattr(VideoReader, "_decode", spy)
    return times


@pytest.mark.parametrize("kind", SEEKABLE)
def test_a_late_frame_is_found_by_seeking(kind, decoded):
    decode_video(video(kind), [1, 42])
    assert 2 <= len(decoded) <= 20


def test_frames_that_nothing_refers_to_are_not_decoded(decoded):
    data = encode(FRAMES, **{"x264-params": "scenecut=0:bframes=3:b-adapt=0"})
    decode_video(data, [49])
    assert len(decoded) <= 27


def test_headers_that_only_an_earlier_keyframe_carries_still_apply():
    def later(params):
        with av.open(io.BytesIO(h264(params=":cabac=0" + params))) as container:
            return shifted(list(container.demux())[:-1], 50)

    changed = later(":repeat-headers=1")[:12] + later("")[12:]
    data = remux(video("b-frames"), "mp4", lambda packets: packets + changed)
    np.testing.assert_array_equal(decode_video(data, [90]), sequential_decode(data)[[90]])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_rotation_is_applied(degrees, mirrored):
    data = h264(prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    expected = np.rot90(sequential_decode(data), degrees // 90, axes=(1, 2))[[30, 3]]
    expected = expected[:, :, ::-1] if mirrored else expected
    np.testing.assert_array_equal(decode_video(data, [30, 3]), expected)
    assert decode_video(data, [30], size=(20, 30)).shape == (1, 20, 30, 3)


@pytest.mark.parametrize("size", [None, (16, 16)])
@pytest.mark.parametrize("codec", ["libx264", "libvpx-vp9"])
@pytest.mark.parametrize("color_range", [1, 2], ids=["limited", "full"])
def test_colour_range_is_applied(color_range, codec, size):
    levels = np.array([0, 20, 128, 235, 255], np.uint8)
    data = encode(
        [np.full((32, 32, 3), level) for level in levels],
        "matroska",
        codec,
        prepare=lambda stream: setattr(stream.codec_context, "color_range", color_range),
        crf=4,
    )
    np.testing.assert_allclose(decode_video(data, size=size).mean((1, 2, 3)), levels, atol=2)


def test_the_colour_matrix_is_applied():
    def green(colorspace):
        data = h264(prepare=lambda stream: setattr(stream.codec_context, "colorspace", colorspace))
        return decode_video(data, [0])[..., 1].astype(int)

    assert np.abs(green(1) - green(6)).mean() > 3  # BT.709 against BT.601


def test_scaling_is_antialiased():
    stripes = np.zeros((2, 96, 96, 3), np.uint8)
    stripes[:, :, ::2] = 255
    clip = decode_video(encode(stripes, crf=1), size=(20, 14))
    assert clip.shape == (2, 20, 14, 3)
    assert np.abs(clip[:, :, 1:-1] - 127.5).max() < 8


def test_a_change_of_size_midway_is_scaled_away():
    small = encode(moving_picture(10, 32, 32), "mpegts", times=range(60, 70))
    data = h264("mpegts") + small
    clip = decode_video(data)
    assert len(clip) == 60
    np.testing.assert_array_equal(decode_video(data, [55]), clip[[55]])


def test_a_clip_past_the_limit_is_refused_at_its_first_frame(decoded):
    with pytest.raises(ValueError, match=r"50 frames of 64x48 .* max_clip_bytes=100,000"):
        decode_video(video("b-frames"), max_clip_bytes=100_000)
    assert len(decoded) == 1
    assert len(decode_video(video("b-frames"), size=(20, 20), max_clip_bytes=100_000)) == 50


def sound_only():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    return file.getvalue()


def index_first(tmp_path):
    path = tmp_path / "index-first.mp4"
    with (
        av.open(io.BytesIO(video("b-frames"))) as source,
        av.open(str(path), "w", container_options={"movflags": "faststart"}) as output,
    ):
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[:-1]:
            packet.stream = stream
            output.mux(packet)
    return path.read_bytes()


def scribbled():
    data = bytearray(video("b-frames"))
    with av.open(io.BytesIO(data)) as container:
        packet = next(container.demux())
    end = packet.pos + packet.size
    data[end - 100 : end] = bytes(100)
    return bytes(data)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda _: b"", "empty"),
        (lambda _: b"<html>Not found</html>", "cannot decode the video of 22 bytes"),
        (lambda _: sound_only(), "no video stream"),
        (lambda _: video("b-frames")[:2000], "cannot decode"),
        (lambda folder: index_first(folder)[:-200], "truncated"),
        (lambda _: scribbled(), "damaged"),
    ],
)
def test_a_bad_file_raises_an_error_that_pickles(make, message, tmp_path):
    with pytest.raises(ValueError, match=message) as caught:
        decode_video(make(tmp_path), [3])
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args


STATING_A_LENGTH = {
    "matroska": lambda: h264("matroska"),
    "live matroska": lambda: h264("matroska", muxer={"live": "1"}),
    "browser's webm": lambda: with_open_clusters(
        encode(FRAMES, "webm", "libvpx", muxer={"live": "1"})
    ),
    "avi": lambda: mpeg4("avi"),
    "fragmented mp4": lambda: h264(muxer={"movflags": "frag_keyframe+empty_moov+skip_trailer"}),
}


def packet_spans(data):
    with av.open(io.BytesIO(data)) as container:
        return [range(p.pos, p.pos + p.size) for p in container.demux(video=0) if p.size]


def with_open_clusters(data):
    head, *clusters = data.split(CLUSTER)
    sizes_dropped = (cluster[9 - cluster[0].bit_length() :] for cluster in clusters)
    return (CLUSTER + b"\xff").join([head, *sizes_dropped])


@pytest.mark.parametrize("kind", STATING_A_LENGTH)
def test_a_cut_file_raises_even_if_the_chosen_frame_is_there(kind):
    data = STATING_A_LENGTH[kind]()
    for padding in (b"", bytes(100)):
        np.testing.assert_array_equal(decode_video(data + padding), sequential_decode(data))
    # Without an index, a cut exactly between two packets or fragments leaves a sound file.
    packet = max(packet_spans(data)[1:], key=len)
    cuts = [packet[len(packet) // 2], data.rindex(b"idx1") - 2 if kind == "avi" else len(data) - 1]
    if kind == "fragmented mp4":
        cuts += range(data.rindex(b"moof") - 3, data.rindex(b"mdat") + 4)
    for kept in cuts:
        with pytest.raises(ValueError, match="truncated"):
            decode_video(data[:kept], [0])


def test_an_avi_that_overstates_its_size_but_has_all_frames_is_read():
    data = mpeg4("avi")
    assert len(decode_video(b"RIFF" + struct.pack("<I", len(data)) + data[8:])) == 50


def test_an_mp4_that_is_cut_in_a_fragments_header_raises():
    data = STATING_A_LENGTH["fragmented mp4"]()
    with pytest.raises(ValueError, match=r"truncated|cannot decode"):
        decode_video(data[: data.rindex(b"moof") + 6])


@settings(derandomize=True, deadline=None)
@given(st.sampled_from([b"\x1a\x45\xdf\xa3", b"RIFF", b"\0\0\0\x08ftyp"]), st.binary())
def test_any_bytes_after_a_signature_give_a_value_error(signature, rest):
    assert stated_length(signature + rest) >= 0
    with pytest.raises(ValueError, match="video"):
        decode_video(signature + rest)


def test_a_size_is_any_pair_of_integers():
    assert decode_video(video("b-frames"), [0], size=np.array([8, 9])).shape == (1, 8, 9, 3)
    with pytest.raises(ValueError, match=r"not \(8.0, 9\)"):
        decode_video(video("b-frames"), size=(8.0, 9))


def test_a_playlist_cannot_name_other_files(tmp_path, monkeypatch):
    (tmp_path / "private.mp4").write_bytes(video("b-frames"))
    monkeypatch.chdir(tmp_path)
    playlist = b"ffconcat version 1.0\nfile private.mp4\n"
    assert len(sequential_decode(playlist)) == 50
    with pytest.raises(ValueError, match="cannot decode"):
        decode_video(playlist)


def test_metadata_that_is_not_utf8_is_harmless():
    data = h264(prepare=lambda stream: stream.container.metadata.update(title="cafe au lait"))
    assert len(decode_video(data.replace(b"cafe", b"caf\xe9"))) == 50


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"data": "clip.mp4"}, TypeError, "read_bytes"),
        ({"frames": 8}, TypeError, "sequence"),
        ({"frames": [1.5]}, TypeError, "whole"),
        ({"frames": []}, ValueError, "empty"),
        ({"frames": [-1]}, IndexError, "from 0"),
        ({"size": 224}, ValueError, "height, width"),
        ({"size": (0, 5)}, ValueError, "positive"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        decode_video(**{"data": video("b-frames")} | arguments)


def test_without_pyav_the_error_names_the_extra(monkeypatch):
    data = video("b-frames")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ModuleNotFoundError, match="'video' extra"):
        decode_video(data)


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_any_buffer_will_do(kind):
    assert len(decode_video(kind(mpeg4("avi")))) == 50


def with_cover(container, codec, frames=()):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        sound = output.add_stream(codec, rate=8000, layout="mono")
        cover = output.add_stream("mjpeg", width=64, height=48, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        if len(frames):
            film = output.add_stream("mpeg4", width=64, height=48)
            for _ in frames:
                output.mux(film.encode(av.VideoFrame(64, 48)))
            output.mux(film.encode())
        output.mux(cover.encode(av.VideoFrame(64, 48, "yuvj420p")) + cover.encode())
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 8192), "i2"), "s16", "mono")
        samples.sample_rate = 8000
        output.mux(sound.encode(samples) + sound.encode())
    return file.getvalue()


@pytest.mark.parametrize(("container", "codec"), [("mp4", "aac"), ("flac", "flac"), ("mp3", "mp3")])
def test_cover_art_is_no_video(container, codec):
    data = with_cover(container, codec)
    with av.open(io.BytesIO(data)) as opened:
        assert len(opened.streams.video) == 1
    with pytest.raises(ValueError, match="no video stream"):
        decode_video(data)


def test_a_video_with_cover_art_gives_its_frames():
    assert len(decode_video(with_cover("mp4", "aac", range(5)))) == 5


@pytest.mark.parametrize("start", [b"", b"RIFF", b"\0\0\0\x18ftyp", b"ffconcat version 1.0\n"])
def test_errors_quote_nothing_from_the_file(start):
    with pytest.raises(ValueError, match="video") as caught:
        decode_video(start + b"SECRET" * 20)
    assert "SEC" not in all_that_is_said(caught.value)
    assert caught.value.__context__ is None


def between(data, start, end, frames=range):
    return decode_clip(data, frames, lambda size: size, 1 << 30, start=start, end=end)


@pytest.mark.parametrize(
    "kind", [k for k in SEEKABLE | AWKWARD if k not in ("variable rate", "gif")]
)
def test_a_span_gives_the_frames_between_its_times(kind):
    data, expected = video(kind), sequential_decode(video(kind))
    np.testing.assert_array_equal(between(data, 13 / 30, 0.9), expected[13:27])
    np.testing.assert_array_equal(between(data, 0.51, None), expected[16:])
    np.testing.assert_array_equal(between(data, None, 0.1), expected[:3])
    np.testing.assert_array_equal(between(data, 0.5, 1, lambda count: [count - 1]), expected[[29]])


def test_a_span_follows_timestamps_and_not_the_rate():
    data, times = video("variable rate"), (np.array(UNEVEN) - UNEVEN[0]) / 30
    expected = sequential_decode(data)
    np.testing.assert_array_equal(between(data, times[20], times[31]), expected[20:31])
    np.testing.assert_array_equal(between(data, times[7] + 0.01, times[7] + 0.02), expected[[7]])


@pytest.mark.parametrize("kind", SEEKABLE)
def test_a_span_is_found_by_seeking(kind, decoded):
    between(video(kind), 1.3, 1.4)
    assert 1 <= len(decoded) <= 20


@pytest.mark.parametrize("kind", ["b-frames", "no timestamps"])
def test_a_span_outside_the_video_raises(kind):
    assert len(between(video(kind), 1, 2)) == 20  # its 1.67 s, rounded up
    for start, end in (50 / 30, 2), (9, None), (1, 3):
        with pytest.raises(ValueError, match=r"outside the video, which lasts 1\.66"):
            between(video(kind), start, end)
    for start, end in (-1, 1), (1, 1), (float("nan"), 1), (0, float("nan")), (None, 0):
        with pytest.raises(ValueError, match="0 <= start < end"):
            between(video(kind), start, end)


class Parts:
    """Bytes in memory, given out as a file that is read in parts gives them."""

    def __init__(self, data, fails_after=np.inf):
        self.size, self._data, self._reads_left = len(data), data, fails_after

    def read_some(self, start, most):
        self._reads_left -= 1
        if self._reads_left < 0:
            raise ConnectionError("the server is gone")
        return self._data[start : start + min(most, 700)]

    def read_exactly(self, spans):
        self.read_some(0, 0)
        return [self._data[span.start : span.stop] for span in spans]

    def preload(self, spans):
        assert all(span.start >= 0 for span in spans)


def in_parts(kind):
    return LongVideo(Parts(video(kind)))


@pytest.mark.parametrize("kind", SEEKABLE | AWKWARD)
def test_a_video_that_is_read_in_parts_gives_the_same_frames(kind):
    expected, known = sequential_decode(video(kind)), in_parts(kind)
    choose = lambda count: [count - 1, 0, count // 2]  # noqa: E731
    np.testing.assert_array_equal(
        between(known, None, None, choose), expected[choose(len(expected))]
    )
    np.testing.assert_array_equal(between(known, None, None), expected)
    for number in range(3, len(expected), 4):
        np.testing.assert_array_equal(between(known, None, None, [number]), expected[[number]])


OPEN_MATROSKA = functools.cache(lambda: h264("matroska", params=":open-gop=1"))


@pytest.mark.parametrize("kind", [*SEEKABLE, *AWKWARD, "open matroska"])
def test_a_span_that_is_read_in_parts_gives_the_same_frames(kind):
    data = OPEN_MATROSKA() if kind == "open matroska" else video(kind)
    for span in (None, 0.1), (11 / 30, 0.4), (0.4, 0.41), (0.71, 0.72), (0.7, 1.3), (1.1, None):
        np.testing.assert_array_equal(between(LongVideo(Parts(data)), *span), between(data, *span))
    with pytest.raises(ValueError, match="outside the video"):
        between(LongVideo(Parts(data)), 60, 61)


@pytest.mark.parametrize("kind", SEEKABLE)
def test_a_video_that_is_read_in_parts_is_sought_in(kind, decoded):
    between(in_parts(kind), None, None, [1, 42])
    between(in_parts(kind), 1.3, 1.4)
    assert 3 <= len(decoded) <= 40


@pytest.mark.parametrize("kind", ["b-frames", "no b-frames", "open groups", "edit list", "hevc"])
def test_an_mp4s_own_tables_give_the_times_that_ffmpeg_gives(kind, monkeypatch):
    monkeypatch.delattr("asyncloader.media.video.scan._from_empty_packets")
    between(long := in_parts(kind), None, None, [0])
    with av.open(io.BytesIO(video(kind))) as container:
        assert long.table.timeline.times.tolist() == [p.pts for p in container.demux() if p.size]


def test_an_edit_that_hides_an_mp4s_last_frames_applies_in_parts():
    data = video("b-frames")
    at = data.index(b"elst") + 12
    data = (
        data[:at] + struct.pack(">I", int.from_bytes(data[at : at + 4]) * 9 // 10) + data[at + 4 :]
    )
    expected = sequential_decode(data)
    assert len(expected) == 45
    last = between(LongVideo(Parts(data)), None, None, lambda count: [count - 1])
    np.testing.assert_array_equal(last, expected[[-1]])


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(["stts", "stss", "stsc", "stsz", "stco"]),
    st.integers(8, 19),
    st.binary(min_size=1, max_size=4),
)
def test_any_numbers_in_an_mp4s_tables_give_a_whole_listing_or_none(table, offset, numbers):
    data = video("b-frames")
    at = data.rindex(table.encode()) + offset
    listing = TrackTables(data[:at] + numbers + data[at + len(numbers) :], 0, 50).listing()
    assert listing is None or np.shape(listing) == (5, 50)


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_headers_that_come_now_and_then_apply_in_parts_too(container):
    def piece(number, params):
        with av.open(io.BytesIO(h264(params=params, crf=20 + 9 * number))) as source:
            return shifted(list(source.demux())[:-1], 50 * number)

    pieces = [piece(n, ":repeat-headers=1")[:12] + piece(n, "")[12:] for n in range(2)]
    data = remux(h264(crf=20), container, lambda _: pieces[0] + pieces[1])
    expected = sequential_decode(data)
    np.testing.assert_array_equal(between(LongVideo(Parts(data)), None, None, [90]), expected[[90]])
    np.testing.assert_array_equal(between(LongVideo(Parts(data)), 3, 3.1), expected[90:93])


@pytest.mark.parametrize("container", ["mp4", "fragments", "matroska", "flv", "hevc"])
def test_headers_that_only_a_middle_keyframe_carries_apply_in_parts(container):
    def video_of(params, later):
        if container == "hevc":
            return hevc(":open-gop=0:keyint=12:scenecut=0" + params + ":cbqpoffs=9" * later)
        return h264(params=params, crf=20 + 9 * later)

    def piece(params, later):
        with av.open(io.BytesIO(video_of(params, later))) as source:
            return shifted(list(source.demux())[:-1], 50 * later)

    packets = piece("", 0) + piece(":repeat-headers=1", 1)[:12] + piece("", 1)[12:]
    muxer = {"movflags": "frag_keyframe+empty_moov"} if container == "fragments" else None
    name = container if container in ("matroska", "flv") else "mp4"
    data = remux(video_of("", 0), name, lambda _: packets, muxer)
    expected = sequential_decode(data)
    np.testing.assert_array_equal(between(LongVideo(Parts(data)), None, None, [90]), expected[[90]])
    np.testing.assert_array_equal(between(LongVideo(Parts(data)), 2.99, 3.09), expected[90:93])


def packets_with(params="", after=0, **options):
    with av.open(io.BytesIO(h264(params=params, **options))) as source:
        return shifted(list(source.demux())[:-1], after)


TINTED = ":chroma-qp-offset=9"  # without this setting, its frames decode to other colours


def changed_midway(params=TINTED, **options):
    """Only the keyframe of frame 50 has the settings of the 50 frames from it on."""
    first_group = packets_with(params + ":repeat-headers=1", 50, **options)[:12]
    return packets_with() + first_group + packets_with(params, 50, **options)[12:]


def assert_late_frames_are_right(source, data):
    expected = sequential_decode(data)
    np.testing.assert_array_equal(between(source(data), None, None, [9, 90]), expected[[9, 90]])
    np.testing.assert_array_equal(between(source(data), 2.99, 3.09), expected[90:93])


def as_long_video(data):
    return LongVideo(Parts(data))


def changed_by_a_late_frame():
    """Frame 49, which is no keyframe, has the settings of the frames after it."""
    packets = packets_with()
    head = bytes(packets_with(TINTED + ":repeat-headers=1")[12])
    start = 4 + int.from_bytes(head[:4])
    picture_settings = head[start : start + 4 + int.from_bytes(head[start : start + 4])]
    assert picture_settings[4] & 0x1F == 8
    old, new = packets[49], av.Packet(picture_settings + bytes(packets[49]))
    new.pts, new.dts, new.time_base = old.pts, old.dts, old.time_base
    return [*packets[:49], new, *packets_with(TINTED, 50)]


@pytest.mark.parametrize("container", ["mp4", "matroska", "flv"])
def test_headers_in_a_skipped_frame_that_is_no_keyframe_apply(container):
    data = remux(video("b-frames"), container, lambda _: changed_by_a_late_frame())
    assert_late_frames_are_right(bytes, data)


@pytest.mark.parametrize("container", ["matroska", "flv"])
def test_they_apply_in_a_long_video_that_is_read_through(container, decoded):
    data = remux(video("b-frames"), container, lambda _: changed_by_a_late_frame())
    clip = between(as_long_video(data), None, None, [90])
    np.testing.assert_array_equal(clip, sequential_decode(data)[[90]])
    assert len(decoded) < 12


def test_headers_in_a_keyframe_that_matroskas_index_leaves_out_apply():
    """GStreamer writes such files, given a min-index-interval."""
    short_clusters = {"cluster_size_limit": "1"}
    data = bytearray(
        remux(video("b-frames"), "matroska", lambda _: changed_midway(), short_clusters)
    )
    cue = data.rindex(b"\xb3\x82" + (1667).to_bytes(2)) - 2
    assert data[cue] == 0xBB
    data[cue] = 0xEC  # an element that is to be ignored
    assert_late_frames_are_right(as_long_video, bytes(data).replace(b"Lavf", b"Some"))


def test_a_matroska_span_whose_keyframe_has_headers_needs_no_earlier_ones():
    long = as_long_video(data := h264("matroska", ":repeat-headers=1"))
    np.testing.assert_array_equal(between(long, 1.29, 1.39), sequential_decode(data)[39:42])
    assert long.table is None  # the file was not read through


@pytest.mark.parametrize("source", [bytes, as_long_video])
def test_a_second_decode_from_the_start_forgets_later_headers(source):
    data = remux(video("b-frames"), "mp4", lambda _: lose_order(changed_midway()))
    np.testing.assert_array_equal(between(source(data), 0, 0.09)[0], sequential_decode(data)[0])


def changed_without_cabac():
    def piece(params, later):
        return packets_with(":cabac=0" + params, 50 * later, crf=20 + 9 * later)

    packets = piece("", 0) + piece(":repeat-headers=1", 1)[:12] + piece("", 1)[12:]
    return remux(h264(params=":cabac=0", crf=20), "mp4", lambda _: packets)


def in_mp4(packets):
    return remux(video("b-frames"), "mp4", lambda _: packets)


SPLICED = {
    "other colours": lambda: in_mp4(changed_midway()),
    "another quality": lambda: in_mp4(changed_midway("", crf=29)),
    "other tools": lambda: in_mp4(changed_midway(":cabac=0")),
    "without CABAC": changed_without_cabac,
    "headers in the first frame": lambda: in_mp4(
        packets_with(":repeat-headers=1")[:12] + changed_midway()[12:]
    ),
    "headers in each later keyframe": lambda: in_mp4(
        packets_with() + packets_with(TINTED + ":repeat-headers=1", 50)
    ),
}


@pytest.mark.parametrize("kind", SPLICED)
def test_a_spliced_mp4s_headers_apply_without_a_decode_from_the_start(kind, decoded):
    assert_late_frames_are_right(as_long_video, SPLICED[kind]())
    assert len(decoded) < 50


@pytest.mark.parametrize("colours", [TINTED, ":colormatrix=bt709", ":fullrange=on"])
def test_new_colours_apply_a_hundred_keyframes_on_though_an_mp4_declares_no_change(colours):
    later = h264(params=colours)
    packets = changed_midway(colours)
    for after in range(100, 1100, 50):
        with av.open(io.BytesIO(later)) as source:
            packets += shifted(list(source.demux())[:-1], after)
    data = in_mp4(packets)
    assert b"avc1" in data[data.rindex(b"stsd") :]  # "the header has all the settings"
    expected = sequential_decode(data)
    assert (expected[1090] != expected[40]).any()
    clip = between(as_long_video(data), None, None, [9, 1090])
    np.testing.assert_array_equal(clip, expected[[9, 1090]])


@pytest.mark.parametrize("kind", ["b-frames", "fragments", "variable rate", "late start", "vp8"])
def test_a_read_that_fails_is_never_taken_for_the_end(kind):
    expected = sequential_decode(video(kind))[[-1]]
    for reads in itertools.count(0, 3):
        long = LongVideo(Parts(video(kind), fails_after=reads))
        with contextlib.suppress(ConnectionError):
            np.testing.assert_array_equal(between(long, None, None, lambda n: [n - 1]), expected)
            break
        assert long.table is None or long.table.likely_count == 50
    assert reads > 3


@pytest.mark.parametrize("kind", STATING_A_LENGTH)
def test_a_cut_file_that_is_read_in_parts_raises(kind):
    data = STATING_A_LENGTH[kind]()
    with pytest.raises(ValueError, match="truncated"):
        between(LongVideo(Parts(data[: max(packet_spans(data)[1:], key=len)[9]])), None, None, [0])
