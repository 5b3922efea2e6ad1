"""Arithmetic on half-open time intervals, `[start_us, end_us)`."""

from collections.abc import Iterable

import portion

Interval = tuple[int, int]


def merge_intervals(intervals: Iterable[Interval]) -> portion.Interval:
    """Return the union of `intervals`, which supports `|`, `&`, `-` and `in`.

    It sorts once. Applying `|` to one interval at a time takes quadratic time.
    """
    return portion.Interval(*(portion.closedopen(*interval) for interval in intervals))


def list_intervals(union: portion.Interval) -> list[Interval]:
    """Return the disjoint intervals of `union`, sorted."""
    return [(interval.lower, interval.upper) for interval in union]


def compute_overlap_us(intervals: Iterable[Interval], start_us: int, end_us: int) -> int:
    """Sum the durations of `intervals` within `[start_us, end_us)`, without merging them."""
    return sum(
        max(0, min(upper_us, end_us) - max(lower_us, start_us))
        for lower_us, upper_us in intervals
        if lower_us < end_us and start_us < upper_us
    )
