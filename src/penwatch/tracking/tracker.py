"""Link detections into tracks by greedy IoU matching."""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter, itemgetter

from penwatch.clock import SAMPLE_PERIOD_US, SECOND
from penwatch.schemas.boxes import compute_iou
from penwatch.schemas.detections import Box, Detection

Track = list[Detection]
MAX_TRACK_GAP_US = SECOND + SAMPLE_PERIOD_US  # Bridges a dropout of one second.
SAME_MOUNT_IOU = 0.2
MIN_NESTED_FRACTION = 0.7


def is_same_object(first: Box, second: Box) -> bool:
    """Return whether the boxes reach `SAME_MOUNT_IOU`, or one lies mostly inside the other."""
    return compute_iou(first, second) >= SAME_MOUNT_IOU or _is_nested(first, second)


def link_detections(
    detections: Iterable[Detection],
    max_gap_us: int = MAX_TRACK_GAP_US,
    min_iou: float = SAME_MOUNT_IOU,
) -> list[Track]:
    """Group `detections` into tracks, each of which ends after `max_gap_us` without a match.

    Of two nested boxes in one frame, the one with the lower score is a duplicate and is dropped.
    """
    tracks: list[Track] = []
    active_tracks: list[Track] = []
    ordered = sorted(set(detections), key=lambda item: (item.at_us, -item.score, item.box))
    for at_us, frame_detections in groupby(ordered, key=attrgetter("at_us")):
        active_tracks = [track for track in active_tracks if at_us - track[-1].at_us <= max_gap_us]
        unmatched = extend_tracks(active_tracks, _suppress_nested(frame_detections), min_iou)
        new_tracks = [[detection] for detection in unmatched]
        tracks += new_tracks
        active_tracks += new_tracks
    return tracks


def extend_tracks(
    tracks: list[Track], detections: list[Detection], min_iou: float = SAME_MOUNT_IOU
) -> list[Detection]:
    """Append at most one of a frame's `detections` to each of `tracks`, and return the unmatched.

    Matching is greedy by IoU with a track's last box, down to `min_iou`. Ties go to the lowest
    index in `tracks`, then in `detections`.
    """
    candidates = [
        (iou, track, len(track), detection)
        for track in tracks
        for detection in detections
        if (iou := compute_iou(track[-1].box, detection.box)) >= min_iou
    ]
    if len(candidates) > 1:
        candidates.sort(key=itemgetter(0), reverse=True)
    unmatched = detections.copy()
    for _, track, initial_length, detection in candidates:
        if len(track) == initial_length and detection in unmatched:
            track.append(detection)
            unmatched.remove(detection)
    return unmatched


def _suppress_nested(detections_by_score: Iterable[Detection]) -> list[Detection]:
    retained: list[Detection] = []
    for detection in detections_by_score:
        if not any(_is_nested(detection.box, stronger.box) for stronger in retained):
            retained.append(detection)
    return retained


def _is_nested(first: Box, second: Box) -> bool:
    if not (iou := compute_iou(first, second)):
        return False
    areas = [(right - left) * (bottom - top) for left, top, right, bottom in (first, second)]
    return iou * sum(areas) / (1 + iou) > MIN_NESTED_FRACTION * min(areas)
