"""Compare the day-by-day heat rules with a single-pass reference. Times are in hours."""

from datetime import date, timedelta
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from penwatch.clock import HOUR, SECOND
from penwatch.schemas.heats import DayActivity, HeatRules, PenActivity
from penwatch.timeline.heats import bridge_file_gaps, compute_heats, compute_latest_window

FIRST_DATE = date(2025, 3, 1)


def make_rules(min_mounts=3, within_h=4, ends_after_h=4, max_duration_h=18):
    durations_h = within_h, ends_after_h, max_duration_h, 4, 12
    return HeatRules(min_mounts, *(hours * HOUR for hours in durations_h))


def compute_daily_heats(mounts_h, rules):
    """Return the heats as tuples, and the onset of each mount's heat."""
    activities, heats_by_date = {}, {}
    for offset in range(-1, int(max(mounts_h, default=0)) // 24 + 1):
        day_us = offset * 24 * HOUR, (offset + 1) * 24 * HOUR
        mounts_us = [round(hour * HOUR) for hour in mounts_h if hour // 24 == offset]
        pens = {"pen": PenActivity(mounts_us, [day_us])}
        activities[FIRST_DATE + timedelta(offset)] = DayActivity(*day_us, rules, pens)
    for day in activities:
        heats_by_date[day] = compute_heats(
            day, activities.get, lambda earlier: heats_by_date.get(earlier, {})
        )
    pen_days = [day_heats["pen"] for day_heats in heats_by_date.values() if day_heats]
    heats = [
        (heat.onset_us / HOUR, heat.last_mount_us / HOUR, heat.mounts, heat.several_animals)
        for pen_day in pen_days
        for heat in pen_day.started
    ]
    return heats, [at_us and at_us / HOUR for pen_day in pen_days for at_us in pen_day.onsets_us]


def compute_reference_heats(mounts_h, min_mounts, within_h, ends_after_h, max_duration_h):
    """Find each unbroken sequence of mounts, then split it by `max_duration_h`."""
    remaining, heats = list(mounts_h), []
    while len(remaining) >= min_mounts:
        if remaining[min_mounts - 1] - remaining[0] > within_h:
            del remaining[0]
            continue
        sequence, remaining = remaining[:min_mounts], remaining[min_mounts:]
        while remaining and remaining[0] - sequence[-1] <= ends_after_h:
            sequence.append(remaining.pop(0))
        is_split = sequence[-1] - sequence[0] > max_duration_h
        while sequence:
            heat = [hour for hour in sequence if hour <= sequence[0] + max_duration_h]
            heats.append((heat[0], heat[-1], len(heat), is_split))
            sequence = sequence[len(heat) :]
    return heats


@pytest.mark.parametrize(
    ("mounts_h", "expected"),
    [
        ([1, 2], []),
        ([1, 3, 5], [(1, 5, 3, False)]),
        ([1, 3, 5.25], []),
        ([1, 4.5, 6, 7], [(4.5, 7, 3, False)]),
        ([1, 1, 1], [(1, 1, 3, False)]),
        ([1, 2, 3, 7, 11.25], [(1, 7, 4, False)]),
        ([1, 2, 3, 7.25, 8, 9], [(1, 3, 3, False), (7.25, 9, 3, False)]),
        ([1, 2, 3, 7, 11, 15, 19], [(1, 19, 7, False)]),
        ([1, 2, 3, 7, 11, 15, 19, 20, 24.25], [(1, 19, 7, True), (20, 20, 1, True)]),
    ],
)
def test_compute_heats_starts_ends_and_splits_at_rule_boundaries(mounts_h, expected):
    heats, _ = compute_daily_heats(mounts_h, make_rules())
    assert heats == expected


@given(
    st.lists(st.sampled_from([0, 0.25, 1, 2, 3, 4, 4.25, 9, 20, 30]), max_size=80),
    st.sampled_from([(3, 4, 4, 18), (3, 4, 4, 48), (1, 1, 2, 3), (4, 9, 2, 9), (2, 20, 20, 72)]),
)
def test_compute_heats_matches_single_pass_reference(gaps_h, settings):
    mounts_h = list(accumulate(gaps_h, initial=0.5))
    heats, onsets_h = compute_daily_heats(mounts_h, make_rules(*settings))
    assert heats == compute_reference_heats(mounts_h, *settings)
    for mount_h, onset_h in zip(mounts_h, onsets_h, strict=True):
        containing_onsets_h = [first for first, last, *_ in heats if first <= mount_h <= last]
        assert containing_onsets_h == ([] if onset_h is None else [onset_h])


def test_latest_window_opens_for_first_recent_mount_and_closes_for_last():
    mounts_us, rules = [21 * HOUR, 9 * HOUR, 20 * HOUR], make_rules()
    expected = 24 * HOUR, 33 * HOUR, 20 * HOUR, 21 * HOUR, 2, 21 * HOUR
    assert compute_latest_window(mounts_us, rules) == expected
    assert compute_latest_window(mounts_us, rules, 25 * HOUR).applies_from_us == 25 * HOUR
    assert compute_latest_window(mounts_us, rules, 33 * HOUR) is None
    assert compute_latest_window([], rules) is None


@given(st.lists(st.sampled_from([0.25, 1, 3, 4, 6]), max_size=60), st.integers(0, 12))
def test_latest_window_is_current_after_recent_mounts(gaps_h, elapsed_h):
    mounts_h, rules = list(accumulate(gaps_h, initial=0.5)), make_rules()
    _, onsets_h = compute_daily_heats(mounts_h, rules)
    now_us = (mounts_h[-1] + elapsed_h) * HOUR
    heat_until_us = onsets_h[-1] and (onsets_h[-1] + 12) * HOUR
    if heat_until_us is None or heat_until_us < now_us:
        mounts_us = [round(hour * HOUR) for hour in mounts_h]
        window = compute_latest_window(mounts_us, rules, heat_until_us)
        assert window.applies_from_us <= now_us <= window.until_us


@pytest.mark.parametrize(
    ("observed_s", "expected_s"),
    [
        ([], []),
        ([(0, 57), (60, 117), (120, 177)], [(0, 177)]),
        ([(0, 600), (611, 900)], [(0, 600), (611, 900)]),
        ([(0, 5), (10, 15)], [(0, 5), (10, 15)]),
    ],
)
def test_bridge_file_gaps_closes_only_short_gaps(observed_s, expected_s):
    bridged_us = bridge_file_gaps([(start * SECOND, end * SECOND) for start, end in observed_s])
    assert [(start / SECOND, end / SECOND) for start, end in bridged_us] == expected_s
