"""Property tests that compare the timeline rules with brute force on a small grid."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from penwatch.clock import SAMPLE_PERIOD_US, SECOND
from penwatch.evaluation.matching import Span, match_spans
from penwatch.schemas.detections import Detection
from penwatch.schemas.recordings import CoverageInterval
from penwatch.timeline.coverage import STATUS_PRECEDENCE, PenCoverage, partition_coverage
from penwatch.timeline.events import CameraEvent, merge_camera_events
from penwatch.tracking.tracker import link_detections

BOXES = [(0.1, 0.1, 0.3, 0.3), (0.6, 0.6, 0.8, 0.8)]
INTERVALS_S = st.builds(
    lambda start_s, duration_s: (start_s, start_s + duration_s),
    st.integers(-10, 70),
    st.integers(1, 25),
)
COVERAGES = st.lists(
    st.builds(
        lambda bounds_s, status: CoverageInterval(*(at_s * SECOND for at_s in bounds_s), status),
        INTERVALS_S,
        st.sampled_from(STATUS_PRECEDENCE),
    ),
    max_size=8,
)


def get_observed_seconds(coverage):
    return {
        second
        for interval in coverage
        if interval.status == "observed"
        for second in range(interval.start_us // SECOND, interval.end_us // SECOND)
    }


def make_camera_event(camera, start_s, end_s):
    return CameraEvent(start_s * SECOND, end_s * SECOND, camera, "pen", 0.9, BOXES[0], 0)


@given(COVERAGES)
def test_partition_coverage_is_contiguous_and_preserves_observed_time(recorded):
    partition = partition_coverage(recorded, 0, 60 * SECOND)
    assert (partition[0].start_us, partition[-1].end_us) == (0, 60 * SECOND)
    for previous, following in pairwise(partition):
        assert previous.start_us < previous.end_us == following.start_us
    assert get_observed_seconds(partition) == get_observed_seconds(recorded) & set(range(60))
    assert partition_coverage(reversed(recorded), 0, 60 * SECOND) == partition


@given(st.lists(COVERAGES, min_size=1, max_size=3))
def test_pen_is_quiet_only_if_fully_observed_by_every_camera(coverages):
    observed = [get_observed_seconds(coverage) & set(range(20)) for coverage in coverages]
    partitions = [partition_coverage(coverage, 0, 20 * SECOND) for coverage in coverages]
    counts = PenCoverage(partitions, []).count_mounts(0, 20 * SECOND)
    assert counts.observed_s == len(set.union(*observed))
    assert counts.fully_observed_s == len(set.intersection(*observed))
    assert (counts.mounts is None) == (not any(observed))
    assert (counts.status == "quiet") == all(len(seconds) == 20 for seconds in observed)


@given(st.lists(st.tuples(st.integers(0, 60), st.sampled_from(BOXES)), unique=True))
def test_link_detections_starts_track_at_new_box_or_after_dropout(samples):
    expected_starts = [
        (index, box)
        for index, box in samples
        if not any((earlier, box) in samples for earlier in range(index - 6, index))
    ]
    tracks = link_detections(
        Detection(index * SAMPLE_PERIOD_US, 0.9, box) for index, box in samples
    )
    starts = [(track[0].at_us // SAMPLE_PERIOD_US, track[0].box) for track in tracks]
    assert sorted(starts) == sorted(expected_starts)
    assert sum(map(len, tracks)) == len(samples)


@given(st.lists(INTERVALS_S, max_size=8, unique=True), st.integers(-3, 3))
def test_merge_camera_events_deduplicates_despite_clock_skew(mounts, skew_s):
    camera_events = [make_camera_event("a", start, end) for start, end in mounts]
    camera_events += [make_camera_event("b", start + skew_s, end + skew_s) for start, end in mounts]
    events = merge_camera_events(camera_events, lambda *_: True, 3 * SECOND)
    assert [event.cameras for event in events] == [["a", "b"]] * len(mounts)


@given(st.lists(st.tuples(st.sampled_from("abc"), INTERVALS_S), max_size=12, unique=True))
def test_merge_camera_events_keeps_all_events_and_never_merges_within_camera(mounts):
    camera_events = [make_camera_event(camera, *interval_s) for camera, interval_s in mounts]
    events = merge_camera_events(camera_events, lambda *_: True, SECOND)
    cameras = [camera for event in events for camera in event.cameras]
    assert sorted(cameras) == sorted(camera for camera, _ in mounts)
    assert all(len(set(event.cameras)) == len(event.cameras) for event in events)


def test_match_spans_is_one_to_one_within_pen():
    truth = [Span(0, 10, "a"), Span(8, 20, "a"), Span(30, 40, "a"), Span(50, 60, "b")]
    predicted = [Span(5, 15, "a"), Span(1, 3, "a"), Span(50, 60, "a")]
    assert match_spans(truth, predicted, 0) == [(truth[0], predicted[1]), (truth[1], predicted[0])]
