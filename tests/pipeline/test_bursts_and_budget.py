"""Bursts and budgets, from detections or video to the tables, report, queue and alerts."""

from datetime import date, timedelta

import pytest

from penwatch.alerts.outbox import Outbox
from penwatch.alerts.rules import find_alerts
from penwatch.pipeline.report import update_review_queue
from penwatch.report.page import render_day
from penwatch.storage.plans import get_output
from penwatch.timeline.bursts import BURST_COVERAGE_REASON
from penwatch.timeline.day import OVER_BUDGET_REASON
from tests.support.color_detector import RIGHT_BOX, Mount
from tests.support.farm import DAY, assert_times, make_local_time
from tests.support.review_client import ReviewClient, run_nightly_stages
from tests.support.synthetic_site import SyntheticSite, make_time_series

FIRST, SECOND = date(2025, 3, 1), date(2025, 3, 2)


def test_burst_is_uncounted_but_other_and_confirmed_mounts_count(farm):
    mounts = [Mount(3.5 + 4 * index, 5 + 4 * index) for index in range(30)]
    other_mount = Mount(50, 54, RIGHT_BOX, channel=1)
    farm.add_recording(make_local_time("08:00"), 126, [*mounts, other_mount], fps=5)
    run_nightly_stages(farm)
    assert [row["pen"] for row in farm.read_rows("events")] == ["east"]
    assert [row["reason"] for row in farm.read_rows("uncounted")] == ["burst"] * 30
    assert farm.read_rows("heats") == []
    assert len(list(farm.output.glob("reports/**/*.mp4"))) == 1
    interval = make_local_time("08:00", 3.5), make_local_time("08:00", 121)
    assert_times(farm.read_rows("coverage", "status = 'unreadable'"), [interval])

    reviewer = ReviewClient(farm)
    entries = reviewer.list_entries("burst")
    assert len(entries) == 4
    for entry, answer in zip(entries, ("rejected", "unsure", "confirmed"), strict=False):
        reviewer.submit_verdict(entry, answer)
    [event] = farm.read_rows("events", "pen = 'west'")
    assert (event["verdict"], event["confidence"] > 0) == ("confirmed", True)
    assert len(farm.read_rows("uncounted")) == 29


def test_burst_is_not_quiet_and_is_reported_and_alerted_once(tmp_path):
    site = SyntheticSite(tmp_path)
    site.add_mounts(*make_time_series("2025-03-01 08:00", 0.25, 180))
    site.run(FIRST, at="2025-03-01 08:20")
    outbox, at_us = Outbox(site.output, "recipient"), site.to_timestamp_us("2025-03-01 13:00")
    [alert] = outbox.claim_alerts(find_alerts(site.site, at_us), "first", at_us, None)
    outbox.release_claim("first", True)
    assert alert.text.startswith("cows: check this camera, from Sat 1 Mar 08:00. One spot")

    summary = site.run(FIRST, at="2025-03-01 13:00")
    assert outbox.claim_alerts(find_alerts(site.site, at_us), "second", at_us, None) == []
    assert (summary.events, summary.heats, summary.bursts[0].tracks) == (0, 0, 180)
    bins = [row for row in site.read_rows("timeline", FIRST) if row["status"] != "quiet"]
    assert [f"{row['starts_local']:%H:%M}" for row in bins] == ["08:00", "08:15", "08:30"]
    page = render_day(site.output, FIRST)
    for text in str(summary), page:
        assert "check this camera" in text.lower() and text.count("mount 180 times") == 1
        assert BURST_COVERAGE_REASON not in text
    assert "Out for" not in page and "Not counted," not in page


@pytest.mark.parametrize("dates", [(FIRST, SECOND), (SECOND, FIRST)])
@pytest.mark.parametrize(("mount_count", "event_count"), [(29, 29), (30, 0)])
def test_burst_across_midnight_in_either_run_order(tmp_path, dates, mount_count, event_count):
    site = SyntheticSite(tmp_path)
    site.add_mounts(*make_time_series("2025-03-01 23:56", 0.25, mount_count))
    assert site.run(dates[0]).heats == 1
    plan = site.build_plan(dates[0])
    queue_length = update_review_queue(plan)
    site.run(dates[1])
    assert len(site.read_rows("events", *dates)) == event_count
    assert len(site.read_rows("uncounted", *dates)) == mount_count - event_count
    assert update_review_queue(plan) - queue_length == (0 if event_count else 4)
    alerts = find_alerts(site.site, site.to_timestamp_us("2025-03-03 01:00"))
    assert [alert.kind for alert in alerts] == ["heat" if event_count else "burst"]
    assert site.run(dates[1]).revised == []


def test_burst_across_midnight_is_counted_again_if_adjacent_day_loses_it(tmp_path):
    site = SyntheticSite(tmp_path)
    site.add_mounts(*make_time_series("2025-03-01 23:56", 0.25, 30))
    site.run(FIRST, SECOND)
    del site.mounts[16:]
    assert site.run(SECOND).revised == [FIRST]
    assert len(site.read_rows("events", FIRST)) == 16


def test_clip_budget_is_1440_per_camera_day(tmp_path):
    site = SyntheticSite(tmp_path)
    site.add_mounts(*make_time_series("2025-03-01 00:00", 0.5, 1442))
    site.run(FIRST)
    assert [bool(row["clip"]) for row in site.read_rows("events", FIRST)] == [True] * 1440 + [
        False
    ] * 2


def test_confirmation_budget_takes_best_scores_however_work_is_split(farm, monkeypatch):
    monkeypatch.setattr("penwatch.tracking.budget.compute_mount_budget", lambda *_: 1)
    monkeypatch.setattr("penwatch.tables.rows.compute_mount_budget", lambda *_: 1)
    farm.update_site(longest_mount_s=8)  # The budget is 12.4 s, and each mount costs 4.4 s.
    scores = {3: 0.6, 15: 0.8, 27: 0.9}
    mounts = [Mount(at_s, at_s + 2.5, score=score) for at_s, score in scores.items()]
    farm.add_recording(make_local_time("08:00"), 36, mounts)
    run_nightly_stages(farm)
    start = make_local_time("08:00")
    expected = [
        (start + timedelta(seconds=s), start + timedelta(seconds=s + 2.5)) for s in (15, 27)
    ]
    events = farm.read_rows("events")
    assert_times(events, expected)
    assert [bool(row["clip"]) for row in events] == [False, True]
    assert len(list(farm.output.glob("reports/**/*.mp4"))) == 1
    [gap] = farm.read_rows("coverage", "status = 'unreadable'")
    assert_times([gap], [(make_local_time("08:00", 1.8), make_local_time("08:00", 6.2))])
    page = render_day(get_output(farm.site), DAY)
    assert OVER_BUDGET_REASON in page and "No clip" in page

    results = farm.read_results()
    farm.update_site(chunk_mb=0.01)
    plan = run_nightly_stages(farm, reprocess=True)
    assert len(plan.cameras["barn"].chunks) > 1 and farm.read_results() == results


def test_stored_clip_past_budget_is_kept(farm, monkeypatch):
    farm.add_recording(make_local_time("08:00"), 8, [Mount(3, 6)])
    run_nightly_stages(farm)
    monkeypatch.setattr("penwatch.tables.rows.compute_mount_budget", lambda *_: 0)
    run_nightly_stages(farm)
    assert [row["clip"] for row in farm.read_rows("events")] == [None]
    assert len(list(farm.output.glob("reports/**/*.mp4"))) == 1
