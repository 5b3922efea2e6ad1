"""The `aggregate` stage: build the day's tables from the camera results, and publish them."""

import time

from penwatch.errors import PenwatchError
from penwatch.pipeline.summary import DaySummary, summarize_day
from penwatch.schemas.plan import Plan
from penwatch.storage.plans import get_output, list_unfinished_cameras
from penwatch.tables.publishing import publish_day, read_manifest
from penwatch.tables.reconcile import apply_verdicts, mark_unreconciled, reconcile_heats
from penwatch.tables.snapshot import build_snapshot


def aggregate_day(plan: Plan) -> DaySummary:
    """Publish the day of `plan`, then republish any days with stale heats or new verdicts."""
    started_s, output = time.monotonic(), get_output(plan.site)
    if list_unfinished_cameras(plan):
        raise PenwatchError(f"{plan.date} is not fully scored. Run `penwatch detect` first.")
    snapshot = build_snapshot(plan, started_s)
    mark_unreconciled(output, snapshot.manifest)
    publish_day(output, snapshot.manifest, snapshot.rows)
    revisions = reconcile_heats(output, plan.date) + apply_verdicts(output, plan.date)
    current = read_manifest(output, plan.date)
    return summarize_day(snapshot, revisions, bool(current and current.plan.run_id == plan.run_id))
