"""Small JPEGs, which go through their first steps many at a time."""

import numpy as np
import pytest

from asyncloader import DataLoader, TarDataset, decode_image
from asyncloader import fields as F
from asyncloader.media.images import small_jpegs
from tests.support.images import encoded, picture
from tests.support.shards import tar_bytes

JPEGS = [encoded(picture(16, 16, seed)) for seed in range(7)]
COUNT, CUT, UNLABELLED = 640, 300, 500


@pytest.mark.parametrize("fields", [("jpg", "cls"), (F.Image("jpg"), F.Label("cls"))], ids=str)
def test_each_keeps_its_pixels_and_label_and_a_bad_one_fails_alone(tmp_path, monkeypatch, fields):
    small_jpegs.stacking.load()
    decode, together = small_jpegs.SmallJpegs.decode, []

    def spy(self, files):
        together.append(len(files))
        return decode(self, files)

    monkeypatch.setattr(small_jpegs.SmallJpegs, "decode", spy)
    files = {}
    for n in range(COUNT):
        files |= {f"{n}.jpg": JPEGS[n % 7], f"{n}.cls": b"%d" % n}
    files[f"{CUT}.jpg"] = JPEGS[0][:300]
    del files[f"{UNLABELLED}.cls"]
    (tmp_path / "a.tar").write_bytes(tar_bytes(files.items()))
    dataset = TarDataset(tmp_path / "a.tar", fields=fields, shuffle=False)
    loader = DataLoader(dataset, 64, on_error="skip", output="numpy")
    images, labels = map(np.concatenate, zip(*loader, strict=True))
    assert labels.tolist() == [n for n in range(COUNT) if n not in (CUT, UNLABELLED)]
    np.testing.assert_array_equal(images, np.stack(list(map(decode_image, JPEGS)))[labels % 7])
    assert len(loader.failures) == 2
    assert together
