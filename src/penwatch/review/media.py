"""Encode the review app's clips and snapshots on demand, with ignored areas masked."""

import threading
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from penwatch.clock import get_current_time_us
from penwatch.labeling.review_day import ReviewDay
from penwatch.onboarding.recording_finder import RecordingFinder
from penwatch.onboarding.sample import decode_first_frame, sort_by_daylight
from penwatch.report.clip_encoder import encode_clips
from penwatch.report.clip_specs import ClipSpec
from penwatch.schemas.recordings import Part
from penwatch.schemas.stored import compute_digest
from penwatch.site import Camera, Site
from penwatch.storage.store import ChangedError, NotFoundError
from penwatch.video.preprocessing import encode_jpeg

MAX_CACHE_BYTES = 200 << 20


class CachedClip(NamedTuple):
    digest: str
    start_us: int
    """The time of the first frame, on the camera's clock."""


class ClipCache:
    """An in-memory FIFO cache. `clips` maps digests to MP4 files."""

    def __init__(self) -> None:
        self.clips: OrderedDict[str, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def get_or_encode(
        self, day: ReviewDay, camera: str, start_us: int, end_us: int
    ) -> CachedClip | None:
        """Return the clip from `start_us` to `end_us`, or None if the footage is unavailable."""
        if not (segments := day.get_segments(camera, start_us, end_us)):
            return None
        mask = day.get_mask(camera)
        spec = ClipSpec(camera, segments[0].start_us, end_us, end_us, (0, 0, 0, 0), mask)
        digest = compute_digest(spec, [segment.recording for segment in segments])
        with self._lock, suppress(NotFoundError, ChangedError):
            if digest not in self.clips:
                [media] = encode_clips(day.get_archive_url(camera), segments, [spec])
                if media:
                    self.clips[digest] = media.mp4
            while sum(map(len, self.clips.values())) > MAX_CACHE_BYTES:
                self.clips.popitem(last=False)
        return CachedClip(digest, spec.start_us) if digest in self.clips else None


def capture_snapshot(site: Site, camera: Camera) -> bytes | None:
    """Return a JPEG from the latest day with recordings of `camera`, or None if none decodes."""
    finder = RecordingFinder(site)
    day = finder.find_latest_day(
        camera, min(site.get_day_at(get_current_time_us()).date, camera.last_date)
    )
    for recording in sort_by_daylight(site, day) if day else ():
        part = Part(recording, 0, recording.size)
        if (image := decode_first_frame(finder.archive, part, camera.ignore)) is not None:
            return encode_jpeg(image)
    return None
