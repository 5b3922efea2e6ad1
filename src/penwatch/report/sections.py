"""Build the sections of a day's page: pens to check, pen timelines and camera faults."""

import datetime as dt
from operator import itemgetter
from typing import NamedTuple

from penwatch.clock import to_datetime, to_us
from penwatch.report import charts
from penwatch.report.data import ONE_DAY, ReportData, group_rows
from penwatch.schemas.heats import HeatRules
from penwatch.tables.bursts import describe_burst, list_bursts
from penwatch.tables.parquet import Row, is_counted
from penwatch.timeline.bursts import BURST_COVERAGE_REASON
from penwatch.timeline.heats import compute_latest_window

MAX_STILLS_PER_PEN = 3
MAX_ROWS_PER_LIST = 6
FAULTY_FILE_STATUSES = {"untimed", "unreadable", "partly_read"}


class TentativeWindow(NamedTuple):
    """The insemination window of a pen's latest mounts, which no heat's window may cover."""

    start: dt.datetime
    end: dt.datetime
    applies_from: dt.datetime | None
    """When the window of the mounts' heat ends. None if they belong to no heat."""


class PenCheck(NamedTuple):
    pen: str
    heats: list[Row]
    mount_count: int
    latest_events: list[Row]
    tentative_window: TentativeWindow | None


class PenDay(NamedTuple):
    anchor: str
    name: str
    counts: Row
    coverage_level: charts.CoverageLevel
    previous_coverage_level: charts.CoverageLevel
    """That of the previous day, if it is within `ReportData.since`. Otherwise "watched"."""
    bands: list[charts.CoverageBand]
    bars: list[charts.MountBar]
    history: charts.History
    events: list[Row]

    @property
    def is_quiet(self) -> bool:
        return self.counts["status"] == "quiet"


class TruncatedRows(NamedTuple):
    rows: list[Row]
    omitted_count: int


class CameraFaults(NamedTuple):
    camera_day: Row
    lost_s: float
    pen_names: list[str]
    gaps: TruncatedRows
    files: TruncatedRows
    uncounted: TruncatedRows
    bursts: TruncatedRows


def list_pens_to_check(data: ReportData) -> list[PenCheck]:
    """Return the pens with a recent mount or window: heats first, then by latest mount."""
    counted_events = filter(is_counted, data.get_rows_with_history("events"))
    events = group_rows((row for row in counted_events if row["started_at"] >= data.since), "pen")
    all_heats = data.get_rows_with_history("heats")
    heats = group_rows((heat for heat in all_heats if _get_heat_end(heat) >= data.since), "pen")
    rules = HeatRules.from_site(data.site)
    checks = [
        _build_check(pen, heats[pen], events[pen], rules) for pen in sorted({*events, *heats})
    ]
    return sorted(checks, key=_get_priority, reverse=True)


def _get_heat_end(heat: Row) -> dt.datetime:
    return max(heat["last_mount_at"], heat["inseminate_until"])


def _build_check(pen: str, heats: list[Row], events: list[Row], rules: HeatRules) -> PenCheck:
    heats = sorted(heats, key=itemgetter("onset_at"), reverse=True)
    events = sorted(events, key=itemgetter("started_at"), reverse=True)
    window = _compute_tentative_window(heats, events, rules)
    return PenCheck(pen, heats, len(events), events[:MAX_STILLS_PER_PEN], window)


def _compute_tentative_window(
    heats: list[Row], events: list[Row], rules: HeatRules
) -> TentativeWindow | None:
    window_ends_us = {heat["heat_id"]: to_us(heat["inseminate_until"]) for heat in heats}
    end_us = window_ends_us.get(events[0]["heat_id"]) if events else None
    window = compute_latest_window([to_us(event["started_at"]) for event in events], rules, end_us)
    if window is None:
        return None
    applies_from = None if end_us is None else to_datetime(window.applies_from_us)
    return TentativeWindow(to_datetime(window.from_us), to_datetime(window.until_us), applies_from)


def _get_priority(check: PenCheck) -> tuple[bool, dt.datetime]:
    if check.latest_events:
        return bool(check.heats), check.latest_events[0]["started_at"]
    return True, check.heats[0]["last_mount_at"]


def list_due_returns(data: ReportData) -> list[Row]:
    """Return the earlier heats that may recur on `data.date` or the next day, nearest first."""
    due_heats = {
        (heat["pen"], heat["return_expected_on"]): heat
        for heat in data.get_rows_with_history("heats")
        if heat["return_from"] - ONE_DAY <= data.date <= heat["return_until"]
    }
    return sorted(due_heats.values(), key=lambda heat: abs(heat["return_expected_on"] - data.date))


def build_pen_days(data: ReportData, axis: charts.TimeAxis) -> dict[str, PenDay]:
    """Return each pen's section by key, sorted by descending mount count with quiet pens last."""
    bins = group_rows(data.tables.rows("timeline"), "pen")
    pen_days = group_rows(data.get_rows_with_history("pen_days"), "pen")
    heats = group_rows(data.get_rows_with_history("heats"), "pen")
    events = group_rows((row | {"date": data.date} for row in data.tables.rows("events")), "pen")
    previous_rows = {row["pen"]: row for row in data.history["pen_days"][data.date - ONE_DAY]}
    rows = sorted(
        data.tables.rows("pen_days"),
        key=lambda row: (-(row["mounts"] or 0), row["status"] == "quiet", row["pen_name"]),
    )
    pens = {}
    for number, row in enumerate(rows, 1):
        pen = row["pen"]
        previous_level = charts.classify_day_coverage(previous_rows.get(pen))
        pens[pen] = PenDay(
            anchor=f"pen-{number}",
            name=row["pen_name"],
            counts=row,
            coverage_level=charts.classify_day_coverage(row),
            previous_coverage_level=previous_level if data.since < data.start else "watched",
            bands=axis.build_bands(bins[pen]),
            bars=axis.build_bars(bins[pen]),
            history=charts.build_history(data.date, pen_days[pen], heats[pen]),
            events=sorted(events[pen], key=itemgetter("started_at"), reverse=True),
        )
    return pens


def list_camera_faults(data: ReportData) -> list[CameraFaults]:
    """Return the faults of each camera that had any, sorted by descending lost time."""
    get_rows, cameras = data.tables.rows, data.site.get_cameras(data.date)
    unobserved = [row for row in get_rows("coverage") if row["status"] != "observed"]
    gaps = group_rows(
        (row for row in unobserved if row["reason"] != BURST_COVERAGE_REASON), "camera"
    )
    burst_gaps = group_rows(
        (row for row in unobserved if row["reason"] == BURST_COVERAGE_REASON), "camera"
    )
    bursts = group_rows(_build_burst_rows(get_rows("uncounted")), "camera")
    faulty_files = [row for row in get_rows("recordings") if row["status"] in FAULTY_FILE_STATUSES]
    files = group_rows(sorted(faulty_files, key=lambda row: row["status"] != "untimed"), "camera")
    # A single-frame hit is a fault only on a slow camera, where it is also a coverage gap.
    uncounted_rows = (
        row for row in get_rows("uncounted") if row["reason"] in {"too_long", "outside_pens"}
    )
    uncounted = group_rows(uncounted_rows, "camera")
    faults = [
        CameraFaults(
            camera_day=camera_day,
            lost_s=round(
                camera_day["missing_s"]
                + camera_day["unreadable_s"]
                + camera_day["blind_s"]
                - sum(row["duration_s"] for row in burst_gaps[name]),
                3,
            ),
            pen_names=[data.get_pen_name(pen) for pen in cameras[name].pens],
            gaps=_select_longest_intervals(gaps[name]),
            files=_truncate_rows(files[name]),
            uncounted=_select_longest_intervals(uncounted[name]),
            bursts=_select_longest_intervals(bursts[name]),
        )
        for name, [camera_day] in group_rows(get_rows("camera_days"), "camera").items()
        if gaps[name] or files[name] or uncounted[name] or bursts[name] or camera_day["turned_s"]
    ]
    return sorted(faults, key=lambda fault: -fault.lost_s)


def _build_burst_rows(uncounted: list[Row]) -> list[Row]:
    return [
        {
            "camera": burst.camera,
            "started_at": to_datetime(burst.start_us),
            "duration_s": burst.duration_s,
            "description": describe_burst(len(burst.rows), burst.duration_s),
        }
        for burst in list_bursts(uncounted)
    ]


def _truncate_rows(rows: list[Row]) -> TruncatedRows:
    return TruncatedRows(rows[:MAX_ROWS_PER_LIST], len(rows[MAX_ROWS_PER_LIST:]))


def _select_longest_intervals(intervals: list[Row]) -> TruncatedRows:
    rows, omitted_count = _truncate_rows(sorted(intervals, key=lambda row: -row["duration_s"]))
    return TruncatedRows(sorted(rows, key=itemgetter("started_at")), omitted_count)
