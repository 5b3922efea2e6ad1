"""Read a camera's frames by time range or at a fixed rate."""

import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import av

from penwatch.clock import SAMPLE_PERIOD_US
from penwatch.execution.isolation import CrashError, IsolatedObject
from penwatch.schemas.boxes import Image
from penwatch.schemas.recordings import Recording, Sampling, get_start_us
from penwatch.storage import Store, open_store
from penwatch.video.crops import crop_box
from penwatch.video.decoder import Decoder
from penwatch.video.demuxer import Demuxer, Gop, UnreadableError
from penwatch.video.index import VideoSegment, find_key_frame_index
from penwatch.video.preprocessing import FramePreprocessor

CACHE_RADIUS_US = 64 * SAMPLE_PERIOD_US
MAX_CRASHES = 3


class FrameReader:
    """Decodes `segments`, one range at a time. The last recording stays open: opening is slow."""

    def __init__(self, archive: Store, segments: list[VideoSegment]) -> None:
        self._archive, self._segments = archive, segments
        self._demuxers: dict[Recording, Demuxer] = {}

    def close(self) -> None:
        if self._demuxers:
            _, demuxer = self._demuxers.popitem()
            demuxer.close()

    def find_segment(self, at_us: int) -> VideoSegment | None:
        for segment in self._segments:
            if segment.start_us <= at_us < segment.end_us:
                return segment
        return None

    def iter_frames(self, start_us: int, end_us: int) -> Generator[av.VideoFrame]:
        """Yield frames from the key frame before `start_us` to `end_us`. `pts` is camera time."""
        for segment in self._segments:
            if segment.start_us < end_us and start_us < segment.end_us:
                for frame in self._decode_segment(segment, max(start_us, segment.start_us)):
                    if (frame.pts or 0) >= min(segment.end_us, end_us):
                        break
                    yield frame

    def _decode_segment(self, segment: VideoSegment, start_us: int) -> Iterator[av.VideoFrame]:
        with suppress(UnreadableError):
            if segment.recording not in self._demuxers:
                self.close()
                self._demuxers[segment.recording] = Demuxer(self._archive, segment.recording)
            demuxer = self._demuxers[segment.recording]
            gops = _seek_gops(demuxer, segment, start_us)
            decoder = Decoder(demuxer)
            for gop in gops:
                yield from decoder.decode_packets(gop.packets)
            yield from decoder.flush()


def _seek_gops(demuxer: Demuxer, segment: VideoSegment, start_us: int) -> Iterator[Gop]:
    """Return the GOPs from `start_us` on. Intra refresh needs one more GOP before them."""
    key_frames = segment.key_frames or [(get_start_us(segment.recording), 0)]
    index = find_key_frame_index(key_frames, start_us)
    key_us, position = key_frames[index]
    gops = demuxer.iter_gops(position, key_us)
    head = list(islice(gops, 1))
    if index > 0 and head and not head[0].is_random_access_point:
        key_us, position = key_frames[index - 1]
        return demuxer.iter_gops(position, key_us)
    return chain(head, gops)


class TimedFrame(NamedTuple):
    pts_us: int
    image: Image


class FixedRateReader:
    """Reads `segments` in the isolated process. A GOP that crashes it is not retried.

    The latest samples stay decoded at full size, up to `cache_pixels` in total, for `get_crop_at`.
    """

    def __init__(
        self,
        archive_url: str,
        segments: list[VideoSegment],
        sampling: Sampling,
        cache_pixels: int = 0,
    ) -> None:
        self._resampler = IsolatedObject(_Resampler, archive_url, segments, sampling, cache_pixels)
        self._key_frames = sorted(key for segment in segments for key in segment.key_frames)
        self._crashed_gops: set[int] = set()

    def close(self) -> None:
        self._resampler.close()

    def get_frame_at(self, at_us: int) -> Image | None:
        """Return the frame displayed at `at_us`, a multiple of `SAMPLE_PERIOD_US`, or None."""
        frame = self.get_timed_frame_at(at_us)
        return frame.image if frame else None

    def get_timed_frame_at(self, at_us: int) -> TimedFrame | None:
        """Return the frame of `get_frame_at`, with its own timestamp."""
        return self._call_resampler("get_frame_at", at_us)

    def get_crop_at(self, at_us: int, box: Sequence[float], crop_px: int) -> Image | None:
        """Return `crop_box` of the frame of `get_frame_at`, at the recording's resolution."""
        return self._call_resampler("get_crop_at", at_us, box, crop_px)

    def _call_resampler(self, method: str, at_us: int, *arguments: object) -> Any:
        gop_index = find_key_frame_index(self._key_frames, at_us)
        if gop_index in self._crashed_gops or len(self._crashed_gops) == MAX_CRASHES:
            return None
        try:
            return self._resampler.call(method, at_us, *arguments)
        except CrashError:
            self._crashed_gops.add(gop_index)
            return None


class _Resampler:
    """Maps each multiple of `SAMPLE_PERIOD_US` to the latest frame at or before it.

    Video decodes only forwards, so intermediate samples are cached to make stepping back free.
    """

    def __init__(
        self, archive_url: str, segments: list[VideoSegment], sampling: Sampling, cache_pixels: int
    ) -> None:
        self._reader, self._cache_pixels = (
            FrameReader(open_store(archive_url), segments),
            cache_pixels,
        )
        self._preprocess, self._max_gap_us = FramePreprocessor(sampling), sampling.max_gap_us
        self._cache: dict[int, TimedFrame | None] = {}
        self._convert_full_size = FramePreprocessor(sampling._replace(width=sys.maxsize))
        self._full_size_cache: dict[int, av.VideoFrame] = {}
        self._samples: Iterator[tuple[int, av.VideoFrame | None]] = iter(())
        self._next_us: int | None = None

    def close(self) -> None:
        """Free the decoder's frames now, because the garbage collector cannot see their size."""
        self._samples = iter(())
        self._full_size_cache.clear()
        self._reader.close()

    def get_frame_at(self, at_us: int) -> TimedFrame | None:
        segment = self._reader.find_segment(at_us)
        if segment is None:
            return None
        if at_us not in self._cache:
            key_frames = segment.key_frames or [(segment.start_us, 0)]
            key_us, _ = key_frames[find_key_frame_index(key_frames, at_us)]
            start_us = min(max(key_us, segment.start_us), at_us)
            if self._next_us is None or not start_us <= self._next_us <= at_us:
                self._samples = self._iter_samples(start_us, segment.end_us)
            self._advance_to(at_us)
            next_us = at_us + SAMPLE_PERIOD_US
            self._next_us = next_us if self._reader.find_segment(next_us) is segment else None
        return self._cache.get(at_us)

    def get_crop_at(self, at_us: int, box: Sequence[float], crop_px: int) -> Image | None:
        if at_us not in self._full_size_cache:
            self._cache.pop(at_us, None)
            self.get_frame_at(at_us)
        frame = self._full_size_cache.get(at_us)
        return crop_box(self._convert_full_size(frame), box, crop_px) if frame else None

    def _cache_full_size(self, at_us: int, frame: av.VideoFrame) -> None:
        cache = self._full_size_cache
        while cache and len(cache) * frame.width * frame.height >= self._cache_pixels:
            del cache[next(iter(cache))]
        cache[at_us] = frame

    def _advance_to(self, target_us: int) -> None:
        for at_us in list(self._cache):
            if abs(at_us - target_us) >= CACHE_RADIUS_US:
                del self._cache[at_us]
        for at_us, frame in self._samples:
            if target_us - at_us < CACHE_RADIUS_US:
                self._cache[at_us] = frame and TimedFrame(frame.pts or 0, self._preprocess(frame))
                if frame:
                    self._cache_full_size(at_us, frame)
            if at_us == target_us:
                break

    def _iter_samples(
        self, start_us: int, end_us: int
    ) -> Iterator[tuple[int, av.VideoFrame | None]]:
        frames = self._reader.iter_frames(start_us, end_us)
        frame, next_frame = None, next(frames, None)
        first_us = start_us + -start_us % SAMPLE_PERIOD_US
        for at_us in range(first_us, end_us, SAMPLE_PERIOD_US):
            while next_frame and (next_frame.pts or 0) <= at_us:
                frame, next_frame = next_frame, next(frames, None)
            is_recent = frame and at_us - (frame.pts or 0) <= self._max_gap_us
            yield at_us, frame if is_recent else None
