"""Mark recorded time as blind where frames are black, white, blank, covered or frozen."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from penwatch.camera_health.frame_stats import FRAME_STATS_DTYPE
from penwatch.clock import MINUTE
from penwatch.intervals import Interval, list_intervals, merge_intervals
from penwatch.schemas.detections import RecordingCoverage
from penwatch.schemas.frame_stats import FrameChange, FrameContent
from penwatch.schemas.recordings import CoverageInterval, RecordingIndex, append_interval

MIN_FREEZE_US = {FrameChange.IDENTICAL: MINUTE, FrameChange.NOISE: 5 * MINUTE}
MIN_FRAMES_PER_REASON = 4
FROZEN = max(FrameContent) + 1
FAULT_REASONS: dict[int, str] = {
    FrameContent.BLACK: "the picture is black",
    FrameContent.WHITE: "the picture is white",
    FrameContent.BLANK: "the picture is blank, as when a recorder has no video",
    FrameContent.COVERED: "the lens is covered, dirty or out of focus",
    FROZEN: "the picture is frozen",
}


def mark_blind_intervals(indexes: list[RecordingIndex], max_gap_us: int) -> list[RecordingCoverage]:
    """Return the coverage of one camera's recordings. A freeze can span several `indexes`."""
    arrays = [stats for index in indexes for stats in index.frame_stats]
    stats = np.concatenate([np.empty(0, FRAME_STATS_DTYPE), *arrays])
    faults = np.where(stats["content"] >= FrameContent.BLACK, stats["content"], 0)
    faults[(faults == 0) & find_frozen_frames(stats, max_gap_us)] = FROZEN
    _debounce_faults(faults)
    coverages, rows = [], slice(0, 0)
    for index in indexes:
        rows = slice(rows.stop, rows.stop + sum(map(len, index.frame_stats)))
        intervals = index.intervals
        if faults[rows].any():
            intervals = _apply_faults(intervals, stats["at_us"][rows], faults[rows])
        coverages.append(RecordingCoverage(index.recording, index.end_us, intervals, index.problem))
    return coverages


def find_frozen_frames(stats: np.ndarray, max_gap_us: int) -> np.ndarray:
    """Mask the frames that are static for `MIN_FREEZE_US`. A gap adds at most `max_gap_us`."""
    is_frozen = np.zeros(len(stats), bool)
    elapsed_us = np.diff(stats["at_us"], prepend=0).clip(0, max_gap_us).cumsum()
    for max_change, min_duration_us in MIN_FREEZE_US.items():
        is_static = stats["change"][1:] <= max_change
        runs = np.flatnonzero(np.diff(is_static, prepend=False, append=False)).reshape(-1, 2)
        for first, last in runs[elapsed_us[runs[:, 1]] - elapsed_us[runs[:, 0]] >= min_duration_us]:
            is_frozen[first : last + 1] = True
    return is_frozen


def _debounce_faults(faults: np.ndarray) -> None:
    """Merge short runs of `faults` into the preceding fault, in place, so they form one row."""
    boundaries = np.flatnonzero(np.diff(faults)) + 1
    for first, end in pairwise([*boundaries.tolist(), len(faults)]):
        if faults[first] and faults[first - 1] and end - first < MIN_FRAMES_PER_REASON:
            faults[first:end] = faults[first - 1]


def _apply_faults(
    intervals: list[CoverageInterval], times_us: np.ndarray, faults: np.ndarray
) -> list[CoverageInterval]:
    """Split the observed `intervals` by `faults`. Each frame's fault lasts until the next frame."""
    boundaries = np.flatnonzero(np.diff(faults.astype(int), prepend=-1))
    starts_us, faults = times_us[boundaries], faults[boundaries]
    marked: list[CoverageInterval] = []
    for interval in intervals:
        if interval.status != "observed":
            append_interval(marked, interval)
            continue
        first, last = np.searchsorted(starts_us[1:], (interval.start_us, interval.end_us), "right")
        bounds_us = [interval.start_us, *starts_us[first + 1 : last + 1].tolist(), interval.end_us]
        for span, fault in zip(pairwise(bounds_us), faults[first : last + 1].tolist(), strict=True):
            reason = FAULT_REASONS.get(fault)
            append_interval(
                marked, CoverageInterval(*span, "blind" if fault else "observed", reason)
            )
    return marked


def find_blind_time_with_mounts(
    intervals: list[CoverageInterval], mounts: list[Interval]
) -> Iterator[CoverageInterval]:
    """Yield, as observed, the intersection of the blind `intervals` with `mounts`."""
    blind = [(start_us, end_us) for start_us, end_us, status, _ in intervals if status == "blind"]
    if blind:
        for interval in list_intervals(merge_intervals(blind) & merge_intervals(mounts)):
            yield CoverageInterval(*interval, "observed")
