"""Find where the score of a lasting false detection increases, as it does during a real mount."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from penwatch.tracking.tracker import Track

BASELINE_QUANTILE = 0.2
MIN_INCREASE = 0.15
NOISE_FACTOR = 6
"""Multiplies the median's distance from the baseline. That is 4 sigma above a Gaussian's mean."""
MAX_HEADROOM_FRACTION = 2 / 3
"""The largest required increase, as a fraction of the distance from the baseline to 1."""
TRACKING_FRACTION = 2 / 3


class ScoreLevels(NamedTuple):
    """A mount must reach `peak` once, and lasts while it scores at least `tracking`."""

    baseline: float
    tracking: float
    peak: float


def compute_score_levels(track: Track, radius: int) -> list[ScoreLevels]:
    """Return the levels at each detection in `track`, from `radius` detections on either side.

    The baseline is a low quantile, which a few mounts do not raise. The required increase over it
    grows with the noise in the scores.
    """
    radius = min(len(track) - 1, radius)
    scores = np.pad([detection.score for detection in track], radius, mode="reflect")
    windows = sliding_window_view(scores, 2 * radius + 1)
    baseline, median = np.quantile(windows, [BASELINE_QUANTILE, 0.5], axis=1, method="lower")
    noise = NOISE_FACTOR * (median - baseline)
    increase = np.minimum(noise, MAX_HEADROOM_FRACTION * (1 - baseline)).clip(MIN_INCREASE)
    tracking = (baseline + TRACKING_FRACTION * increase).round(3)
    peak = (baseline + increase).round(4)
    return [ScoreLevels(*row) for row in np.column_stack([baseline, tracking, peak]).tolist()]
