"""Resolve each file's start time from its name, its stream and its neighbors."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from penwatch.archive.file_names import NameTimeKind, ParsedName, parse_file_name
from penwatch.archive.probes import ProbeCache
from penwatch.clock import HOUR, MINUTE, SECOND, to_us
from penwatch.schemas.recordings import Recording, get_start_us
from penwatch.site import Camera

MAX_CLOCK_ERROR_US = 10 * MINUTE
JOIN_TOLERANCE_US = 3 * SECOND
"""Names have a resolution of one second, and consecutive files overlap slightly."""
MAX_UTC_OFFSET_US = 15 * HOUR
UTC_OFFSET_STEP = timedelta(minutes=15)
NO_TIME_REASON = "neither its name nor its stream holds a time: rename it, or set `name_format`"
FORMAT_MISMATCH_REASON = (
    "its name does not fit the camera's `name_format`, and its stream holds no time"
)
NO_DURATION_REASON = (
    "its name holds its end, and it cannot be read to find its length: upload it again"
)
SKIPPED_HOUR_REASON = (
    "{time:%Y-%m-%d %H:%M} does not exist in {zone}, as summer time began: "
    "set the camera's `timezone` to the zone that the recorder's clock keeps"
)
REPEATED_HOUR_REASON = (
    "its time came twice as summer time ended, and nothing shows which is meant: "
    "add the offset to its name, as in +0100, or set the recorder and its `timezone` to UTC"
)


class ClockSettings(NamedTuple):
    """The settings that determine how one recorder's times are interpreted."""

    zone: ZoneInfo
    name_format: str | None = None
    name_holds: NameTimeKind | None = None
    offset_us: int = 0

    @classmethod
    def from_camera(cls, camera: Camera, site_zone: ZoneInfo) -> Self:
        """Read the settings of `camera`, whose time zone defaults to `site_zone`."""
        zone = camera.timezone or site_zone
        return cls(zone, camera.name_format, camera.name_holds, camera.offset_us)


class ListedFile(NamedTuple):
    """What is known about a file before it is opened."""

    recording: Recording
    uploaded_us: int
    parsed_name: ParsedName | None
    name_time_us: int
    """The time in its name, ignoring DST ambiguity, or 0."""

    @classmethod
    def from_recording(cls, recording: Recording, uploaded_us: int, clock: ClockSettings) -> Self:
        parsed_name = parse_file_name(recording.path, clock.name_format, clock.name_holds)
        name_time_us = _estimate_instant(parsed_name.time, clock.zone) if parsed_name else 0
        return cls(recording, uploaded_us - clock.offset_us, parsed_name, name_time_us)

    @property
    def is_axis(self) -> bool:
        return bool(self.parsed_name and self.parsed_name.scheme == "axis")


class StartCandidates(NamedTuple):
    """A recording's possible starts, sorted, and its possible ends if its name has an end time."""

    recording: Recording
    estimate_us: int | None
    starts_us: tuple[int, ...] = ()
    ends_us: tuple[int, ...] = ()
    uploaded_us: int = 0


def resolve_start_times(
    files: list[ListedFile], clock: ClockSettings, probes: ProbeCache, window_us: tuple[int, int]
) -> list[tuple[Recording, int | None]]:
    """Return each of `files` with its `start_us` or `problem` set, and an estimate of its time.

    Times in the repeated hour at the end of DST are resolved only near `window_us`.
    """
    probed = [file.recording for file in files if file.is_axis or not file.parsed_name]
    times = probes.get_stream_clocks(probed)
    candidates = [_find_candidates(file, times, clock, probes) for file in files]
    min_us, max_us = window_us[0] - 2 * HOUR, window_us[1] + HOUR
    repeated = (file for file in candidates if len(file.starts_us) > 1)
    in_window = (file for file in repeated if min_us < file.starts_us[0] < max_us)
    ambiguous = [_narrow_candidates(file, probes) for file in in_window]
    resolved = [file for file in ambiguous if len(file.starts_us) == 1]
    starts_us = {file.recording.path: file.starts_us[0] for file in resolved}
    if unresolved := [file for file in ambiguous if len(file.starts_us) > 1]:
        unambiguous = [file for file in candidates if len(file.starts_us) == 1] + resolved
        starts_us |= _resolve_by_chaining(unresolved, unambiguous, probes)
    return [(_apply_start(file, starts_us), file.estimate_us) for file in candidates]


def _apply_start(file: StartCandidates, resolved_starts_us: dict[str, int]) -> Recording:
    recording = file.recording
    if len(file.starts_us) == 1:
        return recording._replace(start_us=file.starts_us[0])
    if recording.path in resolved_starts_us:
        source = f"{recording.clock}, repeated hour settled"
        return recording._replace(start_us=resolved_starts_us[recording.path], clock=source)
    return recording._replace(clock=None, problem=recording.problem or REPEATED_HOUR_REASON)


def _find_candidates(
    file: ListedFile,
    stream_times: dict[str, datetime | None],
    clock: ClockSettings,
    probes: ProbeCache,
) -> StartCandidates:
    recording, name, zone = file.recording, file.parsed_name, clock.zone

    def mark_untimed(reason: str, estimate_us: int | None = None) -> StartCandidates:
        return StartCandidates(recording._replace(problem=recording.problem or reason), estimate_us)

    time, source = _select_time_source(name, stream_times.get(recording.path))
    if time is None:
        return mark_untimed(FORMAT_MISMATCH_REASON if clock.name_format else NO_TIME_REASON)
    if not (starts_us := _list_instants(time, zone)):
        reason = SKIPPED_HOUR_REASON.format(time=time, zone=zone)
        return mark_untimed(reason, _estimate_instant(time, zone))
    estimate_us = starts_us[0]
    if name and name.time_kind == "end" and source == "name":
        if not (duration_us := probes.get_duration_us(recording)):
            return mark_untimed(NO_DURATION_REASON, estimate_us)
        starts_us, source = tuple(end_us - duration_us for end_us in starts_us), "name and length"
    ends_us = _list_instants(name.end, zone) if len(starts_us) > 1 and name and name.end else ()
    recording = recording._replace(clock=source)
    return StartCandidates(recording, estimate_us, starts_us, ends_us, file.uploaded_us)


def _select_time_source(
    name: ParsedName | None, stream_time: datetime | None
) -> tuple[datetime | None, str]:
    """Return a time and its source. Remuxing resets a Matroska date, so `name` must confirm it."""
    if name is None:
        return (None if stream_time and stream_time.tzinfo else stream_time), "stream"
    if stream_time and stream_time.tzinfo:
        offset = abs(name.time.replace(tzinfo=UTC) - stream_time)
        error = min(offset % UTC_OFFSET_STEP, -offset % UTC_OFFSET_STEP)
        if offset < timedelta(microseconds=MAX_UTC_OFFSET_US) and error < timedelta(minutes=1):
            return stream_time, "container"
    return name.time, "name"


def _list_instants(time: datetime, zone: ZoneInfo) -> tuple[int, ...]:
    """Return the instants that `time` denotes: one, two in a DST fold, or none in a DST gap."""
    if time.tzinfo:
        return (to_us(time),)
    first_us, second_us = (to_us(time.replace(tzinfo=zone, fold=fold)) for fold in (0, 1))
    if first_us == second_us:
        return (first_us,)
    return (first_us, second_us) if first_us < second_us else ()


def _estimate_instant(time: datetime, zone: ZoneInfo) -> int:
    return to_us(time if time.tzinfo else time.replace(tzinfo=zone))


def _narrow_candidates(file: StartCandidates, probes: ProbeCache) -> StartCandidates:
    """Filter `file.starts_us` by upload and end time. A filter that rejects all is ignored."""
    max_start_us = file.uploaded_us + MAX_CLOCK_ERROR_US
    starts_us = tuple(at_us for at_us in file.starts_us if at_us < max_start_us) or file.starts_us
    if file.ends_us and len(starts_us) > 1:
        if duration_us := probes.get_duration_us(file.recording):
            consistent_us = tuple(
                at_us
                for at_us in starts_us
                if any(abs(at_us + duration_us - end) < MAX_CLOCK_ERROR_US for end in file.ends_us)
            )
            starts_us = consistent_us or starts_us
        # An end one second before the start is a rounding error, not a one-hour file.
        if file.ends_us[-1] < starts_us[-1] - JOIN_TOLERANCE_US:
            starts_us = starts_us[:1]
    return file._replace(starts_us=starts_us)


class _ChainLink(NamedTuple):
    path: str
    start_us: int
    entry_us: int
    exit_us: int | None


def _resolve_by_chaining(
    ambiguous: list[StartCandidates], unambiguous: list[StartCandidates], probes: ProbeCache
) -> dict[str, int]:
    """Return starts by path, from chaining `ambiguous` files to `unambiguous` ones both ways.

    If the repeated hour overwrote the first pass, the chains conflict and neither is used.
    """

    def compute_end_us(recording: Recording, start_us: int) -> int | None:
        duration_us = probes.get_duration_us(recording)
        return start_us + duration_us if duration_us else None

    # The anchors are the unambiguous files among the ambiguous ones, and one on either side.
    timed = [file.recording._replace(start_us=file.starts_us[0]) for file in unambiguous]
    timed.sort(key=get_start_us)
    first = bisect_left(timed, min(file.starts_us[0] for file in ambiguous), key=get_start_us)
    last = bisect_right(timed, max(file.starts_us[-1] for file in ambiguous), key=get_start_us)
    anchors = timed[max(0, first - 1) : last + 1]
    links = [
        _ChainLink(file.recording.path, at_us, at_us, compute_end_us(file.recording, at_us))
        for file in ambiguous
        for at_us in file.starts_us
    ]
    reversed_links = [_ChainLink(path, start, end, start) for path, start, _, end in links if end]
    starts = _follow_chains(links, (compute_end_us(file, get_start_us(file)) for file in anchors))
    starts |= _follow_chains(reversed_links, map(get_start_us, anchors))
    return dict(starts) if len(dict(starts)) == len(starts) else {}


def _follow_chains(
    links: list[_ChainLink], origins_us: Iterable[int | None]
) -> set[tuple[str, int]]:
    """Collect `(path, start_us)` from each of `origins_us` for as long as exactly one link fits."""
    buckets = defaultdict(list)
    for link in links:
        buckets[link.entry_us // JOIN_TOLERANCE_US].append(link)
    starts: set[tuple[str, int]] = set()
    for at_us in origins_us:
        visited = set()
        while at_us is not None:
            next_links = [
                link
                for offset in (-1, 0, 1)
                for link in buckets[at_us // JOIN_TOLERANCE_US + offset]
                if abs(link.entry_us - at_us) <= JOIN_TOLERANCE_US and link.path not in visited
            ]
            if len(next_links) != 1:
                break
            path, start_us, _, at_us = next_links[0]
            visited.add(path)
            starts.add((path, start_us))
    return starts
