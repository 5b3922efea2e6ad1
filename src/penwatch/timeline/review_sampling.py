"""Select review items from a camera's result: near misses, static tracks and quiet samples."""

import random
from itertools import chain

from penwatch.clock import SAMPLE_PERIOD_US, SECOND
from penwatch.intervals import Interval
from penwatch.schemas.detections import CameraDayResult
from penwatch.schemas.verdicts import ItemKind, Region, ReviewItem
from penwatch.site import Site
from penwatch.timeline.mounts import classify_tracks, find_rejected_tracks
from penwatch.tracking.tracker import Track, link_detections

MAX_ITEM_US = 10 * SECOND


def find_near_misses(
    camera_name: str, result: CameraDayResult, threshold: float, site: Site
) -> list[ReviewItem]:
    """Return the single-frame hits at `threshold`, and the other tracks that hold no mount."""
    mounts, too_long, single_frame = classify_tracks(result, threshold, site)
    classified = set(chain(*mounts, *too_long, *single_frame))
    tracks = link_detections(result.tracked_detections)
    unclassified = [track for track in tracks if len(track) > 1 and classified.isdisjoint(track)]
    return [_build_item(camera_name, "uncertain", track) for track in single_frame + unclassified]


def list_rejected_items(
    camera_name: str, result: CameraDayResult, threshold: float, site: Site
) -> list[ReviewItem]:
    """Return the tracks that the verifier rejected, with the detector's scores."""
    tracks = find_rejected_tracks(result, threshold, site)
    return [_build_item(camera_name, "uncertain", track) for track in tracks]


def list_static_items(camera_name: str, result: CameraDayResult) -> list[ReviewItem]:
    """Return one review item for each static track in `result`."""
    return [_build_item(camera_name, "lingering", track) for track in result.static_tracks]


def sample_quiet_item(
    camera_name: str, result: CameraDayResult, window_us: Interval, rng: random.Random
) -> ReviewItem | None:
    """Sample uniformly from `window_us` an observed `MAX_ITEM_US` without tracked detections."""
    from_us, until_us = window_us
    start_ranges = [
        (max(interval.start_us, from_us), min(interval.end_us, until_us) - MAX_ITEM_US)
        for coverage in result.recordings
        for interval in coverage.intervals
        if interval.status == "observed"
    ]
    start_ranges = [(low_us, high_us) for low_us, high_us in start_ranges if low_us <= high_us]
    weights = [high_us - low_us + SAMPLE_PERIOD_US for low_us, high_us in start_ranges]
    for low_us, high_us in rng.choices(start_ranges, weights, k=10) if start_ranges else ():
        start_us = rng.randint(low_us, high_us)
        end_us = start_us + MAX_ITEM_US
        if not any(start_us <= item.at_us < end_us for item in result.tracked_detections):
            region = Region(start_us=start_us, end_us=end_us, at_us=start_us + MAX_ITEM_US // 2)
            return ReviewItem(camera=camera_name, kind="quiet", region=region)
    return None


def _build_item(camera_name: str, kind: ItemKind, track: Track) -> ReviewItem:
    best = max(track, key=lambda detection: detection.score)
    start_us = max(track[0].at_us, best.at_us - MAX_ITEM_US // 2)
    end_us = min(track[-1].at_us + SAMPLE_PERIOD_US, start_us + MAX_ITEM_US)
    left, top, right, bottom = best.box
    box = best.box if left < right and top < bottom else None
    region = Region(start_us=start_us, end_us=end_us, at_us=best.at_us, box=box)
    mean_score = round(sum(detection.score for detection in track) / len(track), 4)
    return ReviewItem(camera=camera_name, kind=kind, region=region, score=min(mean_score, 1))
