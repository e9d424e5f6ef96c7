import ast
import importlib
from pathlib import Path

import pytest

import asyncloader
from asyncloader.runtime.extras import import_extra
from tests.support.loading import run_program

PUBLIC = """
Dataset IterableDataset TensorDataset StackDataset ConcatDataset ChainDataset Subset random_split
Sampler SequentialSampler RandomSampler SubsetRandomSampler WeightedRandomSampler BatchSampler
DistributedSampler BucketBatchSampler DataLoader get_worker_info get_rng default_collate
default_convert pad_sequence pad_collate concat_collate CsvImageDataset CsvVideoDataset ImageFolder
TarDataset MNIST FashionMNIST CIFAR10 CIFAR100 CocoDetection CocoCaptions read_bytes decode_image
decode_video transforms Batcher Overloaded RayActors TableDataset fields ConnectionOptions
"""


def test_the_public_names():
    assert sorted(asyncloader.__all__) == sorted(PUBLIC.split())
    assert all(hasattr(asyncloader, name) for name in asyncloader.__all__)


def test_type_checkers_see_the_same_names():
    stub = ast.parse(Path(asyncloader.__file__).with_suffix(".pyi").read_text())
    declared = {
        name.asname: getattr(
            importlib.import_module(f".{line.module or ''}", "asyncloader"), name.name
        )
        for line in stub.body
        for name in line.names
    }
    assert declared == {name: getattr(asyncloader, name) for name in asyncloader.__all__}


def test_ray_actors_has_a_second_home():
    from asyncloader.loader.runners import RayActors

    assert RayActors is asyncloader.RayActors


def test_importing_loads_no_heavy_library_and_starts_no_thread():
    done = run_program(
        """
        import sys, threading
        from asyncloader import DataLoader, Dataset, TensorDataset
        print(threading.active_count(), *{name.partition(".")[0] for name in sys.modules})
        """
    )
    threads, *modules = done.stdout.split()
    heavy = "PIL av botocore cloudpickle numba pyarrow pycurl ray simplejpeg torch tqdm uvloop"
    assert (threads, set(modules) & set(heavy.split())) == ("1", set())


def test_a_missing_extra_says_what_to_install():
    with pytest.raises(ModuleNotFoundError, match=r"\[video\]"):
        import_extra("no_such_module", extra="video", needed_for="decoding video")


def test_a_forked_child_can_load():
    done = run_program(
        """
        import os
        from asyncloader import DataLoader
        class Slow:
            def __len__(self): return 4
            async def __getitem__(self, index): return index
        def total(): return sum(DataLoader(Slow(), 2, collate_fn=lambda batch: sum(batch)))
        total()
        if os.fork(): os.wait()
        else: print(total())
        """
    )
    assert done.stdout == "6\n"
