"""The `report` stage: queue review items, encode clips and render pages."""

import datetime as dt
import random
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from penwatch.execution.executor import Executor
from penwatch.report.clips import list_pending_clips, update_clips
from penwatch.report.index import refresh_reports
from penwatch.schemas.detections import CameraDayResult
from penwatch.schemas.plan import Plan
from penwatch.schemas.stored import compute_digest
from penwatch.schemas.verdicts import NIGHTLY_QUEUE, ReviewItem, ReviewQueue
from penwatch.storage.layout import Output
from penwatch.storage.plans import (
    StageResult,
    get_camera_result_key,
    get_output,
    list_unfinished_cameras,
    time_stage,
)
from penwatch.storage.store import NotFoundError
from penwatch.tables.bursts import list_bursts
from penwatch.tables.parquet import read_rows
from penwatch.tables.publishing import read_manifest
from penwatch.tables.rows import build_review_item
from penwatch.timeline.review_sampling import (
    find_near_misses,
    list_rejected_items,
    list_static_items,
    sample_quiet_item,
)
from penwatch.video.index import RecordingCatalog

MAX_NEAR_MISSES = 12
MAX_REJECTED_ITEMS = 4
MAX_STATIC_ITEMS = 4
MAX_BURST_ITEMS = 4
QUIET_SAMPLE_COUNT = 4  # One per quarter of the day, so that both day and night are reviewed.


def report_day(plan: Plan, executor: Executor) -> StageResult:
    """Update the review queue, clips and pages of the day of `plan`, and mark it reported."""
    output = get_output(plan.site)
    manifest = read_manifest(output, plan.date)
    with time_stage(plan, "report") as result:
        try:
            result.counts["queued"] = update_review_queue(plan)
            result.counts["clips"] = update_clips(plan, executor)
        finally:  # A page without clips still lists the pens to check.
            result.counts["pages"] = refresh_reports(output, plan.site, plan.date)
        if manifest:
            markers, run_id = output.get_report_markers(plan.date), manifest.plan.run_id
            markers.add(run_id)
            markers.delete_all(marker for marker in markers if marker.name < run_id)
    return result


def list_pending_jobs(plan: Plan) -> Sequence[object]:
    """Return the clips to encode. The queue and the pages need no executor."""
    return list_pending_clips(plan)


def is_report_missing(output: Output, date: dt.date) -> bool:
    """Return whether `date` has tables, but its `report` stage has not completed."""
    manifest = read_manifest(output, date)
    return manifest is not None and not (
        output.store.get_version(output.get_report_key(date))
        and manifest.plan.run_id in output.get_report_markers(date)
    )


def update_review_queue(plan: Plan) -> int:
    """Rebuild the queue if it is stale, and return its length. Events are listed without it."""
    output = get_output(plan.site)
    key = output.get_queue_key(plan.date, NIGHTLY_QUEUE)
    result_digests = [camera.result_digest for camera in plan.cameras.values()]
    burst_items = _select_burst_items(plan)
    input_digest = compute_digest(result_digests, plan.threshold, *burst_items)
    queue = output.load(key, ReviewQueue) if output.store.get_version(key) else ReviewQueue()
    if queue.input_digest == input_digest or list_unfinished_cameras(plan):
        return len(queue.items)
    results = {
        name: output.load(get_camera_result_key(plan, name), CameraDayResult)
        for name in sorted(plan.cameras.keys() & plan.site.get_cameras(plan.date).keys())
    }
    for name, camera in plan.cameras.items():
        if camera.chunks:
            RecordingCatalog(chunks=camera.chunks).save(output, plan.date, name)
    near_misses, rejected_items, static_items = [], [], []
    cameras = plan.site.get_cameras(plan.date)
    for name, result in results.items():
        threshold = cameras[name].threshold or plan.threshold
        near_misses += find_near_misses(name, result, threshold, plan.site)
        rejected_items += list_rejected_items(name, result, threshold, plan.site)
        static_items += list_static_items(name, result)
    items = _rank_day_items(plan, near_misses)[:MAX_NEAR_MISSES]
    # Near misses rank by the verifier's score, so its most confident errors would never be seen.
    rejected_items = [item for item in rejected_items if not _is_queued(item, items)]
    items += _rank_day_items(plan, rejected_items)[:MAX_REJECTED_ITEMS]
    items += _rank_day_items(plan, static_items)[:MAX_STATIC_ITEMS]
    items += burst_items
    items += _sample_quiet_items(plan, results)
    output.save(key, ReviewQueue(input_digest=input_digest, items=items))
    return len(items)


def _is_queued(item: ReviewItem, queued_items: list[ReviewItem]) -> bool:
    regions = (queued.region for queued in queued_items if queued.camera == item.camera)
    return any(region.start_us <= item.region.at_us < region.end_us for region in regions)


def _select_burst_items(plan: Plan) -> list[ReviewItem]:
    """Return the best `MAX_BURST_ITEMS` published burst mounts, from each burst in turn."""
    output = get_output(plan.site)
    if not (manifest := read_manifest(output, plan.date)):
        return []
    try:
        bursts = list_bursts(read_rows(output, "uncounted", plan.date))
    except NotFoundError:
        return []
    cameras = manifest.plan.site.get_cameras(plan.date)
    ranked = [sorted(burst.rows, key=lambda row: -row["confidence"]) for burst in bursts]
    rows = [row for row in chain(*zip_longest(*ranked)) if row and row["camera"] in cameras]
    return [
        build_review_item(row, "burst", cameras[row["camera"]].offset_us)
        for row in rows[:MAX_BURST_ITEMS]
    ]


def _rank_day_items(plan: Plan, items: list[ReviewItem]) -> list[ReviewItem]:
    """Return the `items` within the day of `plan`, by descending score."""
    cameras, day = plan.site.get_cameras(plan.date), plan.day
    day_items = (
        item
        for item in items
        if day.start_us <= item.region.at_us + cameras[item.camera].offset_us < day.end_us
    )
    return sorted(day_items, key=lambda item: -(item.score or 0))


def _sample_quiet_items(plan: Plan, results: dict[str, CameraDayResult]) -> Iterator[ReviewItem]:
    _, start_us, end_us = plan.site.get_day(plan.date)
    cameras, step_us = plan.site.get_cameras(plan.date), (end_us - start_us) // QUIET_SAMPLE_COUNT
    for site_time_us in range(start_us, end_us, step_us)[:QUIET_SAMPLE_COUNT]:
        rng = random.Random(f"{plan.site.site} {site_time_us}")
        for name in rng.sample(sorted(results), len(results)):
            from_us = site_time_us - cameras[name].offset_us
            if item := sample_quiet_item(name, results[name], (from_us, from_us + step_us), rng):
                yield item
                break
