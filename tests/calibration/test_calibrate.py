"""Threshold selection from stored tracks. The model's threshold is 0.5, and its trigger's 0.25."""

import subprocess
import sys
from datetime import date
from xml.etree import ElementTree

import pytest
from ruamel.yaml import YAML

from penwatch.calibration.selection import calibrate_site
from penwatch.clock import MINUTE, SECOND, to_datetime
from penwatch.errors import SettingsError
from penwatch.evaluation.events import score_published_events
from penwatch.evaluation.matching import Span
from tests.release.snapshot import run_cli
from tests.support import synthetic_site
from tests.support.scored_site import ScoredSite

DAY, NEXT_DAY = date(2025, 3, 1), date(2025, 3, 2)


def add_tracks(farm, camera, time, count, score, answer=None):
    """Add `count` tracks a minute apart from `time`, and return their spans."""
    [pen] = farm.settings["cameras"][camera]["pens"]
    first_us = farm.to_timestamp_us(f"{DAY} {time}")
    starts_us = range(first_us, first_us + count * MINUTE, MINUTE)
    for start_us in starts_us:
        farm.add_track(camera, start_us, score)
        if answer:
            farm.add_verdict(camera, start_us, answer)
    return [Span(start_us, start_us + 3 * SECOND, pen) for start_us in starts_us]


def get_counts(camera, threshold):
    [point] = [point for point in camera.curve if point.threshold == threshold]
    return point.true_count, point.missed_count, point.false_alarm_count, point.unreviewed_count


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_calibrate_recommends_threshold_per_camera_that_run_reproduces(tmp_path):
    farm = ScoredSite(tmp_path, {"01": "cows", "dim <&>": "heifers"})
    truth = add_tracks(farm, "01", "08:00", 20, 0.82) + add_tracks(
        farm, "dim <&>", "08:00", 20, 0.42
    )
    add_tracks(farm, "01", "12:00", 9, 0.57)
    add_tracks(farm, "dim <&>", "12:00", 9, 0.27)
    farm.run(DAY)
    rows = [f"{pen},{to_datetime(start_us)},3" for start_us, _, pen in truth]
    truth_path, plot_path = tmp_path / "truth.csv", tmp_path / "plots/curve.svg"
    truth_path.write_text("\n".join(["pen,start,duration_s", *rows]))
    files = read_files(tmp_path / "output")
    arguments = "--max-false-alarms", 4, "--truth", truth_path, "--plot", plot_path
    result = run_cli("calibrate", farm.site_file, *arguments)
    assert read_files(tmp_path / "output") == files
    entries = YAML(typ="safe").load("\n".join(result["site_file_lines"]))["cameras"]
    assert entries == {"01": {"threshold": 0.7}, "dim <&>": {"threshold": 0.35}}
    plot = ElementTree.parse(plot_path)
    assert len(plot.findall(".//{*}circle[@class='recommended']")) == 2
    assert "dim <&>: threshold 0.35" in plot.getroot().itertext()

    before = score_published_events(farm.site, truth)
    assert (before.recall, len(before.false_alarms)) == (0.5, 9)
    for name, entry in entries.items():
        farm.settings["cameras"][name] |= entry
    farm.run(DAY)
    after = score_published_events(farm.site, truth)
    assert (after.recall, after.false_alarms) == (1, [])


@pytest.mark.parametrize(
    ("mount_count", "false_count", "limit", "status"),
    [
        (20, 0, 3.7, "recommended"),
        (20, 0, 3.6, "too_little_footage"),
        (20, 1, 4, "too_little_footage"),
        (19, 0, 4, "too_few_mounts"),
        (20, 5, 4, "limit_not_met"),
    ],
)
def test_calibrate_requires_sufficient_data(tmp_path, mount_count, false_count, limit, status):
    farm = ScoredSite(tmp_path, {"a": "cows"})
    truth = add_tracks(farm, "a", "08:00", mount_count, 0.8)
    add_tracks(farm, "a", "12:00", false_count, 0.9)
    farm.run(DAY)
    result = calibrate_site(farm.site, limit, truth)
    assert result.cameras["a"].status == status
    assert bool(result.site_file_lines) == (status == "recommended")


@pytest.mark.parametrize(("low_score_count", "expected"), [(1, 0.7), (2, None)])
def test_calibrate_does_not_trade_recall_for_narrower_interval(tmp_path, low_score_count, expected):
    farm = ScoredSite(tmp_path, {"a": "cows"})
    truth = add_tracks(farm, "a", "08:00", 20 - low_score_count, 0.82)
    truth += add_tracks(farm, "a", "09:00", low_score_count, 0.52)
    add_tracks(farm, "a", "12:00", 1, 0.57)
    farm.run(DAY)
    assert calibrate_site(farm.site, 4, truth).cameras["a"].threshold == expected


def test_calibrate_counts_only_confirmed_events_as_correct(tmp_path):
    farm = ScoredSite(tmp_path, {"a": "cows"})
    add_tracks(farm, "a", "08:00", 20, 0.82, "confirmed")
    add_tracks(farm, "a", "09:00", 1, 0.42, "confirmed")
    add_tracks(farm, "a", "10:00", 2, 0.57, "rejected")
    add_tracks(farm, "a", "11:00", 1, 0.57, "unsure")
    add_tracks(farm, "a", "12:00", 6, 0.32)
    farm.run(DAY)
    camera = calibrate_site(farm.site, 4).cameras["a"]
    counts = [get_counts(camera, threshold) for threshold in (0.3, 0.4, 0.5, 0.7, 0.9)]
    assert counts == [(21, 0, 9, 7), (21, 0, 3, 1), (21, 1, 3, 1), (21, 1, 0, 0), (21, 21, 0, 0)]
    assert camera.threshold == 0.7
    add_tracks(farm, "a", "13:00", 2, 0.52)
    farm.run(DAY)
    assert calibrate_site(farm.site, 4).cameras["a"].status == "too_many_unreviewed"


def test_calibrate_counts_extra_fragment_of_confirmed_mount_as_false(tmp_path):
    farm = ScoredSite(tmp_path, {"a": "cows"})
    [mount] = add_tracks(farm, "a", "08:00:00", 1, 0.8)
    add_tracks(farm, "a", "08:00:10", 1, 0.8)
    farm.add_verdict("a", mount.start_us, "confirmed", 13 * SECOND)
    farm.run(DAY)
    assert get_counts(calibrate_site(farm.site, 4).cameras["a"], 0.5) == (1, 0, 1, 0)


def test_calibrate_applies_verdict_to_every_camera_of_event(tmp_path):
    farm = ScoredSite(tmp_path, {"a": "cows", "b": "cows"})
    for time, answer in ("08:00", "confirmed"), ("09:00", "rejected"), ("10:00", None):
        add_tracks(farm, "a", time, 1, 0.8, answer)
        add_tracks(farm, "b", f"{time}:01", 1, 0.6)
    farm.run(DAY)
    camera = calibrate_site(farm.site, 4).cameras["b"]
    assert [get_counts(camera, value) for value in (0.5, 0.7)] == [(1, 0, 2, 1), (1, 1, 0, 0)]


def test_calibrate_uses_only_supported_thresholds_and_one_model(tmp_path, monkeypatch):
    farm = ScoredSite(tmp_path, {"a": "cows"}, trigger_threshold=0.38)
    farm.run(DAY)
    del farm.settings["trigger_threshold"]
    farm.run(NEXT_DAY)
    assert calibrate_site(farm.site, 1, [], [DAY, NEXT_DAY]).cameras["a"].curve[0].threshold == 0.4
    model = synthetic_site.MODEL.model_copy(update={"content_digest": "other"})
    monkeypatch.setattr(synthetic_site, "MODEL", model)
    farm.run(NEXT_DAY)
    result = calibrate_site(farm.site, 1, [], [DAY, NEXT_DAY])
    assert (result.dates, result.cameras["a"].curve[0].threshold) == ([NEXT_DAY], 0.25)
    assert "Skipped 1 day: run with another model" in str(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no verdicts"),
        (["--date", DAY], "No day from 2025-03-01 to 2025-03-01 is published"),
        (["--max-false-alarms", 0], "--max-false-alarms > 0"),
        (["--max-false-alarms", "nan"], "--max-false-alarms > 0"),
        (["--plot", "site.yaml"], "must name a .svg file"),
    ],
)
def test_calibrate_rejects_invalid_input(tmp_path, arguments, message):
    with pytest.raises(SettingsError, match=message):
        run_cli("calibrate", ScoredSite(tmp_path, {"a": "cows"}).site_file, *arguments)


def test_calibration_imports_no_decoder_or_optional_dependency():
    script = "import sys, penwatch.calibration.plot; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"av", "torch", "matplotlib", "ray"}.isdisjoint(modules)
