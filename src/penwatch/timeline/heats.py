"""Group a pen's mounts into heats, and compute insemination windows.

A heat uses the rules of the day of its onset. All durations are elapsed time.
"""

import datetime as dt
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from penwatch.clock import MINUTE, SECOND
from penwatch.intervals import Interval, compute_overlap_us
from penwatch.schemas.heats import DayActivity, DayHeats, Heat, HeatRules, PenHeats
from penwatch.site.settings import MAX_HEAT_H, MAX_PAUSE_H

MAX_UNOBSERVED_BEFORE_ONSET_US = 5 * MINUTE
MAX_FILE_GAP_US = 10 * SECOND
HEAT_RADIUS_DAYS = -(-(MAX_HEAT_H + MAX_PAUSE_H) // 23)
"""The maximum distance at which a mount affects a heat directly."""
ONE_DAY = dt.timedelta(days=1)

ActivityLookup = Callable[[dt.date], DayActivity | None]
HeatsLookup = Callable[[dt.date], DayHeats]


class InseminationWindow(NamedTuple):
    """When to inseminate an animal whose heat started with the pen's recent mounts."""

    from_us: int
    until_us: int
    first_mount_us: int
    last_mount_us: int
    mount_count: int
    applies_from_us: int
    """Before this time, the window of the heat that contains the last mount is still current."""


def compute_latest_window(
    mounts_us: Iterable[int], rules: HeatRules, heat_until_us: int | None = None
) -> InseminationWindow | None:
    """Return the window for a pen's latest `mounts_us`, whichever animals they belong to.

    Any mount may be another animal's first. The window therefore opens for the earliest mount
    within `heat_within_h` of the last, and closes for the last: mounts at 20:00 and 21:00 give
    cattle 00:00 to 09:00. `heat_until_us` ends the window of the last mount's heat, if it has one.
    """
    if not (sorted_us := sorted(mounts_us)):
        return None
    last_us = sorted_us[-1]
    recent_us = [at_us for at_us in sorted_us if last_us - at_us <= rules.within_us]
    first_us, until_us = recent_us[0], last_us + rules.inseminate_until_us
    if heat_until_us is not None and until_us <= heat_until_us:
        return None
    from_us = first_us + rules.inseminate_from_us
    applies_from_us = max(last_us, heat_until_us or last_us)
    return InseminationWindow(from_us, until_us, first_us, last_us, len(recent_us), applies_from_us)


def bridge_file_gaps(intervals: list[Interval]) -> list[Interval]:
    """Close each gap of up to `MAX_FILE_GAP_US` and a fifth of the preceding interval."""
    bridged = intervals[:1]
    for (previous_start_us, previous_end_us), (start_us, end_us) in pairwise(intervals):
        max_gap_us = min(MAX_FILE_GAP_US, (previous_end_us - previous_start_us) / 5)
        if start_us - previous_end_us <= max_gap_us:
            start_us, _ = bridged.pop()
        bridged.append((start_us, end_us))
    return bridged


def compute_heats(date: dt.date, get_activity: ActivityLookup, get_heats: HeatsLookup) -> DayHeats:
    """Return the heats of `date` for each pen that has mounts.

    `get_activity` returns None for an unpublished day. `get_heats` is called for earlier days only.
    """
    if (day := get_activity(date)) is None:
        return {}
    return {
        pen: _compute_pen_heats(
            activity.mounts_us,
            _iter_later_mounts(pen, date, day, get_activity),
            _list_observed_intervals(pen, day, get_activity(date - ONE_DAY)),
            _find_previous_heat(pen, date, get_heats),
            day.rules,
        )
        for pen, activity in day.pens.items()
        if activity.mounts_us
    }


def _find_previous_heat(pen: str, date: dt.date, get_heats: HeatsLookup) -> Heat | None:
    for offset in range(1, HEAT_RADIUS_DAYS + 1):
        if (heats := get_heats(date - offset * ONE_DAY).get(pen)) is None:
            break  # No heat continues through a day without a mount.
        if heats.started:
            return heats.started[-1]
    return None


def _iter_later_mounts(
    pen: str, date: dt.date, day: DayActivity, get_activity: ActivityLookup
) -> Iterator[int]:
    """Yield each mount after `day` once. Days overlap if `day_starts_at` changed between them."""
    horizon_us = day.end_us + day.rules.max_duration_us + day.rules.ends_after_us
    end_us = day.end_us
    for offset in range(1, HEAT_RADIUS_DAYS + 1):
        later_day = get_activity(date + offset * ONE_DAY) if end_us <= horizon_us else None
        if later_day is None or pen not in later_day.pens:
            return
        yield from (at_us for at_us in later_day.pens[pen].mounts_us if at_us >= end_us)
        end_us = later_day.end_us


def _list_observed_intervals(
    pen: str, day: DayActivity, previous: DayActivity | None
) -> list[Interval]:
    earlier = previous.pens[pen].observed_intervals if previous and pen in previous.pens else []
    clipped = [(start_us, min(end_us, day.start_us)) for start_us, end_us in earlier]
    return clipped + day.pens[pen].observed_intervals


def _compute_pen_heats(
    day_mounts_us: list[int],
    later_mounts_us: Iterable[int],
    observed: list[Interval],
    previous_heat: Heat | None,
    rules: HeatRules,
) -> PenHeats:
    mounts_us, heat = [*day_mounts_us, *later_mounts_us], previous_heat
    result = PenHeats(started=[], onsets_us=[])
    for index, at_us in enumerate(day_mounts_us):
        if heat is None or at_us > heat.last_mount_us:
            is_continuation = _is_continuation(heat, at_us, rules)
            if not is_continuation and not _is_onset(mounts_us, index, rules):
                result.onsets_us.append(None)
                continue
            heat = _build_heat(mounts_us[index:], is_continuation, observed, rules)
            result.started.append(heat)
        result.onsets_us.append(heat.onset_us)
    return result


def _is_continuation(heat: Heat | None, at_us: int, rules: HeatRules) -> bool:
    """Return whether the mount at `at_us` continues a sequence that was split after `heat`."""
    return bool(heat and heat.several_animals and at_us - heat.last_mount_us <= rules.ends_after_us)


def _is_onset(mounts_us: list[int], index: int, rules: HeatRules) -> bool:
    last = index + rules.min_mounts - 1
    return last < len(mounts_us) and mounts_us[last] - mounts_us[index] <= rules.within_us


def _build_heat(
    mounts_us: list[int], is_continuation: bool, observed: list[Interval], rules: HeatRules
) -> Heat:
    """Build the heat that starts at the first of the sorted `mounts_us`."""
    onset_us = mounts_us[0]
    count = 1 if is_continuation else rules.min_mounts
    while count < len(mounts_us) and mounts_us[count] - mounts_us[count - 1] <= rules.ends_after_us:
        count += 1
    mount_count = bisect_right(mounts_us, onset_us + rules.max_duration_us, hi=count)
    # Unobserved mounts in this period would have started this heat or extended an earlier one.
    lookback_us = max(rules.within_us, rules.ends_after_us)
    unobserved_us = lookback_us - compute_overlap_us(observed, onset_us - lookback_us, onset_us)
    return Heat(
        onset_us=onset_us,
        last_mount_us=mounts_us[mount_count - 1],
        mounts=mount_count,
        onset_uncertain=unobserved_us > MAX_UNOBSERVED_BEFORE_ONSET_US,
        several_animals=is_continuation or mount_count < count,
    )
