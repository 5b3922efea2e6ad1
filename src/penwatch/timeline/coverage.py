"""Partition a camera's day into coverage intervals, and total them per pen."""

import operator
from collections import Counter
from collections.abc import Iterable
from functools import reduce
from itertools import groupby
from typing import NamedTuple

from penwatch.camera_health.shifts import CameraShift
from penwatch.clock import SECOND
from penwatch.intervals import Interval, compute_overlap_us, list_intervals, merge_intervals
from penwatch.schemas.detections import RecordingCoverage
from penwatch.schemas.recordings import (
    CoverageInterval,
    CoverageStatus,
    append_interval,
    get_start_us,
)
from penwatch.timeline.events import Event

STATUS_PRECEDENCE: list[CoverageStatus] = ["observed", "blind", "unreadable", "missing"]
BRIDGED_SEQUENCES = [[status, "missing", status] for status in ("observed", "blind")]
MIN_BYTES_PER_S = 4000


def list_recorded_intervals(recordings: list[RecordingCoverage]) -> list[CoverageInterval]:
    """List the intervals of `recordings`. A truncated one is unreadable until the next starts."""
    intervals = []
    starts_us = [get_start_us(coverage.recording) for coverage in recordings]
    for index, (coverage, start_us) in enumerate(zip(recordings, starts_us, strict=True)):
        if coverage.intervals:
            gap = CoverageInterval(start_us, coverage.end_us, "missing", "a gap in the recording")
            intervals += [*coverage.intervals, gap]
            if not coverage.problem:
                continue
        max_end_us = start_us + SECOND * max(1, coverage.recording.size // MIN_BYTES_PER_S)
        later_starts_us = (starts_us[later] for later in range(index + 1, len(starts_us)))
        next_us = next((at_us for at_us in later_starts_us if at_us > start_us), max_end_us)
        from_us = coverage.end_us if coverage.intervals else start_us
        problem = get_recording_problem(coverage)
        intervals.append(CoverageInterval(from_us, min(max_end_us, next_us), "unreadable", problem))
    return intervals


def get_recording_problem(coverage: RecordingCoverage) -> str | None:
    """Return the reason why the recording was not read completely, or None if it was."""
    reasons = (item.reason for item in coverage.intervals if item.status == "unreadable")
    return coverage.problem or next(reasons, None if coverage.intervals else "it holds no pictures")


def filter_by_status(coverage: list[CoverageInterval], status: CoverageStatus) -> list[Interval]:
    """Return the bounds of the intervals in `coverage` that have `status`."""
    return [(item.start_us, item.end_us) for item in coverage if item.status == status]


def partition_coverage(
    intervals: Iterable[CoverageInterval],
    start_us: int,
    end_us: int,
    *,
    overrides: Iterable[CoverageInterval] = (),
    max_bridged_gap_us: int = 0,
) -> list[CoverageInterval]:
    """Partition `[start_us, end_us)` by `overrides`, then by `intervals` in `STATUS_PRECEDENCE`.

    File names have a resolution of one second, so a gap of up to `max_bridged_gap_us` between two
    observed intervals, or two blind ones, is closed.
    """
    ranked = [(-1, interval) for interval in overrides]
    ranked += [(STATUS_PRECEDENCE.index(interval.status), interval) for interval in intervals]
    margin_us = max_bridged_gap_us + 1
    fallback = CoverageInterval(start_us - margin_us, end_us + margin_us, "missing", "no recording")
    disjoint = _resolve_overlaps([*ranked, (len(STATUS_PRECEDENCE), fallback)])
    partition: list[CoverageInterval] = []
    for index, interval in enumerate(disjoint):
        statuses = [neighbor.status for neighbor in disjoint[max(0, index - 1) : index + 2]]
        is_short = interval.end_us - interval.start_us <= max_bridged_gap_us
        source = disjoint[index - 1] if is_short and statuses in BRIDGED_SEQUENCES else interval
        bounds_us = max(interval.start_us, start_us), min(interval.end_us, end_us)
        append_interval(partition, CoverageInterval(*bounds_us, source.status, source.reason))
    return partition


def mark_unreadable(
    coverage: list[CoverageInterval], intervals_by_reason: dict[str, list[Interval]]
) -> list[CoverageInterval]:
    """Return the partition `coverage`, with its observed time in the given intervals unreadable."""
    if not coverage or not any(intervals_by_reason.values()):
        return coverage
    observed = merge_intervals(filter_by_status(coverage, "observed"))
    overrides = [
        CoverageInterval(start_us, end_us, "unreadable", reason)
        for reason, intervals in intervals_by_reason.items()
        for start_us, end_us in list_intervals(observed & merge_intervals(intervals))
    ]
    start_us, end_us = coverage[0].start_us, coverage[-1].end_us
    return partition_coverage(coverage, start_us, end_us, overrides=overrides)


def _resolve_overlaps(ranked: list[tuple[int, CoverageInterval]]) -> list[CoverageInterval]:
    """Sweep over the (rank, interval) pairs, and keep the lowest rank at each time."""
    endpoints = sorted(
        (at_us, delta, (rank, interval.status, interval.reason or ""))
        for rank, interval in ranked
        if interval.start_us < interval.end_us
        for at_us, delta in ((interval.start_us, 1), (interval.end_us, -1))
    )
    disjoint: list[CoverageInterval] = []
    active: Counter[tuple[int, CoverageStatus, str]] = Counter()
    previous_us = 0
    for at_us, simultaneous in groupby(endpoints, key=operator.itemgetter(0)):
        if active:
            _, status, reason = min(active)
            append_interval(disjoint, CoverageInterval(previous_us, at_us, status, reason or None))
        for _, delta, state in simultaneous:
            active[state] += delta
        active, previous_us = +active, at_us
    return disjoint


class PenCounts(NamedTuple):
    mounts: int | None
    mounting_s: float | None
    observed_s: float
    fully_observed_s: float
    status: str


class PenCoverage:
    """A pen's observed time and mounts. `coverages` has one entry per camera on the pen.

    `events` may start before the day. During `shifts`, a camera may have missed part of the pen.
    """

    def __init__(
        self,
        coverages: list[list[CoverageInterval]],
        events: list[Event],
        shifts: Iterable[CameraShift] = (),
    ) -> None:
        unions = [merge_intervals(filter_by_status(coverage, "observed")) for coverage in coverages]
        shifted = merge_intervals((shift.start_us, shift.end_us) for shift in shifts)
        self._observed = list_intervals(reduce(operator.or_, unions))
        self.fully_observed = list_intervals(reduce(operator.and_, unions) - shifted)
        self._mounts = [(event.primary.start_us, event.primary.end_us) for event in events]

    def list_mount_starts_us(self, start_us: int, end_us: int) -> list[int]:
        """Return the mounts' start times within `[start_us, end_us)`."""
        return [at_us for at_us, _ in self._mounts if start_us <= at_us < end_us]

    def count_mounts(self, start_us: int, end_us: int) -> PenCounts:
        """Total `[start_us, end_us)`. If nothing was observed, the counts are None, not 0."""
        mount_count = len(self.list_mount_starts_us(start_us, end_us))
        mounting_s, observed_s, fully_observed_s = (
            compute_overlap_us(intervals, start_us, end_us) / SECOND
            for intervals in (self._mounts, self._observed, self.fully_observed)
        )
        if not observed_s and not mount_count:
            return PenCounts(None, None, 0.0, 0.0, "unwatched")
        is_complete = fully_observed_s == (end_us - start_us) / SECOND
        status = "mounting" if mounting_s else "quiet" if is_complete else "partly_watched"
        return PenCounts(mount_count, mounting_s, observed_s, fully_observed_s, status)
