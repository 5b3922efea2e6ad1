"""Find bursts: mounts in one region of a camera's frame, at a rate that animals cannot reach."""

from collections.abc import Collection, Iterable

import numpy as np

from penwatch.clock import MINUTE
from penwatch.intervals import Interval, list_intervals, merge_intervals
from penwatch.schemas.boxes import compute_pairwise_iou
from penwatch.schemas.detections import MountPosition

MIN_BURST_MOUNTS = 30
BURST_WINDOW_US = 10 * MINUTE
SAME_REGION_IOU = 0.5
BURST_REASON = "burst"
BURST_COVERAGE_REASON = "one spot looked like a mount more often than animals can mount"


def find_burst_mounts(
    mounts: Collection[MountPosition], unconfirmed: Iterable[Interval] = ()
) -> set[MountPosition]:
    """Return those of one camera's `mounts` that are in a burst.

    A burst is `MIN_BURST_MOUNTS` mounts that start within `BURST_WINDOW_US`, inclusive, and whose
    boxes reach `SAME_REGION_IOU` with the box of one of them. The `unconfirmed` intervals, on the
    clock of `mounts`, do not count toward the window: the budget would otherwise lower the rate.
    """
    if len(ordered := sorted(set(mounts))) < MIN_BURST_MOUNTS:
        return set()
    starts_us = _subtract_intervals(np.array([mount.start_us for mount in ordered]), unconfirmed)
    boxes = np.array([mount.box for mount in ordered])
    lower = np.searchsorted(starts_us, starts_us - BURST_WINDOW_US)
    upper = np.searchsorted(starts_us, starts_us + BURST_WINDOW_US, side="right")
    is_in_burst = np.zeros(len(ordered), dtype=bool)
    for anchor in np.flatnonzero(upper - lower >= MIN_BURST_MOUNTS):
        [ious] = compute_pairwise_iou(boxes[[anchor]], boxes[lower[anchor] : upper[anchor]])
        indexes = lower[anchor] + np.flatnonzero(ious >= SAME_REGION_IOU)
        # A window starts at each of these mounts. Those that start after the anchor exclude it.
        ends = np.searchsorted(starts_us[indexes], starts_us[indexes] + BURST_WINDOW_US, "right")
        is_full = ends - np.arange(len(indexes)) >= MIN_BURST_MOUNTS
        if (firsts := np.flatnonzero(is_full & (indexes <= anchor))).size:
            is_in_burst[indexes[firsts[0] : ends[firsts[-1]]]] = True
    return {ordered[index] for index in np.flatnonzero(is_in_burst)}


def _subtract_intervals(times_us: np.ndarray, intervals: Iterable[Interval]) -> np.ndarray:
    """Return `times_us` on a clock that stops during `intervals`."""
    if not (disjoint := list_intervals(merge_intervals(intervals))):
        return times_us
    starts_us, ends_us = np.array(disjoint).T
    elapsed_us = np.concatenate([[0], np.cumsum(ends_us - starts_us)])
    started_counts = np.searchsorted(starts_us, times_us)
    remaining_us = np.where(
        started_counts, np.maximum(ends_us[started_counts - 1] - times_us, 0), 0
    )
    return np.asarray(times_us - elapsed_us[started_counts] + remaining_us)


def merge_burst_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    """Merge the `intervals` of one camera's burst mounts across gaps up to `BURST_WINDOW_US`."""
    padded = merge_intervals((start_us, end_us + BURST_WINDOW_US) for start_us, end_us in intervals)
    return [(start_us, end_us - BURST_WINDOW_US) for start_us, end_us in list_intervals(padded)]


def filter_boundary_mounts(
    mounts: Iterable[MountPosition], day_us: Interval
) -> list[MountPosition]:
    """Return the `mounts` within `BURST_WINDOW_US` of either end of `day_us`, sorted."""
    return sorted(
        mount
        for mount in mounts
        if any(abs(mount.start_us - at_us) <= BURST_WINDOW_US for at_us in day_us)
    )


def select_adjacent_burst_mounts(
    boundary_mounts: list[MountPosition], adjacent_mounts: Iterable[MountPosition], day_us: Interval
) -> list[MountPosition]:
    """Return the `adjacent_mounts` outside `day_us` that are in a burst with `boundary_mounts`.

    No other mount of an adjacent day affects the day, so an ordinary one causes no revision.
    """
    if not boundary_mounts:
        return []
    start_us, end_us = day_us
    nearby = filter_boundary_mounts(adjacent_mounts, day_us)
    outside = {mount for mount in nearby if not start_us <= mount.start_us < end_us}
    return sorted(outside & find_burst_mounts([*boundary_mounts, *outside]))
