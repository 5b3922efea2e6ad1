"""Intraday runs, and changes to `day_starts_at`."""

from datetime import timedelta

from penwatch.storage.plans import find_plan, get_output, load_stage_results
from tests.support.color_detector import Mount
from tests.support.farm import DAY, make_local_time

PREVIOUS_DAY, NEXT_DAY = DAY - timedelta(1), DAY + timedelta(1)


def count_completed_jobs(farm, date):
    """Return the decode, scan and confirmation counts of the latest plan for `date`."""
    results = load_stage_results(find_plan(get_output(farm.site), date))
    decoded, detected = results["shard"].counts, results["detect"].counts
    scanned = decoded.get("chunks_scanned", 0) + detected["chunks_scanned"]
    return decoded["chunks_decoded"], scanned, detected["stretches_confirmed"]


def get_clip_mtimes(farm):
    return {path: path.stat().st_mtime_ns for path in farm.output.rglob("*.mp4")}


def test_intraday_run_processes_only_new_footage(farm, run_nightly, set_clock):
    set_clock(make_local_time("00:02"))
    assert [(day["date"], day["complete"]) for day in run_nightly("--today")] == [
        (str(PREVIOUS_DAY), True),
        (str(DAY), False),
    ]
    farm.add_recording(make_local_time("05:00"), 8, [Mount(2, 5)])
    set_clock(make_local_time("07:00"))
    assert run_nightly("--today")[-1]["events"] == 1
    first_mtimes = get_clip_mtimes(farm)
    farm.add_recording(make_local_time("08:00"), 8, [Mount(2, 5)])
    set_clock(make_local_time("10:00"))
    assert run_nightly("--today")[-1]["events"] == 2
    assert (count_completed_jobs(farm, PREVIOUS_DAY), count_completed_jobs(farm, DAY)) == (
        (0, 0, 0),
        (1, 1, 1),
    )
    second_mtimes = get_clip_mtimes(farm)
    assert len(second_mtimes) == 2 and first_mtimes.items() < second_mtimes.items()
    set_clock(make_local_time("02:00", day=NEXT_DAY))
    assert [(day["events"], day["complete"]) for day in run_nightly()][-1] == (2, True)
    assert (count_completed_jobs(farm, DAY), get_clip_mtimes(farm)) == ((0, 0, 0), second_mtimes)


def test_intraday_run_fails_after_a_full_day_without_footage(run_nightly, set_clock):
    set_clock(make_local_time("06:01"))
    assert f"no readable footage for {PREVIOUS_DAY}." in run_nightly("--today", exit_code=1)


def test_day_start_change_requires_rerun_of_all_published_days(farm, run_nightly):
    early_recording = farm.add_recording(make_local_time("03:00"), 8, [Mount(2, 5)])
    farm.add_recording(make_local_time("12:00"), 2)
    run_nightly("--date", DAY)
    farm.update_site(day_starts_at="06:00")
    for date in PREVIOUS_DAY, DAY, NEXT_DAY:
        assert f"--date {PREVIOUS_DAY} --to {DAY}" in run_nightly("--date", date, exit_code=2)
    assert "--to" in farm.run_cli("discover", "--date", DAY).stderr
    assert [row["date"] for row in farm.read_rows("events")] == [DAY]
    run_nightly("--date", PREVIOUS_DAY, "--to", DAY)
    assert [row["date"] for row in farm.read_rows("events")] == [PREVIOUS_DAY]

    farm.update_site(day_starts_at="00:00")
    assert f"--date {PREVIOUS_DAY} --to {DAY}" in run_nightly("--date", DAY, exit_code=2)
    early_recording.unlink()
    assert "have left the archive" in run_nightly("--date", PREVIOUS_DAY, "--to", DAY, exit_code=2)
    farm.update_site(day_starts_at="06:00")
    run_nightly("--date", DAY)
    assert [row["date"] for row in farm.read_rows("events")] == [PREVIOUS_DAY]
