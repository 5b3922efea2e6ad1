"""Run jobs in this process, on an embedded Ray, or on the Ray cluster at `RAY_ADDRESS`."""

import ctypes
import logging
import os
import secrets
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from functools import cache
from types import ModuleType
from typing import Any, Protocol, Self

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from penwatch.console import track_progress
from penwatch.errors import PenwatchError
from penwatch.execution.isolation import SINGLE_THREAD_ENV, KilledError
from penwatch.execution.scratch import create_scratch_directory

MAX_RETRIES = 5
MAX_LOCAL_JOBS = 2
CANCEL_TIMEOUT_S = 30
MAX_PENDING_REQUESTS = 1000
"""Tasks or actors requested at a time. `ray.wait` is linear in their number."""
OBJECT_STORE_BYTES = 256 << 20
"""Only job descriptions pass through Ray."""
IO_BOUND_TASK_CPUS = 0.66
"""Three tasks to two cores, so that no core idles while a task waits for storage."""
MIN_JOBS_PER_CPU_TO_OVERSUBSCRIBE = 16
"""With fewer jobs, starting the extra workers costs more than they save."""
MIN_JOBS_PER_CPU_TO_PREFETCH = 8
"""With fewer jobs, queueing one on a busy actor would leave another actor idle at the end."""
ACTORS_PER_GPU = 8
"""Decoding limits a detector long before its GPU does, so several share one."""
RAY_LOGGING_OPTIONS = {"logging_level": logging.ERROR, "log_to_driver": False}


type JobFunction[Job] = Callable[[Job], None]
type JobFunctionFactory[Job] = Callable[[], JobFunction[Job]]


class Executor(Protocol):
    """Runs idempotent jobs that store their own results.

    A job whose process is killed is retried. Any other exception cancels the remaining jobs and
    is raised in the caller. `label` names the progress bar. `is_long` states that each job
    takes longer than Ray takes to start.
    """

    is_remote: bool
    """Whether jobs run on a cluster, whose autoscaler may add CPUs and GPUs."""

    def has_gpu(self) -> bool: ...

    def run_tasks[Job](
        self,
        label: str,
        function: JobFunction[Job],
        jobs: Sequence[Job],
        *,
        is_long: bool = False,
        is_io_bound: bool = False,
    ) -> None:
        """Call `function` on each job. `is_io_bound` jobs may oversubscribe the CPUs."""

    def run_on_actors[Job](
        self,
        label: str,
        create_function: JobFunctionFactory[Job],
        jobs: Sequence[Job],
        *,
        is_long: bool = False,
        use_gpu: bool = False,
    ) -> None:
        """Call `create_function` once per process, and its result on each job."""


class LocalExecutor:
    """Runs jobs sequentially in this process, on the CPU."""

    is_remote = False

    def has_gpu(self) -> bool:
        return False

    def run_tasks(self, label: str, function: JobFunction, jobs: Sequence, **_: bool) -> None:
        if not jobs:
            return
        with track_progress(label, len(jobs)) as set_progress:
            for done_count, job in enumerate(jobs, 1):
                _run_job_with_retry(function, job)
                set_progress(done_count)

    def run_on_actors(
        self, label: str, create_function: JobFunctionFactory, jobs: Sequence, **_: bool
    ) -> None:
        if jobs:
            self.run_tasks(label, create_function(), jobs)


class RayExecutor:
    """Runs each job on one Ray CPU. Starts or joins Ray on first use, and leaves it on exit.

    `address` defaults to `RAY_ADDRESS`, and then to `local`, which is an embedded Ray.
    """

    def __init__(self, address: str | None = None) -> None:
        self.address = address or os.environ.get("RAY_ADDRESS") or "local"
        self.is_remote = self.address != "local"
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._exit_stack.__exit__(*exception_info)

    def start_ray(self) -> ModuleType:
        """Return the `ray` module, initialized."""
        # Under `uv run`, Ray would copy the working directory and build an environment per worker.
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
        os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")  # Only the first is reported.
        if not self.is_remote:
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Loopback only.
            os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Not a file in ~/.ray.
        import ray

        if not ray.is_initialized():
            scratch = nullcontext() if self.is_remote else create_scratch_directory()
            directory = self._exit_stack.enter_context(scratch)
            self._exit_stack.callback(ray.shutdown)
            if directory:
                _start_embedded_ray(ray, str(directory))
            else:
                _connect_to_cluster(ray, self.address)
        return ray

    def count_resource(self, name: str) -> int:
        """Return the cluster's current total of `CPU` or `GPU`."""
        return int(self.start_ray().cluster_resources().get(name, 0))

    def has_gpu(self) -> bool:
        return self.count_resource("GPU") > 0

    def run_tasks(
        self,
        label: str,
        function: JobFunction,
        jobs: Sequence,
        *,
        is_long: bool = False,
        is_io_bound: bool = False,
    ) -> None:
        if not jobs:
            return
        ray, cpu_count = self.start_ray(), self.count_resource("CPU")
        oversubscribe = is_io_bound and len(jobs) >= MIN_JOBS_PER_CPU_TO_OVERSUBSCRIBE * cpu_count
        task = ray.remote(
            num_cpus=IO_BOUND_TASK_CPUS if oversubscribe else 1,
            max_retries=MAX_RETRIES,
            retry_exceptions=[KilledError],
        )(_run_job)
        queue, pending = deque(jobs), list[Any]()
        try:
            with track_progress(label, len(jobs)) as set_progress:
                for done_count in range(1, len(jobs) + 1):
                    while queue and len(pending) < MAX_PENDING_REQUESTS + cpu_count:
                        pending.append(task.remote(function, queue.popleft()))
                    pending.remove(_wait_for_result(ray, label, pending))
                    set_progress(done_count)
        finally:
            _cancel_tasks(ray, pending)

    def run_on_actors(
        self,
        label: str,
        create_function: JobFunctionFactory,
        jobs: Sequence,
        *,
        is_long: bool = False,
        use_gpu: bool = False,
    ) -> None:
        if not jobs:
            return
        ray, capacity = self.start_ray(), self.count_resource("CPU")
        if use_gpu:
            capacity = min(capacity, ACTORS_PER_GPU * self.count_resource("GPU"))
        actor_class = ray.remote(
            num_cpus=1,
            num_gpus=1 / ACTORS_PER_GPU if use_gpu else 0,
            max_restarts=MAX_RETRIES,
            # Calls to a lost node use up retries until Ray notices; `max_restarts` is the bound.
            max_task_retries=-1,
        )(_Actor)
        # Actors that do not fit stay pending, which is the autoscaler's signal to add nodes.
        max_actors = capacity + MAX_PENDING_REQUESTS if self.is_remote else max(1, capacity)
        queue_depth = 2 if len(jobs) > MIN_JOBS_PER_CPU_TO_PREFETCH * max(1, capacity) else 1
        actors = [actor_class.remote(create_function) for _ in range(min(len(jobs), max_actors))]
        try:
            with track_progress(label, len(jobs)) as set_progress:
                for done_count in _dispatch_jobs(ray, label, actors * queue_depth, jobs):
                    set_progress(done_count)
        finally:
            for actor in reversed(actors):
                ray.kill(actor)


class AutoExecutor(RayExecutor):
    """Runs one job, or `MAX_LOCAL_JOBS` short ones, in this process rather than start Ray."""

    def has_gpu(self) -> bool:
        return (self._is_ray_available() or _has_nvidia_driver()) and super().has_gpu()

    def run_tasks(self, label: str, function: JobFunction, jobs: Sequence, **options: bool) -> None:
        self._select_executor(jobs, options).run_tasks(label, function, jobs, **options)

    def run_on_actors(
        self, label: str, create_function: JobFunctionFactory, jobs: Sequence, **options: bool
    ) -> None:
        self._select_executor(jobs, options).run_on_actors(label, create_function, jobs, **options)

    def _select_executor(self, jobs: Sequence, options: dict[str, bool]) -> Any:
        max_local_jobs = 1 if options.get("is_long") else MAX_LOCAL_JOBS
        needs_ray = options.get("use_gpu") or len(jobs) > max_local_jobs
        return super() if needs_ray or self._is_ray_available() else LocalExecutor()

    def _is_ray_available(self) -> bool:
        return self.is_remote or ("ray" in sys.modules and sys.modules["ray"].is_initialized())


def _dispatch_jobs(ray: ModuleType, label: str, slots: list[Any], jobs: Sequence) -> Iterator[int]:
    """Keep one job in flight per actor handle in `slots`, and yield the finished job count."""
    queue, running = deque(jobs), dict[Any, Any]()
    starting = {actor.ping.remote(): actor for actor in slots}  # A pending actor gets no job.
    live_actors = set(slots)
    while queue or running:
        reference = _wait_for_result(ray, label, [*running, *starting])
        is_job = reference in running
        actor = (running if is_job else starting).pop(reference)
        if queue:
            running[actor.run_job.remote(queue.popleft())] = actor
        if not queue:  # An actor that is restarting with its job may need an idle actor's CPU.
            starting.clear()
            for idle_actor in live_actors - set(running.values()):
                ray.kill(idle_actor)
                live_actors.remove(idle_actor)
        if is_job:
            yield len(jobs) - len(queue) - len(running)


def _cancel_tasks(ray: ModuleType, references: list[Any]) -> None:
    """Cancel from Ray's I/O thread, which runs the callback of a finished reference.

    Ray 2.61 aborts the driver ("Tried to complete task that was not pending") if another thread
    cancels a task while the I/O thread handles that task's reply.
    """
    is_canceled = threading.Event()

    def cancel_all(_: object = None) -> None:
        for reference in reversed(references):  # Queued tasks first, so that none starts.
            ray.cancel(reference, force=True)
        is_canceled.set()

    finished, _ = ray.wait(references, timeout=0)
    if finished:
        finished[0]._on_completed(cancel_all)
        is_canceled.wait(CANCEL_TIMEOUT_S)
    else:
        cancel_all()


def _wait_for_result(ray: ModuleType, label: str, references: Collection[Any]) -> Any:
    """Return the first of `references` to finish, or raise its exception."""
    [reference], _ = ray.wait(list(references))
    errors = ray.exceptions
    crash_errors = errors.WorkerCrashedError, errors.RayActorError, errors.NodeDiedError
    try:
        ray.get(reference)
    except errors.RayTaskError as error:
        raise error.cause from error  # `error` holds the worker's traceback.
    except (*crash_errors, errors.OutOfMemoryError) as error:
        raise PenwatchError(
            f"{label}: a Ray worker died, and max_retries={MAX_RETRIES} did not recover its job. "
            f"Check the workers' memory, then run again. {error}"
        ) from error
    return reference


def _run_job(function: JobFunction, job: Any) -> None:
    os.environ.update(SINGLE_THREAD_ENV)  # Each job has one core.
    function(job)


def _run_job_with_retry(function: JobFunction, job: Any) -> None:
    is_killed = retry_if_exception_type(KilledError)
    Retrying(retry=is_killed, stop=stop_after_attempt(1 + MAX_RETRIES), reraise=True)(function, job)


class _Actor:
    """Creates its function in the first job, so that a failure to do so is that job's error."""

    def __init__(self, create_function: JobFunctionFactory) -> None:
        os.environ.update(SINGLE_THREAD_ENV)
        self._get_function = cache(create_function)

    def ping(self) -> None:
        pass

    def run_job(self, job: Any) -> None:
        _run_job_with_retry(self._get_function(), job)


def _has_nvidia_driver() -> bool:
    """Return whether NVML loads. Ray counts GPUs through it, so without it there are none."""
    with suppress(OSError):
        return bool(ctypes.CDLL("libnvidia-ml.so.1"))
    return False


def _start_embedded_ray(ray: ModuleType, directory: str) -> None:
    """Start a local Ray whose logs and temporary files all go into `directory`."""
    from unittest.mock import patch

    options: dict[str, Any] = {
        "include_dashboard": False,
        "object_store_memory": OBJECT_STORE_BYTES,
        "_temp_dir": directory,
        "_system_config": {
            # Keep idle task workers alive during `detect`, so that `report` can reuse them.
            "idle_worker_killing_time_threshold_ms": 86_400_000,
            # Nothing reads these without a dashboard.
            "enable_metrics_collection": False,
            "task_events_report_interval_ms": 0,
        },
    }
    with ExitStack() as stack:
        # Even when disabled, the dashboard's process queries three clouds' metadata services.
        stack.enter_context(patch("ray._private.node.Node.start_api_server"))
        if previous_directory := os.environ.get("TMPDIR"):
            stack.callback(os.environ.update, TMPDIR=previous_directory)
        stack.callback(os.environ.pop, "TMPDIR")
        os.environ["TMPDIR"] = directory
        ray.init("local", **options, **RAY_LOGGING_OPTIONS)


def _connect_to_cluster(ray: ModuleType, address: str) -> None:
    try:
        ray.init(address, **RAY_LOGGING_OPTIONS)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise PenwatchError(f"Cannot use Ray at {address} (RAY_ADDRESS): {cause}") from None
