"""Recordings, chunks and their indexes. Stored under `state/`, so a change needs a migration."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from penwatch.schemas.frame_stats import FrameStats
from penwatch.schemas.stored import StoredModel

CoverageStatus = Literal["observed", "missing", "unreadable", "blind"]


class BundleMember(NamedTuple):
    """The location of a recording inside a tar or zip file."""

    bundle: str
    first_byte: int
    stored_size: int
    is_deflated: bool


class Recording(NamedTuple):
    path: str
    size: int
    version: str
    start_us: int | None
    """In camera time. None if unknown."""
    clock: str | None
    """The source of `start_us`."""
    problem: str | None = None
    """Why it is unreadable, if that is known without opening it. Hashed into chunk keys."""
    member: BundleMember | None = None


class Part(NamedTuple):
    """The GOPs of a recording whose key frames start in `[first_byte, end_byte)`."""

    recording: Recording
    first_byte: int
    end_byte: int


class Sampling(NamedTuple):
    """How a camera's frames are sampled and preprocessed."""

    spacing_us: int
    width: int
    ignore: list[list[tuple[float, float]]]

    @property
    def max_gap_us(self) -> int:
        """`spacing_us` plus a tolerance, so that a 24.9 fps camera still needs only key frames."""
        return self.spacing_us * 11 // 10


class Chunk(NamedTuple):
    """The unit of work: one part of a long recording, or some short recordings."""

    key: str
    camera: str
    parts: list[Part]
    sampling: Sampling


class CoverageInterval(NamedTuple):
    start_us: int
    end_us: int
    status: CoverageStatus
    reason: str | None = None

    def shift_by(self, offset_us: int) -> CoverageInterval:
        start_us, end_us = self.start_us + offset_us, self.end_us + offset_us
        return CoverageInterval(start_us, end_us, self.status, self.reason)


class PartIndex(StoredModel):
    """Times are relative to the part's first packet, whose absolute time is not yet known."""

    length_us: int = 0
    """Up to the first packet of the next part."""
    key_frames: list[tuple[int, int]] = []
    """The time and byte offset of each random access point."""
    intervals: list[CoverageInterval] = Field(default=[], alias="stretches")
    """Blind time is still `observed` here, as freezes are detected after parts are joined."""
    frame_stats: FrameStats = Field(default=FrameStats(), alias="looks")
    problem: str | None = None


class ChunkIndex(BaseModel):
    format_version: Literal[1] = 1
    parts: list[PartIndex]


def get_start_us(recording: Recording) -> int:
    return recording.start_us or 0


@dataclass
class RecordingIndex:
    """The concatenated indexes of a recording's parts, in camera time."""

    recording: Recording
    end_us: int
    intervals: list[CoverageInterval] = field(default_factory=list)
    key_frames: list[tuple[int, int]] = field(default_factory=list)
    frame_stats: list[np.ndarray] = field(default_factory=list)
    """One array for each part."""
    problem: str | None = None

    def extend(self, part: PartIndex) -> None:
        origin_us = self.end_us
        self.end_us += part.length_us
        self.key_frames += [(origin_us + at_us, offset) for at_us, offset in part.key_frames]
        self.problem = part.problem
        for interval in part.intervals:
            append_interval(self.intervals, interval.shift_by(origin_us))


def append_interval(intervals: list[CoverageInterval], interval: CoverageInterval) -> None:
    """Append `interval` to `intervals`, merging it into the last one if it continues that."""
    if interval.end_us <= interval.start_us:
        return
    last = intervals[-1] if intervals else None
    has_same_label = last and (last.status, last.reason) == (interval.status, interval.reason)
    if last and has_same_label and last.start_us <= interval.start_us <= last.end_us:
        intervals[-1] = last._replace(end_us=max(last.end_us, interval.end_us))
    else:
        intervals.append(interval)
