"""Detection results. These are stored under `state/`, so a change here needs a migration."""

import operator
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from penwatch.schemas.frame_stats import Thumbnail
from penwatch.schemas.recordings import CoverageInterval, Recording
from penwatch.schemas.stored import StoredModel

Box = tuple[float, float, float, float]
RepeatedTimes = Annotated[list[int], Field(exclude_if=operator.not_)]
"""The times of tracked detections whose frame was also displayed at the previous sample."""

MIN_STORED_SCORE = 0.05
MAX_DETECTIONS_PER_FRAME = 20


class Detection(NamedTuple):
    at_us: int
    score: float
    box: Box


DemotedDetections = Annotated[list[Detection], Field(exclude_if=operator.not_)]
"""The tracked detections whose score the verifier lowered, with the detector's score."""


class Trigger(NamedTuple):
    """A scan detection that starts a confirmation pass."""

    detection: Detection
    min_score: float
    """The mount is tracked while its score is at least this."""


class MountPosition(NamedTuple):
    """The start of a detected mount, on the site's clock, and its box."""

    start_us: int
    box: Box


PositionsByCamera = dict[str, list[MountPosition]]


class ScanResult(BaseModel):
    format_version: Literal[1] = 1
    parts: list[list[Detection]]
    """Times are relative to the start of each part of the chunk."""


class ConfirmationResult(StoredModel):
    """The detections of one confirmation job, in camera time."""

    format_version: Literal[1] = 1
    tracked_detections: list[Detection] = Field(alias="followed")
    """Linked to a trigger, and therefore tracked to both ends of the mount."""
    untracked_detections: list[Detection] = Field(alias="others")
    unread_us: list[int]
    """Sample times at which no frame could be decoded."""
    repeated_us: RepeatedTimes = []
    demoted_detections: DemotedDetections = []


class RecordingCoverage(NamedTuple):
    """The coverage intervals of a decoded recording."""

    recording: Recording
    end_us: int
    intervals: list[CoverageInterval]
    problem: str | None


class CameraDayResult(StoredModel):
    """One camera's results for a day, in camera time. The tables are built from this alone."""

    format_version: Literal[1] = 1
    recordings: list[RecordingCoverage] = []
    tracked_detections: list[Detection] = Field(default=[], alias="followed")
    static_tracks: list[list[Detection]] = Field(default=[], alias="lingering")
    """Tracks that were stationary for far longer than a mount lasts."""
    unread_us: list[int] = []
    """Sample times at which the confirmation pass decoded no frame."""
    repeated_us: RepeatedTimes = []
    demoted_detections: DemotedDetections = []
    unconfirmed: list[tuple[int, int]] = Field(default=[], exclude_if=operator.not_)
    """The intervals whose triggers were past the confirmation budget."""
    thumbnails: list[Thumbnail] = Field(default=[], alias="views")
