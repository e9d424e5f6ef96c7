"""A dataset over an async database client, which lives on the program's own loop."""

import asyncio

import aiosqlite
import numpy as np

from asyncloader import DataLoader, Dataset


class Readings(Dataset):
    def __init__(self, database, count):
        self.database, self.count = database, count

    def __len__(self):
        return self.count

    async def __getitem__(self, index):
        query = "SELECT signal, label FROM readings WHERE id = ?"
        [(signal, label)] = await self.database.execute_fetchall(query, [index])
        return np.frombuffer(signal, np.float32), label


async def main():
    async with aiosqlite.connect(":memory:") as database:
        await database.execute("CREATE TABLE readings (id INTEGER PRIMARY KEY, signal, label)")
        rows = [(n, np.full(16, n, np.float32).tobytes(), n % 2) for n in range(100)]
        await database.executemany("INSERT INTO readings VALUES (?, ?, ?)", rows)

        # Leaving this block ends the loader's reads before the connection closes.
        async with DataLoader(Readings(database, len(rows)), 50, shuffle=True) as loader:
            async for signals, labels in loader:
                print(signals.shape, "labels match:", (signals[:, 0] % 2 == labels).all())


asyncio.run(main())
