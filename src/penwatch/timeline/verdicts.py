"""Apply verdicts to events. They match by camera, time and box, so they apply to any model."""

from collections.abc import Iterable, Mapping

from penwatch.clock import SECOND
from penwatch.intervals import compute_overlap_us
from penwatch.schemas.detections import Detection
from penwatch.schemas.verdicts import Region, Verdict
from penwatch.site import Camera
from penwatch.timeline.events import CameraEvent, build_camera_event
from penwatch.tracking.tracker import is_same_object

CLIP_PADDING_US = SECOND  # A clip shows at least this much before and after its review item.


def select_current_verdicts(
    verdicts: Iterable[Verdict], starts_us: Mapping[str, int | None]
) -> list[Verdict]:
    """Return one camera's `verdicts` that no later verdict supersedes, oldest first.

    `starts_us` maps recording paths to start times. A verdict moves with its recording's start.
    """
    current: list[Verdict] = []
    for verdict in sorted(verdicts, key=lambda verdict: verdict.id, reverse=True):
        start_us = starts_us.get(verdict.recording or "")
        if start_us and verdict.recording_start_us:
            verdict = verdict.shift_by(start_us - verdict.recording_start_us)
        if not any(_is_superseded(verdict, later) for later in current):
            current.append(verdict)
    return current[::-1]


def _is_superseded(verdict: Verdict, later: Verdict) -> bool:
    duration_us = max(_get_duration_us(later.region), _get_duration_us(verdict.region))
    is_same_region = 2 * _compute_region_overlap_us(later.region, verdict.region) >= duration_us
    return is_same_region or later.item.region == verdict.item.region


def matches_region(verdict: Verdict, region: Region) -> bool:
    """Return whether `verdict` applies to `region`.

    A rejection covers only what the clip showed, so a longer mount in the same box still counts.
    """
    shown, duration_us = verdict.item.region, _get_duration_us(region)
    if verdict.answer == "confirmed":
        targets = [verdict.region, shown] if verdict.item.kind == "event" else [verdict.region]
        return any(
            2 * _compute_region_overlap_us(target, region)
            >= min(_get_duration_us(target), duration_us)
            for target in targets
        )
    if not _compute_region_overlap_us(shown, region):
        return False
    return 2 * _compute_region_overlap_us(shown, region, CLIP_PADDING_US) > duration_us


def get_event_region(event: CameraEvent, camera: Camera) -> Region:
    """Return `event`'s region on the camera's clock, unvalidated as a track has any duration."""
    times = {"start_us": event.start_us, "end_us": event.end_us, "at_us": event.box_at_us}
    return Region.model_construct(None, **times, box=event.box).shift_by(-camera.offset_us)


def apply_verdicts_to_events(
    events: list[CameraEvent], verdicts: list[Verdict], camera_name: str, camera: Camera
) -> list[CameraEvent]:
    """Set `verdict` on one camera's `events`. A confirmed mount is one event, detected or not."""
    if not verdicts:
        return events
    pending = {event: get_event_region(event, camera) for event in events}
    reviewed: list[CameraEvent] = []
    queue = sorted(verdicts, key=lambda item: (item.answer != "confirmed", not any(item.ends_set)))
    for verdict in queue:
        matches = [event for event, region in pending.items() if matches_region(verdict, region)]
        for event in matches:
            del pending[event]
        if verdict.answer == "confirmed":
            regions = (get_event_region(event, camera) for event in reviewed)
            is_duplicate = any(matches_region(verdict, region) for region in regions)
            if is_duplicate and not matches and not any(verdict.ends_set):
                continue  # Two review items can be fragments of one mount.
            matches = [_build_confirmed_event(matches, verdict, camera_name, camera)]
        reviewed += [event._replace(verdict=verdict.answer) for event in matches]
    return [*reviewed, *pending]


def _build_confirmed_event(
    matches: list[CameraEvent], verdict: Verdict, camera_name: str, camera: Camera
) -> CameraEvent:
    """Merge `matches`. The model's values are more precise, unless the reviewer corrected them."""
    region = verdict.region
    assert region.box
    manual = build_camera_event([Detection(region.at_us, 0.0, region.box)], camera_name, camera)
    start_us, end_us = region.start_us + camera.offset_us, region.end_us + camera.offset_us
    if not matches:
        return manual._replace(start_us=start_us, end_us=end_us)
    is_start_set, is_end_set = verdict.ends_set
    start_us = start_us if is_start_set else min(match.start_us for match in matches)
    end_us = end_us if is_end_set else max(match.end_us for match in matches)
    event = max(matches, key=lambda match: (match.confidence, match))
    if region.box != verdict.item.region.box or not start_us <= event.box_at_us <= end_us:
        event = manual._replace(confidence=event.confidence)
    start_us, end_us = min(start_us, event.box_at_us), max(end_us, event.box_at_us)
    return event._replace(start_us=start_us, end_us=end_us)


def _compute_region_overlap_us(first: Region, second: Region, padding_us: int = 0) -> int:
    """Return the overlap in time after padding `first`, or 0 if the boxes do not match."""
    if not (first.box and second.box and is_same_object(first.box, second.box)):
        return 0
    padded = first.start_us - padding_us, first.end_us + padding_us
    return compute_overlap_us([padded], second.start_us, second.end_us)


def _get_duration_us(region: Region) -> int:
    return region.end_us - region.start_us
