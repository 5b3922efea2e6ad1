"""Bootstrap without example images, from mount times that staff reported or clips they saved."""

import datetime as dt
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from penwatch.archive.chunks import plan_chunks
from penwatch.bootstrap.motion import ScanFrame
from penwatch.clock import MINUTE, SECOND
from penwatch.datasets.files import list_files
from penwatch.errors import SettingsError
from penwatch.evaluation.truth import read_times
from penwatch.labeling.review_day import ReviewDay
from penwatch.pipeline.discover import DEFAULT_FRAME_WIDTH_PX
from penwatch.schemas.recordings import Chunk, Recording, Sampling
from penwatch.schemas.verdicts import Region, ReviewItem
from penwatch.site import Site
from penwatch.video.index import RecordingCatalog

MIN_ITEM_SPACING_US = 20 * SECOND
MAX_ITEMS = 3  # Per clip, or per time without seconds.
MAX_CLIP_MB = 500
VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".mkv", ".avi", ".dav", ".ts", ".webm", ".h264", ".265"}


class ReportedTime(NamedTuple):
    camera: str
    at_us: int  # On the site's clock.

    @property
    def has_seconds(self) -> bool:
        """False for 08:15:00, which is how a spreadsheet exports 08:15."""
        return bool(self.at_us % MINUTE)

    def get_window_us(self, day: ReviewDay) -> tuple[int, int]:
        """Return the interval to search, on the camera's clock."""
        at_us = self.at_us - day.get_offset_us(self.camera)
        if self.has_seconds:
            return at_us - 10 * SECOND, at_us + 10 * SECOND
        return at_us - MINUTE, at_us + 2 * MINUTE

    def select_items(self, day: ReviewDay, frames: Sequence[ScanFrame]) -> list[ReviewItem]:
        """Apply `select_by_motion` to those of `frames` that are in the search window."""
        start_us, end_us = self.get_window_us(day)
        nearby_frames = [frame for frame in frames if start_us <= frame.at_us <= end_us]
        return select_by_motion(self.camera, nearby_frames, 1 if self.has_seconds else MAX_ITEMS)


def read_reported_times(path: Path, site: Site, date: dt.date) -> list[ReportedTime]:
    """Read a CSV file of cameras and times. `date` applies to rows without a date."""
    rows = read_times(path, site, "camera", date)
    return sorted({ReportedTime(span.location, span.start_us) for span, _ in rows})


def find_chunks_near(
    day: ReviewDay, times: Sequence[ReportedTime], catalogs: dict[str, RecordingCatalog]
) -> dict[str, list[Chunk]]:
    """Return, by camera, the chunks of the recordings that overlap the windows of `times`."""
    chunks = {}
    for camera, catalog in catalogs.items():
        windows_us = (time.get_window_us(day) for time in times if time.camera == camera)
        recordings = {file for window in windows_us for file in catalog.find_recordings(*window)}
        chunks[camera] = catalog.find_chunks(recordings)
    return chunks


def select_by_motion(camera: str, frames: Sequence[ScanFrame], max_count: int) -> list[ReviewItem]:
    """Select up to `max_count` separate items from `frames`, sorted by descending motion."""
    regions: list[Region] = []
    for at_us, _, motion in frames:
        gaps_us = (abs(at_us - region.at_us) for region in regions)
        if len(regions) < max_count and all(gap_us >= MIN_ITEM_SPACING_US for gap_us in gaps_us):
            start_us, end_us = at_us - SECOND, at_us + SECOND
            regions.append(Region(start_us=start_us, end_us=end_us, at_us=at_us, box=motion.box))
    return [ReviewItem(camera=camera, kind="noted", region=region) for region in regions]


def find_clips(paths: Sequence[Path]) -> list[Path]:
    """Expand the directories in `paths` to their videos, and check each file's size."""
    clips = []
    for path in paths:
        if path.is_file():
            clips.append(path)
        elif path.is_dir() and (videos := list_files(path, VIDEO_SUFFIXES)):
            clips += videos
        else:
            raise SettingsError(f"--clips {path} is not a video or a directory with videos.")
    for clip in clips:
        if clip.stat().st_size > MAX_CLIP_MB << 20:
            raise SettingsError(f"{clip} is over {MAX_CLIP_MB} MB. Trim it to the mount.")
    return clips


def import_clips(day: ReviewDay, clips: Sequence[Path]) -> Iterator[tuple[str, RecordingCatalog]]:
    """Store `clips` with the verdicts. Yield each as a pseudo-camera, which is in no table."""
    store, sampling = day.output.store, Sampling(SECOND, DEFAULT_FRAME_WIDTH_PX, [])
    start_us = day.site.get_day(day.date).start_us
    for clip in clips:
        with clip.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
            key = day.output.get_imported_clip_key(digest)
            file.seek(0)
            if not store.get_version(key):
                store.write(key, file)
        entry = next(store.list_objects(key))
        recording = Recording(key, entry.size, entry.version, start_us, "name")
        camera = f"clip {digest[:6]} {clip.name.encode('ascii', 'replace').decode()[:60]}"
        chunks = list(plan_chunks(camera, [recording], {recording}, sampling, None))
        yield camera, RecordingCatalog(chunks=chunks, in_output=True)
