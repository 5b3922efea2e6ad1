"""Load a camera's stored indexes and scans, and derive its confirmation jobs."""

from typing import NamedTuple

from penwatch.camera_health.blind_intervals import mark_blind_intervals
from penwatch.clock import to_datetime
from penwatch.intervals import list_intervals, merge_intervals
from penwatch.schemas.detections import CameraDayResult, Detection, ScanResult
from penwatch.schemas.plan import Plan
from penwatch.schemas.stored import compute_digest
from penwatch.storage.plans import get_output, get_scan_key
from penwatch.tracking.budget import get_job_interval, split_jobs_by_budget
from penwatch.tracking.triggers import (
    ConfirmationJob,
    TriggerConfig,
    plan_confirmation_jobs,
    select_triggers,
)
from penwatch.video.index import CameraIndex, load_camera_index


class CameraScan(NamedTuple):
    """A camera's result before confirmation, and its confirmation jobs by their result's key."""

    result: CameraDayResult
    confirmation_jobs: dict[str, ConfirmationJob]


def load_camera_scan(plan: Plan, camera_name: str) -> CameraScan:
    """Load the scan of `camera_name`, whose chunks must all be scanned."""
    output, camera = get_output(plan.site), plan.cameras[camera_name]
    index = load_camera_index(output, camera.chunks)
    settings = plan.site.get_cameras(plan.date)[camera_name]
    config = TriggerConfig.from_site(plan.site, settings, plan.model.card, camera.sampling)
    triggers, static_tracks = select_triggers(_load_detections(plan, camera_name, index), config)
    start_us, end_us = camera.window_us
    all_jobs = plan_confirmation_jobs(triggers, index, camera.sampling, plan.site.search_radius_us)
    day_jobs = [
        job
        for job in all_jobs
        if start_us <= job.triggers[-1].detection.at_us and job.triggers[0].detection.at_us < end_us
    ]
    selected_jobs, skipped_jobs = split_jobs_by_budget(day_jobs, camera.window_us, config)
    jobs = {}
    for job in selected_jobs:
        date = to_datetime(job.triggers[0].detection.at_us).date()
        digest = compute_digest(job, plan.model.key)
        jobs[output.get_result_key("confirms", camera_name, date, digest)] = job
    recordings = mark_blind_intervals(index.recordings, camera.sampling.max_gap_us)
    result = CameraDayResult(
        recordings=recordings,
        static_tracks=static_tracks,
        unconfirmed=list_intervals(merge_intervals(map(get_job_interval, skipped_jobs))),
        thumbnails=index.thumbnails,
    )
    return CameraScan(result, jobs)


def _load_detections(plan: Plan, camera_name: str, index: CameraIndex) -> list[Detection]:
    output, chunks = get_output(plan.site), plan.cameras[camera_name].chunks
    keys = [get_scan_key(output, chunk, plan.model) for chunk in chunks]
    scans = output.map_requests(lambda key: output.load(key, ScanResult), keys)
    return [
        Detection(index.origins_us[part] + offset_us, score, box)
        for chunk, scan in zip(chunks, scans, strict=True)
        for part, detections in zip(chunk.parts, scan.parts, strict=True)
        if part in index.origins_us
        for offset_us, score, box in detections
    ]
