import os
import shutil

import numpy as np
import pytest

from asyncloader import CsvImageDataset, DataLoader
from asyncloader import transforms as T
from asyncloader.datasets.recipe import SMALLEST_CACHED_IMAGE
from asyncloader.datasets.tables import old_pixels, pixel_cache
from asyncloader.storage.cache import Store
from asyncloader.transforms.pipeline import ImagePipeline
from tests.support.images import encoded, picture, xmp_turning
from tests.support.server import Server

COUNT = 40
FILES = [
    encoded(picture(96, 128, seed)).ljust(SMALLEST_CACHED_IMAGE, b"\0") for seed in range(COUNT)
]
PIXEL_BYTES = 96 * 128 * 4
AUGMENT = T.Compose([T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.ToTensor()])


@pytest.fixture
def index(tmp_path):
    for number, data in enumerate(FILES):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    (tmp_path / "index.csv").write_text("".join(f"{n}.jpg,{n}\n" for n in range(COUNT)))
    return tmp_path / "index.csv"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def decodes(monkeypatch):
    """One item for each image that was decoded to be kept."""
    calls, decode = [], ImagePipeline.decode
    monkeypatch.setattr(ImagePipeline, "decode", lambda *args: calls.append(1) or decode(*args))
    return calls


def epoch(dataset, seed=0, **options):
    """An epoch's pixels, and how many samples the cache gave."""
    loader = DataLoader(dataset, 8, shuffle=True, seed=seed, **options)
    return np.concatenate([images for images, _ in loader]).tobytes(), loader.stats().cache_hits


def darken(image):
    image //= 2
    return image


def test_batches_are_the_same_with_and_without(index, cache):
    settings = [
        {},
        {"mode": "L"},
        {"transform": darken},
        {"transform": AUGMENT},
        {"transform": T.Resize(12)},
        {"transform": T.Compose([T.Resize((96, 128)), darken])},
    ]
    for options in settings:
        expected, _ = epoch(CsvImageDataset(index, **options))
        dataset = CsvImageDataset(index, cache=cache, **options)
        assert epoch(dataset)[0] == expected
        assert epoch(dataset) == (expected, COUNT)
        assert epoch(CsvImageDataset(index, cache=cache, **options)) == (expected, COUNT)


def test_large_pixels_are_kept_too(index, cache):
    for number in range(COUNT):
        (index.parent / f"{number}.jpg").write_bytes(encoded(picture(200, 240, number)))
    expected, _ = epoch(CsvImageDataset(index, None, AUGMENT))
    dataset = CsvImageDataset(index, None, AUGMENT, cache=cache)
    assert [epoch(dataset), epoch(dataset)] == [(expected, 0), (expected, COUNT)]


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("small", [COUNT // 2, COUNT])
def test_the_pixels_of_small_files_are_not_kept(index, cache, decodes, small, remote):
    for number in range(small):
        (index.parent / f"{number}.jpg").write_bytes(encoded(picture(16, 16, number)))
    expected, _ = epoch(CsvImageDataset(index, None, AUGMENT))
    with Server(index.parent) as server:
        dataset = CsvImageDataset(index, server.url if remote else None, AUGMENT, cache=cache)
        assert epoch(dataset) == (expected, 0)
        assert epoch(dataset) == (expected, COUNT if remote else COUNT - small)
    assert len(decodes) == COUNT - small
    assert any(cache.glob("*/*.segment")) == (remote or small < COUNT)


def test_worker_processes_share_it(index, cache):
    dataset = CsvImageDataset(index, None, AUGMENT, cache=cache)
    expected, _ = epoch(dataset, num_workers=2)
    assert epoch(dataset) == (expected, COUNT)


def test_a_changed_local_file_is_read_again(index, cache):
    dataset = CsvImageDataset(index, cache=cache)
    epoch(dataset), epoch(dataset)
    (index.parent / "3.jpg").write_bytes(FILES[4])
    assert epoch(dataset) == (epoch(CsvImageDataset(index))[0], COUNT - 1)
    assert epoch(dataset)[1] == COUNT
    (index.parent / "3.jpg").unlink()
    with pytest.raises(FileNotFoundError):
        epoch(dataset)


@pytest.mark.parametrize("etags", [True, False])
def test_remote_files_are_revalidated_once_a_run(index, cache, decodes, etags):
    with Server(index.parent, etags=etags) as server:
        epoch(CsvImageDataset(index, server.url, cache=cache))
        (index.parent / "3.jpg").write_bytes(FILES[4])
        expected, _ = epoch(CsvImageDataset(index))
        server.requests.clear()
        dataset = CsvImageDataset(index, server.url, cache=cache)
        assert epoch(dataset)[0] == expected
        assert epoch(dataset) == (expected, COUNT)
        assert len(server.requests) == COUNT
        assert sum(request.status == 304 for request in server.requests) == etags * (COUNT - 1)
    assert len(decodes) == COUNT + 1


def test_immutable_files_need_no_server_and_no_secret_is_kept(index, cache):
    with Server(index.parent) as server:
        base = f"{server.url}/?v=hush&AWSAccessKeyId=hush&Expires=1&Signature=hush"
        options = {"cache": cache, "immutable": True, "headers": {"X-Token": "hush"}}
        expected, _ = epoch(CsvImageDataset(index, base, **options))
    renewed = CsvImageDataset(index, base + "2", retries=0, **options)
    assert epoch(renewed) == (expected, COUNT)
    assert not any(b"hush" in path.read_bytes() for path in cache.glob("*/*"))


def test_the_hit_rate_is_the_fraction_that_fits(index, cache):
    limit = PIXEL_BYTES * COUNT // 2
    for run in range(2):
        dataset = CsvImageDataset(index, None, AUGMENT, cache=cache, cache_size=limit)
        hits = [epoch(dataset, seed=run * 3 + n)[1] for n in range(3)]
        assert hits[1 - run :] == [COUNT // 2 - 1] * (2 + run)
    assert sum(path.stat().st_size for path in cache.glob("*/*.segment")) <= limit


def test_pixels_do_not_crowd_out_remote_bytes(index, cache):
    with Server(index.parent) as server:
        limit = sum(map(len, FILES)) * 2
        dataset = CsvImageDataset(index, server.url, cache=cache, cache_size=limit)
        expected, _ = epoch(dataset)
        assert epoch(dataset) == (expected, COUNT)
        assert len(server.requests) == COUNT


@pytest.mark.parametrize("remote", [False, True])
def test_pixels_that_cannot_be_kept_are_not_decoded_whole(
    index, cache, decodes, monkeypatch, remote
):
    monkeypatch.setattr(pixel_cache, "_ENOUGH_TO_TELL", 4)
    expected, _ = epoch(CsvImageDataset(index, None, AUGMENT))
    with Server(index.parent) as server:
        base, limit = server.url if remote else None, sum(map(len, FILES)) * 2
        dataset = CsvImageDataset(index, base, AUGMENT, cache=cache, cache_size=limit)
        assert epoch(dataset, concurrency=2)[0] == expected
    assert len(decodes) < COUNT // 2


def garble(cache):
    for path in cache.glob("*/*.segment"):
        with path.open("r+b") as file:
            file.seek(64)
            file.write(bytes(path.stat().st_size - 64))
        os.utime(path, (0, 0))  # a coarse clock may not have moved yet


def truncate(cache):
    for path in cache.glob("*/*.segment"):
        os.truncate(path, 100)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("damage", [garble, truncate, shutil.rmtree])
def test_damage_costs_only_a_read(index, cache, damage, remote):
    with Server(index.parent) as server:
        base = server.url if remote else None
        dataset = CsvImageDataset(index, base, cache=cache)
        expected, _ = epoch(dataset)
        epoch(dataset)
        damage(cache)
        assert epoch(dataset)[0] == expected
        dataset = CsvImageDataset(index, base, cache=cache)
        assert epoch(dataset)[0] == expected
        assert epoch(dataset) == (expected, COUNT)


def test_a_link_that_moves_to_a_twin_file_is_read_again(tmp_path, cache):
    for seed in range(2):
        (tmp_path / f"{seed}.bmp").write_bytes(encoded(picture(48, 48, seed), "BMP"))
    for seed in range(2):
        os.utime(tmp_path / f"{seed}.bmp", (0, 0))
    (tmp_path / "index.csv").write_text("link.bmp,0\n")
    for seed in range(2):
        (tmp_path / "link.bmp").unlink(missing_ok=True)
        (tmp_path / "link.bmp").symlink_to(f"{seed}.bmp")
        pixels, _ = epoch(CsvImageDataset(tmp_path / "index.csv", cache=cache))
        assert pixels == picture(48, 48, seed).tobytes()


@pytest.mark.parametrize("remote", [False, True])
def test_a_batch_is_kept_whole_beside_a_missing_file(index, cache, decodes, remote):
    (index.parent / "3.jpg").unlink()
    with Server(index.parent) as server:
        for _ in range(2):
            dataset = CsvImageDataset(index, server.url if remote else None, darken, cache=cache)
            pixels, _ = epoch(dataset, on_error="skip")
            assert pixels == epoch(CsvImageDataset(index, None, darken), on_error="skip")[0]
    assert len(decodes) == COUNT - 1


def as_version_0_1_0(patch):
    """Keep pixels with the note of 0.1.0, which turned images by EXIF alone."""
    decode, put = ImagePipeline.decode, Store.put
    patch.setattr(ImagePipeline, "decode", lambda self, data: decode(self, data.replace(*NO_XMP)))
    patch.setattr(
        Store,
        "put",
        lambda self, blobs: put(self, [blob._replace(note=blob.note[:3]) for blob in blobs]),
    )


NO_XMP = b"tiff:Orientation", b"tiff:Description"


@pytest.mark.parametrize("remote", [False, True])
def test_pixels_from_0_1_0_are_served_only_if_they_are_right(
    index, cache, decodes, monkeypatch, remote
):
    pixels = picture(96, 128)
    files = [
        encoded(pixels, quality=95, xmp=xmp_turning(3)),
        encoded(pixels, "WEBP", lossless=True, xmp=xmp_turning(3)),
        encoded(pixels, "TIFF"),
        encoded(pixels, quality=95, orientation=3),
        encoded(pixels, "PNG"),
        *FILES[5:],
    ]
    for number, data in enumerate(files):
        (index.parent / f"{number}.jpg").write_bytes(data)
    with Server(index.parent) as server:
        base = server.url if remote else None
        expected, _ = epoch(CsvImageDataset(index, base))
        with monkeypatch.context() as patch:
            as_version_0_1_0(patch)
            assert epoch(CsvImageDataset(index, base, cache=cache))[0] != expected
        decodes.clear()
        hits = COUNT if remote else COUNT - 3
        assert epoch(CsvImageDataset(index, base, cache=cache)) == (expected, hits)
        monkeypatch.delattr(old_pixels, "_orientation_if_unchanged")  # its answers are kept
        assert epoch(CsvImageDataset(index, base, cache=cache)) == (expected, COUNT)
    assert len(decodes) == 3
