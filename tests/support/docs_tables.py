"""The files that docs/tables.md expects."""

import numpy as np
from PIL import Image

COUNT = 16


def prepare(folder, monkeypatch):
    (folder / "masks").mkdir(exist_ok=True)
    (folder / "depth").mkdir()
    for n in range(COUNT):
        with Image.open(folder / f"images/{n}.jpg") as image:
            grey = np.asarray(image.convert("L"))
        Image.fromarray(grey // 64).save(folder / f"masks/{n}.png")
        np.save(folder / f"depth/{n}.npy", grey / np.float32(10))
    scenes = (f"{n},{('clear', 'haze road')[n % 2]},{n % 4},{n // 2}\n" for n in range(COUNT))
    (folder / "scenes.csv").write_text("id,tags,fold,site\n" + "".join(scenes))
    boxes = (f"{n // 2},{('cat', 'dog')[n % 2]},{n},{n},50,60\n" for n in range(COUNT))
    (folder / "boxes.csv").write_text("id,class,xmin,ymin,xmax,ymax\n" + "".join(boxes))
