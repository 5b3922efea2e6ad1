"""The summary that a run prints for each day. Field names are the `--json` keys."""

import datetime as dt

from pydantic import BaseModel

from penwatch.errors import PenwatchError
from penwatch.formatting import format_count, format_duration
from penwatch.tables.bursts import describe_burst, list_bursts
from penwatch.tables.parquet import normalize_rows
from penwatch.tables.rows import build_heat_rows
from penwatch.tables.snapshot import DaySnapshot
from penwatch.timeline.bursts import BURST_COVERAGE_REASON

MAX_LIST_LINES = 12
TIME_FORMAT = "%Y-%m-%d %H:%M"


class PenSummary(BaseModel):
    pen: str
    mounts: int | None
    status: str
    observed_s: float
    fully_observed_s: float
    day_s: float

    def __str__(self) -> str:
        if self.mounts is None:
            return f"{self.pen}: NOT WATCHED"
        line = f"{self.pen}: {format_count(self.mounts, 'mount')}"
        if self.fully_observed_s == self.day_s:
            return line
        line += f" in the {format_duration(self.observed_s)} watched"
        if self.fully_observed_s < self.observed_s:
            line += f" ({format_duration(self.fully_observed_s)} by all its cameras)"
        return line


class Gap(BaseModel):
    camera: str
    started_local: dt.datetime
    ended_local: dt.datetime
    duration_s: float
    status: str
    reason: str

    def __str__(self) -> str:
        interval = f"from {self.started_local:%H:%M:%S} for {format_duration(self.duration_s)}"
        return f"{self.camera}: {self.status} {interval} ({self.reason})"


class TurnedCamera(BaseModel):
    camera: str
    turned_local: dt.datetime
    turned_s: float
    turned_by: float
    still_turned: bool

    def __str__(self) -> str:
        fraction = self.turned_by
        shift = f"by {fraction:.0%} of the picture" if fraction < 1 else "to another view"
        line = f"{self.camera}: turned {shift} from {self.turned_local:%H:%M:%S}"
        if not self.still_turned:
            return f"{line} for {format_duration(self.turned_s)}, and is back in place"
        return f"{line}. Turn it back, or redraw its pens in a camera entry with a `from` date."


class BurstSummary(BaseModel):
    camera: str
    started_local: dt.datetime
    duration_s: float
    tracks: int

    def __str__(self) -> str:
        description = describe_burst(self.tracks, self.duration_s)
        return (
            f"{self.camera}: check this camera, from {self.started_local:%H:%M:%S}. {description}"
        )


class HeatSummary(BaseModel):
    heat_id: str
    pen: str
    onset_local: dt.datetime
    mounts: int
    inseminate_from_local: dt.datetime
    inseminate_until_local: dt.datetime
    onset_uncertain: bool
    several_animals: bool
    is_new: bool

    def __str__(self) -> str:
        title = "New heat" if self.is_new else "Heat"
        onset = f"{self.onset_local:{TIME_FORMAT}}{' or earlier' if self.onset_uncertain else ''}"
        mounts = format_count(self.mounts, "mount")
        details = f"{mounts}, several animals" if self.several_animals else mounts
        start, end = self.inseminate_from_local, self.inseminate_until_local
        window = f"{start:{TIME_FORMAT}} to {end:{TIME_FORMAT}}"
        return f"{title} in {self.pen} from {onset} ({details}): inseminate {window}"


class DaySummary(BaseModel):
    site: str
    date: dt.date
    run_id: str
    published: bool
    """False if a run with a later plan has claimed the day."""
    complete: bool
    model_version: str
    model_simulated: bool
    events: int
    heats: int = 0
    windows: list[HeatSummary] = []
    """The day's heats, and the new ones of the revised days."""
    revised: list[dt.date] = []
    """The other days that were republished because their heats changed."""
    outside_pens: int
    too_long: int
    observed_s: float
    untimed: list[str]
    pens: list[PenSummary]
    gaps: list[Gap]
    turned: list[TurnedCamera]
    bursts: list[BurstSummary] = []
    tables: str

    def __str__(self) -> str:
        simulated = ", trained on simulated footage" if self.model_simulated else ""
        period = self.date if self.complete else f"{self.date} so far"
        total = format_count(self.events, "mount") if self.observed_s else "no readable footage"
        lines = [f"{self.site}, {period}: {total} (model {self.model_version}{simulated})"]
        lines += [f"  {pen}" for pen in self.pens]
        lines += map(str, self.windows)
        if self.revised:
            lines.append(f"Heats were revised on {', '.join(map(str, self.revised))}.")
        if self.outside_pens or self.too_long:
            reasons = f"{self.outside_pens} outside every pen, {self.too_long} too long"
            lines.append(f"Not counted: {reasons}. See the uncounted table.")
        if self.turned:
            lines.append("Pen outlines did not fit, so mounts may be missed or in the wrong pen:")
            lines += [f"  {camera}" for camera in self.turned]
        bursts = list(map(str, self.bursts[:MAX_LIST_LINES]))
        lines += _format_list("Too frequent to be mounts:", bursts, len(self.bursts), "uncounted")
        other_gaps = [gap for gap in self.gaps if gap.reason != BURST_COVERAGE_REASON]
        longest = sorted(other_gaps, key=lambda gap: -gap.duration_s)[:MAX_LIST_LINES]
        gaps = [str(gap) for gap in other_gaps if gap in longest]
        lines += _format_list("Not observed:", gaps, len(other_gaps), "coverage")
        paths = self.untimed[:MAX_LIST_LINES]
        lines += _format_list("Files with no known time:", paths, len(self.untimed), "recordings")
        if not self.published:
            lines.append("A later run has this day, so these results were not published.")
        return "\n".join([*lines, f"Tables: {self.tables}"])


def summarize_day(
    snapshot: DaySnapshot, revisions: list[DaySnapshot], is_published: bool
) -> DaySummary:
    """Summarize `snapshot` after `revisions`, the later snapshots of any day, in order."""
    plan, snapshots = snapshot.manifest.plan, [snapshot, *revisions]
    final = [item for item in snapshots if item.manifest.plan.run_id == plan.run_id][-1]
    latest = {item.manifest.plan.date: item for item in snapshots} | {plan.date: final}
    known_ids, rows = _list_previous_heat_ids(snapshots), final.rows
    heats = [
        row | {"is_new": row["heat_id"] not in known_ids}
        for date in sorted(latest)
        for row in latest[date].rows["heats"]
        if date == plan.date or row["heat_id"] not in known_ids
    ]
    fields = {
        "site": plan.site.site,
        "date": plan.date,
        "run_id": final.manifest.run_id,
        "published": is_published,
        "windows": heats,
        "revised": sorted(latest.keys() - {plan.date}),
        "untimed": [row["path"] for row in rows["recordings"] if row["status"] == "untimed"],
        "pens": rows["pen_days"],
        "gaps": [row for row in rows["coverage"] if row["status"] != "observed"],
        "turned": [row for row in rows["camera_days"] if row["turned_by"]],
        "bursts": [
            BurstSummary(
                camera=burst.camera,
                started_local=burst.rows[0]["started_local"],
                duration_s=burst.duration_s,
                tracks=len(burst.rows),
            )
            for burst in list_bursts(normalize_rows("uncounted", rows["uncounted"]))
        ],
        "tables": f"{plan.site.output}/tables",
    }
    return DaySummary.model_validate(rows["runs"][0] | fields)


def raise_on_empty_dates(dates: list[str]) -> None:
    """Fail the run if `dates` is not empty. Call this after their coverage is published."""
    if dates:
        raise PenwatchError(
            f"There is no readable footage for {', '.join(dates)}. "
            "Check the date, `archive` and each camera's `files`."
        )


def _list_previous_heat_ids(snapshots: list[DaySnapshot]) -> set[str]:
    """Return the ids of the heats that each day had before the first of its `snapshots`."""
    manifests = {item.manifest.plan.date: item.previous_manifest for item in reversed(snapshots)}
    published = [manifest for manifest in manifests.values() if manifest and manifest.is_published]
    return {row["heat_id"] for manifest in published for row in build_heat_rows(manifest)}


def _format_list(title: str, items: list[str], total_count: int, table: str) -> list[str]:
    if omitted_count := total_count - len(items):
        items = [*items, f"and {omitted_count} more, in the {table} table"]
    return [title, *(f"  {item}" for item in items)] if items else []
