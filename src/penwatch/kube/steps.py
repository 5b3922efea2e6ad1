"""The steps of the `nightly` and `backfill` pipelines."""

import datetime as dt
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from penwatch.clock import get_current_time_us, list_dates, parse_date, to_us
from penwatch.errors import PenwatchError, SettingsError
from penwatch.execution.executor import LocalExecutor
from penwatch.kube import entrypoint
from penwatch.kube.batch import PlanBatch
from penwatch.kube.job_spec import RayJobSpec
from penwatch.kube.launcher import run_ray_job
from penwatch.kube.step_result import StepResult
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.pipeline.cleanup import collect_garbage
from penwatch.pipeline.discover import Planner
from penwatch.pipeline.monitoring import compute_camera_metrics
from penwatch.pipeline.multi_day import map_days
from penwatch.pipeline.run import get_report_url, list_due_dates, list_empty_dates
from penwatch.pipeline.summary import raise_on_empty_dates
from penwatch.report.index import refresh_reports
from penwatch.schemas.plan import Plan
from penwatch.site import Site, load_site
from penwatch.storage.plans import get_output, load_stage_results

SITES_DIRECTORY = "/etc/penwatch/sites"
MAX_BACKFILL_DAYS = 366
"""Bounds the Ray job's command line, which lists every plan."""
MAX_JOB_HOURS = 24
WORKER_TYPES: dict[str, Literal["cpu", "gpu"]] = {"cpu": "cpu", "gpu": "gpu"}

Plans = dict[str, Any]
"""A `PlanBatch`, as Kubeflow passes it between steps."""


@dataclass(frozen=True)
class RaySettings:
    """The validated Ray parameters of a pipeline. An empty `address` selects KubeRay."""

    image: str
    worker_type: str = "cpu"
    max_workers: int = 1
    hours: float = 1
    address: str = ""

    def __post_init__(self) -> None:
        if self.worker_type not in WORKER_TYPES:
            raise SettingsError(f"detect_on must be cpu or gpu, not {self.worker_type!r}.")
        if self.max_workers < 1:
            raise SettingsError(f"max_workers must be 1 or more, not {self.max_workers}.")
        if not 0 < self.hours <= MAX_JOB_HOURS:
            raise SettingsError(f"job_hours={self.hours} is not in the range (0, {MAX_JOB_HOURS}].")
        if self.address and not re.fullmatch(r"https?://[^\s/@]+/?", self.address):
            raise SettingsError("ray_address must be a Jobs API URL, such as http://HOST:8265.")

    def to_parameters(self) -> dict[str, Any]:
        """Return the settings under their pipeline parameter names."""
        return {
            "detect_on": self.worker_type,
            "max_workers": self.max_workers,
            "job_hours": self.hours,
            "ray_address": self.address,
        }

    def build_job_spec(
        self, stage: str, batch: PlanBatch, pending: dict[dt.date, str]
    ) -> RayJobSpec:
        """Name the job after all plans, so that a retry finds it even with fewer `pending`."""
        subset = batch.model_copy(update={"run_ids": pending})
        device = "cuda" if self.worker_type == "gpu" else "cpu"
        keep_going = len(batch.run_ids) > 1
        return RayJobSpec(
            name=f"{stage}-{max(batch.run_ids.values())}",
            entrypoint=entrypoint.build_command(stage, subset, device, keep_going=keep_going),
            image=self.image,
            workers=WORKER_TYPES[self.worker_type],
            max_workers=int(self.max_workers),
            timeout_s=max(1, round(self.hours * 3600)),
            ray_address=self.address,
        )


def discover_days(
    site: str,
    scheduled_time: str = "",
    first_date: str = "",
    last_date: str = "",
    reprocess: bool = False,
    today: bool = False,
) -> StepResult[Plans]:
    """Plan `first_date` to `last_date`, or else the days that are due at `scheduled_time`."""
    requested_dates = _parse_date_range(first_date, last_date)
    scheduled_us = parse_scheduled_time(scheduled_time)
    planner = Planner(load_named_site(site))
    dates = requested_dates or list_due_dates(planner, scheduled_us, today=today)
    planner.check_day_start(dates)
    planned = map_days(
        dates, lambda date: planner.discover_day(date, reprocess=reprocess).run_id, planner.stores
    )
    batch = PlanBatch(
        output=planner.output.url,
        site=planner.output.site,
        run_ids={date: planned.successes.get(date, "") for date in dates},
        today=today,
    )
    return _build_step_result("discover", batch.apply_results(planned), days=len(planned.successes))


def run_on_ray(stage: str, plans: Plans, ray: RaySettings) -> StepResult[Plans]:
    """Run `stage` for all days with pending work in one Ray job, or in none if there are none."""
    batch = PlanBatch.model_validate(plans)
    deferred = batch.map_plans(partial(_run_or_defer_stage, stage))
    batch = batch.apply_results(deferred)
    pending = {date: run_id for date, run_id in batch.run_ids.items() if deferred.successes[date]}
    if pending:
        run_ray_job(ray.build_job_spec(stage, batch, pending))
        batch = batch.apply_results(batch.map_plans(partial(_check_stage_done, stage)))
    result = _build_step_result(stage, batch, ray_jobs=1 if pending else 0)
    if stage == "report":  # Garbage collection follows the last stage, and covers the whole site.
        collect_garbage(next(batch.iter_plans()))
    return result


def publish_days(plans: Plans) -> StepResult[Plans]:
    """Aggregate every day of `plans`, and record those without readable footage."""
    batch = PlanBatch.model_validate(plans)
    results = batch.map_plans(aggregate_day)
    days = list(results.successes.values())
    counts = {
        "days_published": sum(day.published for day in days),
        "events": sum(day.events for day in days),
        "heats": sum(day.heats for day in days),
        "outside_pens": sum(day.outside_pens for day in days),
        "too_long": sum(day.too_long for day in days),
        "observed_s": sum(day.observed_s for day in days),
        "unobserved_s": sum(gap.duration_s for day in days for gap in day.gaps),
    }
    batch = batch.apply_results(results)
    empty_dates = list_empty_dates(next(batch.iter_plans()).site, days, today=batch.today)
    batch = batch.model_copy(update={"empty_dates": empty_dates})
    metrics = (camera for plan in batch.iter_plans() for camera in compute_camera_metrics(plan))
    health = "\n".join(filter(None, map(str, metrics)))
    return StepResult(batch.model_dump(mode="json"), counts, "\n\n".join([*map(str, days), health]))


def check_days(plans: Plans) -> None:
    """Fail the run if a day failed in an earlier step or had no readable footage."""
    batch = PlanBatch.model_validate(plans)
    batch.raise_on_failures()
    raise_on_empty_dates(batch.empty_dates)


def load_named_site(name: str) -> Site:
    """Load `name`.yaml from the mounted ConfigMap of site files."""
    return load_site(find_site_file(name))


def find_site_file(name: str) -> Path:
    directory = Path(os.environ.get("PENWATCH_SITES") or SITES_DIRECTORY)
    files = {path.stem: path for path in directory.glob("*.yaml")}
    if name not in files:
        raise SettingsError(
            f"There is no {name}.yaml in {directory}, the ConfigMap penwatch-sites. "
            f"Its sites are: {', '.join(sorted(files)) or 'none'}."
        )
    return files[name]


def parse_scheduled_time(text: str) -> int:
    """Parse Kubeflow's UTC format (20250302010000) or ISO 8601. A manual run passes the macro."""
    if not text or text.startswith("[["):
        return get_current_time_us()
    with suppress(ValueError):
        if re.fullmatch(r"\d{14}", text):
            return to_us(dt.datetime.strptime(text, "%Y%m%d%H%M%S").replace(tzinfo=dt.UTC))
        if (timestamp := dt.datetime.fromisoformat(text)).tzinfo:
            return to_us(timestamp)
    raise SettingsError(
        f"scheduled_time {text!r} is not a time with a zone. Write it as 2025-03-02T01:00Z."
    )


def _parse_date_range(first_date: str, last_date: str) -> list[dt.date]:
    if not first_date:
        if last_date:
            raise SettingsError("last_date needs first_date.")
        return []
    dates = list_dates(parse_date(first_date), parse_date(last_date or first_date))
    if len(dates) > MAX_BACKFILL_DAYS:
        raise SettingsError(f"A backfill takes at most {MAX_BACKFILL_DAYS} days. Split the range.")
    return dates


def _run_or_defer_stage(stage: str, plan: Plan) -> bool:
    """Run `stage` in this process if it has no pending jobs. Return whether it needs Ray."""
    if stage in load_stage_results(plan):
        return False  # Done by an earlier attempt of this step, whose counts must be kept.
    if not entrypoint.STAGES[stage].list_pending_jobs(plan):
        entrypoint.STAGES[stage].run(plan, LocalExecutor())
        return False
    if stage == "report":  # The page must exist even if the Ray job for its clips fails.
        refresh_reports(get_output(plan.site), plan.site, plan.date)
    return True


def _check_stage_done(stage: str, plan: Plan) -> None:
    if stage not in load_stage_results(plan):
        raise PenwatchError(f"The Ray job did not finish {plan.date}. See the log of `{stage}`.")


def _build_step_result(stage: str, batch: PlanBatch, **counts: int) -> StepResult[Plans]:
    totals: Counter[str] = Counter()
    lines = []
    for plan in batch.iter_plans():
        result = load_stage_results(plan)[stage]
        totals.update(result.counts)
        lines.append(str(result))
        if stage == "report":
            lines.append(f"Report: {get_report_url(plan)}")
    return StepResult(batch.model_dump(mode="json"), counts | totals, "\n".join(lines))
