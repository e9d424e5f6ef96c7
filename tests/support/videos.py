"""Small real video files, and the plain sequential decode to hold results against."""

import functools
import io
from fractions import Fraction

import av
import numpy as np

# A frame's own `reformat` would leave threads behind, which hang the tests that fork.
from av.video.reformatter import VideoReformatter


def moving_picture(count, height=48, width=64, seed=0):
    """Frames that all differ, but move smoothly enough for encoders to use B-frames."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 8 + 1, width + count, 3))
    scene = coarse.repeat(8, axis=0).repeat(8, axis=1).astype(np.uint8)
    return np.stack([scene[:height, i : i + width] for i in range(count)])


def encode(
    frames, container="mp4", codec="libx264", *, times=None, muxer=None, prepare=None, **options
):
    """`frames` as a video file. `times` are their timestamps, in thirtieths of a second."""
    file = io.BytesIO()
    with av.open(file, "w", format=container, container_options=muxer) as output:
        pix_fmt = options.pop("pix_fmt", "yuv420p")
        stream = output.add_stream(codec, 30, {name: str(v) for name, v in options.items()})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pix_fmt
        stream.codec_context.thread_count = 1
        if prepare:
            prepare(stream)
        for pixels, time in zip(frames, times or range(len(frames)), strict=True):
            frame = VideoReformatter().reformat(
                av.VideoFrame.from_ndarray(pixels, "rgb24"),
                format=pix_fmt,
                dst_color_range=stream.codec_context.color_range,
            )
            frame.pts, frame.time_base = time, Fraction(1, 30)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def remux(data, container, edit, muxer=None):
    """The file with its packets passed through `edit`, as cutting without re-encoding does."""
    file = io.BytesIO()
    with (
        av.open(io.BytesIO(data)) as source,
        av.open(file, "w", container, container_options=muxer) as output,
    ):
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in edit([packet for packet in source.demux(video=0) if packet.size]):
            packet.stream = stream
            output.mux(packet)
    return file.getvalue()


@functools.cache
def sequential_decode(data):
    with av.open(io.BytesIO(data)) as container:
        to_rgb = functools.partial(VideoReformatter().reformat, format="rgb24")
        return np.stack([to_rgb(frame).to_ndarray() for frame in container.decode(video=0)])
