"""Kill drivers, workers and nodes during a run.

Kills are scheduled by counting storage requests, which unlike elapsed time does not depend on
the machine's speed or load. The process is killed while the selected request is in flight.
"""

import signal
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from tenacity import retry, stop_after_delay, wait_fixed

from penwatch.execution.executor import MAX_RETRIES
from tests.faults.markers import IS_FULL_SUITE, full_suite_only
from tests.faults.processes import (
    RUN_TIMEOUT_S,
    Driver,
    is_alive,
    kill_processes,
    list_process_tree,
    start_cluster,
)

KILLS_PER_TARGET = 10
MAX_KILLS_PER_RUN = MAX_RETRIES - 1
"""With more, a job could exhaust its retries."""
MIN_WRITES_PER_RUN = 14
"""The write count of a run that only has to publish."""
WORKER_RESULT_KINDS = "indexes", "scans", "confirms"


@pytest.fixture(scope="module")
def cluster(proxy):
    with start_cluster(node_count=2) as cluster:
        yield cluster


def is_worker_request(request):
    """Return whether a worker sent `request`. The driver only lists recordings and shards."""
    is_result = any(f"/{kind}/" in request.path for kind in WORKER_RESULT_KINDS)
    return (request.is_write and is_result) or "/nvr/" in request.path or "/shards/" in request.path


class KillScheduler:
    """Calls each of `kill_functions` after at most `max_interval` requests that are `is_counted`.

    A function that returns False found nothing to kill, and is called again on the next request.
    """

    def __init__(self, rng, kill_functions, max_interval, is_counted):
        self.rng, self.kill_functions = rng, kill_functions
        self.max_interval, self.is_counted = max_interval, is_counted
        self.countdown = rng.randrange(max_interval)

    def __call__(self, request):
        if self.kill_functions and self.is_counted(request):
            self.countdown -= 1
            if self.countdown < 0 and self.kill_functions[-1]():
                self.kill_functions.pop()
                self.countdown = self.rng.randrange(self.max_interval)


def test_run_survives_killed_workers_and_nodes(create_scenario, expected_rows, cluster, rng):
    def kill_worker():
        if busy_workers := cluster.list_busy_workers():
            worker, _ = rng.choice(busy_workers)
            kill_processes([worker])
        return bool(busy_workers)

    def kill_node():
        if busy_workers := cluster.list_busy_workers():
            _, node = rng.choice(busy_workers)
            cluster.replace_node(node)
        return bool(busy_workers)

    kill_functions = [kill_worker, kill_node] * (KILLS_PER_TARGET if IS_FULL_SUITE else 1)
    rng.shuffle(kill_functions)
    while kill_functions:
        scenario, pending_kills = create_scenario(), kill_functions[:MAX_KILLS_PER_RUN]
        scheduler = KillScheduler(rng, pending_kills, max_interval=7, is_counted=is_worker_request)
        with (
            scenario.monitor_tables(expected_rows),
            scenario.proxy.inject_faults(scheduler),
            Driver(scenario.farm, cluster.env_vars) as driver,
        ):
            driver.wait_for_exit()
        assert scenario.read_rows() == expected_rows
        assert len(pending_kills) < len(kill_functions[:MAX_KILLS_PER_RUN])
        kill_functions[:MAX_KILLS_PER_RUN] = pending_kills


def run_until_killed(scenario, rng, env_vars, max_interval, is_counted):
    """Return the driver's process tree at the time of the kill, or [] if it finished first."""
    driver_processes = []
    with Driver(scenario.farm, env_vars) as driver:

        def kill_driver():
            driver_processes.extend(list_process_tree(driver.process))
            kill_processes([driver.process])
            return True

        scheduler = KillScheduler(rng, [kill_driver], max_interval, is_counted)
        with scenario.proxy.inject_faults(scheduler):
            exit_code = driver.process.wait(RUN_TIMEOUT_S)
        if exit_code != -signal.SIGKILL:
            driver.wait_for_exit()
            return []
    return driver_processes


@full_suite_only
def test_killed_run_resumes(create_scenario, expected_rows, cluster, rng):
    """Five kills span a day's run from its first write to its publication."""
    for _ in range(KILLS_PER_TARGET // 5):
        scenario = create_scenario()
        with scenario.monitor_tables(expected_rows):
            for _ in range(5):
                assert run_until_killed(
                    scenario, rng, cluster.env_vars, MIN_WRITES_PER_RUN, attrgetter("is_write")
                )
                scenario.check_tables([expected_rows])
            with Driver(scenario.farm, cluster.env_vars) as driver:
                driver.wait_for_exit()
        assert scenario.read_rows() == expected_rows


@retry(stop=stop_after_delay(120), wait=wait_fixed(0.2), reraise=True)
def wait_until_exited(processes):
    assert not [process.cmdline() for process in processes if is_alive(process)]


def test_killed_run_leaves_no_process_and_next_run_removes_its_files(scenario, expected_rows, rng):
    with (
        TemporaryDirectory(dir="/tmp") as scratch_directory,
        scenario.monitor_tables(expected_rows),
    ):
        env_vars = {"TMPDIR": scratch_directory, "RAY_TMPDIR": scratch_directory}
        driver_processes = run_until_killed(scenario, rng, env_vars, 10, is_worker_request)
        try:
            assert len(driver_processes) > 3
            if IS_FULL_SUITE:  # Ray's last process can take a minute to exit.
                wait_until_exited(driver_processes)
        finally:
            kill_processes(driver_processes)
        assert list(Path(scratch_directory).iterdir())
        with Driver(scenario.farm, env_vars) as driver:
            driver.wait_for_exit()
        assert not list(Path(scratch_directory).iterdir())
    assert scenario.read_rows() == expected_rows


@full_suite_only
def test_concurrent_runs_publish_expected_rows(scenario, expected_rows, cluster):
    with (
        scenario.monitor_tables(expected_rows),
        Driver(scenario.farm, cluster.env_vars) as first_driver,
        Driver(scenario.farm, cluster.env_vars) as second_driver,
    ):
        first_driver.wait_for_exit()
        second_driver.wait_for_exit()
    assert scenario.read_rows() == expected_rows
