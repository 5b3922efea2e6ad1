"""Pending jobs appear in the resource demand that KubeRay's autoscaler reads from Ray."""

import os
import subprocess
import sys
import time

import pytest

from tests.faults.processes import RUN_TIMEOUT_S, start_cluster

DEMAND_SCRIPT = """
import time
from threading import Thread

from penwatch.execution.executor import AutoExecutor

def get_demand():
    status = get_cluster_status(executor.address)
    demands = status.resource_demands.ray_task_actor_demand
    return [(item.bundle, item.count) for demand in demands for item in demand.bundles_by_count]

with AutoExecutor() as executor:
    executor.start_ray()
    from ray.autoscaler.v2.sdk import get_cluster_status

    Thread(target=lambda: executor.{call}, daemon=True).start()
    deadline = time.monotonic() + 60
    while (demand := get_demand()) != {expected} and time.monotonic() < deadline:
        time.sleep(0.2)
    assert demand == {expected}, demand
"""

ACTORS_SCRIPT = """
import pathlib, sys, time
from penwatch.execution.executor import AutoExecutor

def block_once(index, directory=pathlib.Path(sys.argv[1])):
    if index == 0 and not (directory / "blocked").exists():
        (directory / "blocked").touch()
        time.sleep(3600)
    (directory / f"done-{index}").touch()

with AutoExecutor() as executor:
    executor.run_on_actors("Working", lambda: block_once, range(4))
"""


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(node_count=0) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("call", "bundle"),
    [
        ("run_tasks('', abs, range(30))", {"CPU": 1}),
        ("run_on_actors('', lambda: abs, range(30))", {"CPU": 1}),
        ("run_on_actors('', lambda: abs, range(30), use_gpu=True)", {"CPU": 1, "GPU": 0.125}),
    ],
)
def test_each_pending_job_is_resource_demand_with_zero_workers(cluster, call, bundle):
    command = [sys.executable, "-c", DEMAND_SCRIPT.format(call=call, expected=[(bundle, 30)])]
    subprocess.run(command, env=os.environ | cluster.env_vars, timeout=RUN_TIMEOUT_S, check=True)


def test_actors_use_an_added_node_and_survive_its_replacement(cluster, tmp_path):
    command = [sys.executable, "-c", ACTORS_SCRIPT, tmp_path]
    driver = subprocess.Popen(command, env=os.environ | cluster.env_vars)
    try:
        cluster.nodes.append(cluster.add_node())
        while driver.poll() is None and not (tmp_path / "blocked").exists():
            time.sleep(0.1)
        cluster.replace_node(cluster.nodes[0])
        assert driver.wait(RUN_TIMEOUT_S) == 0
    finally:
        driver.kill()
    assert len(list(tmp_path.glob("done-*"))) == 4
