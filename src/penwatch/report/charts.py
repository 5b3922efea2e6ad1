"""Geometry of a pen's timeline and history charts. Positions and sizes are percentages."""

import datetime as dt
from itertools import groupby
from typing import Literal, NamedTuple

from penwatch.report.data import HISTORY_DAYS, ONE_DAY, ReportData
from penwatch.tables.parquet import Row
from penwatch.tables.rows import TIMELINE_BIN_US

CoverageLevel = Literal["watched", "partly", "unwatched"]

BIN_DURATION = dt.timedelta(microseconds=TIMELINE_BIN_US)
TICK_INTERVAL_H = 4
SECONDS_PER_HOUR = 3600
MIN_BAR_HEIGHT = 14
"""Keeps a bar of 1 mount visible beside a bar of 50."""


class CoverageBand(NamedTuple):
    left: float
    width: float
    coverage_level: CoverageLevel
    start: dt.datetime
    end: dt.datetime


class MountBar(NamedTuple):
    left: float
    width: float
    height: float
    start: dt.datetime
    mount_count: int


class HistoryDay(NamedTuple):
    date: dt.date
    coverage_level: CoverageLevel
    mount_count: int
    observed_s: float
    height: float
    has_heat: bool


class History(NamedTuple):
    days: list[HistoryDay]
    mounts_per_h: float | None
    baseline_mounts_per_h: float | None


def classify_coverage(row: Row | None, duration_s: float) -> CoverageLevel:
    """Classify `row` by its observed time. Its `status` does not show coverage if it has mounts."""
    if not row or row["mounts"] is None:
        return "unwatched"
    return "watched" if row["fully_observed_s"] >= duration_s else "partly"


def classify_day_coverage(pen_day: Row | None) -> CoverageLevel:
    return classify_coverage(pen_day, pen_day["day_s"] if pen_day else 0)


class TimeAxis:
    """Spans the full day, including a DST change and any time that has not elapsed."""

    def __init__(self, data: ReportData) -> None:
        self.start, self.until, self.duration = data.start, data.until, data.end - data.start
        self.ticks: list[tuple[float, str]] = []
        for bin_index in range(self.duration // BIN_DURATION):
            time = self.start + bin_index * BIN_DURATION
            local_time = time.astimezone(data.site.timezone)
            if (
                local_time.hour % TICK_INTERVAL_H == 0
                and local_time.minute * 60 < BIN_DURATION.seconds
            ):
                self.ticks.append((self.to_position(time), f"{local_time.hour:02}:00"))

    def to_position(self, time: dt.datetime) -> float:
        return self._to_width(time - self.start)

    def build_bands(self, bins: list[Row]) -> list[CoverageBand]:
        bands = []
        for level, group in groupby(bins, self._classify_bin):
            rows = list(group)
            start, end = rows[0]["starts_at"], self._get_bin_end(rows[-1])
            width = self._to_width(end - start)
            bands.append(CoverageBand(self.to_position(start), width, level, start, end))
        return bands

    def build_bars(self, bins: list[Row]) -> list[MountBar]:
        counts = {row["starts_at"]: row["mounts"] for row in bins if row["mounts"]}
        max_count, width = max([3, *counts.values()]), self._to_width(BIN_DURATION)
        return [
            MountBar(self.to_position(start), width, _to_height(count, max_count), start, count)
            for start, count in counts.items()
        ]

    def _to_width(self, duration: dt.timedelta) -> float:
        return round(100 * duration / self.duration, 2)

    def _get_bin_end(self, row: Row) -> dt.datetime:
        return min(row["starts_at"] + BIN_DURATION, self.until)

    def _classify_bin(self, row: Row) -> CoverageLevel:
        return classify_coverage(row, (self._get_bin_end(row) - row["starts_at"]).total_seconds())


def build_history(report_date: dt.date, pen_days: list[Row], heats: list[Row]) -> History:
    """Return one pen's history up to `report_date`. A date missing from `pen_days` is unwatched."""
    rows_by_date = {row["date"]: row for row in pen_days}
    # The rate of a few observed minutes is noise, so such days do not set the scale.
    max_rate = max([1.0, *(_compute_mounts_per_h([row]) or 0 for row in pen_days)])
    onset_dates = {heat["date"] for heat in heats}
    days = []
    for date in (report_date - days_ago * ONE_DAY for days_ago in range(HISTORY_DAYS, -1, -1)):
        row = rows_by_date.get(date)
        mount_count, observed_s = (row["mounts"] or 0, row["observed_s"]) if row else (0, 0)
        rate = mount_count * SECONDS_PER_HOUR / max(observed_s, 1)
        level, height = classify_day_coverage(row), _to_height(rate, max_rate) if rate else 0
        days.append(HistoryDay(date, level, mount_count, observed_s, height, date in onset_dates))
    baseline_rate = _compute_mounts_per_h([row for row in pen_days if row["date"] < report_date])
    return History(days, _compute_mounts_per_h([rows_by_date[report_date]]), baseline_rate)


def _compute_mounts_per_h(pen_days: list[Row]) -> float | None:
    """Return the mounts per observed hour, or None if less than one hour was observed."""
    observed_h = sum(row["observed_s"] for row in pen_days) / SECONDS_PER_HOUR
    return sum(row["mounts"] or 0 for row in pen_days) / observed_h if observed_h >= 1 else None


def _to_height(value: float, max_value: float) -> float:
    return round(min(100, max(MIN_BAR_HEIGHT, 100 * value / max_value)), 1)
