"""Locate a camera's footage by time, from its stored chunk indexes."""

import datetime as dt
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable
from functools import cached_property
from operator import itemgetter
from typing import Literal, NamedTuple

from pydantic import BaseModel

from penwatch.camera_health.frame_stats import join_frame_stats
from penwatch.schemas.recordings import (
    Chunk,
    ChunkIndex,
    Part,
    Recording,
    RecordingIndex,
    get_start_us,
)
from penwatch.storage.layout import Output
from penwatch.storage.plans import get_index_key


class VideoSegment(NamedTuple):
    """A contiguous interval of one recording. `key_frames` are `(at_us, byte_offset)` pairs."""

    recording: Recording
    start_us: int
    end_us: int
    key_frames: list[tuple[int, int]]


class CameraIndex:
    """One camera's indexed recordings. Where they overlap, the one that started first is used."""

    def __init__(self, indexed_chunks: Iterable[tuple[Chunk, ChunkIndex]]) -> None:
        indexes = {
            part: index
            for chunk, chunk_index in indexed_chunks
            for part, index in zip(chunk.parts, chunk_index.parts, strict=True)
        }
        recordings: dict[Recording, RecordingIndex] = {}
        self.origins_us: dict[Part, int] = {}
        parts = sorted(indexes, key=lambda part: (_get_sort_key(part.recording), part.first_byte))
        for part in parts:
            empty_index = RecordingIndex(part.recording, get_start_us(part.recording))
            recording_index = recordings.setdefault(part.recording, empty_index)
            if not recording_index.problem:  # Parts after a failed one have no known start.
                self.origins_us[part] = recording_index.end_us
                recording_index.extend(indexes[part])
        stats_by_part, self.thumbnails = join_frame_stats(
            (origin_us, indexes[part].frame_stats) for part, origin_us in self.origins_us.items()
        )
        for part, stats in zip(self.origins_us, stats_by_part, strict=True):
            recordings[part.recording].frame_stats.append(stats)
        self.recordings = list(recordings.values())
        self._segments = self._build_segments()

    def get_segments(self, start_us: int, end_us: int) -> list[VideoSegment]:
        """Return the decodable segments, blind or not, clipped to `[start_us, end_us)`."""
        first = bisect_right(self._segments, start_us, key=lambda segment: segment.end_us)
        end = bisect_left(self._segments, end_us, key=lambda segment: segment.start_us)
        return [_clip_segment(segment, start_us, end_us) for segment in self._segments[first:end]]

    def _build_segments(self) -> list[VideoSegment]:
        observed = [
            VideoSegment(index.recording, interval.start_us, interval.end_us, index.key_frames)
            for index in self.recordings
            for interval in index.intervals
            if interval.status == "observed"
        ]
        segments: list[VideoSegment] = []
        for segment in sorted(observed, key=lambda segment: segment.start_us):
            start_us = max(segment.start_us, segments[-1].end_us) if segments else segment.start_us
            if start_us < segment.end_us:
                segments.append(segment._replace(start_us=start_us))
        return segments


class RecordingCatalog(BaseModel):
    """A camera's chunks. Only the recordings' starts are known until indexes are loaded."""

    format_version: Literal[1] = 1
    chunks: list[Chunk]
    in_output: bool = False
    """True for a user-supplied clip, which is stored under `output` and not under `archive`."""

    @cached_property
    def recordings(self) -> dict[str, Recording]:
        """The recordings by path, sorted by start time."""
        return {recording.path: recording for recording in self._sorted_recordings}

    @cached_property
    def _sorted_recordings(self) -> list[Recording]:
        recordings = {part.recording for chunk in self.chunks for part in chunk.parts}
        return sorted(recordings, key=_get_sort_key)

    def find_recordings(self, start_us: int, end_us: int, *paths: str) -> list[Recording]:
        """Return the recordings that may overlap `[start_us, end_us)`, and those in `paths`."""
        recordings = self._sorted_recordings
        first = max(0, bisect_left(recordings, start_us, key=get_start_us) - 1)
        end = bisect_left(recordings, end_us, key=get_start_us)
        selected = {*paths, *(recording.path for recording in recordings[first:end])}
        return [self.recordings[path] for path in sorted(selected & self.recordings.keys())]

    def find_chunks(self, recordings: Collection[Recording]) -> list[Chunk]:
        """Return the chunks that contain a part of any of `recordings`."""
        return [
            chunk
            for chunk in self.chunks
            if any(part.recording in recordings for part in chunk.parts)
        ]

    def get_segments(self, output: Output, start_us: int, end_us: int) -> list[VideoSegment]:
        """Load the segments in `[start_us, end_us)` from the indexes under `output`."""
        # A short recording may lie inside a long one, so all chunks are the fallback.
        for chunks in self.find_chunks(self.find_recordings(start_us, end_us)), self.chunks:
            index = load_camera_index(output, filter_indexed_chunks(output, chunks))
            if segments := index.get_segments(start_us, end_us):
                return segments
        return []

    def save(self, output: Output, date: dt.date, camera: str) -> None:
        output.save(output.get_catalog_key(date, camera), self)


def load_camera_index(output: Output, chunks: list[Chunk]) -> CameraIndex:
    """Load and join the indexes of one camera's `chunks`, which must all exist."""
    indexes = output.map_requests(
        lambda chunk: output.load(get_index_key(output, chunk), ChunkIndex), chunks
    )
    return CameraIndex(zip(chunks, indexes, strict=True))


def filter_indexed_chunks(output: Output, chunks: list[Chunk]) -> list[Chunk]:
    """Return the `chunks` that are indexed, as are all earlier parts of their recording."""
    existing_keys = output.filter_existing(get_index_key(output, chunk) for chunk in chunks)
    indexed_bytes: dict[Recording, int] = {}
    indexed_chunks = []
    for chunk in sorted(chunks, key=lambda chunk: chunk.parts[0].first_byte):
        recording, first_byte, end_byte = chunk.parts[0]
        is_contiguous = indexed_bytes.get(recording, 0) == first_byte
        if is_contiguous and get_index_key(output, chunk) in existing_keys:
            indexed_bytes[recording] = end_byte
            indexed_chunks.append(chunk)
    return indexed_chunks


def find_key_frame_index(key_frames: list[tuple[int, int]], at_us: int) -> int:
    """Return the index of the last of `key_frames` at or before `at_us`, or 0."""
    return max(0, bisect_right(key_frames, at_us, key=itemgetter(0)) - 1)


def _get_sort_key(recording: Recording) -> tuple[int, str]:
    return get_start_us(recording), recording.path


def _clip_segment(segment: VideoSegment, start_us: int, end_us: int) -> VideoSegment:
    start_us, end_us = max(segment.start_us, start_us), min(segment.end_us, end_us)
    first, last = (find_key_frame_index(segment.key_frames, at_us) for at_us in (start_us, end_us))
    return VideoSegment(segment.recording, start_us, end_us, segment.key_frames[first : last + 1])
