"""When each camera observed its pens, and whether it was in color or in infrared."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise

import portion

from penwatch.clock import HOUR, MINUTE, to_us
from penwatch.errors import SettingsError
from penwatch.evaluation.matching import Span
from penwatch.evaluation.rates import Rates
from penwatch.intervals import Interval, list_intervals, merge_intervals
from penwatch.schemas.detections import CameraDayResult
from penwatch.schemas.plan import Plan
from penwatch.site import Site
from penwatch.storage.layout import Output
from penwatch.storage.plans import get_camera_result_key
from penwatch.tables.parquet import Row

LIGHTING_LABELS = {"day": "day (colour)", "night": "night (infrared)", "unknown": "unknown light"}
MAX_THUMBNAIL_DISTANCE_US = 30 * MINUTE
TablesByDate = Mapping[dt.date, Mapping[str, list[Row]]]
"""Published tables by name, and optionally the rows of `read_lighting` as `lighting`."""


class CameraFootage:
    """One camera's observed time and lighting, on the site's clock."""

    def __init__(self) -> None:
        self.observed = portion.empty()
        self.observed_by_pen: dict[str, portion.Interval] = defaultdict(portion.empty)
        self._lighting = {"day": portion.empty(), "night": portion.empty()}

    def add_day(self, observed: list[Interval], pens: Iterable[str], lighting: list[Row]) -> None:
        """Add a day's `observed` intervals of `pens`, and this camera's `lighting` rows."""
        union = merge_intervals(observed)
        self.observed |= union
        for pen in pens:
            self.observed_by_pen[pen] |= union
        for name in self._lighting:
            intervals = (row["interval"] for row in lighting if row["lighting"] == name)
            self._lighting[name] |= merge_intervals(intervals) & union

    def is_observed(self, span: Span) -> bool:
        return span.midpoint_us in self.observed_by_pen[span.location]

    def get_lighting(self, span: Span) -> str:
        names = (name for name, union in self._lighting.items() if span.midpoint_us in union)
        return next(names, "unknown")

    def sum_days(self, lighting: str | None = None) -> float:
        """Return the observed time in days of 24 hours, in all or in one `lighting`."""
        unknown = self.observed - self._lighting["day"] - self._lighting["night"]
        unions = self._lighting | {"unknown": unknown}
        return sum_duration_us(unions[lighting] if lighting else self.observed) / (24 * HOUR)


def sum_duration_us(union: portion.Interval) -> int:
    return sum(end_us - start_us for start_us, end_us in list_intervals(union))


def build_footage(site: Site, days: TablesByDate) -> dict[str, CameraFootage]:
    """Return the footage in `days` by camera. Raise `SettingsError` if nothing was observed."""
    footage: dict[str, CameraFootage] = defaultdict(CameraFootage)
    for date, tables in days.items():
        cameras, observed = site.get_cameras(date), defaultdict(list)
        for row in tables["coverage"]:
            if row["status"] == "observed":
                observed[row["camera"]].append((to_us(row["started_at"]), to_us(row["ended_at"])))
        for name, intervals in observed.items():
            lighting = [row for row in tables.get("lighting", []) if row["camera"] == name]
            footage[name].add_day(
                intervals, cameras[name].pens if name in cameras else [], lighting
            )
    if not footage:
        raise SettingsError(
            f"Nothing was watched from {min(days)} to {max(days)}. "
            "Check the dates, and that `penwatch run` has processed them."
        )
    return dict(sorted(footage.items()))


def read_lighting(output: Output, plan: Plan) -> list[Row]:
    """Return the lighting rows of the cameras in `plan` whose result is stored."""
    rows = []
    for name in plan.cameras:
        if result := output.load_optional(get_camera_result_key(plan, name), CameraDayResult):
            rows += list_lighting(plan, name, result)
    return rows


def list_lighting(plan: Plan, camera_name: str, result: CameraDayResult) -> list[Row]:
    """Return a row for each thumbnail, with the interval in which it is the nearest one."""
    offset_us = plan.site.get_cameras(plan.date)[camera_name].offset_us
    times_us = [thumbnail.at_us + offset_us for thumbnail in result.thumbnails]
    midpoints_us = [(first_us + second_us) // 2 for first_us, second_us in pairwise(times_us)]
    bounds_us = [plan.day.start_us, *midpoints_us, plan.day.end_us]
    return [
        {
            "camera": camera_name,
            "lighting": "day" if result.thumbnails[index].has_color else "night",
            "interval": (
                max(bounds_us[index], at_us - MAX_THUMBNAIL_DISTANCE_US),
                min(bounds_us[index + 1], at_us + MAX_THUMBNAIL_DISTANCE_US),
            ),
        }
        for index, at_us in enumerate(times_us)
    ]


def compute_rates_by_lighting(
    mounts: list[tuple[str, bool]], events: list[tuple[str, bool]], cameras: list[CameraFootage]
) -> dict[str, Rates]:
    """Group (lighting, is_found) `mounts` and (lighting, is_correct) `events` by lighting."""
    groups = {}
    for name in LIGHTING_LABELS:
        is_found = [value for lighting, value in mounts if lighting == name]
        is_correct = [value for lighting, value in events if lighting == name]
        camera_days = sum(camera.sum_days(name) for camera in cameras)
        if camera_days or is_found or is_correct:
            groups[name] = Rates.from_outcomes(is_found, is_correct, camera_days)
    return groups


def label_groups[Value](
    by_camera: Mapping[str, Value], by_lighting: Mapping[str, Value]
) -> dict[str, Value]:
    """Return the values of `by_camera` and `by_lighting`, keyed by their labels in a table."""
    cameras = {f"camera {name}": value for name, value in by_camera.items()}
    return cameras | {LIGHTING_LABELS[name]: value for name, value in by_lighting.items()}
