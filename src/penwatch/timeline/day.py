"""Build a day's timeline from the results of a site's cameras."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from penwatch.camera_health.blind_intervals import find_blind_time_with_mounts
from penwatch.camera_health.shifts import CameraShift, find_camera_shifts
from penwatch.clock import SAMPLE_PERIOD_US, SECOND, from_seconds
from penwatch.intervals import Interval
from penwatch.schemas.detections import CameraDayResult, PositionsByCamera
from penwatch.schemas.frame_stats import Alignment
from penwatch.schemas.recordings import CoverageInterval
from penwatch.schemas.verdicts import Answer, Verdict
from penwatch.site import Camera, Day, Site
from penwatch.timeline.bursts import (
    BURST_COVERAGE_REASON,
    BURST_REASON,
    filter_boundary_mounts,
    find_burst_mounts,
    merge_burst_intervals,
    select_adjacent_burst_mounts,
)
from penwatch.timeline.coverage import (
    PenCoverage,
    list_recorded_intervals,
    mark_unreadable,
    partition_coverage,
)
from penwatch.timeline.events import (
    CameraEvent,
    Event,
    are_cameras_overlapping,
    build_camera_event,
    merge_camera_events,
)
from penwatch.timeline.mounts import classify_tracks, find_rejected_tracks
from penwatch.timeline.verdicts import (
    apply_verdicts_to_events,
    get_event_region,
    matches_region,
    select_current_verdicts,
)

VERIFIER_REASON = "verifier"
UNREAD_REASON = "no picture could be decoded near a possible mount"
LOW_RATE_REASON = "the frame rate is too low to confirm a possible mount"
OVER_BUDGET_REASON = "there were too many possible mounts to check them all"


class DayTimeline(NamedTuple):
    """A day on the site's clock. `uncounted` pairs each excluded event with the reason."""

    events: list[Event]
    uncounted: list[tuple[CameraEvent, str]]
    coverage: dict[str, list[CoverageInterval]]
    shifts: dict[str, list[CameraShift]]
    pens: dict[str, PenCoverage]
    boundary_mounts: PositionsByCamera
    adjacent_burst_mounts: PositionsByCamera


def build_timeline(
    site: Site,
    day: Day,
    results: dict[str, CameraDayResult],
    threshold: float,
    alignments: dict[str, list[Alignment]] | None = None,
    verdicts: Sequence[Verdict] = (),
    adjacent_mounts: PositionsByCamera | None = None,
) -> DayTimeline:
    """Apply the timeline rules to `day`. `results` and `alignments` are keyed by camera name.

    `threshold` applies to the cameras that have none of their own. `adjacent_mounts` are the
    `boundary_mounts` of the days before and after, for bursts that cross the day's boundary.
    """
    cameras = site.get_cameras(day.date)
    timeline = DayTimeline([], [], {}, {}, {}, {}, {})
    events_by_pen: dict[str, list[CameraEvent]] = defaultdict(list)
    uncounted: list[tuple[CameraEvent, str]] = []
    for name, camera in cameras.items():
        result, camera_threshold = results[name], camera.threshold or threshold
        rejected_tracks = find_rejected_tracks(result, camera_threshold, site)
        mounts, too_long, single_frame, rejected = (
            [build_camera_event(track, name, camera) for track in tracks]
            for tracks in (*classify_tracks(result, camera_threshold, site), rejected_tracks)
        )
        starts_us = {item.recording.path: item.recording.start_us for item in result.recordings}
        camera_verdicts = (verdict for verdict in verdicts if verdict.item.camera == name)
        current_verdicts = select_current_verdicts(camera_verdicts, starts_us)
        offset_us = camera.offset_us
        unconfirmed = [(start + offset_us, end + offset_us) for start, end in result.unconfirmed]
        # Bursts are found before verdicts apply, or one rejection could make 29 mounts count.
        burst = _find_burst_events(timeline, day, name, mounts, unconfirmed, adjacent_mounts or {})
        burst = _filter_unanswered(burst, current_verdicts, "confirmed", camera)
        uncounted += [(event, BURST_REASON) for event in burst]
        excluded = set(burst)
        mounts = [mount for mount in mounts if mount not in excluded]
        mounts = apply_verdicts_to_events(mounts, current_verdicts, name, camera)
        uncounted += [(event, "too_long") for event in too_long]
        single_frame = _filter_unanswered(single_frame, current_verdicts, "confirmed", camera)
        uncounted += [(event, "single_frame") for event in single_frame]
        rejected = _filter_unanswered(rejected, current_verdicts, "confirmed", camera)
        uncounted += [(event, VERIFIER_REASON) for event in rejected]
        unreviewed = _filter_unanswered(single_frame, current_verdicts, "rejected", camera)
        for mount in mounts:
            if mount.pen:
                events_by_pen[mount.pen].append(mount)
            else:
                uncounted.append((mount, "outside_pens"))
        burst_intervals = merge_burst_intervals((event.start_us, event.end_us) for event in burst)
        timeline.coverage[name] = mark_unreadable(
            _build_coverage(site, day, camera, result, mounts, unreviewed),
            {BURST_COVERAGE_REASON: burst_intervals, OVER_BUDGET_REASON: unconfirmed},
        )
        timeline.shifts[name] = _find_shifts(day, camera, (alignments or {}).get(name, []))
    can_merge, skew_us = partial(are_cameras_overlapping, cameras), from_seconds(site.clock_skew_s)
    for pen in sorted({pen for camera in cameras.values() for pen in camera.pens}):
        names = [name for name, camera in cameras.items() if pen in camera.pens]
        events = merge_camera_events(events_by_pen[pen], can_merge, skew_us)
        timeline.events.extend(
            event for event in events if day.start_us <= event.primary.start_us < day.end_us
        )
        timeline.pens[pen] = PenCoverage(
            [timeline.coverage[name] for name in names],
            [event for event in events if event.is_counted],
            [shift for name in names for shift in timeline.shifts[name]],
        )
    timeline.events.sort()
    get_sort_key = attrgetter("start_us", "end_us", "camera", "box")
    for event, reason in sorted(uncounted, key=lambda pair: get_sort_key(pair[0])):
        if day.start_us < event.end_us and event.start_us < day.end_us:
            timeline.uncounted.append((event, reason))
    return timeline


def _find_burst_events(
    timeline: DayTimeline,
    day: Day,
    camera_name: str,
    mounts: list[CameraEvent],
    unconfirmed: list[Interval],
    adjacent_mounts: PositionsByCamera,
) -> list[CameraEvent]:
    """Return the `mounts` that are in a burst. Add the camera's boundary fields to `timeline`."""
    day_us = day.start_us, day.end_us
    positions = [
        mount.position
        for mount in mounts
        if mount.pen and day.start_us < mount.end_us and mount.start_us < day.end_us
    ]
    if boundary := filter_boundary_mounts(positions, day_us):
        timeline.boundary_mounts[camera_name] = boundary
    candidates = adjacent_mounts.get(camera_name, [])
    if adjacent := select_adjacent_burst_mounts(boundary, candidates, day_us):
        timeline.adjacent_burst_mounts[camera_name] = adjacent
    burst_positions = find_burst_mounts([*positions, *adjacent], unconfirmed)
    return [mount for mount in mounts if mount.position in burst_positions]


def _filter_unanswered(
    events: list[CameraEvent], verdicts: list[Verdict], answer: Answer, camera: Camera
) -> list[CameraEvent]:
    """Return the `events` to which none of the `verdicts` with `answer` applies."""
    verdicts = [verdict for verdict in verdicts if verdict.answer == answer]
    return [
        event
        for event in events
        if not any(matches_region(verdict, get_event_region(event, camera)) for verdict in verdicts)
    ]


def _find_shifts(day: Day, camera: Camera, alignments: list[Alignment]) -> list[CameraShift]:
    offset_us = camera.offset_us
    shifts = find_camera_shifts(alignments, day.start_us - offset_us, day.end_us - offset_us)
    return [
        CameraShift(shift.start_us + offset_us, shift.end_us + offset_us, shift.displacement)
        for shift in shifts
    ]


def _build_coverage(
    site: Site,
    day: Day,
    camera: Camera,
    result: CameraDayResult,
    mounts: list[CameraEvent],
    single_frame: list[CameraEvent],
) -> list[CoverageInterval]:
    offset_us = camera.offset_us
    recorded = list_recorded_intervals(result.recordings)
    detected_intervals = [
        (mount.start_us - offset_us, mount.end_us - offset_us)
        for mount in mounts
        if mount.confidence and mount.verdict != "rejected"
    ]
    overrides = [
        CoverageInterval(at_us, at_us + SAMPLE_PERIOD_US, "unreadable", UNREAD_REASON)
        for at_us in result.unread_us
    ]
    for event in single_frame:
        # At a higher frame rate, the adjacent frames have ruled a mount out.
        if event.pen and event.duration_us >= from_seconds(site.shortest_mount_s / 2):
            interval = CoverageInterval(event.start_us, event.end_us, "unreadable", LOW_RATE_REASON)
            overrides.append(interval.shift_by(-offset_us))
    intervals = partition_coverage(
        [*recorded, *find_blind_time_with_mounts(recorded, detected_intervals)],
        day.start_us - offset_us,
        day.end_us - offset_us,
        overrides=overrides,
        max_bridged_gap_us=min(SECOND, from_seconds(site.shortest_mount_s / 2)),
    )
    return [interval.shift_by(offset_us) for interval in intervals]
