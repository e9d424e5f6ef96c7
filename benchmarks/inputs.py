"""The photos that rows start from, and the server that offers the data folder."""

import contextlib
import shutil
import socket
import subprocess
import sys

import numpy as np
from PIL import Image

from benchmarks.harness import data_folder

MOST_PHOTOS = 1000


def gather_photos(source):
    """Copy the user's photos into the data folder, or make 250 of ImageNet's size and weight."""
    folder = data_folder("photos")
    if any(folder.iterdir()):
        return
    if source is None:
        rng = np.random.default_rng(0)
        for number in range(250):
            generated_photo(rng).save(folder / f"{number:04}.jpg", quality=92)
        return
    found = sorted(p for p in source.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if not found:
        sys.exit(f"there are no JPEG files in {source}")
    for number, path in enumerate(found[:MOST_PHOTOS]):
        shutil.copyfile(path, folder / f"{number:04}.jpg")


def generated_photo(rng):
    """Noise at several scales, which compresses about as a photo does."""
    size = [(500, 375), (375, 500), (500, 333)][rng.integers(3)]
    pixels = 128.0
    for cells, strength in (4, 50), (16, 30), (64, 20), (300, 14):
        layer = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        pixels += (np.asarray(layer.resize(size, Image.BICUBIC)) - 128.0) * strength / 64
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


@contextlib.contextmanager
def served(folder):
    """Serve a folder from a process of its own, and yield its origin."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        command = [sys.executable, "-m", "benchmarks.server", str(listener.fileno()), str(folder)]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.kill()
