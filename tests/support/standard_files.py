"""Small files in the formats of the standard datasets."""

import gzip
import hashlib
import io
import pickle
import struct
import tarfile

import numpy as np


def md5(data):
    return hashlib.md5(data).hexdigest()


def labelled_images(count, shape, classes=10, seed=0):
    """Noise over a pattern that depends on the label, so that a model has something to learn."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, classes, count)
    patterns = np.random.default_rng(99).integers(0, 192, (classes, shape[0], 1, 1), np.uint8)
    return patterns[labels] + rng.integers(0, 64, (count, *shape), np.uint8), labels


def idx_file(values):
    header = struct.pack(f">3sB{values.ndim}I", b"\0\0\x08", values.ndim, *values.shape)
    return header + values.astype(np.uint8).tobytes()


def mnist_files(train=30, test=12):
    """The four files' contents by name."""
    files = {}
    for seed, (split, count) in enumerate([("train", train), ("t10k", test)]):
        images, labels = labelled_images(count, (1, 28, 28), seed=seed)
        files[f"{split}-images-idx3-ubyte"] = idx_file(images[:, 0])
        files[f"{split}-labels-idx1-ubyte"] = idx_file(labels)
    return files


def mnist_mirror(files, url):
    """The files that a mirror at `url` serves, and the class attributes that point at it."""
    served = {f"{name}.gz": gzip.compress(data, mtime=0) for name, data in files.items()}
    resources = [(name, md5(data)) for name, data in served.items()]
    return served, {"mirrors": [url], "resources": resources}


class Python2Pickler(pickle._Pickler):
    """Writes as Python 2 and an old numpy did when the real CIFAR files were made."""

    def save_string(self, value):
        raw = value.encode() if isinstance(value, str) else value
        self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)

    dispatch = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}


def python2_pickle(value):
    file = io.BytesIO()
    Python2Pickler(file, protocol=2).dump(value)
    return file.getvalue().replace(b"cnumpy._core.", b"cnumpy.core.")


def cifar_files(cls, per_file=8, dumps=python2_pickle):
    """The contents of the files of `cls`, CIFAR10 or CIFAR100, by path."""
    fine = cls.meta["key"] == "fine_label_names"
    names = [f"class {number}" for number in range(100 if fine else 10)]
    files = {cls.meta["filename"]: dumps({cls.meta["key"]: names})}
    for seed, (name, _) in enumerate([*cls.train_list, *cls.test_list]):
        images, labels = labelled_images(per_file, (3, 32, 32), len(names), seed)
        batch = {"batch_label": name, "data": images.reshape(per_file, -1)}
        if fine:
            batch["coarse_labels"] = (labels // 5).tolist()
        files[name] = dumps(batch | {"fine_labels" if fine else "labels": labels.tolist()})
    return {f"{cls.base_folder}/{name}": data for name, data in files.items()}


def cifar_checksums(cls, files):
    """The class attributes under which `files` pass as the real ones."""

    def checksum(name):
        return md5(files[f"{cls.base_folder}/{name}"])

    return {
        "train_list": [(name, checksum(name)) for name, _ in cls.train_list],
        "test_list": [(name, checksum(name)) for name, _ in cls.test_list],
        "meta": cls.meta | {"md5": checksum(cls.meta["filename"])},
    }


def cifar_mirror(cls, files, url, archive=None):
    """The files that a mirror at `url` serves, and the class attributes that point at it."""
    archive = archive or tar_gz(files)
    attributes = {"url": url + cls.filename, "tgz_md5": md5(archive)}
    return {cls.filename: archive}, attributes | cifar_checksums(cls, files)


def tar_gz(files):
    """An archive of `files`. A value that is text makes a symbolic link."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname = tarfile.SYMTYPE, data
                archive.addfile(member)
            else:
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def set_attributes(monkeypatch, cls, attributes):
    for name, value in attributes.items():
        monkeypatch.setattr(cls, name, value)
