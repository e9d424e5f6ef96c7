import functools
import http.server
import io
import pickle
import threading

import numpy as np
import pytest
from PIL import Image

from asyncloader import CsvVideoDataset, DataLoader, pad_collate
from asyncloader import transforms as T
from tests.support.server import Server, hold, status
from tests.support.standard_files import write_files
from tests.support.videos import encode, moving_picture, sequential_decode

LONG, SHORT = encode(moving_picture(30), g=10), encode(moving_picture(3, seed=1))
CLIPS = [sequential_decode(LONG), sequential_decode(SHORT)]


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


FILES = {
    "videos.csv": b"path,label\nlong.mp4,run\nshort.mp4,jump\n",
    "folders.csv": b"path,length,label\nlong clip,30,run\nshort.v2/,3,jump\n",
    "long.mp4": LONG,
    "short.mp4": SHORT,
    "long clip/._frame 1.png": b"what macOS leaves behind",
    "long clip/notes.txt": b"no frame",
    "long clip/flow/frame 1.png": png(CLIPS[1][0]),
} | {
    f"{folder}/frame {number}.png": png(frame)
    for folder, clip in zip(["long clip", "short.v2"], CLIPS, strict=True)
    for number, frame in enumerate(clip, 1)
}
NUMBERED = {"frame_name": "frame {}.png", "frame_count_column": "length"}


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path, FILES)
    return tmp_path


@pytest.fixture
def server(folder):
    with Server(folder) as server:
        yield server


@pytest.fixture
def listing_server(folder):
    """The URL of the standard library's file server, which has a page for each folder."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    class Roomy(http.server.ThreadingHTTPServer):
        request_queue_size = 64

    with Roomy(("127.0.0.1", 0), functools.partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(
    params=["videos", "folders", "numbered", "remote videos", "remote numbered", "listed folders"]
)
def make(request, folder):
    """The same two clips, stored in each of the ways that there are."""
    kind, base = request.param, folder
    if kind.startswith("remote"):
        base = request.getfixturevalue("server").url
    elif kind.startswith("listed"):
        base = request.getfixturevalue("listing_server")
    index = f"{base}/{'videos' if 'videos' in kind else 'folders'}.csv"
    return functools.partial(CsvVideoDataset, index, **NUMBERED if "numbered" in kind else {})


@pytest.mark.parametrize(
    ("options", "long", "short"),
    [
        ({}, range(30), range(3)),
        ({"num_frames": 5}, [0, 7, 14, 21, 29], [0, 0, 1, 1, 2]),
        ({"num_frames": 1}, [0], [0]),
        ({"stride": 12}, [0, 12, 24], [0]),
        ({"num_frames": 3, "stride": 20}, [0, 20, 29], [0, 2, 2]),
    ],
)
async def test_which_frames_make_the_clip(make, options, long, short):
    dataset = pickle.loads(pickle.dumps(make(**options)))
    assert dataset.classes == ["jump", "run"]
    for row, numbers in enumerate([long, short]):
        clip, label = await dataset[row]
        np.testing.assert_array_equal(clip, CLIPS[row][list(numbers)], strict=True)
        assert label == 1 - row


def test_a_window_can_start_anywhere(folder):
    dataset = CsvVideoDataset(folder / "videos.csv", num_frames=4, stride=8)
    ((clips, _),) = DataLoader(dataset, 100, sampler=[0] * 100, seed=0)
    windows = [CLIPS[0][start::8][:4].tobytes() for start in range(6)]
    assert {windows.index(clip.tobytes()) for clip in clips} == set(range(6))


def test_a_seed_gives_the_same_draws_however_the_clips_are_stored(make, folder):
    steps = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ToTensor()])
    options = {"transform": steps, "num_frames": 3, "stride": 2}
    (clips, _), (expected, _) = (
        next(iter(DataLoader(dataset, 8, sampler=[0, 0, 0, 1] * 2, seed=5)))
        for dataset in (make(**options), CsvVideoDataset(folder / "videos.csv", **options))
    )
    assert clips.shape == (8, 3, 3, 16, 16)
    np.testing.assert_array_equal(clips, expected)


def test_clips_of_different_lengths_are_padded(make):
    (((clips, lengths), labels),) = DataLoader(make(), 2, collate_fn=pad_collate)
    assert (clips.shape, lengths.tolist(), labels.tolist()) == ((2, 30, 48, 64, 3), [30, 3], [1, 0])
    np.testing.assert_array_equal(clips[1, :3], CLIPS[1])


async def test_a_leading_resize_is_done_while_decoding(make):
    limit = CLIPS[0].nbytes * 3 // 4
    with pytest.raises(ValueError, match=f"max_clip_bytes={limit:,}"):
        await make(max_clip_bytes=limit)[0]
    steps = T.Compose([T.Resize(36), T.CenterCrop(30)])
    clip, _ = await make(transform=steps, max_clip_bytes=limit)[0]
    assert clip.shape == (30, 30, 30, 3)
    assert np.abs(clip - steps(CLIPS[0]).astype(int)).mean() < 8  # the colours here change sharply


@pytest.mark.parametrize("resize", [T.Resize(20), T.Resize(40, max_size=45), T.Resize((9, 70))])
async def test_a_rotated_video_is_resized_upright(resize, folder):
    turned = encode(CLIPS[1], prepare=lambda stream: stream.set_display_rotation(90))
    (folder / "short.mp4").write_bytes(turned)
    clip, _ = await CsvVideoDataset(folder / "videos.csv", transform=resize)[1]
    assert clip.shape == resize(np.rot90(CLIPS[1], axes=(1, 2))).shape


async def test_transforms_may_be_async(folder):
    async def last(clip):
        return clip[-1]

    dataset = await CsvVideoDataset.open(folder / "videos.csv", None, last, str)
    frames, labels = await anext(aiter(DataLoader(dataset, 2)))
    np.testing.assert_array_equal(frames, [clip[-1] for clip in CLIPS])
    assert labels == ["1", "0"]


async def test_only_the_chosen_frame_files_are_read_and_all_at_once(folder, server):
    all_asked = threading.Event()

    def wait_for_the_others(request):
        if len(server.requests) == 6:
            all_asked.set()
        return hold(all_asked)

    server.fault = wait_for_the_others
    await CsvVideoDataset(folder / "folders.csv", server.url, num_frames=6, **NUMBERED)[0]
    assert len({request.name for request in server.requests}) == server.most_in_flight == 6


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (None, FileNotFoundError, "frame( |%20)2.png"),
        (b"not an image", ValueError, "in the frame .*frame( |%20)2.png"),
        (png(CLIPS[1][0, :9]), ValueError, r"2.png has shape \(9, 64, 3\).*Resize"),
    ],
    ids=["missing", "damaged", "other size"],
)
def test_a_bad_frame_is_named_with_its_row(content, error, message, remote, folder, server):
    (folder / "short.v2/frame 2.png").unlink()
    write_files(folder, {"short.v2/frame 2.png": content} if content else {})
    dataset = CsvVideoDataset(folder / "folders.csv", server.url if remote else None, **NUMBERED)
    with pytest.raises(error, match=message) as caught:
        list(DataLoader(dataset))
    assert "folders.csv, line 3" in "".join(caught.value.__notes__)


def test_a_bad_video_fails_alone(folder):
    (folder / "long.mp4").write_bytes(LONG[:1000])
    loader = DataLoader(CsvVideoDataset(folder / "videos.csv"), 2, on_error="skip")
    assert [labels.tolist() for _, labels in loader] == [[0]]
    ((index, error),) = loader.failures
    assert index == 0
    assert "videos.csv, line 2" in "".join(error.__notes__)


@pytest.mark.parametrize(("index", "options"), [("videos.csv", {}), ("folders.csv", NUMBERED)])
def test_a_cache_spares_the_second_epoch_the_network(index, options, folder, server):
    dataset = CsvVideoDataset(
        folder / index, server.url, num_frames=3, cache=folder / "cache", **options
    )
    ((first, _),) = DataLoader(dataset, 2)
    server.requests.clear()
    ((second, _),) = DataLoader(dataset, 2)
    np.testing.assert_array_equal(first, second)
    assert not server.requests


@pytest.mark.parametrize("index", ["videos.csv", "folders.csv"])
async def test_a_slow_disk_gives_the_same_clips(index, folder, monkeypatch):
    dataset = CsvVideoDataset(folder / index)
    monkeypatch.setattr(dataset.reader, "must_await", lambda uris: True)
    np.testing.assert_array_equal((await dataset[0])[0], CLIPS[0])


def test_worker_processes_give_the_same_clips(folder):
    dataset = CsvVideoDataset(folder / "videos.csv", num_frames=2, stride=2)
    (here, _), (there, _) = (
        next(iter(DataLoader(dataset, 2, seed=0, num_workers=count))) for count in (0, 1)
    )
    np.testing.assert_array_equal(here, there)


async def test_a_folder_without_frames(folder):
    (folder / "empty.csv").write_text("path,label\nnothing,0\n")
    (folder / "nothing").mkdir()
    with pytest.raises(ValueError, match="no frame images"):
        await CsvVideoDataset(folder / "empty.csv")[0]


async def test_a_page_that_lists_no_frames_points_to_frame_name(folder, server):
    server.script("long clip", status(200, body=b"<html><a href='/login'>Log in</a></html>"))
    with pytest.raises(ValueError, match="frame_name="):
        await CsvVideoDataset(folder / "folders.csv", server.url)[0]


async def test_frames_may_be_numbered_from_another_start(folder):
    (folder / "part.csv").write_text("path,length,label\nlong clip,4,0\n")
    clip, _ = await CsvVideoDataset(folder / "part.csv", first_frame=11, **NUMBERED)[0]
    np.testing.assert_array_equal(clip, CLIPS[0][10:14])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_frames": 0}, "num_frames must be"),
        ({"stride": 1.5}, "stride must be"),
        ({"frame_name": "{}.png"}, "together"),
        (NUMBERED | {"frame_name": "%05d.png"}, "frame_name must be like"),
        (NUMBERED | {"frame_count_column": "label"}, "whole numbers"),
    ],
)
def test_bad_arguments(options, message, folder):
    with pytest.raises(ValueError, match=message):
        CsvVideoDataset(folder / "folders.csv", **options)


@pytest.mark.full
async def test_videos_and_folders_in_a_bucket(tmp_path):
    from tests.support.buckets import seaweedfs

    with seaweedfs(tmp_path) as store:
        store.put(FILES | {"gone.csv": b"path,label\ngone.mp4,0\n"})
        for index in ("videos.csv", "folders.csv"):
            dataset = CsvVideoDataset(f"{store.uri}/{index}", storage_options=store.options)
            for row, expected in enumerate(CLIPS):
                np.testing.assert_array_equal((await dataset[row])[0], expected)
        with pytest.raises(FileNotFoundError):
            await CsvVideoDataset(f"{store.uri}/gone.csv", storage_options=store.options)[0]


@pytest.mark.full
def test_torchvision_transforms_get_the_clip_as_a_tensor(folder):
    import torch
    from torchvision.transforms import v2

    steps = v2.Compose([v2.CenterCrop(20), v2.ToDtype(torch.float32, scale=True)])
    dataset = CsvVideoDataset(folder / "videos.csv", transform=steps)
    clips, _ = next(iter(DataLoader(dataset)))
    torch.testing.assert_close(clips[0], steps(torch.tensor(CLIPS[0]).permute(0, 3, 1, 2)))
    dataset.transform = resize = v2.Resize(36)
    clips, _ = next(iter(DataLoader(dataset)))
    assert (clips[0].float() - resize(torch.tensor(CLIPS[0]).permute(0, 3, 1, 2))).abs().mean() < 1
