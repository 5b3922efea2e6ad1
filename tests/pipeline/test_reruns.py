"""Reruns: incremental work, scheduling, recovery and garbage collection."""

import os
import shutil
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from penwatch.clock import to_us
from penwatch.errors import SettingsError, StorageError
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.pipeline.discover import Planner
from penwatch.pipeline.run import DaysFailedError, list_due_dates
from penwatch.storage.plans import get_output, save_plan
from penwatch.tables.reading import MixedTablesError, read_day
from tests.support import color_detector
from tests.support.color_detector import RIGHT_BOX, Mount
from tests.support.farm import DAY, FULL_FRAME, Farm, assert_times, make_camera, make_local_time

ZONE = ZoneInfo("Europe/Amsterdam")


@pytest.fixture(scope="module")
def published_farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("published") / "farm")
    farm.add_recording(make_local_time("08:00"), 10, [Mount(3, 6), Mount(8.5, 10, RIGHT_BOX)])
    farm.add_recording(make_local_time("08:00:10"), 10, [Mount(0, 2, RIGHT_BOX)])
    farm.add_recording(make_local_time("12:00"), 10, [Mount(3, 6, score=0.6)])
    farm.run()
    return farm


@pytest.fixture
def farm(farm, published_farm):
    shutil.copytree(published_farm.directory, farm.directory, dirs_exist_ok=True)
    return farm


def get_work_file_mtimes(farm):
    kinds = "shards", "indexes", "scans", "confirms"
    files = (path for kind in kinds for path in farm.output.rglob(f"{kind}/*/*/*"))
    return {path: path.stat().st_mtime_ns for path in files}


def switch_model(farm):
    color_detector.write_detector(farm.directory / "other.onnx", names="{0: 'riding'}")
    farm.update_site(model="other.onnx")


def test_unchanged_rerun_gives_same_rows_without_work(farm):
    rows, mtimes = farm.read_results(), get_work_file_mtimes(farm)
    farm.run()
    assert (farm.read_results(), get_work_file_mtimes(farm)) == (rows, mtimes)
    assert len(rows["events"]) == 3


def test_rerun_decodes_only_late_recording(farm):
    before = get_work_file_mtimes(farm)
    farm.add_recording(make_local_time("15:00"), 10, [Mount(2, 5)])
    assert farm.run().events == 4
    new_files = get_work_file_mtimes(farm).items() - before.items()
    assert sorted(path.parts[-4] for path, _ in new_files) == [
        "confirms",
        "indexes",
        "scans",
        "shards",
    ]


def test_replaced_recording_replaces_results(farm):
    farm.add_recording(make_local_time("12:00"), 10)
    assert farm.run().events == 2


def test_pen_threshold_and_offset_changes_need_only_aggregate(farm):
    mtimes = get_work_file_mtimes(farm)
    farm.update_site(
        threshold=0.7, cameras={"barn": make_camera(1, {"all": FULL_FRAME}, clock_offset_s=60)}
    )
    process = farm.run_cli("aggregate", "--date", DAY)
    assert process.returncode == 0, process.stderr
    expected = [
        (make_local_time("08:01:03"), make_local_time("08:01:06")),
        (make_local_time("08:01:08.5"), make_local_time("08:01:12")),
    ]
    assert_times(farm.read_rows("events", "pen = 'all'"), expected)
    assert get_work_file_mtimes(farm) == mtimes


def test_published_day_keeps_model_unless_reprocessed(farm):
    switch_model(farm)
    shards = {
        path: mtime for path, mtime in get_work_file_mtimes(farm).items() if "shards" in path.parts
    }
    assert farm.run().model_version.startswith("colours/")
    assert farm.run(reprocess=True).model_version.startswith("other/")
    assert shards.items() <= get_work_file_mtimes(farm).items()
    assert len(list(farm.output.rglob("shards/*/*/*"))) == len(shards)


@pytest.mark.parametrize("expired_glob", ["*080000*", "*080010*", "*"])
def test_expired_recordings_and_shards_keep_results(farm, expired_glob):
    rows = farm.read_results()
    for path in farm.archive.glob(expired_glob):
        path.unlink()
    shutil.rmtree(farm.output / "work")
    assert not Planner(farm.site).has_changed(DAY)
    for _ in range(2):
        farm.run()
        assert farm.read_results() | {"recordings": None} == rows | {"recordings": None}
    assert any(row["expired"] for row in farm.read_rows("recordings"))
    switch_model(farm)
    with pytest.raises(SettingsError, match="have left the archive"):
        farm.run(reprocess=True)


def test_corrected_file_pattern_drops_previous_results(farm):
    farm.update_site(cameras={"barn": make_camera(2)})
    assert farm.run().events == 0


def test_due_dates_are_yesterday_and_changed_days(farm):
    now_us = to_us(datetime(2025, 3, 6, 2, tzinfo=ZONE))
    yesterday, unpublished_date = DAY + timedelta(4), DAY + timedelta(2)
    assert list_due_dates(Planner(farm.site), now_us) == [yesterday]
    farm.add_recording(make_local_time("15:00"), 2)
    farm.add_recording(make_local_time("15:00", day=unpublished_date), 2)
    assert list_due_dates(Planner(farm.site), now_us) == [DAY, unpublished_date, yesterday]


def test_later_plan_wins_publication(farm):
    earlier, later = (Planner(farm.site).discover_day(DAY) for _ in range(2))
    assert aggregate_day(later).published
    assert not aggregate_day(earlier).published
    rows = farm.read_rows("coverage") + farm.read_rows("runs")
    assert {row["run_id"] for row in rows} == {later.run_id}


def test_current_day_is_incomplete_and_coverage_ends_now(farm):
    now = datetime.now(ZONE)
    assert not farm.run(now.date()).complete
    [row] = farm.read_rows("coverage", f"date = '{now.date()}'")
    assert abs(row["ended_at"] - now) < timedelta(minutes=1)


def run_due_dates(farm, days_later):
    """Run the dates due at 02:00, `days_later` after `DAY`. Return their offsets from `DAY`."""
    run_time = make_local_time("02:00", day=DAY + timedelta(days_later)).replace(tzinfo=ZONE)
    dates = list_due_dates(Planner(farm.site), to_us(run_time))
    farm.run(*dates)
    return [(date - DAY).days for date in dates]


@pytest.mark.parametrize("days_later", [3, 9])
def test_late_recording_completes_previous_days_mount(farm, days_later):
    next_day = DAY + timedelta(1)
    farm.add_recording(make_local_time("23:59:50"), 10, [Mount(7.5, 10)])
    farm.run(DAY, next_day)
    farm.add_recording(
        make_local_time("00:00", day=next_day), 10, [Mount(0, 2), Mount(6, 9, RIGHT_BOX)]
    )
    assert run_due_dates(farm, days_later) == [0, 1, days_later - 1]
    midnight_events = farm.read_rows("events", f"date = '{DAY}' and hour(started_local) = 23")
    assert_times(
        midnight_events,
        [(make_local_time("23:59:57.5"), make_local_time("00:00:02", day=next_day))],
    )
    assert len(farm.read_rows("events", f"date = '{next_day}'")) == 1
    assert run_due_dates(farm, days_later) == [days_later - 1]


def test_scheduled_run_detects_replaced_recording(farm):
    farm.add_recording(make_local_time("12:00"), 10)
    assert run_due_dates(farm, 4) == [0, 3]
    assert len(farm.read_rows("events")) == 2


def test_scheduled_run_completes_interrupted_publication_of_any_age(farm):
    rows, output = farm.read_results(), get_output(farm.site)
    (table_path := farm.output / output.get_table_key("coverage", DAY)).unlink()
    table_path.mkdir()
    with pytest.raises(StorageError, match=r"Cannot write .*: Is a directory"):
        farm.run()
    table_path.rmdir()
    with pytest.raises(MixedTablesError, match=r"events, .* from 20.*; coverage from no run"):
        read_day(output, DAY, wait_s=0)
    assert run_due_dates(farm, 100) == [0, 99]
    assert read_day(output, DAY, wait_s=0).rows("events")
    assert farm.read_results()["events"] == rows["events"]
    assert run_due_dates(farm, 100) == [99]


def test_failed_day_does_not_block_other_days(farm):
    dates = [DAY - timedelta(1), DAY, DAY + timedelta(1)]
    (farm.output / f"state/farm/days/{DAY}.json").write_text("{")
    now_us = to_us(make_local_time("12:00", 3 * 86_400).astimezone(ZONE))
    assert DAY in list_due_dates(Planner(farm.site), now_us)
    with pytest.raises(DaysFailedError, match=f"2 of 3 days are done(.|\\n)*{DAY}: .* is damaged"):
        farm.run(*dates)
    assert {row["date"] for row in farm.read_rows("runs")} == set(dates)


def test_repeated_failure_aborts_backfill(farm):
    farm.update_site(model="absent.onnx")
    with pytest.raises(DaysFailedError, match="The last 7 were not tried") as error_info:
        farm.run(*(DAY + timedelta(offset) for offset in range(1, 11)))
    assert error_info.value.exit_code == 2


def expire_output_files(farm):
    for path in farm.output.rglob("*"):
        os.utime(path, (0, 0))


def list_result_files(farm):
    kinds = "findings", "indexes", "scans", "confirms"
    return {path for kind in kinds for path in farm.output.glob(f"state/farm/{kind}/*/*/*")}


def test_cleanup_deletes_expired_work_files_and_keeps_results(farm):
    (farm.output / "work/staging/half-written").touch()
    (unrelated_file := farm.output / "state/farm/cache").touch()
    results = list_result_files(farm)
    expire_output_files(farm)
    run_id = farm.run().run_id
    assert list_result_files(farm) == results
    assert unrelated_file.exists()
    assert not list(farm.output.glob("work/staging/*"))
    assert [path.name for path in farm.output.glob("work/farm/*/*/*")] == [run_id]


def test_cleanup_deletes_superseded_results_once_unreferenced(farm):
    original_results = list_result_files(farm)
    concurrent_plan = Planner(farm.site).discover_day(DAY)
    farm.add_recording(make_local_time("12:00"), 10, [Mount(5, 8)])
    farm.run()
    all_results, rows = list_result_files(farm), farm.read_results()
    expire_output_files(farm)
    save_plan(concurrent_plan)
    farm.run()
    assert list_result_files(farm) == all_results
    expire_output_files(farm)
    farm.run()
    deleted = all_results - list_result_files(farm)
    assert deleted <= original_results
    kinds = sorted(path.parts[-4] for path in deleted)
    assert kinds == ["confirms", "findings", "indexes", "scans"]
    assert farm.read_results() == rows


def test_cleanup_keeps_results_of_expired_recordings(farm):
    farm.run()
    results = list_result_files(farm)
    next(farm.archive.glob("*120000*")).unlink()
    for _ in range(3):
        expire_output_files(farm)
        assert farm.run().events == 3
    assert {path for path in results if "findings" not in path.parts} <= list_result_files(farm)
