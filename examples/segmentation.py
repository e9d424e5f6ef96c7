"""Photos and masks under one random crop: segmentation.py INDEX, for a CSV with a column "id".

As in Pascal VOC, the files are images/ID.jpg and masks/ID.png, and 255 marks unlabelled pixels.
"""

import asyncio
import sys

import numpy as np

from asyncloader import DataLoader, TableDataset, random_split
from asyncloader import fields as F
from asyncloader import transforms as T

FIELDS = {"image": F.Image("images/{id}.jpg"), "mask": F.Mask("masks/{id}.png")}
UNLABELLED = 255


async def main(index):
    augment = T.Compose([T.RandomResizedCrop(128), T.RandomHorizontalFlip(), T.ToTensor()])
    scenes = await TableDataset.open(index, FIELDS, augment)
    train, val = random_split(scenes, [0.75, 0.25], seed=0)
    val = val.with_transform(T.Compose([T.Resize((128, 128)), T.ToTensor()]))

    # The model is each class's mean colour, which it can learn only if the masks fit the images.
    sums, counts = np.zeros((UNLABELLED, 3)), np.zeros(UNLABELLED)
    async for batch in DataLoader(train, batch_size=8, shuffle=True, seed=0):
        colours, classes = labelled_pixels(batch)
        np.add.at(sums, classes, colours)
        counts += np.bincount(classes, minlength=UNLABELLED)
    seen = np.flatnonzero(counts)
    means = sums[seen] / counts[seen, None]

    right = total = 0
    async for batch in DataLoader(val, batch_size=8):
        colours, classes = labelled_pixels(batch)
        guesses = seen[np.linalg.norm(colours[:, None] - means, axis=2).argmin(axis=1)]
        right, total = right + (guesses == classes).sum(), total + len(classes)
    print(f"classes {seen.tolist()}, pixel accuracy {right / total:.3f}")


def labelled_pixels(batch):
    images, masks = np.asarray(batch["image"]), np.asarray(batch["mask"])
    labelled = masks != UNLABELLED
    return images.transpose(0, 2, 3, 1)[labelled], masks[labelled]


asyncio.run(main(*sys.argv[1:]))
