"""Applying a verifier's logits to tracks, and listing the tracks that it rejects."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from penwatch.clock import SECOND
from penwatch.schemas.detections import CameraDayResult
from penwatch.timeline.mounts import classify_tracks, find_rejected_tracks
from penwatch.tracking.verification import MAX_CROPS, verify_tracks
from tests.timeline.test_mounts import SITE, THRESHOLD, make_detections, to_intervals_s


def verify_steps(steps, score_crop):
    rescored = verify_tracks(make_detections(steps), score_crop)
    return CameraDayResult(
        tracked_detections=sorted(rescored.values()),
        demoted_detections=sorted(old for old, new in rescored.items() if new.score < old.score),
    )


@pytest.mark.parametrize(
    ("steps", "logit", "expected_mounts_s", "expected_rejected_s"),
    [
        pytest.param([(3, 0.9)], -3, [], [(0, 3)], id="rejected"),
        pytest.param([(3, 0.9)], -2, [(0, 3)], [], id="lowered but above the threshold"),
        pytest.param([(3, 0.3)], 1, [(0, 3)], [], id="raised to the threshold"),
        pytest.param([(3, 0.3)], 0.8, [], [], id="raised too little"),
        pytest.param([(3, 0.4)], -3, [], [], id="no mount by either score"),
        pytest.param([(2, 0.3), (3, 0.9), (2, 0.3)], 5, [(2, 5)], [], id="tails are not raised"),
        pytest.param([(2, 0.6), (3, 0.9)], -1, [(2, 5)], [], id="shortened is not rejected"),
        pytest.param([(3, 0.9)], None, [(0, 3)], [], id="no frame to crop"),
    ],
)
def test_verifier_logit_decides_track(steps, logit, expected_mounts_s, expected_rejected_s):
    result = verify_steps(steps, lambda _: logit)
    assert to_intervals_s(classify_tracks(result, THRESHOLD, SITE).mounts) == expected_mounts_s
    assert to_intervals_s(find_rejected_tracks(result, THRESHOLD, SITE)) == expected_rejected_s


def test_peaks_of_one_track_are_verified_separately():
    result = verify_steps(
        [(3, 0.9), (4, 0.3), (3, 0.8)], lambda item: -5 if item.at_us < 5 * SECOND else 2
    )
    assert to_intervals_s(classify_tracks(result, THRESHOLD, SITE).mounts) == [(7, 10)]
    assert to_intervals_s(find_rejected_tracks(result, THRESHOLD, SITE)) == [(0, 3)]


@pytest.mark.parametrize(("duration_s", "expected_count"), [(0.2, 1), (0.8, 2), (25, MAX_CROPS)])
def test_crop_count_is_bounded(duration_s, expected_count):
    cropped = []
    verify_steps([(duration_s, 0.9)], cropped.append)
    assert len(cropped) == len(set(cropped)) == expected_count


@given(
    st.lists(st.tuples(st.sampled_from([0.2, 1, 3]), st.sampled_from([0, 0.1, 0.3, 0.6, 0.9]))),
    st.floats(-8, 8),
)
def test_detector_mount_is_never_lost_silently(steps, logit):
    before = CameraDayResult(tracked_detections=make_detections(steps))
    after = verify_steps(steps, lambda _: logit)
    assert [item._replace(score=0) for item in after.tracked_detections] == [
        item._replace(score=0) for item in before.tracked_detections
    ]
    groups = *classify_tracks(after, THRESHOLD, SITE), find_rejected_tracks(after, THRESHOLD, SITE)
    intervals_s = [interval for tracks in groups for interval in to_intervals_s(tracks)]
    for start_s, end_s in to_intervals_s(classify_tracks(before, THRESHOLD, SITE).mounts):
        assert any(from_s < end_s and start_s < until_s for from_s, until_s in intervals_s)
