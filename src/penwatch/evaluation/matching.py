"""Match detected events to ground-truth mounts by time and location."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from penwatch.clock import SECOND

MIN_OVERLAP_FRACTION = 0.25
"""Of the shorter span. It is low because ground truth is often typed in whole seconds."""


class Span(NamedTuple):
    """A time interval at a `location`, which is a pen or a camera."""

    start_us: int
    end_us: int
    location: str

    @property
    def duration_us(self) -> int:
        return self.end_us - self.start_us

    @property
    def midpoint_us(self) -> int:
        return (self.start_us + self.end_us) // 2

    def compute_overlap_us(self, other: Span) -> int:
        """Return the overlap in time with `other`, which is negative if there is a gap."""
        return min(self.end_us, other.end_us) - max(self.start_us, other.start_us)


def match_truth(truth: Iterable[Span], detected: Iterable[Span]) -> list[tuple[Span, Span]]:
    """Like `match_spans`, but a span in `truth` that has a duration must overlap its match."""
    return match_spans(truth, detected, min_overlap_fraction=MIN_OVERLAP_FRACTION)


def match_spans(
    expected: Iterable[Span],
    detected: Iterable[Span],
    tolerance_us: int = SECOND,
    *,
    min_overlap_fraction: float | None = None,
) -> list[tuple[Span, Span]]:
    """Match same-location spans at most `tolerance_us` apart, one to one.

    Of the matchings with the most pairs, this returns the one with the closest starts and ends.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    expected, detected = list(expected), list(detected)
    costs = {
        (row, column): 1 + _compute_distance_ms(expected[row], detected[column])
        for row, column in _iter_edges(expected, detected, tolerance_us)
        if _has_overlap(expected[row], detected[column], min_overlap_fraction)
    }
    if not costs:
        return []
    # Each row gets a column that stands for no match, and costs more than all real edges together.
    no_match_cost = 1 + sum(costs.values())
    costs |= {(row, len(detected) + row): no_match_cost for row in range(len(expected))}
    graph = csr_array((list(costs.values()), tuple(zip(*costs, strict=True))))
    indexes = zip(*min_weight_full_bipartite_matching(graph), strict=True)
    return [(expected[row], detected[column]) for row, column in indexes if column < len(detected)]


def subtract_spans(spans: Iterable[Span], excluded: Iterable[Span]) -> list[Span]:
    """Return the multiset difference of `spans` and `excluded`, sorted."""
    return sorted((Counter(spans) - Counter(excluded)).elements())


def _compute_distance_ms(expected: Span, detected: Span) -> int:
    end_distance_us = abs(expected.end_us - detected.end_us) if expected.duration_us else 0
    return (abs(expected.start_us - detected.start_us) + end_distance_us) // 1000


def _has_overlap(expected: Span, detected: Span, min_fraction: float | None) -> bool:
    if min_fraction is None or not expected.duration_us:
        return True
    shorter_us = min(expected.duration_us, detected.duration_us)
    return expected.compute_overlap_us(detected) >= min_fraction * shorter_us


def _iter_edges(
    expected: list[Span], detected: list[Span], tolerance_us: int
) -> Iterator[tuple[int, int]]:
    """Yield the indexes into `expected` and `detected` of every pair that can match."""
    starts = defaultdict(list)
    for start_us, column in sorted((span.start_us, index) for index, span in enumerate(detected)):
        starts[detected[column].location].append((start_us, column))
    max_duration_us = max((span.end_us - span.start_us for span in detected), default=0)
    for row, (start_us, end_us, location) in enumerate(expected):
        low = bisect_left(starts[location], (start_us - tolerance_us - max_duration_us, 0))
        high = bisect_right(starts[location], (end_us + tolerance_us, len(detected)))
        for _, column in starts[location][low:high]:
            if start_us <= detected[column].end_us + tolerance_us:
                yield row, column
