"""Read access to one day's review items, verdicts and footage."""

import datetime as dt
from collections import defaultdict
from contextlib import suppress
from functools import cached_property

from penwatch.intervals import Interval
from penwatch.report.clip_specs import Mask
from penwatch.schemas.verdicts import (
    LIKELY_QUEUE,
    NIGHTLY_QUEUE,
    NOTED_QUEUE,
    ReviewItem,
    ReviewQueue,
    Verdict,
)
from penwatch.site import Site
from penwatch.storage.plans import get_output
from penwatch.storage.store import NotFoundError
from penwatch.tables.parquet import Row, filter_detected, read_rows
from penwatch.tables.publishing import read_manifest
from penwatch.tables.rows import build_review_item
from penwatch.tables.verdict_store import read_nearby_verdicts
from penwatch.timeline.verdicts import matches_region, select_current_verdicts
from penwatch.video.index import RecordingCatalog, VideoSegment


class ReviewDay:
    """The review state of `date`, loaded lazily and cached. Times are on each camera's clock."""

    def __init__(self, site: Site, date: dt.date) -> None:
        self.site, self.date, self.output = site, date, get_output(site)
        self.cameras = site.get_cameras(date)
        self._catalogs: dict[str, RecordingCatalog] = {}

    def get_offset_us(self, camera: str) -> int:
        """Return the site's time minus the time of `camera`, or 0 for an unknown camera."""
        return self.cameras[camera].offset_us if camera in self.cameras else 0

    def get_window_us(self, camera: str) -> Interval:
        """Return the start and end of the day on the clock of `camera`."""
        day, offset_us = self.site.get_day(self.date), self.get_offset_us(camera)
        return day.start_us - offset_us, day.end_us - offset_us

    def get_mask(self, camera: str) -> Mask:
        """Return the ignored areas. A camera removed from the site file keeps its last ones."""
        if camera in self.cameras:
            return self.cameras[camera].ignore
        return next((chunk.sampling.ignore for chunk in self.get_catalog(camera).chunks), [])

    def get_catalog(self, camera: str) -> RecordingCatalog:
        """Return the stored catalog of `camera`, or an empty one."""
        if camera not in self._catalogs:
            key = self.output.get_catalog_key(self.date, camera)
            catalog = self.output.load_optional(key, RecordingCatalog)
            self._catalogs[camera] = catalog or RecordingCatalog(chunks=[])
        return self._catalogs[camera]

    def get_archive_url(self, camera: str) -> str:
        """Return the store that has the footage of `camera`: the output, for an imported clip."""
        return self.site.output if self.get_catalog(camera).in_output else self.site.archive

    def get_segments(self, camera: str, start_us: int, end_us: int) -> list[VideoSegment]:
        """Return the indexed footage of `camera` between `start_us` and `end_us`."""
        return self.get_catalog(camera).get_segments(self.output, start_us, end_us)

    @cached_property
    def nearby_verdicts(self) -> list[Verdict]:
        """The verdicts of this day and the adjacent days that are not superseded, oldest first."""
        verdicts_by_camera = defaultdict(list)
        for verdict in read_nearby_verdicts(self.output, self.date):
            verdicts_by_camera[verdict.item.camera].append(verdict)
        current = []
        for camera, verdicts in verdicts_by_camera.items():
            recordings = self.get_catalog(camera).recordings
            starts_us = {path: recording.start_us for path, recording in recordings.items()}
            current += select_current_verdicts(verdicts, starts_us)
        return sorted(current, key=lambda verdict: verdict.id)

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for verdict in self.nearby_verdicts if verdict.date == self.date]

    def get_camera_verdicts(self, camera: str) -> list[Verdict]:
        return [verdict for verdict in self.nearby_verdicts if verdict.item.camera == camera]

    def has_verdict(self, item: ReviewItem) -> bool:
        """Return whether `item` is reviewed, even if the tables are stale or its event moved."""
        return any(
            verdict.item.region == item.region or matches_region(verdict, item.region)
            for verdict in self.get_camera_verdicts(item.camera)
        ) or bool(self.events.get(item, {}).get("verdict"))

    def read_queue(self, name: str) -> list[ReviewItem]:
        """Return the items of the queue `name`, such as `NIGHTLY_QUEUE`, if it exists."""
        queue = self.output.load_optional(self.output.get_queue_key(self.date, name), ReviewQueue)
        return queue.items if queue else []

    @cached_property
    def candidate_items(self) -> list[ReviewItem]:
        """The possible mounts in all queues."""
        queues = map(self.read_queue, (NIGHTLY_QUEUE, LIKELY_QUEUE, NOTED_QUEUE))
        return [item for queue in queues for item in queue if item.kind != "quiet"]

    @cached_property
    def events(self) -> dict[ReviewItem, Row]:
        """The rows of the events that the model detected, by review item."""
        with suppress(NotFoundError):
            if manifest := read_manifest(self.output, self.date):
                cameras = manifest.plan.site.get_cameras(self.date)
                rows = filter_detected(read_rows(self.output, "events", self.date))
                rows = [row for row in rows if row["camera"] in cameras]
                return {
                    build_review_item(row, "event", cameras[row["camera"]].offset_us): row
                    for row in rows
                }
        return {}
