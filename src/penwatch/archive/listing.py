"""Find a camera's recordings, with as few list and read requests as their names allow."""

import datetime as dt
import re
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple
from zoneinfo import ZoneInfo

from wcmatch import glob

from penwatch.archive.bundles import is_bundle, strip_bundle_suffix
from penwatch.archive.file_names import get_skip_reason, parse_path_dates, strip_hidden_prefix
from penwatch.archive.probes import ProbeCache
from penwatch.archive.start_times import (
    MAX_UTC_OFFSET_US,
    ClockSettings,
    ListedFile,
    resolve_start_times,
)
from penwatch.clock import HOUR, from_seconds, to_local
from penwatch.errors import SettingsError
from penwatch.intervals import Interval
from penwatch.schemas.recordings import Recording, get_start_us
from penwatch.site.patterns import GLOB_FLAGS, expand_date_fields
from penwatch.site.settings import Day
from penwatch.storage import ObjectInfo, Store
from penwatch.storage.layout import Output

MAX_RECORDING_DURATION_US = 26 * HOUR
FILE_MARGIN_US = 2 * HOUR
"""Files this far outside the window may end inside it, or disambiguate a repeated hour."""
BUNDLE_MARGIN_US = 48 * HOUR
"""A bundle may be named by its upload date, or by a date in another time zone."""
MAX_FILES = 200_000
COLD_STORAGE_REASON = "it is in cold storage: restore it, then run the day again"


class FilePattern:
    """A glob over archive paths that treats a bundle as a directory."""

    def __init__(self, pattern: str) -> None:
        self.prefix = re.split(r"[*?\[{\\]", pattern)[0]
        self._match_file = glob.compile(pattern, flags=GLOB_FLAGS).match
        literals = re.split(r"[*?/\[{]", re.sub(r"[\[{\\].*[\]}]|\\.*", "*", pattern))
        self.required_substring = max(literals, key=self._rank_selectivity)
        """Every match contains it. This prefilter keeps many cameras in one directory cheap."""
        parents = [pattern[: slash.start()] for slash in re.finditer("/", pattern)]
        has_slash_in_braces = re.search(r"\{[^}]*/", pattern)
        self._parent_glob = glob.compile("**" if has_slash_in_braces else parents, flags=GLOB_FLAGS)

    def matches_path(self, path: str) -> bool:
        return self._match_file(path) or self._match_file(strip_hidden_prefix(path))

    def list_bundle_prefixes(self) -> list[str]:
        """Return the key prefixes of bundles that could replace a directory in `prefix`."""
        parents = [self.prefix[: slash.start()] for slash in re.finditer("/", self.prefix)]
        return [path if strip_bundle_suffix(path) != path else f"{path}." for path in parents]

    def may_match_in_bundle(self, bundle: str) -> bool:
        directories = bundle, strip_bundle_suffix(bundle)
        return self.matches_path(bundle) or any(map(self._parent_glob.match, directories))

    def match_members(self, bundle: str, names: list[str]) -> set[str]:
        if self.matches_path(bundle):
            return set(names)
        if self.required_substring not in bundle:
            names = [name for name in names if self.required_substring in name]
        directory = strip_bundle_suffix(bundle)
        root = directory.rpartition("/")[2] + "/"  # `tar cf day.tar day` repeats the directory.
        return {
            name
            for name in names
            if any(
                self.matches_path(f"{parent}/{member_path}")
                for parent in (directory, bundle)
                for member_path in {name, name.removeprefix(root)}
            )
        }

    def _rank_selectivity(self, literal: str) -> tuple[bool, int]:
        """Rank `literal`. Every listed key contains `prefix`, and most share one suffix."""
        return literal not in self.prefix and not literal.startswith("."), len(literal)


class ListingResult(NamedTuple):
    """Recordings with a start time, recordings without one, and files that are not recordings."""

    timed: list[Recording]
    untimed: list[Recording]
    skipped: list[Recording]


class _Matches(NamedTuple):
    parsed: list[ListedFile]
    """Sorted by `name_time_us`."""
    unparsed: list[ListedFile]


class _PrefixListing(NamedTuple):
    files: dict[str, ObjectInfo]
    bundles: list[ObjectInfo]


_MatchCache = dict[tuple[str, ObjectInfo | None], _Matches]
"""Matches by expanded pattern and bundle. None stands for the files outside bundles."""


class ArchiveListing:
    """Lists each prefix of `archive` once, for all cameras and days.

    `zone` is the site's time zone. With `output`, probe results are cached there across runs.
    """

    def __init__(self, archive: Store, zone: ZoneInfo, output: Output | None = None) -> None:
        self.archive, self.zone = archive, zone
        self._probes = ProbeCache(archive, output)
        output_url, archive_url = f"{output.url}/" if output else "", f"{archive.url}/"
        is_nested = output_url.startswith(archive_url)
        self._excluded_prefixes = (output_url.removeprefix(archive_url),) if is_nested else ()
        self._listings: dict[str, _PrefixListing] = {}
        self._match_caches: dict[tuple[str, ClockSettings], _MatchCache] = {}

    def find_recordings(
        self, files: str, window_us: Interval, clock: ClockSettings, day_us: Interval | None = None
    ) -> ListingResult:
        """Find the recordings that match the pattern `files` and start in `window_us`.

        Untimed and skipped files dated outside `day_us` (default: `window_us`) are omitted.
        """
        day_us = day_us or window_us
        candidates, bad_bundles = self._find_candidates(files, window_us, clock)
        untimed = [file for file in bad_bundles if _is_dated_in(file.path, clock.zone, day_us)]
        timed, skipped, videos = [], [], []
        for file in candidates:
            if not (reason := get_skip_reason(file.recording.path)):
                videos.append(file)
            elif _is_file_in_day(file, clock.zone, day_us):
                skipped.append(file.recording._replace(problem=reason))
        if len(videos) > MAX_FILES:
            raise SettingsError(
                f"`{files}` matches {len(videos):,} files around one day, and the limit is "
                f"{MAX_FILES:,}. Narrow `files` to one camera, or put {{date}} in it."
            )
        for recording, estimate_us in resolve_start_times(videos, clock, self._probes, window_us):
            if recording.start_us is not None:
                if window_us[0] <= recording.start_us < window_us[1]:
                    timed.append(recording)
            elif estimate_us is None or day_us[0] <= estimate_us < day_us[1]:
                untimed.append(recording)
        self._probes.save(self._is_deleted)
        for recordings in timed, untimed, skipped:
            recordings.sort(key=lambda recording: (get_start_us(recording), recording.path))
        return ListingResult(timed, untimed, skipped)

    def _find_candidates(
        self, files: str, window_us: Interval, clock: ClockSettings
    ) -> tuple[list[ListedFile], list[Recording]]:
        """Return the files that may start in `window_us`, and the incompletely read bundles."""
        candidates: dict[str, ListedFile] = {}
        bad_bundles: dict[str, Recording] = {}
        # Only the previous day's matches are cached, so that a backfill's memory stays bounded.
        old_cache = self._match_caches.get((files, clock), {})
        cache = self._match_caches[files, clock] = {}
        for text in self._expand_pattern(files, window_us, clock.zone):
            pattern = FilePattern(text)
            bundles = self._list_bundles(pattern, window_us, clock.zone)
            for bundle in None, *bundles:
                matches = old_cache.get((text, bundle)) or self._match_files(pattern, clock, bundle)
                cache[text, bundle] = matches
                for file in _select_near_window(matches, window_us):
                    candidates[file.recording.path] = file
            for recording in map(_to_recording, bundles):
                if problem := self._probes.get_bundle_contents(recording).problem:
                    bad_bundles[recording.path] = recording._replace(problem=problem)
        return list(candidates.values()), list(bad_bundles.values())

    def _expand_pattern(self, files: str, window_us: Interval, zone: ZoneInfo) -> list[str]:
        """Expand `{date}` in the recorder's `zone`, the site's and UTC: paths may use any."""
        if "{date" not in files:
            return [files]
        zones = zone, self.zone, ZoneInfo("UTC")
        dates = [to_local(at_us, tz).date() for at_us in window_us for tz in zones]
        offsets = map(dt.timedelta, range((max(dates) - min(dates)).days + 1))
        return sorted({expand_date_fields(files, min(dates) + offset) for offset in offsets})

    def _list_bundles(
        self, pattern: FilePattern, window_us: Interval, zone: ZoneInfo
    ) -> list[ObjectInfo]:
        prefixes = [pattern.prefix, *pattern.list_bundle_prefixes()]
        listed = {bundle for prefix in prefixes for bundle in self._list_prefix(prefix).bundles}
        bundles = sorted(bundle for bundle in listed if pattern.may_match_in_bundle(bundle.key))
        padded_us = window_us[0] - BUNDLE_MARGIN_US, window_us[1] + BUNDLE_MARGIN_US
        return [bundle for bundle in bundles if _is_dated_in(bundle.key, zone, padded_us)]

    def _match_files(
        self, pattern: FilePattern, clock: ClockSettings, bundle: ObjectInfo | None
    ) -> _Matches:
        files = [
            ListedFile.from_recording(recording, from_seconds(entry.modified_s), clock)
            for recording, entry in self._iter_matches(pattern, bundle)
        ]
        parsed = sorted((file for file in files if file.parsed_name), key=_get_name_time_us)
        return _Matches(parsed, [file for file in files if not file.parsed_name])

    def _iter_matches(
        self, pattern: FilePattern, bundle: ObjectInfo | None
    ) -> Iterator[tuple[Recording, ObjectInfo]]:
        """Yield the matches inside `bundle`, or outside all bundles, with their stored objects."""
        if bundle:
            file = _to_recording(bundle)
            members = self._probes.get_bundle_contents(file).members
            names = pattern.match_members(file.path, [member.name for member in members])
            for member in members:
                if member.name in names:
                    yield member.to_recording(file), bundle
        else:
            entries, substring = self._list_prefix(pattern.prefix).files, pattern.required_substring
            for key in [key for key in entries if substring in key]:
                if pattern.matches_path(key):
                    yield _to_recording(entries[key]), entries[key]

    def _list_prefix(self, prefix: str) -> _PrefixListing:
        if prefix not in self._listings:
            files, bundles = {}, []
            for entry in self.archive.list_objects(prefix):
                if entry.key.startswith(self._excluded_prefixes) or entry.key.endswith("/"):
                    continue
                if is_bundle(entry.key):
                    bundles.append(entry)
                else:
                    files[entry.key] = entry
            self._listings[prefix] = _PrefixListing(files, bundles)
        return self._listings[prefix]

    def _is_deleted(self, path: str) -> bool:
        """Return whether `path` is missing from a listing that would have included it."""
        for prefix, (files, bundles) in self._listings.items():
            if path.startswith(prefix):
                return path not in files and all(bundle.key != path for bundle in bundles)
        return False


_get_name_time_us = attrgetter("name_time_us")


def _select_near_window(matches: _Matches, window_us: Interval) -> list[ListedFile]:
    """Select the `matches` near `window_us`, and the next one, whose name may be its end time."""

    def find_index(at_us: int) -> int:
        return bisect_left(matches.parsed, at_us, key=_get_name_time_us)

    start_us, end_us = window_us
    first, end = find_index(start_us - FILE_MARGIN_US), find_index(end_us + FILE_MARGIN_US)
    before = matches.parsed[find_index(start_us - MAX_UTC_OFFSET_US) : first]
    after = matches.parsed[end : find_index(end_us + MAX_RECORDING_DURATION_US)]
    axis_files = [file for file in before + after if file.is_axis]
    return matches.unparsed + matches.parsed[first:end] + after[:1] + axis_files


def _is_file_in_day(file: ListedFile, zone: ZoneInfo, day_us: Interval) -> bool:
    if file.parsed_name:
        return day_us[0] <= file.name_time_us < day_us[1]
    return _is_dated_in(file.recording.path, zone, day_us)


def _is_dated_in(path: str, zone: ZoneInfo, interval_us: Interval) -> bool:
    """Return whether the dates in `path` overlap `interval_us`. True if `path` has no date."""
    days = [Day.from_date(date, dt.time(), zone) for date in parse_path_dates(path)]
    return not days or (days[0].start_us < interval_us[1] and interval_us[0] < days[-1].end_us)


def _to_recording(entry: ObjectInfo) -> Recording:
    path = entry.key.encode(errors="surrogateescape").decode(errors="backslashreplace")
    problem = None
    if path != entry.key:
        problem = "its name is not UTF-8: rename it"
    elif entry.is_archived or not entry.size:
        problem = COLD_STORAGE_REASON if entry.is_archived else "the file is empty"
    return Recording(path, entry.size, entry.version, None, None, problem)
