"""A real Ray cluster of two nodes that never leaves the loopback interface."""

import contextlib
import gc
import inspect
import os
import tempfile
import warnings
from unittest import mock

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means 127.0.0.1 only
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_NODE = {
    "num_cpus": 1,
    "num_gpus": 0,
    "node_ip_address": "127.0.0.1",
    "include_dashboard": False,
    "object_store_memory": 100 << 20,
}


@contextlib.contextmanager
def two_nodes(**options):
    """Start the cluster, and name it in RAY_ADDRESS, so that `ray.init()` joins it."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _ENVIRONMENT))
        import ray
        from ray._private import node, ray_constants
        from ray.cluster_utils import Cluster

        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Even with the dashboard and usage reporting off, this server asks the cloud's metadata
        # address where it is, and reports that reporting is off.
        stack.enter_context(mock.patch.object(node.Node, "start_api_server"))
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        os.environ["RAY_TMPDIR"] = folder
        with _leaks_ignored():
            # Newer releases would write a token into the home folder.
            known = inspect.signature(Cluster).parameters.keys() & {"enable_token_auth"}
            cluster = Cluster(shutdown_at_exit=False, **dict.fromkeys(known, False))
            stack.callback(_shut_down, ray, cluster)
            add_node(cluster, no_monitor=True, **options)
            add_node(cluster, **options)
            os.environ["RAY_ADDRESS"] = cluster.address
            ray.init(log_to_driver=False)
        yield cluster


def add_node(cluster, **options):
    with _leaks_ignored():
        # A count of 0 keeps Ray from looking for TPUs, about which it asks the metadata address.
        resources = {"TPU": 0, **options.pop("resources", {})}
        return cluster.add_node(**_NODE | options, resources=resources)


def remove_node(cluster, node):
    with _leaks_ignored():
        cluster.remove_node(node, allow_graceful=False)


def _shut_down(ray, cluster):
    with _leaks_ignored():
        ray.shutdown()
        cluster.shutdown()


@contextlib.contextmanager
def _leaks_ignored():
    """Ray leaves its log files and child processes to the collector."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        yield
        gc.collect()
