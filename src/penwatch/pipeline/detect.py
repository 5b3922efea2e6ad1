"""The `detect` stage: scan the shards, confirm the triggers, and store each camera's result."""

from collections.abc import Iterable
from functools import partial

from penwatch.errors import PenwatchError
from penwatch.execution.executor import Executor
from penwatch.inference.dispatch import (
    InferenceConfig,
    are_chunks_long,
    choose_device,
    run_cpu_inference,
    run_inference_on_actors,
)
from penwatch.inference.scan_results import CameraScan, load_camera_scan
from penwatch.schemas.detections import CameraDayResult, ConfirmationResult
from penwatch.schemas.plan import Plan
from penwatch.schemas.recordings import Chunk
from penwatch.storage.plans import (
    StageResult,
    filter_undecoded_chunks,
    get_camera_result_key,
    get_output,
    get_scan_key,
    list_unfinished_cameras,
    time_stage,
)
from penwatch.timeline.expiry import merge_expired_results
from penwatch.tracking.triggers import ConfirmationJob

KeyedJobs = list[tuple[str, ConfirmationJob]]


def detect_mounts(plan: Plan, executor: Executor) -> StageResult:
    """Store a result for each camera in `plan` that lacks one. Its chunks must be decoded."""
    with time_stage(plan, "detect") as result:
        cameras = list_unfinished_cameras(plan)
        chunks = _list_scan_jobs(plan, cameras)
        label = f"Scanning {plan.date}"
        run_inference_on_actors(plan, executor, label, chunks, is_long=are_chunks_long(chunks))
        scans = {name: load_camera_scan(plan, name) for name in cameras}
        jobs = _list_confirmation_jobs(plan, scans.values())
        _run_confirmation_jobs(plan, executor, jobs)
        for name, scan in scans.items():
            _save_camera_result(plan, name, scan)
        result.counts = {"chunks_scanned": len(chunks), "stretches_confirmed": len(jobs)}
    return result


def list_pending_jobs(plan: Plan) -> list[Chunk] | KeyedJobs:
    """Return the chunks to scan or, once all are scanned, the confirmations that they trigger."""
    cameras = list_unfinished_cameras(plan)
    scans = (load_camera_scan(plan, name) for name in cameras)
    return _list_scan_jobs(plan, cameras) or _list_confirmation_jobs(plan, scans)


def _list_scan_jobs(plan: Plan, cameras: list[str]) -> list[Chunk]:
    output, chunks = get_output(plan.site), plan.list_chunks(cameras)
    if filter_undecoded_chunks(plan, chunks):
        raise PenwatchError(f"{plan.date} is not fully decoded. Run `penwatch shard` first.")
    jobs = {get_scan_key(output, chunk, plan.model): chunk for chunk in chunks}
    existing_keys = output.filter_existing(jobs)
    return [chunk for key, chunk in jobs.items() if key not in existing_keys]


def _list_confirmation_jobs(plan: Plan, scans: Iterable[CameraScan]) -> KeyedJobs:
    jobs = {key: job for scan in scans for key, job in scan.confirmation_jobs.items()}
    existing_keys = get_output(plan.site).filter_existing(jobs)
    return [(key, job) for key, job in jobs.items() if key not in existing_keys]


def _run_confirmation_jobs(plan: Plan, executor: Executor, jobs: KeyedJobs) -> None:
    label = f"Confirming {plan.date}"
    if jobs and choose_device(plan, executor) == "cpu":
        executor.run_tasks(label, partial(run_cpu_inference, InferenceConfig.from_plan(plan)), jobs)
    else:
        run_inference_on_actors(plan, executor, label, jobs)


def _save_camera_result(plan: Plan, camera_name: str, scan: CameraScan) -> None:
    output, camera, result = get_output(plan.site), plan.cameras[camera_name], scan.result
    keys = scan.confirmation_jobs.keys()
    parts = output.map_requests(lambda key: output.load(key, ConfirmationResult), keys)
    result.tracked_detections = sorted({item for part in parts for item in part.tracked_detections})
    result.demoted_detections = sorted({item for part in parts for item in part.demoted_detections})
    result.unread_us = sorted({at_us for part in parts for at_us in part.unread_us})
    result.repeated_us = sorted({at_us for part in parts for at_us in part.repeated_us})
    if camera.previous_result_digest:
        previous_key = get_camera_result_key(plan, camera_name, camera.previous_result_digest)
        previous, radius_us = output.load(previous_key, CameraDayResult), plan.site.search_radius_us
        result = merge_expired_results(result, previous, set(camera.expired), radius_us)
    output.save(get_camera_result_key(plan, camera_name), result)
