"""Multi-frame rules, checked against brute force and for invariance to splitting."""

from itertools import groupby, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from penwatch.camera_health.blind_intervals import find_frozen_frames, mark_blind_intervals
from penwatch.camera_health.frame_stats import (
    FRAME_STATS_DTYPE,
    THUMBNAIL_RADIUS_US,
    pack_frame_stats,
    select_thumbnail_indexes,
    unpack_frame_stats,
)
from penwatch.camera_health.shifts import CameraShift, find_camera_shifts
from penwatch.clock import MINUTE, SECOND
from penwatch.schemas.frame_stats import Alignment, FrameChange, FrameContent
from penwatch.schemas.recordings import CoverageInterval, Recording, RecordingIndex

MAX_GAP_US = 20 * SECOND
DAY_US = 1440 * MINUTE
STATUS_BY_SYMBOL = {".": "in_place", "m": "moved", "s": "strange", "?": "unsure"}


def build_stats(rows):
    """Build frame stats from `(seconds since the previous frame, content, change, hash)` rows."""
    records = [(gap_s * SECOND, content, change, 0, crc) for gap_s, content, change, crc in rows]
    stats = np.array(records, FRAME_STATS_DTYPE)
    stats["at_us"] = stats["at_us"].cumsum()
    return stats


def build_index(start_us, end_us, stats):
    recording = Recording("a", 1, "1", start_us, "name")
    intervals = [CoverageInterval(start_us, end_us, "observed")]
    return RecordingIndex(recording, end_us, intervals, frame_stats=[stats])


frame_stats = st.lists(
    st.tuples(
        st.sampled_from([10, 20, 20, 60, 200]),
        st.sampled_from([FrameContent.SCENE] * 3 + [FrameContent.BLACK]),
        st.sampled_from([FrameChange.IDENTICAL] * 3 + list(FrameChange)),
        st.integers(0, 5),
    ),
    max_size=30,
).map(build_stats)


@given(frame_stats)
def test_pack_frame_stats_round_trips_with_origin(stats):
    unpacked = unpack_frame_stats(pack_frame_stats(stats), origin_us=7)
    unpacked["at_us"] -= 7
    assert unpacked.tolist() == stats.tolist()


@given(frame_stats)
def test_identical_frames_are_frozen_after_one_recorded_minute(stats):
    times_us, changes = stats["at_us"], stats["change"]
    changes[changes == FrameChange.NOISE] = FrameChange.CHANGED
    expected = set()
    for change, group in groupby(range(1, len(stats)), lambda index: changes[index]):
        run = list(group)
        recorded_us = sum(min(MAX_GAP_US, times_us[index] - times_us[index - 1]) for index in run)
        if change == FrameChange.IDENTICAL and recorded_us >= MINUTE:
            expected |= {run[0] - 1, *run}
    assert set(np.flatnonzero(find_frozen_frames(stats, MAX_GAP_US))) == expected


def test_encoder_noise_is_frozen_only_after_five_minutes():
    for frame_count, is_frozen in (15, False), (16, True):
        stats = build_stats([(20, FrameContent.SCENE, FrameChange.NOISE, 0)] * frame_count)
        assert set(find_frozen_frames(stats, MAX_GAP_US)) == {is_frozen}


def test_alternating_faults_merge_into_one_blind_interval():
    contents = [FrameContent.BLACK, FrameContent.COVERED] * 5 + [FrameContent.WHITE] * 5
    stats = build_stats([(2, content, FrameChange.CHANGED, 0) for content in contents])
    [coverage] = mark_blind_intervals([build_index(2 * SECOND, 32 * SECOND, stats)], MAX_GAP_US)
    assert coverage.intervals == [
        CoverageInterval(2 * SECOND, 22 * SECOND, "blind", "the picture is black"),
        CoverageInterval(22 * SECOND, 32 * SECOND, "blind", "the picture is white"),
    ]


@given(frame_stats.filter(len), st.sets(st.integers(1, 29)))
def test_blind_intervals_do_not_depend_on_file_boundaries(stats, split_indexes):
    times_us = [*stats["at_us"].tolist(), int(stats["at_us"][-1]) + MAX_GAP_US]
    boundaries = sorted({0, len(stats), *(index for index in split_indexes if index < len(stats))})
    indexes = [
        build_index(times_us[first], times_us[end], stats[first:end])
        for first, end in pairwise(boundaries)
    ]
    coverages = mark_blind_intervals(indexes, MAX_GAP_US)
    intervals = [interval for coverage in coverages for interval in coverage.intervals]
    assert all(left.end_us == right.start_us for left, right in pairwise(intervals))
    statuses = [
        next(status for start_us, end_us, status, _ in intervals if start_us <= at_us < end_us)
        for at_us in times_us[:-1]
    ]
    blind_mask = (stats["content"] == FrameContent.BLACK) | find_frozen_frames(stats, MAX_GAP_US)
    assert statuses == ["blind" if is_blind else "observed" for is_blind in blind_mask]


@given(frame_stats, st.integers(0, 30), st.integers(0, 30))
def test_part_selects_superset_of_whole_day_thumbnails(stats, first, end):
    required = {index for index in select_thumbnail_indexes(stats) if first <= index < end}
    assert required <= {first + index for index in select_thumbnail_indexes(stats[first:end])}


def test_thumbnails_are_a_few_minutes_apart():
    hashes = np.random.default_rng(0).integers(1 << 16, size=43_200)
    stats = build_stats([(2, FrameContent.SCENE, FrameChange.CHANGED, crc) for crc in hashes])
    indexes = select_thumbnail_indexes(stats)
    assert (indexes[0], indexes[-1]) == (0, 43_199)
    assert 320 < len(indexes) < 400
    assert np.diff(stats["at_us"][indexes[1:-1]]).min() > THUMBNAIL_RADIUS_US


def find_shifts(symbols):
    """Find shifts in one alignment per ten minutes, each with `since_us` one minute earlier."""
    alignments = []
    for number, symbol in enumerate(symbols, 1):
        at_us, displacement = number * 10 * MINUTE, 0.1 if symbol == "m" else None
        alignments.append(Alignment(at_us, at_us - MINUTE, STATUS_BY_SYMBOL[symbol], displacement))
    return find_camera_shifts(alignments, 0, DAY_US)


def test_shift_lasts_from_largest_change_until_camera_is_in_place():
    assert find_shifts("..mm?m..") == [CameraShift(29 * MINUTE, 69 * MINUTE, 0.1)]
    assert find_shifts("..??mm??") == [CameraShift(29 * MINUTE, DAY_US, 0.1)]
    assert find_shifts("??mm") == [CameraShift(0, DAY_US, 0.1)]


def test_unrecognized_scene_is_shift_only_if_persistent():
    assert find_shifts("..ssss.") == [CameraShift(29 * MINUTE, 69 * MINUTE, 1)]
    assert find_shifts("ss") == [CameraShift(0, DAY_US, 1)]
    for symbols in "..ss..", "........ss", "..m..", "????":
        assert find_shifts(symbols) == []


@given(st.text(".ms?", max_size=20))
def test_shifts_are_sorted_and_exclude_in_place_alignments(symbols):
    shifts = find_shifts(symbols)
    bounds_us = [
        0,
        *(at_us for shift in shifts for at_us in (shift.start_us, shift.end_us)),
        DAY_US,
    ]
    assert bounds_us == sorted(bounds_us)
    for number, symbol in enumerate(symbols, 1):
        if symbol == ".":
            assert not any(
                shift.start_us <= number * 10 * MINUTE < shift.end_us for shift in shifts
            )
