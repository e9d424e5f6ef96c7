"""Boxes that follow the crop: detection.py INDEX, for a CSV with a row for each box.

Its columns are filename, xmin, ymin, xmax, ymax and class.
"""

import asyncio
import sys
from collections import defaultdict

import numpy as np

from asyncloader import DataLoader, TableDataset, default_collate
from asyncloader import fields as F
from asyncloader import transforms as T

FIELDS = {
    "image": F.Image("filename"),
    "boxes": F.Boxes(["xmin", "ymin", "xmax", "ymax"]),
    "labels": F.Label("class"),
}


def collate(samples):
    """Stacked images and a list of targets, as detectors take them."""
    return default_collate([sample.pop("image") for sample in samples]), samples


async def main(index):
    augment = T.Compose(
        [
            T.RandomResizedCrop(128, scale=(0.3, 1)),
            T.RandomHorizontalFlip(),
            T.SanitizeBoundingBoxes(min_size=4),  # drops what the crop cut away, with its label
            T.ToTensor(),
        ]
    )
    train = await TableDataset.open(index, FIELDS, augment, group_by="filename")
    colours = defaultdict(list)
    async for images, targets in DataLoader(train, 8, shuffle=True, seed=0, collate_fn=collate):
        for image, target in zip(np.asarray(images), targets, strict=True):
            boxes = np.asarray(target["boxes"]).round().astype(int)
            for (left, top, right, bottom), label in zip(boxes, target["labels"], strict=True):
                colours[train.classes[label]].append(image[:, top:bottom, left:right].mean((1, 2)))
    for name, seen in sorted(colours.items()):
        print(f"{name}: {len(seen)} boxes, mean colour {np.mean(seen, 0, float).round(2).tolist()}")


asyncio.run(main(*sys.argv[1:]))
