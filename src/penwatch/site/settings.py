"""The site file's schema, defaults and limits, and the site's days of 23, 24 or 25 hours."""

import datetime as dt
import re
import unicodedata
from itertools import combinations
from typing import Annotated, Any, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo

import shapely
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from penwatch.clock import SECOND, from_seconds, to_local, to_us
from penwatch.site.patterns import check_files_pattern, check_name_format

SPECIES_DEFAULTS: dict[str, dict[str, Any]] = {
    "cattle": {
        "shortest_mount_s": 2.0,
        "longest_heat_h": 18,
        "inseminate_after_h": (4, 12),
        "return_days": (21, 18, 24),
    },
    "sheep": {
        "shortest_mount_s": 1.0,
        "longest_heat_h": 48,
        "inseminate_after_h": (12, 18),
        "return_days": (17, 14, 19),
    },
}
MAX_HEAT_H = 72
MAX_PAUSE_H = 20
"""Shorter than any day, so that no heat spans a day without a mount."""
MAX_CAMERAS = 1000
MAX_PENS = 200
MAX_PERIODS = 500


class Day(NamedTuple):
    date: dt.date
    start_us: int
    end_us: int

    @classmethod
    def from_date(cls, date: dt.date, starts_at: dt.time, zone: ZoneInfo) -> Self:
        start = dt.datetime.combine(date, starts_at, zone)
        return cls(date, to_us(start), to_us(start + dt.timedelta(days=1)))  # Wall-clock addition.


def _validate_polygon(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    if not shapely.Polygon(points).is_valid:
        raise ValueError("the outline crosses itself or has no area; list its corners in order")
    return points


def _to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _limit_size(limit: int, item_name: str) -> BeforeValidator:
    """Return a validator that checks the item count before the slower validation of each item."""

    def check_size(value: Any) -> Any:
        if isinstance(value, list | dict) and len(value) > limit:
            raise ValueError(f"there are {len(value):,} {item_name}, and the limit is {limit:,}")
        return value

    return BeforeValidator(check_size)


Pattern = Annotated[str, Field(min_length=1, max_length=1000)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Score = Annotated[float, Field(ge=0.05, lt=1)]
Hours = Annotated[float, Field(ge=0, le=96)]
Days = Annotated[int, Field(ge=1, le=60)]
Outline = Annotated[
    list[tuple[Fraction, Fraction]],
    Field(min_length=3, max_length=1000),
    AfterValidator(_validate_polygon),
]
# Editors differ in Unicode normalization, which must not split one pen into two.
Name = Annotated[
    str,
    Field(min_length=1, max_length=64),
    AfterValidator(lambda name: unicodedata.normalize("NFC", name)),
]
Names = Annotated[list[Name], BeforeValidator(_to_list)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True
    )


class Pen(Settings):
    outline: Outline
    name: Annotated[Name | None, BeforeValidator(lambda name: name or None)] = None

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_outline(cls, value: Any) -> Any:
        return {"outline": value} if isinstance(value, list) else value


class Camera(Settings):
    files: Annotated[Pattern, AfterValidator(check_files_pattern)]
    name_format: Annotated[Pattern, AfterValidator(check_name_format)] | None = None
    name_holds: Literal["start", "end"] | None = None
    timezone: ZoneInfo | None = None
    pens: Annotated[dict[Name, Pen], _limit_size(MAX_PENS, "pens")] = Field(min_length=1)
    ignore: Annotated[list[Outline], _limit_size(MAX_PENS, "outlines")] = []
    clock_offset_s: float = Field(default=0, ge=-86_400, le=86_400)
    overlaps: Names | None = None
    threshold: Score | None = Field(default=None, exclude_if=lambda value: value is None)
    first_date: dt.date = Field(default=dt.date.min, alias="from")
    last_date: dt.date = Field(default=dt.date.max, alias="until")

    @model_validator(mode="after")
    def _check_date_order(self) -> Self:
        if self.first_date > self.last_date:
            raise ValueError(f"`from` ({self.first_date}) is after `until` ({self.last_date})")
        return self

    @property
    def offset_us(self) -> int:
        """The offset to add to camera time to get site time."""
        return from_seconds(self.clock_offset_s)


Periods = Annotated[list[Camera], _limit_size(MAX_PERIODS, "entries"), BeforeValidator(_to_list)]
Cameras = Annotated[dict[Name, Periods], _limit_size(MAX_CAMERAS, "cameras")]


class Site(Settings):
    site: Name
    timezone: ZoneInfo
    species: Literal["cattle", "sheep"] = "cattle"
    archive: str = Field(min_length=1)
    output: str = Field(min_length=1)
    model: str = Field(min_length=1)
    mount_classes: Names | None = None
    day_starts_at: dt.time = dt.time()
    shortest_mount_s: float = Field(default=0, ge=0.2, le=60)
    scan_every_s: float | None = Field(default=None, ge=0.2, le=60)
    longest_mount_s: float = Field(default=30, gt=0, le=300)
    heat_mounts: int = Field(default=3, ge=1, le=100)
    heat_within_h: float = Field(default=4, gt=0, le=MAX_PAUSE_H)
    heat_ends_after_h: float = Field(default=4, gt=0, le=MAX_PAUSE_H)
    longest_heat_h: float = Field(default=0, gt=0, le=MAX_HEAT_H)
    inseminate_after_h: tuple[Hours, Hours] = (0, 0)
    return_days: tuple[Days, Days, Days] = (0, 0, 0)
    threshold: Score | None = None
    trigger_threshold: Score | None = None
    clock_skew_s: float = Field(default=3, ge=0, le=60)
    frame_width: int | None = Field(default=None, ge=64, le=4096)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    chunk_mb: float | None = Field(default=None, ge=0.01)
    keep_shards_days: float = Field(default=7, ge=1)
    cameras: Cameras = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _apply_species_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        species = str(values.get("species", "cattle")).lower()
        defaults = SPECIES_DEFAULTS.get(species, SPECIES_DEFAULTS["cattle"])
        return defaults | values | {"species": species}

    @field_validator("site")
    @classmethod
    def _check_site_name(cls, site: str) -> str:
        if not re.fullmatch(r"[^\W\d_][\w.-]*", site):
            raise ValueError("start with a letter, then use letters, digits, `-`, `_` or `.`")
        return site

    @field_validator("day_starts_at", mode="before")
    @classmethod
    def _pad_hour(cls, value: Any) -> Any:
        return re.sub(r"^(\d):", r"0\1:", value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.day_starts_at.tzinfo:
            raise ValueError("day_starts_at is a local time: omit its UTC offset")
        if (self.scan_every_s or 0) > self.shortest_mount_s:
            raise ValueError("scan_every_s must be at most shortest_mount_s, or mounts are missed")
        if self.longest_mount_s <= self.shortest_mount_s:
            raise ValueError("longest_mount_s must be greater than shortest_mount_s")
        for name, periods in self.cameras.items():
            overlapping_names = {overlap for camera in periods for overlap in camera.overlaps or []}
            if missing := sorted(overlapping_names - self.cameras.keys()):
                raise ValueError(f"camera {name} overlaps {missing[0]}, which is not a camera")
            for first, second in combinations(periods, 2):
                if first.first_date <= second.last_date and second.first_date <= first.last_date:
                    raise ValueError(f"camera {name} has overlapping entries; `until` is inclusive")
        return self

    @model_validator(mode="after")
    def _check_heat_rules(self) -> Self:
        if self.longest_heat_h < self.heat_within_h:
            raise ValueError("longest_heat_h must be at least heat_within_h")
        if self.inseminate_after_h[0] >= self.inseminate_after_h[1]:
            raise ValueError("inseminate_after_h is [from, until], such as [4, 12]")
        expected, earliest, latest = self.return_days
        if not earliest <= expected <= latest:
            raise ValueError("return_days is [expected, earliest, latest], such as [21, 18, 24]")
        return self

    @property
    def search_radius_us(self) -> int:
        """How far from a trigger its mount is tracked: just enough to tell that it is too long."""
        return from_seconds(self.longest_mount_s) + 2 * SECOND

    def get_day(self, date: dt.date) -> Day:
        return Day.from_date(date, self.day_starts_at, self.timezone)

    def get_day_at(self, at_us: int) -> Day:
        """Return the day that contains the timestamp `at_us`."""
        day = self.get_day(to_local(at_us, self.timezone).date())
        return day if at_us >= day.start_us else self.get_day(day.date - dt.timedelta(days=1))

    def get_last_finished_date(self, at_us: int) -> dt.date:
        return self.get_day_at(at_us).date - dt.timedelta(days=1)

    def get_cameras(self, date: dt.date) -> dict[str, Camera]:
        """Return the settings that apply on `date`, sorted by camera name."""
        return {
            name: camera
            for name, periods in sorted(self.cameras.items())
            for camera in periods
            if camera.first_date <= date <= camera.last_date
        }
