"""The `asyncloader` command, start-up included, beside the scripts that people write instead."""

import functools
import itertools
import subprocess
import sys
import time

from benchmarks.harness import OURS, Row, data_folder, photos, url

PILLOW_CHECK = """
import collections, csv, hashlib, io, multiprocessing, os, sys, urllib.request
from concurrent.futures import ThreadPoolExecutor
from PIL import Image

def examine(row):
    try:
        opener = urllib.request.urlopen if remote else lambda path: open(path, "rb")
        with opener(row[0]) as file:
            data = file.read()
        image = Image.open(io.BytesIO(data))
        size = image.size
        image.draft("RGB", (1, 1))
        image.load()
        return hashlib.sha256(data).digest(), size
    except OSError:
        return None

rows = list(csv.reader(open(sys.argv[1])))[1:]
remote = rows[0][0].startswith("http")
if remote:
    found = list(ThreadPoolExecutor(64).map(examine, rows))
else:
    with multiprocessing.get_context("fork").Pool(int(sys.argv[2])) as pool:
        found = pool.map(examine, rows, 64)
print(len(collections.Counter(found)), collections.Counter(row[1] for row in rows))
"""

TORCHVISION_PREVIEW = """
import csv, random, sys
from PIL import Image
from torchvision import transforms as T, utils

rows = random.sample(list(csv.reader(open(sys.argv[1])))[1:], 16)
steps = T.Compose([T.Resize(224), T.CenterCrop(224), T.ToTensor()])
utils.save_image([steps(Image.open(path).convert("RGB")) for path, _ in rows], sys.argv[2], nrow=4)
"""

ROW_COUNTS = {"photos": 5000, "thumbs": 50_000, "remote": 3000}


def index(name):
    return data_folder("command") / f"{name}.csv"


def prepare():
    from PIL import Image

    thumbs = []
    for path in photos():
        thumbs.append(data_folder("command") / path.name)
        with Image.open(path) as image:
            image.convert("RGB").resize((32, 32)).save(thumbs[-1])
    files = {"photos": photos(), "thumbs": thumbs, "remote": [url(p, 0.02) for p in photos()]}
    for name, count in ROW_COUNTS.items():
        rows = zip(range(count), itertools.cycle(files[name]))
        index(name).write_text("path,label\n" + "".join(f"{p},{n % 10}\n" for n, p in rows))


def seconds(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def our_check(name):
    # The rows repeat the files; every one is still read, decoded and hashed.
    took = seconds("-m", "asyncloader", "check", index(name), "--allow-duplicates")
    return ROW_COUNTS[name] / took


def pillow_check(name):
    from asyncloader.runtime.cpus import usable_cpus

    return ROW_COUNTS[name] / seconds("-c", PILLOW_CHECK, index(name), str(usable_cpus()))


def our_preview():
    picture = data_folder("command") / "preview.png"
    return seconds("-m", "asyncloader", "preview", index("photos"), "-o", picture, "--force")


def torchvision_preview():
    picture = data_folder("command") / "preview.png"
    return seconds("-c", TORCHVISION_PREVIEW, index("photos"), picture)


def check_row(name, what, pool):
    contenders = {OURS: our_check, f"Pillow in a {pool} pool": pillow_check}
    return Row(
        f"check-{name}",
        f"`asyncloader check` on {ROW_COUNTS[name]:,} {what}",
        {who: functools.partial(run, name) for who, run in contenders.items()},
        prepare=prepare,
    )


ROWS = [
    check_row("photos", "photos", "process"),
    check_row("thumbs", "images of 32 pixels", "process"),
    check_row("remote", "photos over HTTP with 20 ms of latency", "thread"),
    Row(
        "preview",
        "`asyncloader preview` of 16 photos",
        {OURS: our_preview, "torchvision save_image": torchvision_preview},
        unit="s",
        lower_is_better=True,
        prepare=prepare,
    ),
]
