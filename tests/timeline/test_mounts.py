"""Classifying tracks near the threshold, and selecting triggers on lasting false detections."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penwatch.clock import SAMPLE_PERIOD_US, SECOND, from_seconds
from penwatch.schemas.detections import CameraDayResult, Detection
from penwatch.site import Site
from penwatch.timeline.mounts import classify_tracks, get_duration_us
from penwatch.timeline.review_sampling import find_near_misses
from penwatch.tracking.triggers import TriggerConfig, select_triggers
from tests.support.color_detector import LEFT_BOX, RIGHT_BOX
from tests.support.farm import make_camera

THRESHOLD = 0.5
SITE = Site(
    site="farm",
    timezone="UTC",
    archive="a",
    output="b",
    model="c",
    cameras={"barn": make_camera(1)},
)
TRIGGER_CONFIG = TriggerConfig(0.25, THRESHOLD, from_seconds(2.2), 2 * SECOND, 30 * SECOND)


def make_detections(steps, box=LEFT_BOX):
    """Sample consecutive (duration_s, score) steps. A score of 0 is no detection."""
    scores = [score for duration_s, score in steps for _ in range(round(duration_s * 5))]
    return [
        Detection(index * SAMPLE_PERIOD_US, score, box)
        for index, score in enumerate(scores)
        if score
    ]


def classify(detections, repeated_us=()):
    result = CameraDayResult(tracked_detections=sorted(detections), repeated_us=list(repeated_us))
    return classify_tracks(result, THRESHOLD, SITE)


def to_intervals_s(tracks):
    return [
        (track[0].at_us / SECOND, (track[0].at_us + get_duration_us(track)) / SECOND)
        for track in tracks
    ]


CASES = {
    "at-threshold": ([(2, 0.5)], [(0, 2)]),
    "below-threshold": ([(2, 0.4999)], []),
    "minimum-duration": ([(1, 0.9)], [(0, 1)]),
    "below-minimum-duration": ([(0.8, 0.9)], []),
    "low-edges-are-trimmed": ([(1, 0.3), (2, 0.9), (1, 0.3)], [(1, 3)]),
    "two-dips": ([(1, 0.55), (1.2, 0.45), (1, 0.55), (1.2, 0.45), (1, 0.55)], [(0, 5.4)]),
    "long-shallow-dip": ([(2, 0.55), (8, 0.45), (2, 0.55)], [(0, 12)]),
    "deep-dip-of-3-s": ([(2, 0.9), (3, 0.3), (2, 0.9)], [(0, 7)]),
    "deep-dip-over-3-s": ([(2, 0.9), (3.2, 0.3), (2, 0.9)], [(0, 2), (5.2, 7.2)]),
    "strong-mounts-on-weak-track": ([(2, 0.9), (8, 0.45), (2, 0.9)], [(0, 2), (10, 12)]),
    "dropout-of-1-s": ([(2, 0.9), (1, 0), (2, 0.9)], [(0, 5)]),
    "dropout-over-1-s": ([(2, 0.9), (1.2, 0), (2, 0.9)], [(0, 2), (3.2, 5.2)]),
    "two-spikes": ([(0.4, 0.55), (2, 0.45), (0.4, 0.55)], []),
    "short-segments-add-up": ([(0.6, 0.55), (2, 0.45), (0.6, 0.55)], [(0, 3.2)]),
    "flicker-for-a-minute": ([(1, 0.52), (2, 0.48)] * 20, []),
    "deep-dips-stop-at-maximum": ([(8, 0.9), (2, 0.3)] * 4, [(0, 28), (30, 38)]),
    "maximum-duration": ([(30, 0.9)], [(0, 30)]),
    "over-maximum-duration": ([(30.2, 0.9)], []),
    "mount-on-overlong-track": ([(20, 0.55), (4, 0.95), (20, 0.55)], [(20, 24)]),
    "small-increase-on-overlong-track": ([(20, 0.55), (4, 0.69), (20, 0.55)], []),
}


@pytest.mark.parametrize(("steps", "expected_intervals_s"), CASES.values(), ids=CASES)
def test_classify_tracks_finds_expected_mounts(steps, expected_intervals_s):
    assert to_intervals_s(classify(make_detections(steps)).mounts) == expected_intervals_s


def test_dip_is_not_bridged_by_another_object():
    separate_mounts = make_detections([(2, 0.9), (2, 0), (2, 0.9)])
    classified = classify(separate_mounts + make_detections([(6, 0.4)], RIGHT_BOX))
    assert to_intervals_s(classified.mounts) == [(0, 2), (4, 6)]


@pytest.mark.parametrize(
    ("duration_s", "frame_period_s", "expected_list"),
    [(0.2, 0.2, "single_frame"), (1, 1, "single_frame"), (2, 2, "single_frame"), (2, 1, "mounts")],
)
def test_mount_needs_two_distinct_frames(duration_s, frame_period_s, expected_list):
    detections = make_detections([(duration_s, 0.9)])
    repeated_us = [item.at_us for item in detections if item.at_us % from_seconds(frame_period_s)]
    expected = {"mounts": [], "too_long": [], "single_frame": []} | {expected_list: [detections]}
    assert classify(detections, repeated_us)._asdict() == expected


@pytest.mark.parametrize(
    ("steps", "expected_count"),
    [([(0.2, 0.9)], 1), ([(0.2, 0.4)], 0), ([(3, 0.4)], 1), (CASES["two-dips"][0], 0)],
)
def test_near_misses_include_single_frames_but_not_mounts(steps, expected_count):
    result = CameraDayResult(tracked_detections=make_detections(steps))
    assert len(find_near_misses("barn", result, THRESHOLD, SITE)) == expected_count


STEPS = st.lists(
    st.tuples(st.sampled_from([0.2, 1, 1.4, 3.2, 12]), st.sampled_from([0, 0.3, 0.45, 0.55, 0.95])),
    max_size=12,
)


@given(STEPS, STEPS)
def test_mounts_are_disjoint_above_threshold_and_within_duration_limits(left_steps, right_steps):
    left, right = make_detections(left_steps), make_detections(right_steps, RIGHT_BOX)
    mounts = classify(left + right).mounts
    detections = [detection for mount in mounts for detection in mount]
    assert len(detections) == len(set(detections))
    assert all(detection.score >= THRESHOLD for detection in detections)
    assert all(SECOND <= get_duration_us(mount) <= 30 * SECOND for mount in mounts)
    assert sorted(mounts) == sorted(classify(left).mounts + classify(right).mounts)


def select_trigger_indexes(scores):
    detections = [
        Detection(index * 2 * SECOND, float(score), LEFT_BOX) for index, score in enumerate(scores)
    ]
    triggers, _ = select_triggers(detections, TRIGGER_CONFIG)
    return [detections.index(trigger.detection) for trigger in triggers]


@pytest.mark.parametrize(
    ("baseline", "peak", "is_triggered"),
    [
        (0.55, 0.95, True),
        (0.4, 0.58, True),
        (0.4, 0.55, True),
        (0.4, 0.54, False),
        (0.55, 0.69, False),
        (0.05, 0.24, False),
    ],
)
def test_static_track_triggers_on_score_increase(baseline, peak, is_triggered):
    scores = [baseline] * 100 + [peak] * 2 + [baseline] * 100
    assert select_trigger_indexes(scores) == ([100, 101] if is_triggered else [])


@pytest.mark.parametrize("mean_score", [0.35, 0.45, 0.55])
def test_noisy_static_track_seldom_triggers_but_mount_does(mean_score):
    scores = np.random.default_rng(0).normal(mean_score, 0.05, 10_000)
    scores[5000] = 0.95
    indexes = select_trigger_indexes(scores)
    assert 5000 in indexes
    assert len(indexes) <= 20
