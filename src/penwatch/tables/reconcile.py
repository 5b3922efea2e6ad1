"""Republish days whose heats or bursts disagree with the adjacent days, or that lack a verdict.

A run adds a marker before it changes a day, and afterwards reads the adjacent days again. Of
concurrent runs, the last to write therefore sees all other writes. The markers of an interrupted
run tell the next one which days to reconcile.
"""

import datetime as dt
import logging
import time

from penwatch.schemas.plan import Manifest
from penwatch.storage.layout import Output
from penwatch.storage.markers import Marker
from penwatch.storage.store import DamagedError, NotFoundError
from penwatch.tables.publishing import read_manifest, write_day
from penwatch.tables.reading import NotPublishedError
from penwatch.tables.snapshot import DaySnapshot, HeatCalculator, build_snapshot
from penwatch.tables.verdict_store import (
    compute_verdicts_digest,
    read_nearby_verdicts,
    read_plan_verdicts,
)

logger = logging.getLogger(__name__)
MARKER_TTL_S = 86_400
MAX_REVISION_ROUNDS = 50


def republish_day(output: Output, date: dt.date) -> list[DaySnapshot]:
    """Republish `date` under a new run id, and then any days whose heats change as a result.

    Each day keeps its plan, and so its settings, model and completeness. No video is read.
    """
    return _revise_day(output, date) + reconcile_heats(output)


def apply_verdicts(output: Output, *extra_dates: dt.date) -> list[DaySnapshot]:
    """Republish the days that lack a verdict, of those with a marker and `extra_dates`."""
    marker_set = output.get_unapplied_verdict_markers()
    markers, revisions = list(marker_set), list[DaySnapshot]()
    for date in sorted({*extra_dates, *(marker.date for marker in markers)}):
        try:
            applied_ids = _apply_day_verdicts(output, date, revisions)
        except (NotFoundError, DamagedError) as error:
            logger.warning("The verdicts on %s are deferred until it is rerun. %s", date, error)
            continue
        # A marker is written before its verdict, which may therefore not exist yet.
        marker_set.delete_all(
            marker
            for marker in markers
            if marker.date == date and (marker.name in applied_ids or marker.age_s > MARKER_TTL_S)
        )
    return revisions


def _apply_day_verdicts(output: Output, date: dt.date, revisions: list[DaySnapshot]) -> set[str]:
    """Extend `revisions` until no verdict arrives during a write, and return the applied ids."""
    for _ in range(MAX_REVISION_ROUNDS):
        verdict_ids = {verdict.id for verdict in read_nearby_verdicts(output, date)}
        manifest = read_manifest(output, date)
        verdicts = read_plan_verdicts(output, manifest.plan) if manifest else []
        if not manifest or manifest.verdicts_digest == compute_verdicts_digest(verdicts):
            return verdict_ids
        output.get_report_markers(date).discard(manifest.plan.run_id)  # Its clips may change.
        revisions += republish_day(output, date)
    return set()


def mark_unreconciled(output: Output, manifest: Manifest) -> None:
    """Record that the heats of the days around `manifest` may be stale."""
    output.get_unreconciled_markers(manifest.plan.date).add(manifest.rank)


def reconcile_heats(output: Output, *changed_dates: dt.date) -> list[DaySnapshot]:
    """Republish the days with stale heats around `changed_dates` and around every marker."""
    revisions: list[DaySnapshot] = []
    dates, failed_dates = set(changed_dates), set[dt.date]()
    marker_set = output.get_unreconciled_markers()
    for _ in range(MAX_REVISION_ROUNDS):
        markers = [marker for marker in marker_set if marker.date not in failed_dates]
        dates.update(marker.date for marker in markers)
        calculator = HeatCalculator(output)
        stale_dates = sorted(set(calculator.find_stale_dates(dates)) - failed_dates)
        if not stale_dates:
            marker_set.delete_all(marker for marker in markers if _is_obsolete(marker, calculator))
            break
        for date in stale_dates:
            try:
                revisions += _revise_day(output, date, heats_only=True)
            except (NotFoundError, DamagedError) as error:
                logger.warning("The heats of %s are stale until it is rerun. %s", date, error)
                failed_dates.add(date)
                if manifest := calculator.get_manifest(date):
                    mark_unreconciled(output, manifest)
        dates.update(stale_dates)
    return revisions


def _revise_day(output: Output, date: dt.date, *, heats_only: bool = False) -> list[DaySnapshot]:
    """Write a revision of `date`. Return an empty list if a concurrent run supersedes it."""
    if (manifest := read_manifest(output, date)) is None:
        raise NotPublishedError(f"{output.site} has no tables for {date} to republish.")
    # The output may have been moved, or be mounted at another path on this machine.
    site = manifest.plan.site.model_copy(update={"output": output.url})
    plan = manifest.plan.model_copy(update={"site": site})
    if HeatCalculator(output).has_stale_bursts(manifest):
        heats_only = False
        output.get_report_markers(date).discard(plan.run_id)  # Its clips and queue change.
    snapshot = build_snapshot(plan, time.monotonic(), is_revision=True, heats_only=heats_only)
    mark_unreconciled(output, snapshot.manifest)
    return [snapshot] if write_day(output, snapshot.manifest, snapshot.rows) else []


def _is_obsolete(marker: Marker, calculator: HeatCalculator) -> bool:
    """Keep a marker that outranks its day's manifest: its run has yet to claim the day."""
    manifest = calculator.get_manifest(marker.date)
    is_published = manifest is not None and manifest.is_published and marker.name <= manifest.rank
    return is_published or marker.age_s > MARKER_TTL_S
