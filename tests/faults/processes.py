"""Start drivers and Ray clusters, and kill only their descendants."""

import os
import re
import secrets
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import psutil

from tests.support.farm import DAY

RUN_TIMEOUT_S = 400
CLI_ON_RAY_SCRIPT = (
    "from penwatch import cli; from penwatch.execution import executor; "
    "executor.MAX_LOCAL_JOBS = 0; cli.main()"
)


def list_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def kill_processes(processes):
    """Kill `processes`. psutil refuses to signal a pid that has been reused."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Driver:
    """A `penwatch run` process, forced onto Ray although the day has only two chunks."""

    def __init__(self, farm, env_vars):
        self.log = TemporaryFile("w+")  # noqa: SIM115
        command = [
            sys.executable,
            "-c",
            CLI_ON_RAY_SCRIPT,
            "run",
            str(farm.site_file),
            "--date",
            str(DAY),
        ]
        streams = {"stdout": self.log, "stderr": self.log}
        self.process = psutil.Popen(command, env=os.environ | env_vars, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        kill_processes(list_process_tree(self.process))
        self.process.wait()
        self.log.close()

    def wait_for_exit(self):
        with suppress(psutil.TimeoutExpired):
            if self.process.wait(RUN_TIMEOUT_S) == 0:
                return
        self.log.seek(0)
        raise AssertionError(f"The run failed or hung:\n{self.log.read()}")


class Cluster:
    def __init__(self, process, env_vars, node_count):
        self.process = process
        self.env_vars = env_vars | {"RAY_ADDRESS": process.stdout.readline().strip()}
        self.nodes = [self.add_node() for _ in range(node_count)]

    def add_node(self):
        print(file=self.process.stdin, flush=True)
        pid = int(self.process.stdout.readline())
        [raylet] = [child for child in self.process.children() if child.pid == pid]
        return raylet

    def list_busy_workers(self):
        """Return (worker, node) pairs. Ray puts the running task's name in the process title."""
        busy_workers = []
        for node in self.nodes:
            for process in list_process_tree(node):
                with suppress(psutil.NoSuchProcess):
                    if re.match(r"ray::.*run_job", "".join(process.cmdline())):
                        busy_workers.append((process, node))
        return busy_workers

    def replace_node(self, node):
        kill_processes(list_process_tree(node))
        self.nodes[self.nodes.index(node)] = self.add_node()


@contextmanager
def start_cluster(node_count):
    # pytest's temporary directories are too long for Ray's socket paths.
    with TemporaryDirectory() as home:
        # Without this file, Ray queries cloud metadata services.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        env_vars = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        env_vars |= {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        command = [sys.executable, str(Path(__file__).with_name("nodes.py"))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with psutil.Popen(command, env=os.environ | env_vars, **pipes) as process:
            try:
                yield Cluster(process, env_vars, node_count)
            finally:
                processes = list_process_tree(process)
                kill_processes(processes)
                psutil.wait_procs(processes[1:], timeout=2)
