"""What only Ray does: several nodes, and carrying on when actors die."""

import os
import subprocess
import sys
from unittest import mock

import pytest

from asyncloader import DataLoader, RayActors
from tests.support.ray_cluster import add_node, remove_node
from tests.support.workers import Applied, Deadly, Numbers, Stuck, column, epoch, has_ended, until

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("cluster")]


def node_and_process(index):
    import ray

    return ray.get_runtime_context().get_node_id(), os.getpid()


async def test_one_argument_gives_an_actor_for_each_cpu_on_every_node():
    import ray

    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
    loader, nodes, pids = DataLoader(Applied(node_and_process), runner="ray"), set(), set()
    async with loader:
        while len(pids) < 2:  # the first actor to come up need not wait for the other
            batches = await epoch(loader)
            nodes, pids = nodes | set(column(batches)), pids | set(column(batches, 1))
        async with DataLoader(Numbers(), runner="ray", num_workers=1) as second:
            assert len(await epoch(second)) == 24
    assert len(nodes) == len(pids) == 2
    await until(lambda: all(map(has_ended, pids)))


async def test_a_killed_actors_work_is_redone(tmp_path):
    options = {"batch_size": 2, "shuffle": True, "seed": 0}
    async with DataLoader(Deadly(9, tmp_path), runner="ray", **options) as loader:
        assert await epoch(loader) == await epoch(DataLoader(Numbers(), **options))
    assert (tmp_path / "died").exists()


async def test_a_batch_that_kills_every_actor_raises():
    async with DataLoader(Deadly(0), 2, runner="ray", num_workers=1) as loader:
        with pytest.raises(RuntimeError, match="index 0, index 1, under which 3 workers have died"):
            await epoch(loader)


async def test_a_lost_nodes_work_moves_to_another(cluster, tmp_path):
    import ray

    first = add_node(cluster, resources={"decoder": 1})
    dataset = Stuck(tmp_path, first=6)
    async with DataLoader(
        dataset, 2, num_workers=2, runner=RayActors(resources={"decoder": 1})
    ) as loader:
        batches = aiter(loader)  # only one of the two actors fits
        head = [await anext(batches) for _ in range(3)]
        await until(lambda: dataset.marks("started"))
        remove_node(cluster, first)
        await until(lambda: all(map(has_ended, dataset.marks("entered"))))
        (tmp_path / "go").touch()
        second = add_node(cluster, resources={"decoder": 1})
        assert column(head + await epoch(batches)) == list(range(24))
    remove_node(cluster, second)
    assert len(dataset.marks("entered")) > 1
    # Until Ray has noticed, the next test's script could join the cluster through a dead node.
    await until(lambda: sum(node["Alive"] for node in ray.nodes()) == 2)


def test_without_a_cluster_none_is_started(monkeypatch):
    import ray

    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", init := mock.Mock(side_effect=ConnectionError))
    with pytest.raises(ConnectionError, match=r"no running Ray cluster\. Set RAY_ADDRESS"):
        DataLoader(Numbers(), runner="ray")
    init.assert_called_once_with(address="auto")


def test_a_script_joins_the_cluster_and_may_leave_at_any_point():
    program = """
import ray
from asyncloader import DataLoader

loader = DataLoader(range(100), 2, collate_fn=lambda batch: sum(batch), runner="ray", num_workers=1)
print("first:", next(iter(loader)))
ray.shutdown()
try:
    list(loader)
except ConnectionError as error:
    print("then:", error, ray.is_initialized())
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, "Traceback" in ended.stderr) == (0, False), ended.stderr
    assert "first: 1\n" in ended.stdout
    assert "then: Ray was shut down while a DataLoader was still using it False" in ended.stdout
