"""A store that records its requests, and a helper that lists one day of an archive."""

from datetime import time
from zoneinfo import ZoneInfo

from penwatch.archive.listing import ArchiveListing
from penwatch.archive.start_times import ClockSettings
from penwatch.site.settings import Day
from penwatch.storage.local import LocalStore
from tests.support.farm import DAY

SITE_ZONE = ZoneInfo("Europe/Amsterdam")


class SpyStore(LocalStore):
    def __init__(self, root):
        super().__init__(root)
        self.opened_keys, self.listed_keys = [], []

    def open(self, key, version=None):
        self.opened_keys.append(key)
        return super().open(key)

    def list_objects(self, prefix=""):
        entries = list(super().list_objects(prefix))
        self.listed_keys += [entry.key for entry in entries]
        return iter(entries)


def find_recordings(archive, files="**", date=DAY, output=None, zone=SITE_ZONE):
    day = Day.from_date(date, time(), SITE_ZONE)
    listing = ArchiveListing(archive, SITE_ZONE, output)
    return listing.find_recordings(files, (day.start_us, day.end_us), ClockSettings(zone))


def list_paths(recordings):
    return [recording.path for recording in recordings]
