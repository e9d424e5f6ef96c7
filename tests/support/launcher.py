"""Runs pytest in each of some ranks on loopback: FOLDER RANKS FIRST [PYTEST ARGUMENTS].

The frameworks take long to import and keep state in their modules, so they get processes of their
own, which are forked after the imports. FIRST is "asyncloader" or "frameworks".
"""

import importlib
import os
import socket
import sys
from pathlib import Path

FRAMEWORKS = "accelerate", "keras", "lightning", "transformers.trainer"
TESTS = Path(__file__).parents[1] / "frameworks/launched"


def run_rank(folder, rank, ranks, arguments):
    import pytest
    import torch.distributed

    if ranks > 1:
        os.environ.update(
            RANK=str(rank),
            LOCAL_RANK=str(rank),
            GROUP_RANK="0",
            WORLD_SIZE=str(ranks),
            LOCAL_WORLD_SIZE=str(ranks),
            TORCHELASTIC_RUN_ID="test",
            MASTER_ADDR="127.0.0.1",
            MASTER_PORT="1",
        )
        # The ranks meet through a file: torch's TCP store listens on every interface.
        store = torch.distributed.FileStore(str(folder / "store"), ranks)
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    options = "-q -p no:cacheprovider -o python_files=with_*.py -o filterwarnings=ignore"
    stop = ["-x"] * (ranks > 1)  # or the other rank would wait for this one
    options += " --timeout=0"  # a rank's time includes its waits for the others
    basetemp = f"--basetemp={folder / str(rank)}"
    return pytest.main([*options.split(), *stop, basetemp, str(TESTS), *arguments])


def main(folder, ranks, first, *arguments):
    os.environ.update(
        CUDA_VISIBLE_DEVICES="",
        GLOO_SOCKET_IFNAME=socket.if_indextoname(1),
        HF_HUB_OFFLINE="1",
        KERAS_BACKEND="torch",
        KERAS_HOME=folder,
        OMP_NUM_THREADS="1",
    )
    for name in "asyncloader" * (first == "asyncloader"), *FRAMEWORKS, "asyncloader":
        if name:
            importlib.import_module(name)
    for rank in range(int(ranks)):
        if not os.fork():
            status = run_rank(Path(folder), rank, int(ranks), arguments)
            sys.stdout.flush()
            os._exit(status)
    failed = [os.wait()[1] != 0 for _ in range(int(ranks))]
    os._exit(any(failed))


if __name__ == "__main__":
    main(*sys.argv[1:])
