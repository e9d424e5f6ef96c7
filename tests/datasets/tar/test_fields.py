import gzip
import io
import pickle
from functools import partial

import numpy as np
import pytest

from asyncloader import transforms as T
from asyncloader.datasets.tar import TarDataset
from asyncloader.media.images.decode import decode_image
from tests.support.images import all_that_is_said, encoded, mean_error, picture
from tests.support.shards import collect, tar_bytes

PIXELS = picture(20, 30)
PNG = encoded(PIXELS, "PNG")


@pytest.fixture
def load(tmp_path):
    async def load(files, *args, **options):
        path = tmp_path / "shard.tar"
        path.write_bytes(tar_bytes((f"one.{name}", content) for name, content in files.items()))
        (sample,) = await collect(TarDataset(path, *args, **options))
        return sample

    return load


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


async def test_the_default_is_an_image_and_its_label(load):
    image, label = await load({"png": PNG, "cls": b"7\n", "json": b"not read"})
    np.testing.assert_array_equal(image, PIXELS, strict=True)
    assert label == 7


async def awaited(value):
    return value + 1


@pytest.mark.parametrize("first", [lambda value: value + 1, awaited])
@pytest.mark.parametrize("second", [lambda value: value + 1, awaited])
async def test_transforms_may_be_plain_or_async(load, first, second):
    image, label = await load({"png": PNG, "cls": b"7"}, first, second)
    assert (image == PIXELS + 1).all()
    assert label == 8


async def test_fields_are_chosen_and_decoded_by_extension(load):
    files = {
        "txt": "\ufeffcafé".encode(),
        "meta.json.gz": gzip.compress(b'{"a": [1]}'),
        "mp4": b"raw",
        "pyd": pickle.dumps(print),
    }
    fields = ["html;TXT", ".meta.json.gz", "mp4", "pyd", "__key__", "__url__"]
    *values, url = await load(files, str.upper, fields=fields)
    assert values == ["CAFÉ", {"a": [1]}, b"raw", files["pyd"], "one"]
    assert url.endswith("shard.tar")


async def test_a_single_field_is_bare_and_decoders_override(load):
    decoders = {"seg.png": partial(decode_image, mode="L")}
    mask = await load({"seg.png": PNG}, T.CenterCrop(4), fields="seg.png", decoders=decoders)
    assert mask.shape[:2] == (4, 4)
    assert mask.size == 16


@pytest.mark.parametrize("stored", [b"dog\n", b"1"])
async def test_classes_turn_names_into_numbers(load, stored):
    assert await load({"cls": stored}, fields="cls", classes=["cat", "dog"]) == 1


OBJECTS = np.array([{}])


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("cls", b"dog", {}, "pass classes="),
        ("cls", b"cow", {"classes": ["cat"]}, "not among the 1 classes"),
        ("jpg", PNG, {"fields": "png"}, r"no file for the field 'png', only \['jpg'\]"),
        ("npy", saved(np.save, OBJECTS), {}, "allow_pickle"),
        ("npz", saved(np.savez, a=OBJECTS), {}, "allow_pickle"),
        ("npz", saved(np.savez_compressed, a=np.zeros(9999)), {}, "max_sample_bytes is 5,000"),
        ("txt.gz", gzip.compress(bytes(9999)), {}, "max_sample_bytes is 5,000"),
        ("txt.gz", gzip.compress(b"text")[:-1], {}, "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_fields_are_named_and_nothing_is_unpickled(load, name, content, options, message):
    with pytest.raises(ValueError, match=message):
        await load({name: content}, **{"fields": name, "max_sample_bytes": 5000, **options})


@pytest.mark.parametrize("start", [b"", b"\xff", b"\x93NUMPY\1\0\x10\0", b"PK\3\4", b"P6 "])
@pytest.mark.parametrize("name", ["cls", "id", "json", "npy", "npz", "jpg", "json.gz"])
async def test_errors_quote_nothing_from_a_file(load, name, start):
    with pytest.raises(ValueError, match=r"bytes|classes|damaged") as caught:
        await load({name: start + b"SECRET" * 20}, fields=name, classes=["cat"])
    assert "SEC" not in all_that_is_said(caught.value)


@pytest.mark.parametrize(
    ("name", "format"), [("avif", "AVIF"), ("jp2", "JPEG2000"), ("tga", "TGA")]
)
async def test_every_image_format_is_an_image(load, name, format):
    image, _ = await load({name: encoded(PIXELS, format), "cls": b"0"})
    assert mean_error(image, PIXELS) < 10


@pytest.mark.full
@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tar.bz2", "tar.xz"])
async def test_it_reads_what_the_webdataset_package_writes(tmp_path, suffix):
    import webdataset

    exact = {"cls": 3, "txt": "猫", "json": {"a": 1.5}, "meta.json.gz": [1], "bin": b"\0"}
    arrays = {"png": PIXELS, "ppm": PIXELS, "tiff": PIXELS, "npy": np.eye(2, dtype="f2")}
    keys = [f"{'deep/' * 30}é{number}" for number in range(5)]
    with webdataset.ShardWriter(f"{tmp_path}/%02d.{suffix}", maxcount=2, verbose=0) as writer:
        for key in keys:
            writer.write({"__key__": key, "jpg": PIXELS, "npz": {"a": PIXELS}, **exact, **arrays})
    fields = ["__key__", "jpg", "npz", *exact, *arrays]
    samples = await collect(TarDataset(f"{tmp_path}/{{00..02}}.{suffix}", fields=fields))
    assert sorted(sample[0] for sample in samples) == keys
    for sample in (dict(zip(fields, sample, strict=True)) for sample in samples):
        assert {name: sample[name] for name in exact} == exact
        assert mean_error(sample["jpg"], PIXELS) < 10
        assert (sample["npz"]["a"] == PIXELS).all()
        for name, array in arrays.items():
            np.testing.assert_array_equal(sample[name], array, strict=True)
