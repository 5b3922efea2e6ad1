"""A run's plan for one day, and the manifest that records which plan the day's tables follow.

Manifests are stored under `state/`, so a change here needs a migration.
"""

import datetime as dt
import operator
import secrets
from typing import Literal, Self

from pydantic import BaseModel, Field

from penwatch.clock import get_current_time_us, to_datetime
from penwatch.schemas.detections import PositionsByCamera
from penwatch.schemas.heats import DayActivity, DayHeats
from penwatch.schemas.model_card import ModelCard
from penwatch.schemas.recordings import Chunk, Recording, Sampling
from penwatch.schemas.stored import StoredModel, compute_digest
from penwatch.site import Day, Site


def generate_run_id() -> str:
    """Return a unique id. Ids sort by creation time."""
    return f"{to_datetime(get_current_time_us()):%Y%m%dT%H%M%S%f}-{secrets.token_hex(3)}"


class ResolvedModel(StoredModel, frozen=True):
    reference: str
    """The site file's `model` value."""
    version: str
    content_digest: str = Field(alias="content")
    """A digest of the model's files, and part of their storage keys."""
    files: list[str]
    card: ModelCard
    classes: list[str]

    @property
    def key(self) -> str:
        return compute_digest(self.content_digest, self.classes)


class CameraPlan(StoredModel, frozen=True):
    sampling: Sampling
    window_us: tuple[int, int]
    """The interval of camera time that can affect the day's events."""
    chunks: list[Chunk]
    untimed: list[Recording]
    skipped: list[Recording] = []
    """Files that match the camera's glob but are not recordings, or not yet."""
    result_digest: str = Field(alias="findings")
    """A digest of all inputs to `detect`, which addresses its result."""
    expired: list[str] = []
    """Previously decoded recordings that are no longer in the archive."""
    previous_result_digest: str | None = Field(default=None, alias="earlier_findings")
    """Addresses the result that covers the `expired` recordings."""


class Plan(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    run_id: str
    planned_us: int
    site: Site
    date: dt.date
    model: ResolvedModel
    cameras: dict[str, CameraPlan]
    recordings_digest: str

    @property
    def day(self) -> Day:
        """The site's day, truncated at `planned_us` so that the future is not `missing`."""
        day = self.site.get_day(self.date)
        return day._replace(end_us=min(day.end_us, self.planned_us))

    @property
    def is_complete(self) -> bool:
        return self.day == self.site.get_day(self.date)

    @property
    def threshold(self) -> float:
        return self.site.threshold or self.model.card.threshold

    def list_chunks(self, cameras: list[str]) -> list[Chunk]:
        return [chunk for name in cameras for chunk in self.cameras[name].chunks]

    def strip_chunks(self) -> Self:
        """Return a much smaller copy without chunks, which is sufficient for `aggregate`."""
        cameras = {
            name: camera.model_copy(update={"chunks": []}) for name, camera in self.cameras.items()
        }
        return self.model_copy(update={"cameras": cameras})


class Manifest(StoredModel, frozen=True):
    plan: Plan
    run_id: str
    """The tables' run id. It equals `plan.run_id` until the day is revised."""
    revision: int = 0
    activity: DayActivity = Field(alias="log")
    heats: DayHeats
    verdicts_digest: str = Field(default="", alias="verdicts")
    """A digest of the verdicts that were applied to the tables."""
    boundary_mounts: PositionsByCamera = Field(default={}, exclude_if=operator.not_)
    """The detected mounts near either end of the day, which may be in a burst with another day."""
    adjacent_burst_mounts: PositionsByCamera = Field(default={}, exclude_if=operator.not_)
    """The adjacent days' mounts that the burst rule counted for the tables."""
    is_published: bool = False
    """False from when a run claims the day until it has written every table."""

    @property
    def rank(self) -> str:
        """A sort key. Of two manifests for a day, the higher rank wins."""
        revision_rank = f"{self.revision:06}-{self.run_id}-{compute_digest(self.heats)[:8]}"
        return f"{self.plan.planned_us:020}-{self.plan.run_id}-{revision_rank}"
