"""Score a site's detected events against ground-truth mounts."""

import datetime as dt
from collections import defaultdict
from typing import NamedTuple, Self

from pydantic import BaseModel

from penwatch.clock import to_local, to_us
from penwatch.errors import SettingsError
from penwatch.evaluation.footage import (
    LIGHTING_LABELS,
    CameraFootage,
    TablesByDate,
    build_footage,
    compute_rates_by_lighting,
    label_groups,
    read_lighting,
)
from penwatch.evaluation.matching import Span, match_truth, subtract_spans
from penwatch.evaluation.rates import Rates, format_rates
from penwatch.site import Site
from penwatch.storage.layout import Output
from penwatch.tables.parquet import Row, TableRows, filter_detected
from penwatch.tables.publishing import read_manifest
from penwatch.tables.reading import NotPublishedError, read_day


class Mount(BaseModel):
    pen: str
    started_local: dt.datetime

    @classmethod
    def from_span(cls, span: Span, site: Site) -> Self:
        return cls(pen=span.location, started_local=to_local(span.start_us, site.timezone))

    def __str__(self) -> str:
        return f"{self.pen} at {self.started_local:%Y-%m-%d %H:%M:%S}"


class _TrueMount(NamedTuple):
    span: Span
    observed_by: list[str]
    detected_by: list[str]


class _DetectedEvent(NamedTuple):
    span: Span
    row: Row
    is_correct: bool


class EventScore(BaseModel):
    """Event-level metrics. The field names are the `--json` keys of `penwatch score`."""

    recall: float | None
    """Over the true mounts in observed time. None if there are none."""
    precision: float | None
    false_alarms_per_camera_day: float
    camera_days: float
    """Observed time, summed over cameras, in days of 24 hours."""
    dates: list[dt.date]
    true: int
    found: int
    matched: int
    missed: list[Mount]
    false_alarms: list[Mount]
    unwatched: list[Mount]
    overall: Rates
    by_camera: dict[str, Rates]
    by_lighting: dict[str, Rates]

    @property
    def basis(self) -> str:
        period = " to ".join(map(str, sorted({self.dates[0], self.dates[-1]})))
        mount_count = self.true - len(self.unwatched)
        return f"{mount_count} true mounts in {self.camera_days:.4g} watched camera-days, {period}"

    def __str__(self) -> str:
        groups = {"overall": self.overall} | label_groups(self.by_camera, self.by_lighting)
        sections = format_sections(self.missed, self.false_alarms, self.unwatched, "True mounts")
        title = f"{self.found} events against {self.basis}:"
        return "\n".join([title, *format_rates(groups), *sections])


def format_sections(
    missed: list[Mount], false_alarms: list[Mount], unwatched: list[Mount], truth_label: str
) -> list[str]:
    """Return the lines of each list that is not empty, below its title."""
    lines = []
    for title, mounts in (
        ("Missed", missed),
        ("False alarms", false_alarms),
        (f"{truth_label} in unwatched time, not counted", unwatched),
    ):
        if mounts:
            lines += [f"{title}: {len(mounts)}", *(f"  {mount}" for mount in mounts)]
    return lines


def list_truth_dates(site: Site, truth: list[Span]) -> list[dt.date]:
    """Return every date from the first mount in `truth` to the last, also those without one."""
    dates = [site.get_day_at(span.start_us).date for span in truth]
    if not dates:
        raise SettingsError("The table has no rows. Pass its date range with --date and --to.")
    return [min(dates) + dt.timedelta(days) for days in range((max(dates) - min(dates)).days + 1)]


def score_published_events(
    site: Site, truth: list[Span], dates: list[dt.date] | None = None
) -> EventScore:
    """Score `dates`, by default those of `truth`. An unpublished date counts as unobserved."""
    output, dates = Output(site.output, site.site), dates or list_truth_dates(site, truth)
    return score_events(site, truth, {date: _read_event_tables(output, date) for date in dates})


def score_events(site: Site, truth: list[Span], days: TablesByDate) -> EventScore:
    """Match the `events` rows of `days` to `truth`. A mount in unobserved time is not a miss."""
    expected = [span for span in truth if site.get_day_at(span.start_us).date in days]
    footage = build_footage(site, days)
    rows_by_span = defaultdict(list)
    for tables in days.values():
        for row in tables["events"]:
            rows_by_span[get_event_span(row)].append(row)
    pairs = match_truth(expected, (span for span, rows in rows_by_span.items() for _ in rows))
    mounts, events, missed, unwatched = [], [], [], []
    for span, event_span in pairs:
        row = rows_by_span[event_span].pop()
        mounts.append(_TrueMount(span, _list_observers(span, footage), row["cameras"]))
        events.append(_DetectedEvent(event_span, row, True))
    for span in subtract_spans(expected, (span for span, _ in pairs)):
        if observers := _list_observers(span, footage):
            mounts.append(_TrueMount(span, observers, []))
            missed.append(span)
        else:
            unwatched.append(span)
    for span in sorted(rows_by_span):
        events += [_DetectedEvent(span, row, False) for row in rows_by_span[span]]
    overall = Rates.from_outcomes(
        [bool(mount.detected_by) for mount in mounts],
        [event.is_correct for event in events],
        sum(camera.sum_days() for camera in footage.values()),
    )
    return EventScore(
        recall=overall.recall.value if overall.recall else None,
        precision=overall.precision.value if overall.precision else None,
        false_alarms_per_camera_day=overall.false_alarm_count / overall.camera_days,
        camera_days=overall.camera_days,
        dates=sorted(days),
        true=len(expected),
        found=len(events),
        matched=len(pairs),
        missed=[Mount.from_span(span, site) for span in missed],
        false_alarms=[Mount.from_span(item.span, site) for item in events if not item.is_correct],
        unwatched=[Mount.from_span(span, site) for span in unwatched],
        overall=overall,
        by_camera={name: _score_camera(name, mounts, events, footage[name]) for name in footage},
        by_lighting=_score_lighting(mounts, events, footage),
    )


def get_event_span(row: Row) -> Span:
    return Span(to_us(row["started_at"]), to_us(row["ended_at"]), row["pen"])


def read_tables(output: Output, date: dt.date, names: list[str]) -> TableRows:
    """Return the rows of the tables `names`, which are empty if `date` is not published."""
    try:
        day = read_day(output, date, names)
    except NotPublishedError:
        return {name: [] for name in names}
    return {name: day.rows(name) for name in names}


def _read_event_tables(output: Output, date: dt.date) -> TableRows:
    tables = read_tables(output, date, ["events", "coverage"])
    manifest = read_manifest(output, date)
    lighting = read_lighting(output, manifest.plan) if manifest else []
    return tables | {"events": filter_detected(tables["events"]), "lighting": lighting}


def _list_observers(span: Span, footage: dict[str, CameraFootage]) -> list[str]:
    return [name for name, camera in footage.items() if camera.is_observed(span)]


def _score_camera(
    name: str, mounts: list[_TrueMount], events: list[_DetectedEvent], footage: CameraFootage
) -> Rates:
    visible = (mount for mount in mounts if name in mount.observed_by + mount.detected_by)
    return Rates.from_outcomes(
        [name in mount.detected_by for mount in visible],
        [event.is_correct for event in events if name in event.row["cameras"]],
        footage.sum_days(),
    )


def _score_lighting(
    mounts: list[_TrueMount], events: list[_DetectedEvent], footage: dict[str, CameraFootage]
) -> dict[str, Rates]:
    def get_lighting(span: Span, cameras: list[str]) -> str:
        """Return `day` if any of `cameras` was in color, or else `night` if any was in infrared."""
        names = (footage[name].get_lighting(span) for name in cameras if name in footage)
        return min(names, key=list(LIGHTING_LABELS).index, default="unknown")

    return compute_rates_by_lighting(
        [(get_lighting(item.span, item.observed_by), bool(item.detected_by)) for item in mounts],
        [(get_lighting(item.span, [item.row["camera"]]), item.is_correct) for item in events],
        list(footage.values()),
    )
