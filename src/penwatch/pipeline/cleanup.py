"""Delete expired work files, and the results that only superseded plans reference.

Results are found through their plans, so `state/` is never listed. Every run stores its plan
before it reads a result, so the recent plans reference all that a concurrent run may need.
"""

import datetime as dt
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from penwatch.inference.scan_results import load_camera_scan
from penwatch.schemas.plan import Plan
from penwatch.schemas.recordings import Chunk
from penwatch.storage import ObjectInfo
from penwatch.storage.layout import Output
from penwatch.storage.local import STAGING_PREFIX
from penwatch.storage.plans import (
    PLAN_FILE,
    get_camera_result_key,
    get_index_key,
    get_output,
    get_scan_key,
)
from penwatch.storage.store import DamagedError, NotFoundError
from penwatch.tables.publishing import read_manifest

DAY_S = 86_400
MIN_CLEANUP_INTERVAL_S = 3600  # Otherwise a backfill would list all its shards after each day.


def collect_garbage(plan: Plan) -> None:
    """Delete expired shards and plans, the results that only they used, and partial writes."""
    output, now_s = get_output(plan.site), time.time()
    markers = output.get_cleanup_markers()
    if any(0 <= marker.age_s < MIN_CLEANUP_INTERVAL_S for marker in markers):
        return
    entries = list(output.store.list_objects(f"{output.work_prefix}/"))
    expired_keys = _list_keys_older_than(entries, now_s - plan.site.keep_shards_days * DAY_S)
    plan_keys_by_date = defaultdict(list)
    for entry in entries:
        if entry.key.endswith(f"/{PLAN_FILE}"):
            plan_keys_by_date[dt.date.fromisoformat(entry.key.split("/")[-3])].append(entry.key)
    # Delete results before plans, so that they can still be found after an interruption.
    for date, keys in plan_keys_by_date.items():
        if not expired_keys.isdisjoint(keys):
            expired_plans = _load_plans(output, (key for key in keys if key in expired_keys))
            recent_plans = _load_plans(output, (key for key in keys if key not in expired_keys))
            _delete_superseded_results(output, date, expired_plans, recent_plans)
    # Stage results are newer than their plan, but are deleted with it.
    prefixes = {key.removesuffix(f"/{PLAN_FILE}") for key in expired_keys}
    expired_keys |= {item.key for item in entries if item.key.rpartition("/stages/")[0] in prefixes}
    staged_entries = output.store.list_objects(f"{STAGING_PREFIX}/")
    _delete_keys(output, expired_keys | _list_keys_older_than(staged_entries, now_s - DAY_S))
    markers.add("")


def _delete_superseded_results(
    output: Output, date: dt.date, expired_plans: list[Plan], recent_plans: list[Plan]
) -> None:
    """Delete the results that only `expired_plans` reference, each before its inputs."""
    if (published := _find_published_plan(output, date, expired_plans + recent_plans)) is None:
        return
    superseded = [plan for plan in expired_plans if plan.planned_us < published.planned_us]
    newer = [plan for plan in expired_plans if plan.planned_us > published.planned_us]
    retained = [published, *recent_plans, *newer]
    confirmation_keys, chunk_keys = set[str](), set[str]()
    for plan in superseded:
        chunks = _list_superseded_chunks(plan, published, retained)
        for camera_name in {chunk.camera for chunk in chunks}:
            confirmation_keys |= _list_superseded_confirmations(plan, published, camera_name)
        for chunk in chunks:
            chunk_keys |= {get_index_key(output, chunk), get_scan_key(output, chunk, plan.model)}
    _delete_keys(output, _list_camera_result_keys(superseded) - _list_camera_result_keys(retained))
    _delete_keys(output, confirmation_keys)
    _delete_keys(output, chunk_keys)


def _find_published_plan(output: Output, date: dt.date, plans: list[Plan]) -> Plan | None:
    """Return the published one of `plans`. Unlike the manifest's copy, it has its chunks."""
    with suppress(DamagedError):
        if (manifest := read_manifest(output, date)) and manifest.is_published:
            return next((plan for plan in plans if plan.run_id == manifest.plan.run_id), None)
    return None


def _list_camera_result_keys(plans: list[Plan]) -> set[str]:
    return {
        get_camera_result_key(plan, name, digest)
        for plan in plans
        for name, camera in plan.cameras.items()
        for digest in (camera.result_digest, camera.previous_result_digest)
    }


def _list_superseded_chunks(plan: Plan, published: Plan, retained: list[Plan]) -> list[Chunk]:
    """Return the chunks whose recordings all have newer results. Expired recordings have none."""
    in_use = {(chunk.camera, chunk.key) for item in retained for chunk in _list_chunks(item)}
    published_paths = {path for chunk in _list_chunks(published) for path in _list_paths(chunk)}
    unused = (chunk for chunk in _list_chunks(plan) if (chunk.camera, chunk.key) not in in_use)
    return [chunk for chunk in unused if _list_paths(chunk) <= published_paths]


def _list_superseded_confirmations(plan: Plan, published: Plan, camera_name: str) -> set[str]:
    if not published.cameras[camera_name].expired:
        with suppress(NotFoundError, DamagedError):  # The run of `plan` did not finish its scan.
            keys = load_camera_scan(plan, camera_name).confirmation_jobs.keys()
            return keys - load_camera_scan(published, camera_name).confirmation_jobs.keys()
    return set()


def _list_chunks(plan: Plan) -> list[Chunk]:
    return plan.list_chunks(list(plan.cameras))


def _list_paths(chunk: Chunk) -> set[tuple[str, str]]:
    return {(chunk.camera, part.recording.path) for part in chunk.parts}


def _list_keys_older_than(entries: Iterable[ObjectInfo], cutoff_s: float) -> set[str]:
    return {entry.key for entry in entries if entry.modified_s < cutoff_s}


def _load_plans(output: Output, keys: Iterable[str]) -> list[Plan]:
    plans = []
    for key in keys:
        with suppress(NotFoundError, DamagedError):  # Another run may be collecting garbage too.
            plans.append(output.load(key, Plan))
    return plans


def _delete_keys(output: Output, keys: Iterable[str]) -> None:
    output.map_requests(lambda key: output.store.delete([key]), keys)
