"""The distributed examples, as real DDP training under torchrun."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.support.shards import numbered_shards, write_shards

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = 47

# Runs the example, noting each step's labels and the weights after it.
WITNESS = """
import functools, json, os, runpy, sys, torch
from torch.optim.optimizer import register_optimizer_step_post_hook

labels, weights, cross_entropy = [], [], torch.nn.functional.cross_entropy

def loss(scores, targets):
    labels.append(targets.tolist())
    return cross_entropy(scores, targets)

torch.nn.functional.cross_entropy = loss
register_optimizer_step_post_hook(
    lambda optimizer, *_: weights.append(optimizer.param_groups[0]["params"][0].sum().item())
)
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.distributed.init_process_group = functools.partial(
    torch.distributed.init_process_group,
    store=torch.distributed.FileStore(f"store{ranks}", ranks), rank=rank, world_size=ranks,
)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
with open(f"rank{rank}of{ranks}.json", "w") as file:
    json.dump([labels, weights], file)
"""


def torchrun(folder, ranks, example, *arguments):
    """The labels of each step, over all ranks."""
    # The ranks meet through files: torch's TCP store listens on every interface, and asks DNS.
    launcher = (
        "-m torch.distributed.run --local-addr 127.0.0.1 --rdzv-backend c10d "
        f"--rdzv-conf store_type=file --rdzv-endpoint rendezvous{ranks}"
    )
    settings = {
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "OMP_NUM_THREADS": "1",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    (folder / "witness.py").write_text(WITNESS)
    program = [f"--nproc-per-node={ranks}", "witness.py", EXAMPLES / example, "--batch-size=4"]
    subprocess.run(
        [sys.executable, *launcher.split(), *program, *arguments],
        cwd=folder,
        env=os.environ | settings,
        check=True,
    )
    notes = [json.loads((folder / f"rank{r}of{ranks}.json").read_text()) for r in range(ranks)]
    labels, weights = zip(*notes, strict=True)
    assert len(set(map(tuple, weights))) == 1
    assert len(set(weights[0])) == len(labels[0])
    return [[label for batch in step for label in batch] for step in zip(*labels, strict=True)]


@pytest.mark.full
def test_stopped_on_two_ranks_and_resumed_on_three(tmp_path):
    Image.new("RGB", (40, 40), "teal").save(tmp_path / "a.jpg")
    rows = "".join(f"a.jpg,row{number:02}\n" for number in range(ROWS))
    (tmp_path / "train.csv").write_text(f"path,label\n{rows}")
    program = "distributed_training.py", "train.csv", "."
    before = torchrun(tmp_path, 2, *program, "--stop-after", "2")
    after = torchrun(tmp_path, 3, *program, "--workers", "1")
    assert (len(before), len(after)) == (2, 3 + 4)
    labels = [label for step in before + after for label in step]
    assert sorted(labels[:ROWS]) == sorted(labels[ROWS:]) == list(range(ROWS))
    assert labels[:ROWS] != labels[ROWS:]


@pytest.mark.full
@pytest.mark.timeout(600)
def test_unequal_shards_keep_the_ranks_in_step_and_a_checkpoint_goes_on_with_more(tmp_path):
    import torch

    write_shards(tmp_path, numbered_shards([3, 17]))
    program = "distributed_shards.py", "../{0,1}.tar", "--samples=20", "--checkpoint=../saved.pt"
    steps = []
    for epochs, ranks in ("1", 2), ("2", 3):
        (tmp_path / epochs).mkdir()
        steps += torchrun(tmp_path / epochs, ranks, *program, "--epochs", epochs)
    saved = torch.load(tmp_path / "saved.pt")
    assert saved["optimizer"]["state"][0]["step"] == len(steps)
    assert list(map(len, steps)) == [8, 8, 4, 12, 9]
    labels = {label for step in steps[:3] for label in step}
    assert labels > {0, 1, 2}
    assert len(labels) == 3 + 10
