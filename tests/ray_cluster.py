"""One Ray of several nodes for all tests, which keeps to this machine."""

import atexit
import os
import shutil
import signal
import tempfile
from contextlib import contextmanager, suppress
from functools import cache

import pytest
import ray
from ray.cluster_utils import Cluster

from vorodex.distributed.runtime import kept_local

# A dead node is noticed within seconds, but a busy one is not taken for dead.
HEALTH = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}


@cache
def _started():
    # A cluster records its address, which must not take the place of one that `ray start` has left.
    os.environ["RAY_TMPDIR"] = folder = tempfile.mkdtemp(prefix="ray")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with kept_local() as settings:
        nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, "_system_config": HEALTH, **settings})
        nodes.add_node(num_cpus=1, resources=settings["resources"])
    return nodes


@pytest.fixture(scope="module")
def cluster():
    """A head with two CPUs and a node with one."""
    with kept_local():
        ray.shutdown()
        ray.init(_started().address, log_to_driver=False)
        yield _started()
        ray.shutdown()


@contextmanager
def spare_node(cluster, cpus=1, gpus=0):
    with kept_local() as settings:
        node = cluster.add_node(num_cpus=cpus, num_gpus=gpus, resources=settings["resources"])
    try:
        yield node
    finally:
        if node in cluster.worker_nodes:
            cluster.remove_node(node)


def pid_of(actor):
    return ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))


def kill(actor):
    os.kill(pid_of(actor), signal.SIGKILL)


def kill_node(cluster, node, pids):
    """With the actors on it, which would go on answering for a while."""
    cluster.remove_node(node, allow_graceful=False)
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
