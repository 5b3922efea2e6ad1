"""Inputs and results of the heat rules. Manifests store these, so a change needs a migration."""

from typing import NamedTuple, Self

from penwatch.clock import HOUR
from penwatch.site import Site


class HeatRules(NamedTuple):
    min_mounts: int
    within_us: int
    ends_after_us: int
    max_duration_us: int
    inseminate_from_us: int
    inseminate_until_us: int

    @classmethod
    def from_site(cls, site: Site) -> Self:
        durations_h = [site.heat_within_h, site.heat_ends_after_h, site.longest_heat_h]
        durations_h += site.inseminate_after_h
        return cls(site.heat_mounts, *(round(hours * HOUR) for hours in durations_h))


class PenActivity(NamedTuple):
    mounts_us: list[int]
    """Start times, sorted."""
    observed_intervals: list[tuple[int, int]]
    """Observed by all of the pen's cameras, ignoring short gaps between files."""


class DayActivity(NamedTuple):
    """Everything that a day contributes to its heats and to those of adjacent days."""

    start_us: int
    end_us: int
    rules: HeatRules
    pens: dict[str, PenActivity]


class Heat(NamedTuple):
    onset_us: int
    last_mount_us: int
    mounts: int
    onset_uncertain: bool
    several_animals: bool


class PenHeats(NamedTuple):
    started: list[Heat]
    """The heats whose onset is in the day."""
    onsets_us: list[int | None]
    """For each of the day's mounts, the onset of its heat."""


DayHeats = dict[str, PenHeats]
