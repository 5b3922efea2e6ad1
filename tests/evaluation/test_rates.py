"""Confidence intervals, matching, and scores by camera, by lighting and for heats."""

from datetime import date

import pytest
from scipy.stats import binomtest, poisson

from penwatch.clock import MINUTE, SECOND, from_seconds
from penwatch.errors import SettingsError
from penwatch.evaluation.events import score_published_events
from penwatch.evaluation.heats import score_published_heats
from penwatch.evaluation.matching import Span, match_truth
from penwatch.evaluation.rates import estimate_proportion, estimate_rate
from penwatch.evaluation.truth import read_heat_times
from tests.release.snapshot import run_cli
from tests.support.scored_site import ScoredSite
from tests.support.synthetic_site import make_time_series


def make_span(start_s, end_s):
    return Span(from_seconds(start_s), from_seconds(end_s), "cows")


def test_estimate_rate_is_exact_poisson():
    estimate = estimate_rate(3, 30 / (24 * 60))
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx(
        (144, 29.70, 420.83), abs=0.01
    )
    assert str(estimate) == "144 (30 to 420)"
    assert poisson.cdf(0, estimate_rate(0, 1).high) == pytest.approx(0.025)
    assert (estimate_rate(0, 1).low, estimate_rate(0, 0)) == (0, None)


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 5), (3, 5), (5, 5), (190, 200)])
def test_estimate_proportion_is_exact_binomial(success_count, trial_count):
    estimate = estimate_proportion(success_count, trial_count)
    expected = binomtest(success_count, trial_count).proportion_ci()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("mount", "events", "expected"),
    [
        ((10, 14), [(14.5, 17)], []),
        ((10, 14), [(13.8, 17)], []),
        ((10, 14), [(13, 17)], [(13, 17)]),
        ((10, 10), [(10.9, 14)], [(10.9, 14)]),
        ((10, 10), [(11.1, 14)], []),
        ((10, 14), [(8, 12), (10.2, 14), (12, 16)], [(10.2, 14)]),
        ((10, 10), [(6, 9.5), (10.2, 14)], [(10.2, 14)]),
    ],
)
def test_match_truth_requires_overlap_and_selects_closest(mount, events, expected):
    pairs = match_truth([make_span(*mount)], [make_span(*event) for event in events])
    assert [event for _, event in pairs] == [make_span(*event) for event in expected]


def test_score_groups_by_camera_and_lighting(tmp_path):
    farm = ScoredSite(tmp_path, {"a": "cows", "b": "cows"})
    times_us = [farm.to_timestamp_us(f"2025-03-01 {hour}:00") for hour in ("02", "03", "12", "13")]
    # Camera `b` has no thumbnails, and `a` switches to color at 06:00.
    day_start_us = farm.to_timestamp_us("2025-03-01 00:00")
    for minute in range(5, 24 * 60, 10):
        farm.add_thumbnail("a", day_start_us + minute * MINUTE, has_color=minute > 6 * 60)
    for camera, index in ("a", 1), ("a", 2), ("b", 2), ("b", 3):
        farm.add_track(camera, times_us[index], 0.9)
    farm.run("2025-03-01")
    truth = [Span(times_us[index], times_us[index] + 3 * SECOND, "cows") for index in (0, 2, 3)]
    score = score_published_events(farm.site, truth)
    counts = {
        name: (rates.true_count, rates.missed_count, rates.false_alarm_count, rates.camera_days)
        for name, rates in (score.by_camera | score.by_lighting | {"all": score.overall}).items()
    }
    assert counts == {
        "all": (3, 1, 1, 2),
        "a": (3, 2, 1, 1),
        "b": (3, 1, 0, 1),
        "day": (2, 0, 0, 0.75),
        "night": (1, 1, 1, 0.25),
        "unknown": (0, 0, 0, 1),
    }
    assert "4.00 (0.10 to 22.29)" in str(score)


@pytest.fixture(scope="module")
def heat_farm(tmp_path_factory):
    """A site with heats from 20:00 to 21:00 on 1 and 4 March. It is published until 7 March."""
    farm = ScoredSite(tmp_path_factory.mktemp("heats"), {"a": "cows"}, day_starts_at="05:00")
    for day in 1, 4:
        for time in make_time_series(f"2025-03-0{day} 20:00", 30, 3):
            farm.add_track("a", farm.to_timestamp_us(time), 0.9)
    farm.run(*(date(2025, 3, day) for day in range(1, 8)))
    return farm


@pytest.mark.parametrize(
    ("flag", "rows", "expected"),
    [
        ("--heats", ["2025-03-01,18:00", "2025-03-06,18:00", "2025-03-20,"], (2, 1, 1, 1)),
        ("--heats", ["2025-03-01,", "2025-03-02,06:00", "2025-03-04,"], (3, 0, 0, 0)),
        ("--inseminations", ["2025-03-01,18:00", "2025-03-05,18:00"], (2, 1, 1, 0)),
        ("--inseminations", ["02.03.2025,", "05.03.2025 00:00,"], (2, 0, 0, 0)),
    ],
)
def test_score_matches_heats_to_farm_records(heat_farm, tmp_path, flag, rows, expected):
    records = tmp_path / "records.csv"
    records.write_text("\n".join(["cow,pen,date,time", *(f"17,cows,{row}" for row in rows)]))
    score = run_cli("score", heat_farm.site_file, records, flag)
    lengths = [len(score[name]) for name in ("missed", "false_alarms", "unwatched")]
    assert (score["overall"]["true_count"], *lengths) == expected
    assert score["by_pen"] == {"cows": score["overall"]}


def test_score_heats_rejects_ambiguous_date_and_unpublished_days(heat_farm, tmp_path):
    records, site = tmp_path / "records.csv", heat_farm.site
    records.write_text("pen,Insemination date\ncows,01/03/2025")
    with pytest.raises(SettingsError, match=r"line 2.*day-first or month-first"):
        read_heat_times(records, site)
    records.write_text("pen,heat\ncows,2024-03-01 08:00")
    with pytest.raises(SettingsError, match="Nothing was watched"):
        score_published_heats(site, read_heat_times(records, site), "heats")
