"""Camera health statistics. These are stored under `state/`, so a change needs a migration."""

import datetime as dt
from enum import IntEnum
from typing import Literal, NamedTuple

from pydantic import Field

from penwatch.schemas.stored import StoredModel

Outlines = list[list[tuple[float, float]]]


class FrameContent(IntEnum):
    """The classification of one frame. Values from `BLACK` upward are blind."""

    SCENE = 0
    SPARSE = 1
    """Not blind, but with too little detail for scene alignment."""
    BLACK = 2
    WHITE = 3
    BLANK = 4
    COVERED = 5


class FrameChange(IntEnum):
    """How a frame differs from the previous one."""

    IDENTICAL = 0
    NOISE = 1
    """By no more than re-encoding the same frame would."""
    CHANGED = 2


class Thumbnail(StoredModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """A small grayscale frame for scene alignment."""

    at_us: int
    jpeg: bytes
    has_color: bool = Field(alias="has_colour")
    since_us: int = 0
    """The time of the largest change since the previous thumbnail. Set when parts are joined."""


class FrameStats(StoredModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """Statistics of a part's scanned frames. Times are relative to the start of the part."""

    packed: bytes = b""
    """A few bytes per frame; see `camera_health.frame_stats`."""
    first_samples: bytes = Field(default=b"", alias="first")
    last_samples: bytes = Field(default=b"", alias="last")
    """Pixel samples of the boundary frames, as the adjacent part may be in another chunk."""
    thumbnails: list[Thumbnail] = Field(default=[], alias="views")


class StoredReference(StoredModel):
    """A camera's scene on the day that its outlines were first used."""

    format_version: Literal[1] = 1
    date: dt.date
    planned_us: int
    is_redrawn: bool
    """Whether the camera had other outlines before."""
    ignore: Outlines
    thumbnails: list[Thumbnail] = Field(alias="views")


class Alignment(NamedTuple):
    """The result of aligning one thumbnail with the scene reference."""

    at_us: int
    since_us: int
    status: Literal["in_place", "moved", "strange", "unsure"]
    """`strange` means that nothing matches the reference, although the lighting is the same."""
    displacement: float | None = None
