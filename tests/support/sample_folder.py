"""The files that the docs' samples and the examples expect to find."""

import numpy as np
from PIL import Image


def fill(folder):
    rng, rows = np.random.default_rng(0), []
    for number in range(24):
        label = ("cat", "dog", "owl")[number % 3]
        pixels = rng.integers(0, 256, (6, 6, 3), np.uint8)
        image = Image.fromarray(pixels).resize(tuple(rng.integers(64, 129, 2).tolist()))
        for path in folder / f"images/{number}.jpg", folder / f"photos/{label}/{number}.jpg":
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)
        rows.append(f"{number}.jpg,{label}\n")
    for name, part in ("train.csv", rows[:22]), ("val.csv", rows[22:]):
        (folder / name).write_text("path,label\n" + "".join(part))
