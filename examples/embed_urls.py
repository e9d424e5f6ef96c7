"""Embed every image of a list, and go on after any crash: embed_urls.py URLS.csv OUTPUT.sqlite.

The list has the columns id and url. Each batch's embeddings, its failures and the loader's position
are saved in one transaction, so no row is lost or repeated wherever the program is killed.
"""

import asyncio
import contextlib
import json
import sqlite3
import sys

import numpy as np

from asyncloader import DataLoader, TableDataset
from asyncloader import fields as F
from asyncloader import transforms as T

TABLES = """
CREATE TABLE IF NOT EXISTS embeddings (id, vector);
CREATE TABLE IF NOT EXISTS failures (id, error);
CREATE TABLE IF NOT EXISTS position (state);
"""


def embed(images):
    """Stands in for a model: the mean colour of each quarter."""
    return np.asarray(images).reshape(-1, 3, 2, 32, 2, 32).mean(axis=(3, 5)).reshape(-1, 12)


async def main(urls, database):
    database.executescript(TABLES)
    transform = T.Compose([T.Resize((64, 64)), T.ToTensor()])
    dataset = await TableDataset.open(urls, (F.Image("url"), F.Column("id")), transform)
    all_ids = dataset.column("id").tolist()

    def note_failure(index, error):
        database.execute("INSERT INTO failures VALUES (?, ?)", (all_ids[index], str(error)))

    def commit():
        database.execute("DELETE FROM position")
        database.execute("INSERT INTO position VALUES (?)", [json.dumps(loader.state_dict())])
        database.commit()

    loader = DataLoader(dataset, batch_size=16, on_error="skip", on_failure=note_failure)
    for (state,) in database.execute("SELECT state FROM position").fetchall():
        loader.load_state_dict(json.loads(state))
    for _ in loader.epochs(1):  # none is left if an earlier run has finished
        async for images, ids in loader:
            rows = zip(
                np.asarray(ids).tolist(), map(np.ndarray.tobytes, embed(images)), strict=True
            )
            database.executemany("INSERT INTO embeddings VALUES (?, ?)", rows)
            commit()
            print(f"saved up to id {ids[-1]}", flush=True)
        commit()  # the list may end with failures


with contextlib.closing(sqlite3.connect(sys.argv[2])) as connection:
    asyncio.run(main(sys.argv[1], connection))
