"""Estimate each camera's clock error from shared mounts, upload times and stream clocks."""

import datetime as dt
from collections import defaultdict
from itertools import combinations, pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from penwatch.clock import SECOND
from penwatch.schemas.detections import CameraDayResult
from penwatch.schemas.recordings import Recording, get_start_us
from penwatch.site import Site
from penwatch.storage import Store
from penwatch.storage.plans import get_camera_result_key, get_output
from penwatch.tables.publishing import read_manifest
from penwatch.timeline.day import build_timeline
from penwatch.timeline.events import are_cameras_overlapping

MIN_SAMPLED_FILES, MAX_SAMPLED_FILES = 3, 9
LAG_TOLERANCE_S = 30
MIN_SAMPLE_SPAN_S = 10 * LAG_TOLERANCE_S  # In less, a batch upload also has a constant lag.
MAX_UPLOAD_DELAY_S = 600  # For a recorder that uploads each file when it ends.
UPLOAD_TOLERANCE_S = 60
HISTORY_DAYS = 7
MAX_SKEW_S = 3900  # Over an hour, for a camera that ignores daylight saving time.
MATCH_TOLERANCE_S = 1.5
MIN_SHARED_MOUNTS = 3

MountTimes = dict[str, list[float]]
"""By pen, the midpoint in seconds of each mount that one camera detected."""


class Lag(NamedTuple):
    behind_s: float
    mount_count: int


class EventSkew(NamedTuple):
    reference: str
    behind_s: float  # After the current `clock_offset_s` of both cameras.
    mount_count: int


class ClockReport(BaseModel):
    sources: list[str] = []  # The distinct values of `Recording.clock`.
    stream_minus_name_s: float | None = None
    upload_lag_s: float | None = None  # See `estimate_upload_lag_s`.
    behind_s: float | None = None  # Relative to `reference`, after `clock_offset_s`.
    reference: str | None = None
    evidence: str | None = None
    set_clock_offset_s: float | None = None
    set_timezone: str | None = None


def estimate_upload_lag_s(archive: Store, recordings: list[Recording]) -> float | None:
    """Return the delay from a file's end, on the camera's clock, to its modification time.

    A file ends where the next starts. Return None unless the delay is constant, which it is not
    with batch uploads or gaps between `recordings`.
    """
    pairs = list(pairwise(recording for recording in recordings if not recording.member))
    ends_s, lags_s, durations_s = [], [], []
    for recording, next_recording in pairs[:: len(pairs) // MAX_SAMPLED_FILES + 1]:
        entries = archive.list_objects(recording.path)
        if entry := next((entry for entry in entries if entry.key == recording.path), None):
            end_s = get_start_us(next_recording) / SECOND
            ends_s.append(end_s)
            lags_s.append(entry.modified_s - end_s)
            durations_s.append(end_s - get_start_us(recording) / SECOND)
    if len(lags_s) < MIN_SAMPLED_FILES:
        return None
    lag_s = median(lags_s)
    inlier_ends_s = np.array(ends_s)[np.abs(np.subtract(lags_s, lag_s)) <= LAG_TOLERANCE_S]
    min_inlier_count = max(MIN_SAMPLED_FILES, 0.75 * len(lags_s))
    if len(inlier_ends_s) < min_inlier_count or np.ptp(inlier_ends_s) < MIN_SAMPLE_SPAN_S:
        return None
    is_mtime_start_time = abs(lag_s + median(durations_s)) <= 2  # Some export tools set this.
    return None if is_mtime_start_time else round(lag_s, 1)


def estimate_event_skews(site: Site, date: dt.date) -> dict[str, EventSkew]:
    """Estimate each camera's skew from the median of the cameras linked to it by shared mounts."""
    mount_times, cameras = _load_mount_times(site, date), site.get_cameras(date)
    lags: dict[str, dict[str, Lag]] = defaultdict(dict)
    for first, second in combinations(sorted(mount_times.keys() & cameras.keys()), 2):
        is_overlapping = are_cameras_overlapping(cameras, first, second)
        if is_overlapping and (lag := estimate_lag(mount_times[first], mount_times[second])):
            lags[first][second], lags[second][first] = lag, Lag(-lag.behind_s, lag.mount_count)
    skews: dict[str, EventSkew] = {}
    for root in lags:
        if root not in skews:
            offsets_s = _accumulate_lags(root, lags)
            median_s = median(offsets_s.values())
            reference = min(offsets_s, key=lambda name: round(abs(offsets_s[name] - median_s), 3))
            for name, offset_s in offsets_s.items():
                count = max(lag.mount_count for lag in lags[name].values())
                skews[name] = EventSkew(reference, round(offset_s - offsets_s[reference], 1), count)
    return skews


def estimate_lag(first: MountTimes, second: MountTimes) -> Lag | None:
    """Return how far `second` is behind `first`, if one shift matches by far the most mounts."""
    pens = first.keys() & second.keys()
    differences = [np.subtract.outer(first[pen], second[pen]).ravel() for pen in pens]
    shifts_s = np.sort(np.concatenate([[], *differences]))
    shifts_s = shifts_s[np.abs(shifts_s) <= MAX_SKEW_S]
    if len(shifts_s) < MIN_SHARED_MOUNTS:
        return None
    starts = np.searchsorted(shifts_s, shifts_s - MATCH_TOLERANCE_S)
    ends = np.searchsorted(shifts_s, shifts_s + MATCH_TOLERANCE_S)
    votes = ends - starts
    best = votes.argmax()
    runner_up = votes[np.abs(shifts_s - shifts_s[best]) > 3 * MATCH_TOLERANCE_S].max(initial=0)
    if votes[best] < MIN_SHARED_MOUNTS or votes[best] <= 2 * runner_up:
        return None
    return Lag(float(np.median(shifts_s[starts[best] : ends[best]])), int(votes[best]))


def _accumulate_lags(root: str, lags: dict[str, dict[str, Lag]]) -> dict[str, float]:
    """Return how far each camera reachable from `root` is behind it, by breadth-first search."""
    offsets_s, queue = {root: 0.0}, [root]
    for name in queue:
        for neighbor in sorted(lags[name].keys() - offsets_s.keys()):
            offsets_s[neighbor] = offsets_s[name] + lags[name][neighbor].behind_s
            queue.append(neighbor)
    return offsets_s


def _load_mount_times(site: Site, last_date: dt.date) -> dict[str, MountTimes]:
    """Rebuild each camera's timeline separately, because the events table merges cameras."""
    output = get_output(site)
    times_s: dict[str, MountTimes] = defaultdict(lambda: defaultdict(list))
    for date in (last_date - dt.timedelta(days) for days in range(HISTORY_DAYS)):
        if not (manifest := read_manifest(output, date)):
            continue
        plan = manifest.plan.model_copy(update={"site": site})
        for name in plan.cameras.keys() & site.get_cameras(date).keys():
            camera_site = site.model_copy(update={"cameras": {name: site.cameras[name]}})
            results = {name: output.load(get_camera_result_key(plan, name), CameraDayResult)}
            for event in build_timeline(camera_site, plan.day, results, plan.threshold).events:
                mount = event.primary
                times_s[name][mount.pen or ""].append((mount.start_us + mount.end_us) / 2 / SECOND)
    return times_s


def estimate_clock_offsets(
    site: Site, date: dt.date, clocks: dict[str, ClockReport], skews: dict[str, EventSkew]
) -> None:
    """Set the skew and the recommended settings in each of `clocks`.

    `skews`, from shared mounts, take precedence: upload times reveal only errors of minutes.
    """
    cameras = site.get_cameras(date)
    noon = dt.datetime.combine(date, dt.time(12))
    lags_s = {}
    for name, clock in clocks.items():
        utc_offset = (cameras[name].timezone or site.timezone).utcoffset(noon)
        if utc_offset and _are_names_in_utc(clock, utc_offset.total_seconds()):
            clock.set_timezone = "UTC"
        elif clock.upload_lag_s is not None:
            lags_s[name] = clock.upload_lag_s - cameras[name].clock_offset_s
    for name, clock in clocks.items():
        offset_s, tolerance_s = cameras[name].clock_offset_s, 0.0
        if skew := skews.get(name):
            clock.reference, clock.evidence = skew.reference, f"{skew.mount_count} shared mounts"
            clock.behind_s, tolerance_s = skew.behind_s, 1
        elif name in lags_s and len(lags_s) > 1:
            clock.reference, clock.evidence = _select_reference_camera(lags_s), "upload times"
            clock.behind_s = round(lags_s[name] - lags_s[clock.reference])
            tolerance_s = UPLOAD_TOLERANCE_S
        elif lags_s.get(name, 0) < -UPLOAD_TOLERANCE_S:
            clock.reference, clock.evidence = "the archive", "files that arrive before they end"
            clock.behind_s = round(lags_s[name])
        elif clock.stream_minus_name_s is not None and not clock.set_timezone:
            clock.reference, clock.evidence = "its stream", "the clock in the stream"
            clock.behind_s = round(clock.stream_minus_name_s - offset_s)
            tolerance_s = site.clock_skew_s
        if clock.behind_s and abs(clock.behind_s) > tolerance_s and not clock.set_timezone:
            clock.set_clock_offset_s = round(offset_s + clock.behind_s, 1)


def _are_names_in_utc(clock: ClockReport, utc_offset_s: float) -> bool:
    """Detect UTC file names, which are early by `utc_offset_s` when parsed as local time."""
    if clock.stream_minus_name_s is not None:
        return abs(clock.stream_minus_name_s - utc_offset_s) <= UPLOAD_TOLERANCE_S
    lag_s = clock.upload_lag_s
    return lag_s is not None and -UPLOAD_TOLERANCE_S <= lag_s - utc_offset_s <= MAX_UPLOAD_DELAY_S


def _select_reference_camera(lags_s: dict[str, float]) -> str:
    """Return the camera with the median lag; in a tie, the one nearer to the archive's clock."""
    median_s = median(lags_s.values())
    return min(lags_s, key=lambda name: (round(abs(lags_s[name] - median_s)), abs(lags_s[name])))


def format_clock_advice(clock: ClockReport) -> str | None:
    if clock.set_timezone:
        return (
            "Its file names are off by just the zone's offset, so they seem to be in UTC. If the "
            f"clock in the snapshot agrees, give this camera `timezone: {clock.set_timezone}`."
        )
    if clock.set_clock_offset_s is None:
        return None
    return (
        f"To agree with {clock.reference}, give this camera "
        f"`clock_offset_s: {clock.set_clock_offset_s:g}`, or set the recorder's clock by NTP."
    )
