"""Build a day's manifest and rows from its plan, its camera results and the adjacent days."""

import datetime as dt
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from operator import attrgetter
from typing import NamedTuple

from penwatch.camera_health.references import compute_alignments
from penwatch.clock import get_current_time_us, to_us
from penwatch.schemas.detections import CameraDayResult, PositionsByCamera
from penwatch.schemas.heats import DayActivity, DayHeats, HeatRules, PenActivity
from penwatch.schemas.plan import Manifest, Plan, generate_run_id
from penwatch.schemas.verdicts import Verdict
from penwatch.storage.layout import Output
from penwatch.storage.plans import get_camera_result_key, get_output, load_stage_results
from penwatch.storage.store import DamagedError
from penwatch.tables.parquet import Row, TableRows, is_counted
from penwatch.tables.publishing import read_manifest
from penwatch.tables.reading import MixedTablesError, NotPublishedError, read_day
from penwatch.tables.rows import DayRows, build_heat_rows, link_events
from penwatch.tables.verdict_store import compute_verdicts_digest, read_plan_verdicts
from penwatch.timeline.bursts import select_adjacent_burst_mounts
from penwatch.timeline.day import DayTimeline, build_timeline
from penwatch.timeline.heats import HEAT_RADIUS_DAYS, ONE_DAY, bridge_file_gaps, compute_heats

HEAT_RADIUS = HEAT_RADIUS_DAYS * ONE_DAY


class DaySnapshot(NamedTuple):
    """One version of a day's tables, and the manifest that it replaces."""

    manifest: Manifest
    rows: TableRows
    previous_manifest: Manifest | None


class HeatCalculator:
    """Computes heats across days. Each manifest is read lazily and at most once.

    Stored heats more than `HEAT_RADIUS` before a change are reused, so weeks of continuous
    mounting add no cost.
    """

    def __init__(self, output: Output) -> None:
        self._output = output
        self._manifests: dict[dt.date, Manifest | None] = {}
        self._activities: dict[dt.date, DayActivity] = {}
        self._heats: dict[dt.date, DayHeats] = {}

    def get_manifest(self, date: dt.date) -> Manifest | None:
        """Return the manifest of `date`. A damaged one is None here; its day's run reports it."""
        if date not in self._manifests:
            try:
                self._manifests[date] = read_manifest(self._output, date)
            except DamagedError:
                self._manifests[date] = None
        return self._manifests[date]

    def compute_heats_with(self, date: dt.date, activity: DayActivity) -> DayHeats:
        """Return the heats of `date`, with `activity` in place of its stored activity."""
        self._activities[date] = activity
        for offset in range(-HEAT_RADIUS_DAYS, 1):
            self._compute_heats(date + offset * ONE_DAY)
        return self._heats[date]

    def get_adjacent_mounts(self, date: dt.date) -> PositionsByCamera:
        """Return the `boundary_mounts` of the published days before and after `date`."""
        mounts: PositionsByCamera = defaultdict(list)
        for manifest in filter(None, map(self.get_manifest, (date - ONE_DAY, date + ONE_DAY))):
            for camera, positions in manifest.boundary_mounts.items():
                mounts[camera] += positions
        return mounts

    def has_stale_bursts(self, manifest: Manifest) -> bool:
        """Return whether the adjacent days now change which mounts of `manifest` are in a burst."""
        if not manifest.boundary_mounts:
            return False
        adjacent = self.get_adjacent_mounts(manifest.plan.date)
        day_us = manifest.activity.start_us, manifest.activity.end_us
        return any(
            select_adjacent_burst_mounts(boundary, adjacent.get(camera, []), day_us)
            != manifest.adjacent_burst_mounts.get(camera, [])
            for camera, boundary in manifest.boundary_mounts.items()
        )

    def find_stale_dates(self, changed_dates: Iterable[dt.date]) -> list[dt.date]:
        """Return the dates whose tables are stale, as far as `changed_dates` propagate."""
        stale_dates = set()
        for changed_date in sorted(changed_dates):
            date, last_date = changed_date - HEAT_RADIUS, changed_date + HEAT_RADIUS
            while date <= last_date:
                heats, manifest = self._compute_heats(date), self.get_manifest(date)
                is_interrupted = manifest and manifest.revision and not manifest.is_published
                is_stale = manifest and (manifest.heats != heats or self.has_stale_bursts(manifest))
                if is_interrupted or is_stale:
                    stale_dates.add(date)
                    last_date = max(last_date, date + HEAT_RADIUS)
                date += ONE_DAY
        return sorted(stale_dates)

    def _compute_heats(self, date: dt.date) -> DayHeats:
        if date not in self._heats:
            self._heats[date] = compute_heats(date, self._get_activity, self._get_heats)
        return self._heats[date]

    def _get_activity(self, date: dt.date) -> DayActivity | None:
        if date in self._activities:
            return self._activities[date]
        return manifest.activity if (manifest := self.get_manifest(date)) else None

    def _get_heats(self, date: dt.date) -> DayHeats:
        if date in self._heats:
            return self._heats[date]
        return manifest.heats if (manifest := self.get_manifest(date)) else {}


def build_snapshot(
    plan: Plan, started_s: float, *, is_revision: bool = False, heats_only: bool = False
) -> DaySnapshot:
    """Build the day of `plan`. `started_s` is the stage's start by `time.monotonic`.

    `is_revision` republishes a published plan. `heats_only` reuses its rows if they are intact.
    """
    output = get_output(plan.site)
    previous: Manifest | None
    if heats_only and (published := _read_published_day(output, plan)):
        previous, rows = published
        activity, verdicts_digest = previous.activity, previous.verdicts_digest
        source: Manifest | DayTimeline = previous
    else:
        verdicts = read_plan_verdicts(output, plan)
        adjacent_mounts = HeatCalculator(output).get_adjacent_mounts(plan.date)
        day_rows = build_day_rows(plan, verdicts, adjacent_mounts, store_reference=not is_revision)
        source = day_rows.timeline
        activity, rows = _build_activity(day_rows), day_rows.build_tables()
        verdicts_digest = compute_verdicts_digest(verdicts)
        previous = read_manifest(output, plan.date)  # Read last, to see concurrent revisions.
    manifest = Manifest(
        plan=plan.strip_chunks(),
        run_id=plan.run_id,
        activity=activity,
        verdicts_digest=verdicts_digest,
        boundary_mounts=source.boundary_mounts,
        adjacent_burst_mounts=source.adjacent_burst_mounts,
        heats=HeatCalculator(output).compute_heats_with(plan.date, activity),
    )
    if previous and previous.plan.run_id == plan.run_id:
        manifest = _assign_revision(manifest, previous, is_revision)
    rows["heats"] = build_heat_rows(manifest)
    link_events(output, manifest, rows["events"])
    rows["runs"] = [_build_run_row(manifest, rows, started_s)]
    return DaySnapshot(manifest, rows, previous)


def build_day_rows(
    plan: Plan,
    verdicts: Sequence[Verdict] = (),
    adjacent_mounts: PositionsByCamera | None = None,
    *,
    store_reference: bool = False,
) -> DayRows:
    """Build the day without heats or clips. `store_reference` saves new scene references."""
    output = get_output(plan.site)
    keys = [get_camera_result_key(plan, name) for name in plan.cameras]
    loaded = output.map_requests(lambda key: output.load(key, CameraDayResult), keys)
    results = dict(zip(plan.cameras, loaded, strict=True))
    alignments = {
        name: compute_alignments(plan, name, result.thumbnails, store_reference=store_reference)
        for name, result in results.items()
    }
    timeline = build_timeline(
        plan.site, plan.day, results, plan.threshold, alignments, verdicts, adjacent_mounts
    )
    return DayRows(plan, results, timeline)


def _read_published_day(output: Output, plan: Plan) -> tuple[Manifest, TableRows] | None:
    """Read the tables of `plan` if they are intact. That is far cheaper than rebuilding them."""
    try:
        day = read_day(output, plan.date, wait_s=0)
    except MixedTablesError, NotPublishedError, DamagedError:
        return None
    manifest = read_manifest(output, plan.date)
    if not manifest or (manifest.run_id, manifest.plan.run_id) != (day.run_id, plan.run_id):
        return None
    rows = {name: day.rows(name) for name in day.tables}
    rows["events"] = [row | {"started_at": to_us(row["started_at"])} for row in rows["events"]]
    return manifest, rows


def _build_activity(day_rows: DayRows) -> DayActivity:
    _, start_us, end_us = day_rows.day
    pens = {}
    for pen, coverage in day_rows.timeline.pens.items():
        mounts_us = coverage.list_mount_starts_us(start_us, end_us)
        pens[pen] = PenActivity(mounts_us, bridge_file_gaps(coverage.fully_observed))
    return DayActivity(start_us, end_us, HeatRules.from_site(day_rows.site), pens)


def _assign_revision(manifest: Manifest, previous: Manifest, is_revision: bool) -> Manifest:
    """Reuse the id of `previous` for equal content, or runs would keep superseding each other."""
    get_content = attrgetter("activity", "heats", "verdicts_digest", "adjacent_burst_mounts")
    run_id, revision = previous.run_id, previous.revision
    if get_content(manifest) != get_content(previous) or (is_revision and previous.is_published):
        run_id, revision = generate_run_id(), revision + 1
    return manifest.model_copy(update={"run_id": run_id, "revision": revision})


def _build_run_row(manifest: Manifest, rows: TableRows, started_s: float) -> Row:
    plan, coverage = manifest.plan, rows["coverage"]
    reason_counts = Counter(row["reason"] for row in rows["uncounted"])
    observed_s = sum(row["duration_s"] for row in coverage if row["status"] == "observed")
    unobserved_s = sum(row["duration_s"] for row in coverage if row["status"] != "observed")
    return {
        "planned_at": plan.planned_us,
        "finished_at": get_current_time_us(),
        "complete": plan.is_complete,
        "revision": manifest.revision,
        "penwatch_version": version("penwatch"),
        "model_version": plan.model.version,
        "model_simulated": plan.model.card.simulated,
        "threshold": plan.threshold,
        "settings": plan.site.model_dump_json(exclude_defaults=True),
        "recordings": len(rows["recordings"]),
        "events": len(list(filter(is_counted, rows["events"]))),
        "heats": len(rows["heats"]),
        "outside_pens": reason_counts["outside_pens"],
        "too_long": reason_counts["too_long"],
        "observed_s": round(observed_s, 6),
        "unobserved_s": round(unobserved_s, 6),
        **{f"{stage}_s": result.duration_s for stage, result in load_stage_results(plan).items()},
        "aggregate_s": round(time.monotonic() - started_s, 3),
    }
