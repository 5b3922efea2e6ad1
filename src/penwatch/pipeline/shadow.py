"""Shadow runs: apply a model to a site's recordings without publishing, and compare its events."""

import datetime as dt
from collections import Counter
from collections.abc import Iterator

from pydantic import BaseModel

from penwatch.clock import SAMPLE_PERIOD_US, SECOND, from_seconds, get_current_time_us
from penwatch.evaluation.events import get_event_span
from penwatch.evaluation.footage import read_lighting
from penwatch.evaluation.matching import Span, match_spans
from penwatch.execution.executor import AutoExecutor, Executor
from penwatch.formatting import format_count
from penwatch.pipeline.detect import detect_mounts
from penwatch.pipeline.discover import Planner
from penwatch.pipeline.shard import shard_recordings
from penwatch.schemas.plan import Plan
from penwatch.site import Site
from penwatch.storage.plans import get_output
from penwatch.tables.parquet import Row, TableRows, filter_detected, normalize_rows, to_parquet
from penwatch.tables.publishing import read_manifest
from penwatch.tables.reading import read_day
from penwatch.tables.snapshot import build_day_rows

FULL_PASS_PERIOD_S = SAMPLE_PERIOD_US / SECOND


class Disagreement(BaseModel):
    pen: str
    camera: str
    started_local: dt.datetime
    duration_s: float
    confidence: float
    recording: str
    offset_s: float

    def __str__(self) -> str:
        mount = f"{self.pen} at {self.started_local:%H:%M:%S} for {self.duration_s:.1f} s"
        return f"{mount}, score {self.confidence:.2f}: {self.recording} at {self.offset_s:.1f} s"


class ShadowDay(BaseModel):
    date: dt.date
    model_version: str
    challenger_version: str
    observed_s: float
    agreed: int
    only_model: list[Disagreement]
    only_challenger: list[Disagreement]

    def __str__(self) -> str:
        versions = self.model_version, self.challenger_version
        mounts = format_count(self.agreed, "mount")
        lines = [f"{self.date}: {' and '.join(versions)} agree on {mounts}."]
        for version, events in zip(versions, (self.only_model, self.only_challenger), strict=True):
            if events:
                lines.append(f"Only {version} found {len(events)}:")
                lines += [f"  {event}" for event in events]
        return "\n".join(lines)


def run_shadow(
    site: Site, model: str, dates: list[dt.date] | None = None, *, full_pass: bool = False
) -> list[ShadowDay]:
    """Write shadow tables for `model`, and compare them with the site's model on each of `dates`.

    `full_pass` scans every `SAMPLE_PERIOD_US`, which a normal run does only around triggers.
    """
    output, days = get_output(site), []
    overrides = {"model": model} | ({"scan_every_s": FULL_PASS_PERIOD_S} if full_pass else {})
    dates = dates or [site.get_last_finished_date(get_current_time_us())]
    with AutoExecutor() as executor:
        planner = Planner(site.model_copy(update=overrides))
        for date in dates:
            plan, tables = _run_trial(planner, date, executor)
            for name, rows in tables.items():
                key = output.get_shadow_table_key(_format_label(plan), name, date)
                output.store.write(key, to_parquet(name, rows, plan.run_id))
            days.append(_compare_days(*_load_baseline(site, date, executor), plan, tables))
    return days


def compute_shadow_tables(
    site: Site,
    model: str,
    dates: list[dt.date],
    *,
    tracking_uri: str | None = None,
    executor: Executor,
) -> dict[dt.date, TableRows]:
    """Return the tables and `lighting` rows of each of `dates`, with the reference `model`."""
    planner = Planner(site.model_copy(update={"model": model}), tracking_uri)
    trials = (_run_trial(planner, date, executor) for date in dates)
    output = get_output(site)
    return {
        plan.date: tables | {"lighting": read_lighting(output, plan)} for plan, tables in trials
    }


def _run_trial(planner: Planner, date: dt.date, executor: Executor) -> tuple[Plan, TableRows]:
    plan = planner.build_trial_plan(date)
    shard_recordings(plan, executor)
    detect_mounts(plan, executor)
    tables = build_day_rows(plan).build_tables()
    return plan, {name: normalize_rows(name, rows) for name, rows in tables.items()}


def _load_baseline(site: Site, date: dt.date, executor: Executor) -> tuple[Plan, TableRows]:
    """Return the published day or, if there is none, a trial of the site's model."""
    output = get_output(site)
    manifest = read_manifest(output, date)
    if not (manifest and manifest.is_published):
        return _run_trial(Planner(site), date, executor)
    day = read_day(output, date, ["events", "coverage"])
    events = filter_detected(day.rows("events"))
    return manifest.plan, {"events": events, "coverage": day.rows("coverage")}


def _compare_days(
    baseline: Plan, baseline_tables: TableRows, challenger: Plan, challenger_tables: TableRows
) -> ShadowDay:
    # A recording that has expired, or that arrived late, is not a disagreement.
    baseline_events = _filter_observed(baseline_tables["events"], challenger_tables["coverage"])
    challenger_events = _filter_observed(challenger_tables["events"], baseline_tables["coverage"])
    skew_us = from_seconds(baseline.site.clock_skew_s)
    pairs = match_spans(
        map(get_event_span, baseline_events), map(get_event_span, challenger_events), skew_us
    )
    return ShadowDay(
        date=baseline.date,
        model_version=_format_label(baseline),
        challenger_version=_format_label(challenger),
        observed_s=sum(row["observed_s"] for row in challenger_tables["pen_days"]),
        agreed=len(pairs),
        only_model=list(_iter_unmatched(baseline_events, [span for span, _ in pairs])),
        only_challenger=list(_iter_unmatched(challenger_events, [span for _, span in pairs])),
    )


def _filter_observed(events: list[Row], coverage: list[Row]) -> list[Row]:
    observed = [row for row in coverage if row["status"] == "observed"]
    return [
        event
        for event in events
        if any(
            row["camera"] == event["camera"]
            and row["started_at"] <= event["started_at"] < row["ended_at"]
            for row in observed
        )
    ]


def _iter_unmatched(events: list[Row], matched_spans: list[Span]) -> Iterator[Disagreement]:
    remaining = Counter(matched_spans)
    for event in events:
        remaining[get_event_span(event)] -= 1
        if remaining[get_event_span(event)] < 0:
            yield Disagreement.model_validate(event)


def _format_label(plan: Plan) -> str:
    is_full_pass = plan.site.scan_every_s == FULL_PASS_PERIOD_S
    return f"{plan.model.version} in a full pass" if is_full_pass else plan.model.version
