"""Find the intervals in which a camera pointed away from its pen outlines."""

from itertools import groupby
from statistics import median_low
from typing import NamedTuple

from penwatch.clock import MINUTE
from penwatch.schemas.frame_stats import Alignment

MIN_UNRECOGNIZED_US = 30 * MINUTE
MAX_DEVIATION = 0.03


class CameraShift(NamedTuple):
    """`displacement` is a fraction of the frame, or 1 if the scene is unrecognizable."""

    start_us: int
    end_us: int
    displacement: float


def find_camera_shifts(
    alignments: list[Alignment], start_us: int, end_us: int
) -> list[CameraShift]:
    """Return the shifts in `[start_us, end_us)`. Each lasts until an alignment is in place."""
    conclusive = [alignment for alignment in alignments if alignment.status != "unsure"]
    runs = [list(run) for _, run in groupby(conclusive, lambda item: item.status == "in_place")]
    shifts = []
    for index, run in enumerate(runs):
        is_first, is_last = index == 0, index == len(runs) - 1
        if displacement := _estimate_displacement(run, is_first, is_last, len(conclusive)):
            onset_us = start_us
            if not is_first:  # The shift may have begun among the preceding unsure alignments.
                onset_us = alignments[alignments.index(runs[index - 1][-1]) + 1].since_us
            shift_end_us = end_us if is_last else runs[index + 1][0].since_us
            shifts.append(CameraShift(max(start_us, onset_us), shift_end_us, displacement))
    return shifts


def _estimate_displacement(
    run: list[Alignment], is_first: bool, is_last: bool, total_count: int
) -> float | None:
    """Return the displacement of `run`, or None. One outlier may be a bump or an occlusion."""
    if run[0].status == "in_place":
        return None
    if displacements := [alignment.displacement for alignment in run if alignment.displacement]:
        median = median_low(displacements)
        inliers = [value for value in displacements if abs(value - median) <= MAX_DEVIATION]
        if len(inliers) >= 2 or (len(run) == 1 and (is_first or is_last)):
            return median
    is_long = run[-1].at_us - run[0].at_us >= MIN_UNRECOGNIZED_US
    is_persistent = is_long or (is_last and 3 * len(run) >= total_count)
    return 1.0 if len(run) >= 2 and is_persistent else None
