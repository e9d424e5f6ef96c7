"""Training and validation splits from two index files: csv_images.py TRAIN VAL IMAGE_FOLDER."""

import asyncio
import sys

from asyncloader import CsvImageDataset, DataLoader
from asyncloader import transforms as T


async def main(train_csv, val_csv, folder):
    augment = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor()])
    centre = T.Compose([T.Resize(256), T.CenterCrop(224), T.ToTensor()])
    train = await CsvImageDataset.open(train_csv, folder, augment)
    # The validation split may lack a class, and must still number the others as training does.
    val = await CsvImageDataset.open(val_csv, folder, centre, classes=train.classes)

    async for images, labels in DataLoader(train, batch_size=32, shuffle=True, seed=0):
        print("train", images.shape, images.dtype, labels.dtype)
    async for images, labels in DataLoader(val, batch_size=32):
        print("val", images.shape, [val.classes[label] for label in labels])


asyncio.run(main(*sys.argv[1:]))
