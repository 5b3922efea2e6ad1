"""Decide which of a camera's tracked detections are mounts."""

from bisect import bisect_left, bisect_right
from itertools import chain
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

from penwatch.clock import SAMPLE_PERIOD_US, SECOND, from_seconds
from penwatch.schemas.detections import CameraDayResult, Detection
from penwatch.site import Site
from penwatch.tracking.baseline import compute_score_levels
from penwatch.tracking.tracker import Track, link_detections

MAX_DEEP_DIP_US = 3 * SECOND
MIN_SHALLOW_DIP_RATIO = 0.7
"""A dip is shallow if its lowest score is at least this fraction of the scores around it."""


class ClassifiedTracks(NamedTuple):
    """The tracks that score at least the threshold. Those that are too short are in no list."""

    mounts: list[Track]
    too_long: list[Track]
    single_frame: list[Track]


def classify_tracks(result: CameraDayResult, threshold: float, site: Site) -> ClassifiedTracks:
    """Link the detections in `result` that score at least `threshold`, and classify each track."""
    min_us, max_us = from_seconds(site.shortest_mount_s / 2), from_seconds(site.longest_mount_s)
    classified = ClassifiedTracks([], [*result.static_tracks], [])
    candidates = []
    for segments in _link_across_dips(result.tracked_detections, threshold, max_us):
        track = [detection for segment in segments for detection in segment]
        if get_duration_us(track) > max_us:
            classified.too_long.append(track)
            candidates += [(peak, get_duration_us(peak)) for peak in _find_peaks(track, max_us)]
        else:
            # Dips do not count toward the minimum, or two spikes would make a mount.
            candidates.append((track, sum(map(get_duration_us, segments))))
    repeated_us = set(result.repeated_us)
    for track, duration_us in candidates:
        later_times_us = range(track[-1].at_us, track[0].at_us, -SAMPLE_PERIOD_US)
        if repeated_us.issuperset(later_times_us):
            classified.single_frame.append(track)
        elif min_us <= duration_us <= max_us:
            classified.mounts.append(track)
    return classified


def find_rejected_tracks(result: CameraDayResult, threshold: float, site: Site) -> list[Track]:
    """Return the tracks that are mounts by the detector's scores, but not by the verifier's."""
    if not result.demoted_detections:
        return []
    demoted = CameraDayResult(
        tracked_detections=result.demoted_detections, repeated_us=result.repeated_us
    )
    classified = chain(*classify_tracks(result, threshold, site))
    accepted = {(detection.at_us, detection.box) for track in classified for detection in track}
    return [
        track
        for track in classify_tracks(demoted, threshold, site).mounts
        if accepted.isdisjoint((detection.at_us, detection.box) for detection in track)
    ]


def get_duration_us(track: Track) -> int:
    """Return the time from the first sample of `track` to the end of its last."""
    return track[-1].at_us + SAMPLE_PERIOD_US - track[0].at_us


def _link_across_dips(
    detections: list[Detection], threshold: float, max_us: int
) -> list[list[Track]]:
    """Link the `detections` at or above `threshold`, and group segments that a dip separates.

    In a dip, the object is still tracked at a lower score. A deep dip is bridged only if it is
    short and the group then lasts at most `max_us`, so that repeated mounts are not discarded.
    """
    parent_tracks = {
        detection: track for track in link_detections(detections) for detection in track
    }
    groups: list[list[Track]] = []
    groups_by_parent: dict[Detection, list[Track]] = {}
    for segment in link_detections(item for item in detections if item.score >= threshold):
        parent = parent_tracks[segment[0]]
        group = groups_by_parent.get(parent[0])
        if not group or not _is_dip(group, segment, parent, max_us):
            groups.append(group := [])
        group.append(segment)
        groups_by_parent[parent_tracks[segment[-1]][0]] = group
    return groups


def _is_dip(group: list[Track], segment: Track, parent: Track, max_us: int) -> bool:
    """Return whether the part of `parent` between `group` and `segment` is a dip in one mount."""
    from_us, until_us, get_time_us = group[-1][-1].at_us, segment[0].at_us, attrgetter("at_us")
    if until_us <= from_us:
        return False
    first_index = bisect_right(parent, from_us, key=get_time_us)
    dip = parent[first_index : bisect_left(parent, until_us, key=get_time_us)]
    level = min(fmean(item.score for item in track) for track in (group[-1], segment))
    if min((item.score for item in dip), default=0) >= MIN_SHALLOW_DIP_RATIO * level:
        return True
    is_short = until_us - from_us - SAMPLE_PERIOD_US <= MAX_DEEP_DIP_US
    return is_short and get_duration_us([group[0][0], segment[-1]]) <= max_us


def _find_peaks(track: Track, max_us: int) -> list[Track]:
    """Return the parts of the overlong `track` whose scores are well above its baseline."""
    all_levels = compute_score_levels(track, 2 * max_us // SAMPLE_PERIOD_US)
    levels = dict(zip(track, all_levels, strict=True))
    elevated = link_detections(item for item in track if item.score >= levels[item].tracking)
    return [peak for peak in elevated if any(item.score >= levels[item].peak for item in peak)]
