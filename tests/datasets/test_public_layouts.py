"""Small files of our own, laid out as well-known sets are. `open_set` is the user's code."""

import csv
import functools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from asyncloader import CsvImageDataset, DataLoader, TableDataset, concat_collate
from asyncloader import fields as F
from asyncloader import transforms as T
from tests.support.images import encoded, picture
from tests.support.loading import plain
from tests.support.server import Server, status
from tests.support.standard_files import write_files
from tests.support.videos import encode, moving_picture, sequential_decode

PIXELS = np.stack([picture(12, 16, seed) for seed in range(3)])
FILES = [encoded(pixels, "PNG") for pixels in PIXELS]  # lossless, whatever their names say


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lay_out(images, texts):
    files = dict(zip(images, FILES, strict=False))
    write_files(Path(), files | {name: text.encode() for name, text in texts.items()})


def loaded(dataset, **options):
    (batch,) = DataLoader(dataset, len(dataset), **options)
    return plain(batch)


def test_dog_breeds():
    ids = ["000bec180eb18c76", "0021e92", "001513"]
    rows = "".join(map("{},{}\n".format, ids, ["pug", "dingo", "pug"]))
    lay_out([f"train/{name}.jpg" for name in ids], {"labels.csv": "id,breed\n" + rows})

    def open_set():
        return TableDataset("labels.csv", (F.Image("train/{id}.jpg"), F.Label("breed")))

    assert loaded(open_set()) == (PIXELS.tolist(), [1, 0, 1])
    with pytest.raises(ValueError, match=r'path_column="\{id\}.jpg" or fields.Image'):
        CsvImageDataset("labels.csv", "train", label_column="breed", path_column="id")


def test_planet():
    rows = "image_name,tags\ntrain_0,haze primary\ntrain_1,clear primary water\ntrain_2,clear\n"
    lay_out([f"train-jpg/train_{n}.jpg" for n in range(3)], {"train_v2.csv": rows})

    def open_set():
        return TableDataset("train_v2.csv", (F.Image("train-jpg/{image_name}.jpg"), F.Tags("tags")))

    assert open_set().classes == ["clear", "haze", "primary", "water"]
    assert loaded(open_set()) == (PIXELS.tolist(), [[0, 1, 1, 0], [1, 0, 1, 1], [1, 0, 0, 0]])


def test_chexpert():
    paths = [f"CheXpert-v1.0-small/train/patient0000{n}/study1/view1_frontal.jpg" for n in range(3)]
    cells = ["Female,68,Frontal,1.0,,", "Male,87,Frontal,,-1.0,0.0", "Male,83,Lateral,,1.0,-1.0"]
    rows = "Path,Sex,Age,Frontal/Lateral,No Finding,Edema,Pleural Effusion\n"
    rows += "".join(map("{},{}\n".format, paths, cells))
    lay_out(paths, {"CheXpert-v1.0-small/train.csv": rows})

    def open_set():
        findings = F.Numbers(["No Finding", "Edema", "Pleural Effusion"], fill=0)
        scans = TableDataset("CheXpert-v1.0-small/train.csv", (F.Image("Path"), findings), root=".")
        return scans.where(scans.column("Frontal/Lateral") == "Frontal")

    assert loaded(open_set()) == (PIXELS[:2].tolist(), [[1, 0, 0], [0, -1, 0]])


def test_pascal_voc():
    ids, masks = ["2007_000032", "2007_000039", "2008_000015"], PIXELS[..., 0] // 32
    masks[:, 0] = 255
    listing = {"ImageSets/Segmentation/train.txt": "\n".join(ids) + "\n"}
    lay_out([f"JPEGImages/{name}.jpg" for name in ids], listing)
    for name, mask in zip(ids, masks, strict=True):
        coloured = Image.fromarray(mask)
        coloured.putpalette(picture(16, 16).tobytes())
        write_files(Path(), {f"SegmentationClass/{name}.png": encoded(coloured, "PNG")})

    def open_set():
        fields = F.Image("JPEGImages/{0}.jpg"), F.Mask("SegmentationClass/{0}.png")
        flip = T.RandomHorizontalFlip(1)
        return TableDataset(
            "ImageSets/Segmentation/train.txt", fields, flip, root=".", header=False
        )

    assert loaded(open_set()) == plain((PIXELS[:, :, ::-1], masks[:, :, ::-1]))


def test_a_csv_of_boxes():
    rows = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    rows += "a.jpg,16,12,car,1,2,5,6\nb.jpg,16,12,bus,0,0,8,8\nc.jpg,16,12,,,,,\n"
    lay_out(["a.jpg", "b.jpg", "c.jpg"], {"boxes.csv": rows + "a.jpg,16,12,bus,8,4,16,12\n"})

    def open_set():
        boxes = F.Boxes(["xmin", "ymin", "xmax", "ymax"])
        fields = F.Image("filename"), boxes, F.Label("class")
        return TableDataset("boxes.csv", fields, T.Resize((6, 8)), group_by="filename")

    _, boxes, labels = loaded(open_set(), collate_fn=concat_collate)
    assert boxes == ([[0.5, 1, 2.5, 3], [4, 2, 8, 6], [0, 0, 4, 4]], [2, 1, 0])
    assert labels == ([1, 0, 0], [2, 1, 0])


def test_imagenets_validation_labels():
    ids = [f"ILSVRC2012_val_0000000{n}" for n in (3, 1, 2)]
    cells = ["n039 85 1 499 272 ", "n034 131 0 499 254 n034 1 2 3 4 ", "n039 1 2 3 4 "]
    rows = "ImageId,PredictionString\n" + "".join(map("{},{}\n".format, ids, cells))
    lay_out([f"val/{name}.JPEG" for name in ids], {"LOC_val_solution.csv": rows})

    def open_set():
        with open("LOC_val_solution.csv") as file:
            rows = [r | {"wnid": r["PredictionString"].split()[0]} for r in csv.DictReader(file)]
        return TableDataset(rows, (F.Image("val/{ImageId}.JPEG"), F.Label("wnid")))

    assert (loaded(open_set()), open_set().classes) == (
        (PIXELS.tolist(), [1, 0, 1]),
        ["n034", "n039"],
    )


def test_places365():
    paths = ["/a/airfield/00000001.jpg", "/a/airfield/00000002.jpg", "/z/zen_garden/00000001.jpg"]
    rows = "".join(map("{} {}\n".format, paths, [0, 0, 364]))
    lay_out([f"data_256{path}" for path in paths], {"places365_train_standard.txt": rows})

    def open_set():
        fields = F.Image("data_256/{0}"), F.Label(1)
        return TableDataset("places365_train_standard.txt", fields, delimiter=" ")

    assert loaded(open_set()) == (PIXELS.tolist(), [0, 0, 364])
    reopen = functools.partial(
        CsvImageDataset, "places365_train_standard.txt", "data_256", delimiter=" "
    )
    with pytest.raises(ValueError, match=r'line 1: .* path_column="./\{0\}"'):
        reopen()
    assert loaded(reopen(path_column="./{0}", label_column=1)) == loaded(open_set())


def test_cub():
    paths = ["001.Albatross/a_1.jpg", "001.Albatross/a_2.jpg", "002.Auklet/b_1.jpg"]
    texts = {
        "images.txt": "".join(f"{n} {path}\n" for n, path in enumerate(paths, 1)),
        "image_class_labels.txt": "1 1\n2 1\n3 2\n",
        "train_test_split.txt": "1 1\n2 0\n3 1\n",
    }
    lay_out([f"images/{path}" for path in paths], texts)

    def open_set():
        names = "images", "image_class_labels", "train_test_split"
        table = {name: np.loadtxt(f"{name}.txt", str)[:, 1] for name in names}
        birds = TableDataset(table, (F.Image("images"), F.Label(names[1])), root="images")
        return birds.where(birds.column("train_test_split") == "1")

    assert loaded(open_set()) == (PIXELS[[0, 2]].tolist(), [1, 2])


@pytest.mark.parametrize("remote", [False, True])
def test_kinetics(remote):
    rows = "label,youtube_id,time_start,time_end,split\n"
    rows += "air drumming,-3B32lodo2M,1,2,train\nabseiling,--07WQ2iBlw,0,1,train\n"
    video = encode(moving_picture(60, 16, 16), preset="ultrafast")
    names = ["-3B32lodo2M_000001_000002", "--07WQ2iBlw_000000_000001"]
    names += [name[:11] for name in names]
    write_files(Path(), {f"{name}.mp4": video for name in names} | {"train.csv": rows.encode()})

    def open_set(table):
        trimmed = F.Video("{youtube_id}_{time_start:06d}_{time_end:06d}.mp4", 2)
        untrimmed = F.Video("{youtube_id}.mp4", 2, start="time_start", end="time_end")
        return TableDataset(table, (trimmed, untrimmed, F.Label("label")))

    frames = sequential_decode(video)
    with Server(Path.cwd()) as server:
        found = loaded(open_set(f"{server.url}/train.csv" if remote else "train.csv"))
    assert found == plain((frames[[[0, 59]] * 2], frames[[[30, 59], [0, 29]]], np.array([1, 0])))


def test_laion():
    import pyarrow as pa
    import pyarrow.parquet

    def open_set():
        fields = {"image": F.Image("URL"), "text": F.Column("TEXT"), "id": F.Column("SAMPLE_ID")}
        return TableDataset("part-*.parquet", fields, retries=0)

    ids, texts = [2**60 + 1, 7, 8], ['A "cat", sitting\n', "gone", "Café 猫"]
    with Server({f"{n}.jpg": data for n, data in enumerate(FILES)}) as server:
        server.script("1.jpg", status(404))
        urls = [f"{server.url}/{n}.jpg?w=640" for n in range(3)]
        table = pa.table({"SAMPLE_ID": ids, "URL": urls, "TEXT": texts})
        pa.parquet.write_table(table[:2], "part-0.parquet")
        pa.parquet.write_table(table[2:], "part-1.parquet")
        found = loaded(open_set(), on_error="skip")
    assert found == {"image": PIXELS[::2].tolist(), "text": texts[::2], "id": ids[::2]}
