"""Convert tracks to per-camera events, and merge those into a pen's events."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import shapely

from penwatch.clock import SAMPLE_PERIOD_US
from penwatch.schemas.detections import Box, MountPosition
from penwatch.site import Camera
from penwatch.tracking.tracker import Track

VERDICT_RANK = {"": 0, "unsure": 1, "rejected": 2, "confirmed": 3}
NO_MATCH_COST = 1e12
OverlapPredicate = Callable[[str, str], bool]


class CameraEvent(NamedTuple):
    """A mount in one camera, on the site's clock. `box` is its highest-scoring detection."""

    start_us: int
    end_us: int
    camera: str
    pen: str | None
    confidence: float
    box: Box
    box_at_us: int
    verdict: str = ""

    @property
    def duration_us(self) -> int:
        return self.end_us - self.start_us

    @property
    def position(self) -> MountPosition:
        return MountPosition(self.start_us, self.box)


class Event(NamedTuple):
    """A mount in a pen. `confidence` is 0 if a reviewer added it.

    `primary` provides the times and the box. It is the reviewed camera event, or else the longest.
    """

    primary: CameraEvent
    cameras: list[str]
    confidence: float
    verdict: str = ""

    @property
    def is_counted(self) -> bool:
        return self.verdict != "rejected"


def build_camera_event(track: Track, camera_name: str, camera: Camera) -> CameraEvent:
    """Convert `track`, on the camera's clock, to an event on the site's clock."""
    best, offset_us = max(track, key=lambda detection: detection.score), camera.offset_us
    return CameraEvent(
        start_us=track[0].at_us + offset_us,
        end_us=track[-1].at_us + SAMPLE_PERIOD_US + offset_us,
        camera=camera_name,
        pen=_find_pen(track, camera),
        confidence=round(sum(detection.score for detection in track) / len(track), 4),
        box=best.box,
        box_at_us=best.at_us + offset_us,
    )


def _find_pen(track: Track, camera: Camera) -> str | None:
    """Return the pen that contains most boxes' bottom centers, or None if most are in no pen."""
    left, _, right, bottom = np.array([detection.box for detection in track]).T
    masks = {
        name: shapely.intersects_xy(shapely.Polygon(pen.outline), (left + right) / 2, bottom)
        for name, pen in sorted(camera.pens.items())
    }
    if np.any(list(masks.values()), axis=0).mean() < 0.5:
        return None
    return max(masks, key=lambda name: masks[name].sum())


def are_cameras_overlapping(cameras: dict[str, Camera], first: str, second: str) -> bool:
    """Return whether two cameras on a pen see the same animals, the default without `overlaps`."""
    if cameras[first].overlaps is None and cameras[second].overlaps is None:
        return True
    return second in (cameras[first].overlaps or []) or first in (cameras[second].overlaps or [])


def merge_camera_events(
    camera_events: list[CameraEvent], can_merge: OverlapPredicate, skew_us: int
) -> list[Event]:
    """Deduplicate a pen's events across cameras that `can_merge`, allowing a `skew_us` offset."""
    events = []
    for cluster in _cluster_by_time(camera_events, skew_us):
        groups: list[list[CameraEvent]] = []
        for camera in sorted({event.camera for event in cluster}):
            candidates = [event for event in cluster if event.camera == camera]
            _assign_to_groups(groups, candidates, can_merge, skew_us)
        for group in groups:
            primary = max(group, key=lambda item: (VERDICT_RANK[item.verdict], item.duration_us))
            cameras = [event.camera for event in group]
            confidence = max(event.confidence for event in group)
            events.append(Event(primary, cameras, confidence, primary.verdict))
    return sorted(events)


def _cluster_by_time(events: list[CameraEvent], max_gap_us: int) -> list[list[CameraEvent]]:
    clusters: list[list[CameraEvent]] = []
    end_us = 0
    for event in sorted(events):
        if not clusters or event.start_us > end_us + max_gap_us:
            clusters.append([])
            end_us = event.end_us
        clusters[-1].append(event)
        end_us = max(end_us, event.end_us)
    return clusters


def _assign_to_groups(
    groups: list[list[CameraEvent]],
    events: list[CameraEvent],
    can_merge: OverlapPredicate,
    skew_us: int,
) -> None:
    """Add one camera's `events` to `groups` by minimum-cost matching. The rest form new groups."""

    def compute_cost(group: list[CameraEvent], event: CameraEvent) -> float:
        distances_us = (
            abs(member.start_us - event.start_us) + abs(member.end_us - event.end_us)
            for member in group
            if can_merge(member.camera, event.camera) and _is_concurrent(member, event, skew_us)
        )
        return min(distances_us, default=NO_MATCH_COST)

    matched_indexes = set()
    if groups:
        from scipy.optimize import linear_sum_assignment  # Slow to import, and often not needed.

        costs = np.array([[compute_cost(group, event) for event in events] for group in groups])
        for group_index, event_index in zip(*linear_sum_assignment(costs), strict=True):
            if costs[group_index, event_index] < NO_MATCH_COST:
                groups[group_index].append(events[event_index])
                matched_indexes.add(event_index)
    groups += [[event] for index, event in enumerate(events) if index not in matched_indexes]


def _is_concurrent(first: CameraEvent, second: CameraEvent, skew_us: int) -> bool:
    """Return whether the events overlap by half of the shorter after a shift of up to `skew_us`."""
    overlap_us = min(first.end_us, second.end_us) - max(first.start_us, second.start_us)
    return overlap_us + skew_us >= min(first.duration_us, second.duration_us) / 2
