"""Run a command as a Ray job, stream its log, and delete the job afterwards."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from penwatch.errors import PenwatchError
from penwatch.kube.job_spec import JobStatus, RayJobSpec, RemoteJob, UnreachableError
from penwatch.kube.jobs_api import SubmittedJob
from penwatch.kube.rayjob import KubeRayJob

logger = logging.getLogger(__name__)

POLL_INTERVAL_S = 2.0
RETRY_TIMEOUT_S = 120.0
"""How long the server may be unreachable before the job fails."""
CLEANUP_TIMEOUT_S = 20.0
"""Kubernetes kills a pod 30 s after SIGTERM."""
LOG_TAIL_LINES = 15


def run_ray_job(job: RayJobSpec) -> None:
    """Block until `job` succeeds, or raise `PenwatchError` with the cause.

    Re-attach to a job of the same name from an earlier attempt, unless it has failed.
    """
    remote: RemoteJob = SubmittedJob(job) if job.ray_address else KubeRayJob(job)
    deadline = time.monotonic() + job.timeout_s
    with _handle_sigterm(signal.SIG_IGN):  # Cleanup must not be interrupted.
        try:
            with _handle_sigterm(_raise_cancelled):
                start_timeout_s = min(RETRY_TIMEOUT_S, job.timeout_s)
                _call_with_retry(lambda: _start_job(job, remote), start_timeout_s)
                _wait_for_job(job, remote, deadline)
        except _Cancelled:
            raise PenwatchError(f"Ray job {job.job_name} was cancelled.") from None
        finally:
            _delete_job(job, remote)


def _start_job(job: RayJobSpec, remote: RemoteJob) -> None:
    phase = remote.get_status().phase
    if phase in ("live", "succeeded"):
        logger.info("Re-attaching to Ray job %s", job.job_name)
        return
    if phase == "failed":
        logger.warning("Replacing failed Ray job %s", job.job_name)
        remote.delete()
    remote.submit()
    logger.info("Started Ray job %s", job.job_name)


def _wait_for_job(job: RayJobSpec, remote: RemoteJob, deadline: float) -> None:
    status, log_tail = JobStatus("live"), list[str]()
    while status.phase == "live":
        if time.monotonic() > deadline:
            cause = f"did not finish within {job.timeout_s} s ({status.detail})"
            _raise_job_error(job, cause, log_tail)
        time.sleep(POLL_INTERVAL_S)
        previous, status = status, _call_with_retry(remote.get_status, RETRY_TIMEOUT_S)
        if status.phase == "live" and status != previous:
            logger.info("Ray job %s: %s", job.job_name, status.detail)
        logs = _call_with_retry(remote.read_new_logs, RETRY_TIMEOUT_S)
        print(logs, end="", file=sys.stderr, flush=True)
        log_tail = [*log_tail, *logs.splitlines()][-LOG_TAIL_LINES:]
    if status.phase == "absent":
        _raise_job_error(job, "was deleted before it finished", log_tail)
    if status.phase == "failed":
        _raise_job_error(job, f"failed: {status.detail}", log_tail)


def _raise_job_error(job: RayJobSpec, cause: str, log_tail: list[str]) -> NoReturn:
    extra_lines = [line for line in log_tail if line not in cause]
    raise PenwatchError("\n".join([f"Ray job {job.job_name} {cause}", *extra_lines]))


def _delete_job(job: RayJobSpec, remote: RemoteJob) -> None:
    """Delete the job. Only log a failure, so that it does not mask the job's outcome."""
    try:
        _call_with_retry(remote.delete, min(CLEANUP_TIMEOUT_S, job.timeout_s))
    except PenwatchError as error:
        logger.warning("Could not delete Ray job %s: %s", job.job_name, error)


def _call_with_retry[Result](request: Callable[[], Result], timeout_s: float) -> Result:
    retrying = Retrying(
        retry=retry_if_exception_type(UnreachableError),
        stop=stop_after_delay(timeout_s),
        wait=wait_fixed(POLL_INTERVAL_S),
        reraise=True,
    )
    try:
        return retrying(request)
    except UnreachableError as error:
        raise PenwatchError(str(error)) from None


@contextmanager
def _handle_sigterm(handler: Callable[..., None] | signal.Handlers) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _raise_cancelled(*_: object) -> NoReturn:
    """Raise on SIGTERM, whose default action exits without running `finally` blocks."""
    raise _Cancelled


class _Cancelled(BaseException):
    """Derives from BaseException, so that `except Exception` in a library does not catch it."""
