"""The files that docs/standard-datasets.md expects."""

import json

from asyncloader import CIFAR10
from tests.support.standard_files import cifar_files, cifar_mirror, set_attributes, write_files


def prepare(folder, monkeypatch):
    served, attributes = cifar_mirror(CIFAR10, cifar_files(CIFAR10), f"{folder}/")
    write_files(folder, served)
    set_attributes(monkeypatch, CIFAR10, attributes)
    instances = {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in range(6)],
        "annotations": [
            {"id": i, "image_id": i // 2, "category_id": 18, "bbox": [i, i, 50, 40]}
            for i in range(8)
        ],
        "categories": [{"id": 18, "name": "dog"}],
    }
    (folder / "instances.json").write_text(json.dumps(instances))
