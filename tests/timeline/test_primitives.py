"""The IoU, association, interval and formatting functions that the timeline rules share."""

import numpy as np
import pytest

from penwatch.formatting import format_count
from penwatch.intervals import compute_overlap_us, list_intervals, merge_intervals
from penwatch.schemas.boxes import compute_iou, compute_pairwise_iou
from penwatch.schemas.detections import Detection
from penwatch.tracking.tracker import extend_tracks


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((0, 0, 2, 2), (0, 0, 2, 2), 1),
        ((0, 0, 2, 2), (1, 1, 3, 3), 1 / 7),
        ((0, 0, 2, 2), (3, 3, 4, 4), 0),
        ((0, 0, 2, 2), (0, 3, 2, 4), 0),
        ((0, 1, 2, 1), (0, 1, 2, 1), 0),
    ],
)
def test_scalar_and_array_iou_agree(first, second, expected):
    assert compute_iou(first, second) == expected
    assert compute_pairwise_iou(np.array([first]), np.array([second])).tolist() == [[expected]]


def test_extend_tracks_appends_only_the_best_match():
    last = Detection(0, 0.9, (0, 0, 4, 4))
    worse, better = Detection(1, 0.9, (2, 0, 6, 4)), Detection(1, 0.5, (1, 0, 5, 4))
    tracks = [[last]]
    assert extend_tracks(tracks, [worse, better]) == [worse]
    assert tracks == [[last, better]]


def test_merge_intervals_joins_adjacent_and_drops_empty_intervals():
    assert list_intervals(merge_intervals([(7, 9), (2, 4), (0, 2), (5, 5)])) == [(0, 4), (7, 9)]


def test_compute_overlap_clips_each_interval_and_ignores_inverted_ones():
    assert compute_overlap_us([(0, 4), (3, 20), (8, 6), (30, 40)], 2, 10) == 2 + 7


def test_format_count_pluralizes_and_groups_digits_on_request():
    assert format_count(1, "class") == "1 class"
    assert format_count(2, "class") == "2 classes"
    assert format_count(1200, "row") == "1200 rows"
    assert format_count(1200, "row", thousands_separator=",") == "1,200 rows"
