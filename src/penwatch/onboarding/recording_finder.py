"""Find a camera's recordings on one day, with the listing that a run uses."""

import datetime as dt
from functools import cached_property
from statistics import median
from typing import NamedTuple

from penwatch.archive.file_names import parse_path_dates
from penwatch.archive.listing import ArchiveListing
from penwatch.archive.probes import ProbeCache
from penwatch.archive.start_times import ClockSettings
from penwatch.clock import SECOND, to_us
from penwatch.onboarding.archive_walk import get_logical_path, walk_archive
from penwatch.onboarding.cameras import compile_undated_glob
from penwatch.schemas.recordings import Recording, get_start_us
from penwatch.site import Camera, Day, Site
from penwatch.site.patterns import DATE_FIELD_PATTERN
from penwatch.storage import open_store

RECENT_DAY_COUNT = 3
MAX_PROBED_STREAMS = 5


class CameraDay(NamedTuple):
    date: dt.date
    recordings: list[Recording]
    untimed: list[Recording]
    skipped: list[Recording]


class RecordingFinder:
    """Looks up recordings in the archive of `site`, and caches the listings."""

    def __init__(self, site: Site) -> None:
        self.site, self.archive = site, open_store(site.archive)
        self._listing = ArchiveListing(self.archive, site.timezone)

    def find_day(self, camera: Camera, date: dt.date) -> CameraDay:
        return self._find_in_range(camera, self.site.get_day(date))

    def find_latest_day(self, camera: Camera, last_date: dt.date) -> CameraDay | None:
        """Return the newest day on which `camera` has recordings, up to `last_date` plus one."""
        for days in 1, *range(-1, -RECENT_DAY_COUNT, -1):
            if (day := self.find_day(camera, last_date + dt.timedelta(days))).recordings:
                return day
        paths = filter(compile_undated_glob(camera.files).match, self._listed_paths)
        dates = {date for path in paths for date in parse_path_dates(path) if date <= last_date}
        for date in sorted(dates, reverse=True)[:RECENT_DAY_COUNT]:
            for days in 0, -1, 1:
                if (day := self.find_day(camera, date + dt.timedelta(days))).recordings:
                    return day
        if DATE_FIELD_PATTERN.search(camera.files):
            return None
        # Without a date in the glob, a run also lists every file.
        first_day, last_day = self.site.get_day(dt.date(2000, 1, 2)), self.site.get_day(last_date)
        history = self._find_in_range(camera, first_day._replace(end_us=last_day.end_us))
        if not history.recordings:
            return history._replace(date=last_date)
        newest_day = self.site.get_day_at(get_start_us(history.recordings[-1]) + camera.offset_us)
        return self.find_day(camera, newest_day.date)

    def measure_stream_clock_offset_s(
        self, camera: Camera, recordings: list[Recording]
    ) -> float | None:
        """Return the median of the stream's clock minus the file name's time, if both exist."""
        named = [file for file in recordings if file.clock == "name" and not file.problem]
        sample = named[:: len(named) // MAX_PROBED_STREAMS + 1]
        clocks = ProbeCache(self.archive, None).get_stream_clocks(sample)
        # A stream may use the site's time zone while the file names use another.
        zones = self.site.timezone, camera.timezone or self.site.timezone
        offsets_us = [
            min((to_us(clock.replace(tzinfo=zone)) - get_start_us(file) for zone in zones), key=abs)
            for file in sample
            if (clock := clocks[file.path]) and not clock.tzinfo
        ]
        return round(median(offsets_us) / SECOND, 1) if offsets_us else None

    @cached_property
    def _listed_paths(self) -> set[str]:
        files = walk_archive(self.archive).recordings
        paths = {path for file in files for path in (get_logical_path(file), file.path)}
        return paths | {file.member.bundle for file in files if file.member}

    def _find_in_range(self, camera: Camera, day: Day) -> CameraDay:
        window_us = day.start_us - camera.offset_us, day.end_us - camera.offset_us
        clock = ClockSettings.from_camera(camera, self.site.timezone)
        return CameraDay(day.date, *self._listing.find_recordings(camera.files, window_us, clock))
