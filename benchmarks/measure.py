"""Measure the time and memory of a command's whole process tree."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from tempfile import TemporaryFile
from typing import NamedTuple

import psutil

POLL_INTERVAL_S = 1.0
POLLS_PER_MEMORY_SAMPLE = 10
"""Sampling memory is slow enough to affect the measurement."""
EXCLUDED_VARIABLES = "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"


class Measurement(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    """The sum of proportional set sizes, which counts shared libraries once."""
    stdout: str


def _sample_processes(
    processes: list[psutil.Process], read_metric: Callable[[psutil.Process], float]
) -> dict[psutil.Process, float]:
    samples = {}
    for process in processes:
        with suppress(psutil.Error):
            samples[process] = read_metric(process)
    return samples


def _get_cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def measure_command(command: Sequence[object], **variables: str) -> Measurement:
    """Run `command` with the extra environment `variables`, and raise if it fails."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in EXCLUDED_VARIABLES and not name.startswith("AWS_")
    }
    cpu_s: dict[psutil.Process, float] = {}
    peak_bytes, started = 0, time.monotonic()
    with TemporaryFile("w+") as stdout:
        process = psutil.Popen(list(map(str, command)), stdout=stdout, env=inherited | variables)
        for poll_index in count():
            process_tree = [process, *process.children(recursive=True)]
            cpu_s |= _sample_processes(process_tree, _get_cpu_s)
            if poll_index % POLLS_PER_MEMORY_SAMPLE == 0:
                sizes = _sample_processes(
                    process_tree, lambda member: member.memory_full_info().pss
                )
                peak_bytes = max(peak_bytes, sum(sizes.values()))
            with suppress(psutil.TimeoutExpired):
                exit_code = process.wait(POLL_INTERVAL_S)
                break
        wall_s = time.monotonic() - started
        if exit_code:
            raise subprocess.CalledProcessError(exit_code, process.args)
        stdout.seek(0)
        return Measurement(wall_s, sum(cpu_s.values()), peak_bytes / 1e6, stdout.read())
