"""Store plans and stage results, and derive the storage keys of a plan's results."""

import datetime as dt
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pydantic import BaseModel

from penwatch.clock import to_datetime
from penwatch.errors import SettingsError
from penwatch.schemas.plan import Plan, ResolvedModel
from penwatch.schemas.recordings import Chunk
from penwatch.schemas.stored import compute_digest
from penwatch.site import Site
from penwatch.storage.layout import Output

PLAN_FILE = "plan.json"


def get_output(site: Site) -> Output:
    return Output(site.output, site.site)


def get_shard_key(output: Output, chunk: Chunk) -> str:
    return output.get_shard_key(chunk.camera, _get_chunk_date(chunk), chunk.key)


def get_index_key(output: Output, chunk: Chunk) -> str:
    return output.get_result_key("indexes", chunk.camera, _get_chunk_date(chunk), chunk.key)


def get_scan_key(output: Output, chunk: Chunk, model: ResolvedModel) -> str:
    digest = compute_digest(chunk.key, model.key)
    return output.get_result_key("scans", chunk.camera, _get_chunk_date(chunk), digest)


def get_camera_result_key(plan: Plan, camera: str, digest: str | None = None) -> str:
    """Return the key of the `CameraDayResult` with `digest`, by default that of `plan`."""
    digest = digest or plan.cameras[camera].result_digest
    return get_output(plan.site).get_result_key("findings", camera, plan.date, digest)


def list_unfinished_cameras(plan: Plan) -> list[str]:
    keys = {camera: get_camera_result_key(plan, camera) for camera in plan.cameras}
    existing_keys = get_output(plan.site).filter_existing(keys.values())
    return [camera for camera, key in keys.items() if key not in existing_keys]


def filter_undecoded_chunks(plan: Plan, chunks: list[Chunk]) -> list[Chunk]:
    """Return the `chunks` that lack an index, or lack both a shard and this model's scan."""
    output = get_output(plan.site)
    key_functions = get_index_key, get_shard_key, partial(get_scan_key, model=plan.model)
    keys = [[get_key(output, chunk) for get_key in key_functions] for chunk in chunks]
    existing_keys = output.filter_existing(key for chunk_keys in keys for key in chunk_keys)
    return [
        chunk
        for chunk, (index_key, shard_key, scan_key) in zip(chunks, keys, strict=True)
        if index_key not in existing_keys or existing_keys.isdisjoint([shard_key, scan_key])
    ]


def _get_chunk_date(chunk: Chunk) -> dt.date:
    """Return the date in UTC, because a chunk can span two of the site's days."""
    return to_datetime(chunk.parts[0].recording.start_us or 0).date()


class StageResult(BaseModel):
    stage: str
    run_id: str
    date: dt.date
    counts: dict[str, int] = {}
    duration_s: float = 0

    def __str__(self) -> str:
        counts = [f"{name.replace('_', ' ')}: {count}" for name, count in self.counts.items()]
        return f"{self.stage} {self.date} ({', '.join(counts)}) took {self.duration_s:.1f} s."


def save_plan(plan: Plan) -> None:
    get_output(plan.site).save(_get_run_key(plan, PLAN_FILE), plan)


def find_plan(output: Output, date: dt.date, run_id: str | None = None) -> Plan | None:
    """Return the plan of `run_id`, or by default the latest plan for `date`, if any."""
    entries = output.store.list_objects(output.get_plans_prefix(date, run_id))
    keys = [entry.key for entry in entries if entry.key.endswith(PLAN_FILE)]
    if run_id and not keys:
        raise SettingsError(f"There is no plan {run_id} for {date}. Run `penwatch discover`.")
    return output.load(max(keys), Plan) if keys else None


@contextmanager
def time_stage(plan: Plan, stage: str, start_s: float | None = None) -> Iterator[StageResult]:
    """Yield a result, and store it with the duration since `start_s` (monotonic; default now)."""
    start_s = start_s or time.monotonic()
    result = StageResult(stage=stage, run_id=plan.run_id, date=plan.date)
    yield result
    result.duration_s = round(time.monotonic() - start_s, 3)
    get_output(plan.site).save(_get_run_key(plan, f"stages/{stage}.json"), result)


def load_stage_results(plan: Plan) -> dict[str, StageResult]:
    output = get_output(plan.site)
    entries = output.store.list_objects(_get_run_key(plan, "stages/"))
    results = [output.load(entry.key, StageResult) for entry in entries]
    return {result.stage: result for result in results}


def _get_run_key(plan: Plan, file: str) -> str:
    return get_output(plan.site).get_plans_prefix(plan.date, plan.run_id) + file
