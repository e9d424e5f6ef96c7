"""The main job from end to end: make some images, serve them on loopback, and load them."""

import asyncio
import contextlib
import functools
import http.server
import tempfile
import threading
from pathlib import Path

import numpy as np
from PIL import Image

from asyncloader import CsvImageDataset, DataLoader
from asyncloader import transforms as T

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def make_images(folder, count=600):
    rng, rows = np.random.default_rng(0), ["path,label"]
    for number in range(count):
        label = rng.choice(list(COLOURS))
        pixels = rng.normal(COLOURS[label], 30, (24, 32, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).resize((500, 375)).save(folder / f"{number}.jpg")
        rows.append(f"{number}.jpg,{label}")
    (folder / "train.csv").write_text("\n".join(rows))


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_):
        """The loader hangs up on a slow request once its hedge has been answered."""


@contextlib.contextmanager
def served(folder):
    with Server(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def load(index):
    transform = T.Compose(
        [
            T.RandomResizedCrop(224),
            T.RandomHorizontalFlip(),
            T.ToTensor(),
            T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    train = await CsvImageDataset.open(index, transform=transform)
    loader = DataLoader(train, batch_size=64, shuffle=True, seed=0, progress=True)
    for _ in range(2):
        matches = 0
        async for images, labels in loader:
            seen = np.take(list(COLOURS), images.mean(axis=(2, 3)).argmax(axis=1))
            matches += (seen == np.take(train.classes, labels)).sum()
    print(f"{matches} of {len(train)} images have their label's colour\n\n{loader.stats()}\n")


with tempfile.TemporaryDirectory() as name:
    make_images(Path(name))
    print("From a folder:", flush=True)
    asyncio.run(load(f"{name}/train.csv"))
    with served(name) as origin:
        print(f"From {origin}:", flush=True)
        asyncio.run(load(f"{origin}/train.csv"))
