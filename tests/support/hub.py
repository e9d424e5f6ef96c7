"""Parquet files with the images inside, as Hugging Face's `datasets` writes them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tests.support.images import encoded

NAMES = ["tabby", "beagle", "owl", "eel"]  # not in sorted order


def numbered_image(number, side=16):
    """Noise, which does not compress, with `number` in its first pixel."""
    pixels = np.random.default_rng(number).integers(0, 256, (side, side, 3), np.uint8)
    pixels[0, 0] = number % 256, number // 256, 0
    return encoded(pixels, "PNG")


def numbers_in(images):
    return [int(image[0, 0, 0]) + 256 * int(image[0, 0, 1]) for image in images]


def write_hub_file(path, images, labels, names=NAMES, group_rows=10, more=None, **options):
    cells = [one if isinstance(one, dict) else {"bytes": one, "path": "a.png"} for one in images]
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = pa.table({"image": pa.array(cells, kind), "label": labels, **(more or {})})
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    table = table.replace_schema_metadata(metadata)
    pa.parquet.write_table(table, path, row_group_size=group_rows, **options)
    return path


def write_hub_set(folder, split="train", files=4, rows=100, side=16):
    """Each file has one class. Sample `i` shows `i`, and has it in the column "id"."""
    paths = []
    for file in range(files):
        ids = list(range(file * rows, (file + 1) * rows))
        images = [numbered_image(number, side) for number in ids]
        path = folder / f"{split}-{file:05}-of-{files:05}.parquet"
        paths.append(write_hub_file(path, images, [file % 4] * rows, more={"id": ids}))
    return paths
