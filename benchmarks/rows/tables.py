"""A TableDataset of photos with masks or boxes, which follow their photo's crop and flip."""

import json
from functools import partial

import numpy as np

from benchmarks.harness import CPUS, MEAN, OURS, STD, Row, async_rate, data_folder, photos, rate

SAMPLES, BATCH, SIDE, BOXES_EACH = 20_000, 32, 320, 7
CORNERS = ["left", "top", "right", "bottom"]


def file(name):
    return data_folder("annotations") / name


def prepare():
    """Each photo gets as many boxes as one of COCO's, and a mask with an ellipse in each."""
    from PIL import Image, ImageDraw

    if file("coco.json").exists():
        return
    rng, drawn = np.random.default_rng(0), []
    for path in photos():
        size = Image.open(path).size
        corners = np.sort(rng.integers(0, np.subtract(size, 8), (BOXES_EACH, 2, 2)), axis=1)
        boxes = (corners.reshape(-1, 4) + np.array([0, 0, 8, 8])).tolist()
        mask = Image.new("L", size)
        for label, box in enumerate(boxes, 1):
            ImageDraw.Draw(mask).ellipse(box, label)
        mask.save(file(f"{path.stem}.png"))
        drawn.append((path.stem, size, boxes))
    samples = [drawn[number % len(drawn)] for number in range(SAMPLES)]
    file("masks.csv").write_text("name\n" + "".join(f"{name}\n" for name, _, _ in samples))
    lines, images, objects = [f"id,name,{','.join(CORNERS)},label\n"], [], []
    for number, (name, (width, height), boxes) in enumerate(samples):
        images.append({"id": number, "file_name": f"{name}.jpg", "width": width, "height": height})
        for label, (left, top, right, bottom) in enumerate(boxes):
            lines.append(f"{number},{name},{left},{top},{right},{bottom},{label}\n")
            box = [left, top, right - left, bottom - top]
            objects.append({"image_id": number, "bbox": box, "category_id": label})
    file("boxes.csv").write_text("".join(lines))
    classes = [{"id": label} for label in range(BOXES_EACH)]
    coco = {"images": images, "annotations": objects, "categories": classes}
    file("coco.json").write_text(json.dumps(coco))


def ours(kind):
    from asyncloader import DataLoader, TableDataset
    from asyncloader import fields as F
    from asyncloader import transforms as T

    image = F.Image(f"{data_folder('photos')}/{{name}}.jpg")
    steps = [T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip()]
    floats = [T.ToTensor(), T.Normalize(MEAN, STD)]
    if kind == "masks":
        fields = image, F.Mask("{name}.png", frame="upright")
        dataset = TableDataset(file("masks.csv"), fields, T.Compose(steps + floats))
        return async_rate(DataLoader(dataset, BATCH, shuffle=True))
    fields = image, F.Boxes(CORNERS, frame="upright"), F.Label("label")
    transform = T.Compose([*steps, T.SanitizeBoundingBoxes(), *floats])
    dataset = TableDataset(file("boxes.csv"), fields, transform, group_by="id")
    return async_rate(DataLoader(dataset, BATCH, shuffle=True, collate_fn=list), len)


class PeerDataset:
    """`load` gets a photo's bytes, and its mask's bytes or else its boxes and their labels."""

    def __init__(self, kind, load):
        import pandas as pd

        table = pd.read_csv(file(f"{kind}.csv"), dtype={"name": str})
        self.load, self.photos, self.masks = load, data_folder("photos"), file("")
        self.names, self.boxes = table["name"].tolist(), None
        if kind == "boxes":
            self.names = self.names[::BOXES_EACH]
            self.boxes = table[CORNERS].to_numpy(np.float32).reshape(-1, BOXES_EACH, 4)
            self.labels = table["label"].to_numpy(copy=True).reshape(-1, BOXES_EACH)

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        photo = (self.photos / f"{self.names[index]}.jpg").read_bytes()
        if self.boxes is None:
            return self.load(photo, (self.masks / f"{self.names[index]}.png").read_bytes())
        return self.load(photo, self.boxes[index], self.labels[index])


def stack_images(samples):
    """Stacked images and plain arrays leave a worker much faster than many small tensors."""
    from torch.utils.data import default_collate

    images, boxes, labels = zip(*samples, strict=True)
    return default_collate(images), *(list(map(np.asarray, lists)) for lists in (boxes, labels))


def in_torch(kind, load):
    import torch

    torch.set_num_threads(1)
    options = {"num_workers": CPUS, "collate_fn": stack_images if kind == "boxes" else None}
    return rate(torch.utils.data.DataLoader(PeerDataset(kind, load), BATCH, True, **options))


def with_torchvision(kind):
    import torch
    from torchvision import tv_tensors
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()]
    steps += [v2.SanitizeBoundingBoxes()] * (kind == "boxes")
    floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    transform = v2.Compose(steps + floats)

    def decode(data, mode="RGB"):
        return decode_image(torch.frombuffer(data, dtype=torch.uint8), mode)

    def with_mask(photo, mask):
        return transform(decode(photo), tv_tensors.Mask(decode(mask, "UNCHANGED")[0]))

    def with_boxes(photo, boxes, labels):
        image = decode(photo)
        boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:])
        sample = {"image": image, "boxes": boxes, "labels": torch.from_numpy(labels)}
        return tuple(transform(sample).values())

    return in_torch(kind, with_mask if kind == "masks" else with_boxes)


def with_albumentations(kind):
    from benchmarks.peers.opencv import A, compose, crop_and_flip, cv2, decode

    boxes = A.BboxParams("pascal_voc", ["labels"], min_area=1) if kind == "boxes" else None
    transform = compose(*crop_and_flip(SIDE), bbox_params=boxes)

    def with_mask(photo, mask):
        sample = transform(image=decode(photo), mask=decode(mask, cv2.IMREAD_UNCHANGED))
        return sample["image"], sample["mask"]

    def with_boxes(photo, boxes, labels):
        sample = transform(image=decode(photo), bboxes=boxes, labels=labels)
        return sample["image"], sample["bboxes"], sample["labels"]

    return in_torch(kind, with_mask if kind == "masks" else with_boxes)


def with_dali(kind):
    """It decodes only the crop. Boxes come from COCO's format, the one that it reads."""
    from benchmarks.peers import dali
    from benchmarks.peers.dali import fn

    def finished(crop, mirror):
        return dali.normalized(fn.resize(crop, size=[SIDE, SIDE], antialias=True), mirror)

    def with_mask():
        names, folder = file("masks.csv").read_text().split()[1:], data_folder("photos")
        photo, _ = dali.files(folder / f"{name}.jpg" for name in names)
        mask, _ = dali.files(map(file, (f"{name}.png" for name in names)))
        return dali.with_mask(photo, mask, SIDE)

    def with_boxes():
        photo, boxes, labels = fn.readers.coco(
            file_root=str(data_folder("photos")),
            annotations_file=str(file("coco.json")),
            ratio=True,
            ltrb=True,
            shuffle_after_epoch=True,
        )
        corner, sides, boxes, labels = fn.random_bbox_crop(
            boxes,
            labels,
            aspect_ratio=[3 / 4, 4 / 3],
            scaling=[0.08**0.5, 1.0],
            allow_no_crop=False,
            bbox_layout="xyXY",
            bbox_prune_threshold=0.0,
        )
        mirror = fn.random.coin_flip()
        image = finished(fn.decoders.image_slice(photo, corner, sides), mirror)
        return image, fn.bb_flip(boxes, ltrb=True, horizontal=mirror) * SIDE, labels

    return rate(dali.batches(with_mask if kind == "masks" else with_boxes, BATCH))


def row(kind, what):
    contenders = {
        OURS: ours,
        "torch": with_torchvision,
        "torch with Albumentations": with_albumentations,
        "DALI": with_dali,
    }
    return Row(
        f"table-{kind}",
        f"Photos with {what}: crop to {SIDE}, flip, normalise; batches of {BATCH}",
        {name: partial(run, kind) for name, run in contenders.items()},
        prepare=prepare,
    )


ROWS = [row("masks", "a PNG mask each"), row("boxes", f"{BOXES_EACH} boxes each, a row for a box")]
