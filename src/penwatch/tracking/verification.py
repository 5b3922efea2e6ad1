"""Select the detections of a track to verify, and apply the verifier's result to its scores."""

from collections.abc import Callable, Iterable
from statistics import fmean

import numpy as np

from penwatch.schemas.detections import Detection
from penwatch.tracking.tracker import Track, link_detections

MAX_CROPS = 3
DETECTIONS_PER_CROP = 2
PEAK_FRACTION = 0.5
SCORE_EPSILON = 1e-4


def compute_logit[Scores: (float, np.ndarray)](scores: Scores) -> Scores:
    clipped = np.clip(scores, SCORE_EPSILON, 1 - SCORE_EPSILON)
    return np.log(clipped / (1 - clipped))


def shift_score[Scores: (float, np.ndarray)](scores: Scores, logits: Scores) -> Scores:
    """Add `logits` to the log odds of `scores`."""
    return 1 / (1 + np.exp(-compute_logit(scores) - logits))


def verify_tracks(
    detections: Iterable[Detection], score_crop: Callable[[Detection], float | None]
) -> dict[Detection, Detection]:
    """Link `detections`, and map each one that is in a track to its rescored copy.

    `score_crop` returns the verifier's logit, or None without a frame. A peak is a part of a track
    that scores at least `PEAK_FRACTION` of its maximum, and is shifted by the mean logit of a few
    crops. The rest of the track can only be lowered, so that it does not lengthen a mount.
    """
    rescored = {}
    for track in link_detections(detections):
        min_score = PEAK_FRACTION * max(detection.score for detection in track)
        logits: dict[Detection, float] = {}
        for peak in link_detections(item for item in track if item.score >= min_score):
            samples = [logit for logit in map(score_crop, _sample_peak(peak)) if logit is not None]
            logits |= dict.fromkeys(peak, fmean(samples or [0]))
        tail_logit = min(0.0, max(logits.values()))
        for detection in track:
            score = shift_score(detection.score, logits.get(detection, tail_logit))
            rescored[detection] = detection._replace(score=round(float(score), 4))
    return rescored


def _sample_peak(peak: Track) -> list[Detection]:
    """Return evenly spaced detections, away from the ends, where the animal rises and descends."""
    count = min(MAX_CROPS, max(1, len(peak) // DETECTIONS_PER_CROP))
    return [peak[index * len(peak) // (count + 1)] for index in range(1, count + 1)]
