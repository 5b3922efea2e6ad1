import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress

import pytest

from penwatch.errors import PenwatchError, SettingsError, StorageError
from penwatch.execution.executor import LocalExecutor
from penwatch.execution.isolation import KilledError, call_isolated
from penwatch.execution.scratch import create_scratch_directory
from penwatch.storage.store import ChangedError, NotFoundError

only_on_ray = pytest.mark.parametrize("run_jobs", ["tasks", "actors"], indirect=True)

RAY_USAGE_SCRIPT = """
import sys
from penwatch.execution.executor import AutoExecutor, RayExecutor

RayExecutor.run_tasks = RayExecutor.run_on_actors = lambda *_, **options: print("ray")
with AutoExecutor() as executor:
    executor.{call}
assert not {{"ray", "av", "cv2", "torch"}} & sys.modules.keys()
"""


@pytest.fixture(params=["local", "tasks", "actors"])
def run_jobs(request):
    if request.param == "local":
        return lambda function, jobs: LocalExecutor().run_tasks("Working", function, jobs)
    executor = request.getfixturevalue("embedded_ray")
    if request.param == "tasks":
        return lambda function, jobs: executor.run_tasks("Working", function, jobs)
    return lambda function, jobs: executor.run_on_actors("Working", lambda: function, jobs)


def test_each_job_runs_once(run_jobs, tmp_path):
    run_jobs(lambda index: (tmp_path / str(index)).mkdir(), range(40))
    assert len(list(tmp_path.iterdir())) == 40


@only_on_ray
def test_job_is_retried_when_its_worker_dies(run_jobs, tmp_path):
    def exit_once(index):
        if index in (1, 4) and not (tmp_path / f"died-{index}").exists():
            (tmp_path / f"died-{index}").touch()
            os._exit(1)
        (tmp_path / f"done-{index}").touch()

    run_jobs(exit_once, range(6))
    assert len(list(tmp_path.glob("done-*"))) == 6


def test_job_is_retried_when_its_decoder_is_killed(run_jobs, tmp_path):
    def kill_decoder_once(_):
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            call_isolated(signal.raise_signal, signal.SIGKILL)
        (tmp_path / "done").touch()

    run_jobs(kill_decoder_once, [1])
    assert (tmp_path / "done").exists()


@only_on_ray
def test_job_that_always_kills_its_worker_fails_the_run(run_jobs, monkeypatch):
    monkeypatch.setattr("penwatch.execution.executor.MAX_RETRIES", 1)
    with pytest.raises(PenwatchError, match="worker died, and max_retries=1"):
        run_jobs(lambda _: os._exit(1), [1])


@pytest.mark.parametrize("error_type", [SettingsError, NotFoundError, ChangedError, KilledError])
def test_penwatch_error_keeps_its_type_and_message(run_jobs, error_type):
    def raise_error(_):
        raise error_type("The bucket is gone.")

    with pytest.raises(error_type, match=r"^The bucket is gone\.$") as exception_info:
        run_jobs(raise_error, [1])
    assert exception_info.type is error_type


def test_unexpected_error_keeps_the_workers_traceback(run_jobs):
    def divide_by_job(job):
        return 1 / job

    with pytest.raises(ZeroDivisionError) as exception_info:
        run_jobs(divide_by_job, [0])
    assert "in divide_by_job" in "".join(traceback.format_exception(exception_info.value))


@only_on_ray
def test_job_error_is_raised_immediately_and_cancels_remaining_jobs(run_jobs, tmp_path):
    def fail_or_block(_):
        with suppress(FileExistsError):
            (tmp_path / "failed").mkdir()
            raise StorageError("The bucket is gone.")
        time.sleep(3600)

    with pytest.raises(StorageError) as exception_info:  # Keeps the traceback alive, as a run does.
        run_jobs(fail_or_block, range(2 * os.cpu_count() + 2))
    run_jobs(lambda name: (tmp_path / name).touch(), ["next"])
    assert (tmp_path / "next").exists(), exception_info


def test_tasks_are_canceled_off_the_main_thread(embedded_ray, monkeypatch):
    """From the main thread, `ray.cancel` races with a task's reply and can abort the driver."""
    threads = []
    monkeypatch.setattr("ray.cancel", lambda *_, force: threads.append(threading.current_thread()))
    with pytest.raises(ZeroDivisionError):
        embedded_ray.run_tasks("Working", lambda job: 1 / job, [0])
    assert threads and threading.main_thread() not in threads


@pytest.mark.parametrize(
    ("call", "address", "uses_ray"),
    [
        ("run_tasks('', abs, [1, 2])", "", False),
        ("run_on_actors('', lambda: abs, [1, 2])", "", False),
        ("run_tasks('', abs, [1], is_long=True)", "", False),
        ("run_tasks('', abs, [1, 2], is_long=True)", "", True),
        ("run_tasks('', abs, [1, 2, 3])", "", True),
        ("run_on_actors('', lambda: abs, [1], use_gpu=True)", "", True),
        ("run_tasks('', abs, [1])", "127.0.0.1:9", True),
    ],
)
def test_auto_executor_uses_ray_only_when_needed(call, address, uses_ray):
    command = [sys.executable, "-c", RAY_USAGE_SCRIPT.format(call=call)]
    stdout = subprocess.check_output(command, text=True, env=os.environ | {"RAY_ADDRESS": address})
    assert stdout == ("ray\n" if uses_ray else "")


def test_scratch_directory_is_kept_while_in_use():
    with create_scratch_directory() as first, create_scratch_directory() as second:
        assert first.exists() and second.exists()
    assert not first.exists() and not second.exists()
