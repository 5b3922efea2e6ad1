"""Review items and verdicts, in camera time. They are user data: a change needs a migration."""

import datetime as dt
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from penwatch.clock import SECOND
from penwatch.schemas.stored import StoredModel, compute_digest

Answer = Literal["confirmed", "rejected", "unsure"]
ItemKind = Literal["event", "likely", "noted", "uncertain", "lingering", "burst", "quiet", "added"]
Fraction = Annotated[float, Field(ge=0, le=1)]
TimestampUs = Annotated[int, Field(ge=0, lt=2**53)]
MAX_REGION_DURATION_US = 300 * SECOND
NIGHTLY_QUEUE, LIKELY_QUEUE, NOTED_QUEUE = "nightly", "likely", "noted"
"""A day's review queues: from its run, from `bootstrap`'s ranking, and from staff reports."""


class Region(BaseModel, frozen=True):
    """A time interval of one camera, and a box in its frame."""

    start_us: TimestampUs
    end_us: TimestampUs
    at_us: TimestampUs
    """The time of the frame that `box` refers to."""
    box: tuple[Fraction, Fraction, Fraction, Fraction] | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if not 0 < self.end_us - self.start_us <= MAX_REGION_DURATION_US:
            raise ValueError("a mount must end after it starts, and within five minutes")
        if not self.start_us <= self.at_us <= self.end_us:
            raise ValueError("the box must be drawn between the start and the end")
        if self.box and not (self.box[0] < self.box[2] and self.box[1] < self.box[3]):
            raise ValueError("the box has no area")
        return self

    def shift_by(self, offset_us: int) -> Self:
        times = {name: getattr(self, name) + offset_us for name in ("start_us", "end_us", "at_us")}
        return self.model_copy(update=times)


class ReviewItem(StoredModel, frozen=True):
    """A region that a model or the staff proposed, and that awaits a verdict."""

    camera: str = Field(min_length=1, max_length=300)
    kind: ItemKind
    region: Region = Field(alias="spot")
    score: Fraction | None = None

    @property
    def id(self) -> str:
        return compute_digest(self.camera, self.region)[:16]


class ReviewQueue(StoredModel):
    """A day's review items from one source, the most informative first."""

    format_version: Literal[1] = 1
    input_digest: str = Field(default="", alias="basis")
    items: list[ReviewItem] = Field(default=[], alias="cases")


class VerdictInput(StoredModel, frozen=True):
    """A reviewer's answer for one item."""

    item: ReviewItem = Field(alias="case")
    answer: Answer
    region: Region = Field(alias="spot")
    """The item's region, with the reviewer's corrections."""
    box_accepted: bool = False
    """Whether the reviewer drew or accepted the box. Otherwise it is model-labelled."""
    ends_set: tuple[bool, bool] = False, False
    """Whether the reviewer set the start time, and the end time."""

    @model_validator(mode="after")
    def _require_box_if_confirmed(self) -> Self:
        if self.answer == "confirmed" and not self.region.box:
            raise ValueError("draw a box round the two animals first")
        return self


class Verdict(VerdictInput, frozen=True):
    """An immutable record. A later verdict on the same item supersedes it."""

    format_version: Literal[1] = 1
    id: str
    """Ids sort by time."""
    date: dt.date
    recording: str | None = None
    recording_start_us: int | None = None
    """Lets the verdict follow its recording if a time zone correction shifts that."""

    def shift_by(self, offset_us: int) -> Self:
        item = self.item.model_copy(update={"region": self.item.region.shift_by(offset_us)})
        return self.model_copy(update={"item": item, "region": self.region.shift_by(offset_us)})
