"""The nightly job: discover, shard, detect, aggregate and report, for each day that is due."""

import datetime as dt
import logging
from collections.abc import Sequence

from penwatch.clock import HOUR, get_current_time_us, list_dates
from penwatch.errors import PenwatchError
from penwatch.execution.executor import AutoExecutor, Executor, LocalExecutor
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.pipeline.cleanup import collect_garbage
from penwatch.pipeline.detect import detect_mounts, list_pending_jobs
from penwatch.pipeline.discover import Planner
from penwatch.pipeline.monitoring import CameraMetrics, compute_camera_metrics
from penwatch.pipeline.multi_day import DayResults, describe_failures, map_days
from penwatch.pipeline.report import is_report_missing, report_day
from penwatch.pipeline.shard import shard_recordings
from penwatch.pipeline.summary import DaySummary
from penwatch.schemas.plan import Plan
from penwatch.site import Site
from penwatch.storage.plans import get_output, list_unfinished_cameras
from penwatch.storage.store import ChangedError, DamagedError, NotFoundError
from penwatch.tables.publishing import list_interrupted_dates, read_manifest

logger = logging.getLogger(__name__)

LOOKBACK_DAYS = 7
MAX_PLAN_ATTEMPTS = 4
UPLOAD_GRACE_PERIOD_US = 6 * HOUR


def run_stages(
    planner: Planner, date: dt.date, executor: Executor, *, reprocess: bool = False
) -> tuple[Plan, DaySummary]:
    """Turn the recordings of `date` into tables and a report."""
    plan = planner.discover_day(date, reprocess=reprocess)
    shard_recordings(plan, executor, scan=True)
    detect_mounts(plan, executor)
    summary = aggregate_day(plan)
    report_day(plan, executor)
    return plan, summary


class ReportedDay(DaySummary):
    """A day's summary, with the URL of its report and each camera's metrics."""

    report: str
    cameras: list[CameraMetrics]

    def __str__(self) -> str:
        lines = [super().__str__(), f"Report: {self.report}", *map(str, self.cameras)]
        return "\n".join(filter(None, lines))


class DaysFailedError(PenwatchError):
    """Some of a run's days failed. `summaries` holds the days that succeeded."""

    def __init__(self, results: DayResults[ReportedDay], day_count: int) -> None:
        self.failures, self.summaries = results.failures, list(results.successes.values())
        self.exit_code = min(getattr(error, "exit_code", 1) for error in self.failures.values())
        super().__init__(describe_failures(self.failures, len(self.summaries), day_count))


def run_days(
    site: Site,
    dates: list[dt.date] | None = None,
    *,
    today: bool = False,
    reprocess: bool = False,
    tracking_uri: str | None = None,
    ray_address: str | None = None,
) -> list[ReportedDay]:
    """Publish `dates` (default: `list_due_dates`), reusing all stored results.

    `today` adds the day in progress. `reprocess` applies the current model to published days.
    """
    planner: Planner

    def run_day(date: dt.date) -> ReportedDay:
        plan, summary = run_stages(planner, date, executor, reprocess=reprocess)
        metrics = compute_camera_metrics(plan, tracking_uri)
        collect_garbage(plan)
        return ReportedDay(**dict(summary), report=get_report_url(plan), cameras=metrics)

    def run_day_with_retry(date: dt.date) -> ReportedDay:
        # Recorders delete and replace files at any time, and other runs delete old shards.
        nonlocal planner
        for _ in range(MAX_PLAN_ATTEMPTS - 1):
            try:
                return run_day(date)
            except (NotFoundError, ChangedError) as error:
                logger.warning("Planning %s again, as a file has changed. %s", date, error)
                planner = Planner(site, tracking_uri)
        return run_day(date)

    with AutoExecutor(ray_address) as executor:
        planner = Planner(site, tracking_uri)
        dates = dates or list_due_dates(planner, get_current_time_us(), today=today)
        planner.check_day_start(dates)
        if len(dates) == 1:
            return [run_day_with_retry(dates[0])]
        results = map_days(dates, run_day_with_retry, planner.stores)
        if results.failures:
            raise DaysFailedError(results, len(dates))
        return list(results.successes.values())


def aggregate_stored_detections(plan: Plan) -> DaySummary:
    """Publish `plan` without inference. A new threshold only rebuilds the camera results."""
    if list_unfinished_cameras(plan) and not list_pending_jobs(plan):
        detect_mounts(plan, LocalExecutor())
    return aggregate_day(plan)


def get_report_url(plan: Plan) -> str:
    """Return the URL of the report page for the day of `plan`."""
    output = get_output(plan.site)
    return f"{output.url}/{output.get_report_key(plan.date)}"


def list_due_dates(planner: Planner, at_us: int, *, today: bool = False) -> list[dt.date]:
    """Return the last day finished by `at_us`, changed days before it, and interrupted days."""
    site = planner.site
    last_date = site.get_last_finished_date(at_us)
    preceding_date, *week, _ = list_dates(last_date - dt.timedelta(LOOKBACK_DAYS + 1), last_date)
    due_dates = {date for date in week if _is_due(planner, date)}
    # A late recording on the week's first day may hold the end of a mount from the day before.
    if week[0] in due_dates and _is_due(planner, preceding_date, only_if_published=True):
        due_dates.add(preceding_date)
    latest_dates = [last_date, site.get_day_at(at_us).date] if today else [last_date]
    due_dates.update([date for date in latest_dates if site.get_cameras(date)] or latest_dates)
    return sorted(due_dates | list_interrupted_dates(planner.output))


def _is_due(planner: Planner, date: dt.date, *, only_if_published: bool = False) -> bool:
    try:
        if only_if_published and not read_manifest(planner.output, date):
            return False
        return planner.has_changed(date) or is_report_missing(planner.output, date)
    except DamagedError, NotFoundError, ChangedError:
        return True  # Replanning either recovers the day or reports its error.


def list_empty_dates(site: Site, days: Sequence[DaySummary], *, today: bool) -> list[str]:
    """Return the dates of the `days` without readable video, which fail the run.

    With `today`, uploads get `UPLOAD_GRACE_PERIOD_US`, and an outage that has ended is ignored.
    """
    if today and any(day.observed_s and not day.complete for day in days):
        return []
    cutoff_us = get_current_time_us() - UPLOAD_GRACE_PERIOD_US
    dates = [day.date for day in days if not day.observed_s]
    return [str(date) for date in dates if not today or site.get_day(date).end_us <= cutoff_us]
