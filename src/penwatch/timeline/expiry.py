"""Retain the results of recordings that have expired from the archive."""

from itertools import chain

from penwatch.intervals import list_intervals, merge_intervals
from penwatch.schemas.detections import CameraDayResult
from penwatch.schemas.recordings import get_start_us


def merge_expired_results(
    current: CameraDayResult, previous: CameraDayResult, expired_paths: set[str], radius_us: int
) -> CameraDayResult:
    """Add to `current` all that `previous` holds within `radius_us` of the `expired_paths`."""
    expired = [item for item in previous.recordings if item.recording.path in expired_paths]
    window = merge_intervals(  # The added 1 us makes the upper bound inclusive.
        (get_start_us(item.recording) - radius_us, item.end_us + radius_us + 1) for item in expired
    )
    recordings = current.recordings + expired
    recordings.sort(key=lambda item: (get_start_us(item.recording), item.recording.path))
    detections = (item for item in previous.tracked_detections if item.at_us in window)
    demoted = (item for item in previous.demoted_detections if item.at_us in window)
    current_static = set(chain.from_iterable(current.static_tracks))
    static_tracks = (
        [item for item in track if item.at_us in window and item not in current_static]
        for track in previous.static_tracks
    )
    unread_us = (at_us for at_us in previous.unread_us if at_us in window)
    repeated_us = (at_us for at_us in previous.repeated_us if at_us in window)
    unconfirmed = merge_intervals(previous.unconfirmed) & window
    thumbnails = {item.at_us: item for item in previous.thumbnails if item.at_us in window}
    thumbnails |= {item.at_us: item for item in current.thumbnails}
    return CameraDayResult(
        recordings=recordings,
        tracked_detections=sorted({*current.tracked_detections, *detections}),
        demoted_detections=sorted({*current.demoted_detections, *demoted}),
        static_tracks=current.static_tracks + [track for track in static_tracks if track],
        unread_us=sorted({*current.unread_us, *unread_us}),
        repeated_us=sorted({*current.repeated_us, *repeated_us}),
        unconfirmed=list_intervals(merge_intervals(current.unconfirmed) | unconfirmed),
        thumbnails=[thumbnails[at_us] for at_us in sorted(thumbnails)],
    )
