"""Published heats: worked examples, revisions, and independence of run order."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import pytest

from penwatch.errors import StorageError
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.storage.local import LocalStore
from penwatch.tables.reading import NotPublishedError
from penwatch.tables.reconcile import republish_day
from tests.support.color_detector import Mount
from tests.support.farm import DAY, make_local_time
from tests.support.synthetic_site import SyntheticSite, make_time_series

PREVIOUS_DAY, NEXT_DAY = DAY - timedelta(1), DAY + timedelta(1)
MOUNTS_ACROSS_MIDNIGHT = "2025-03-01 23:00", "2025-03-01 23:40", "2025-03-02 00:20"
GAPS_BETWEEN_FILES = [
    (f"{hour:02}:{minute:02}:56", f"{hour:02}:{minute:02}:59")
    for hour in range(10)
    for minute in range(60)
]


@pytest.fixture
def site(tmp_path):
    return SyntheticSite(tmp_path)


def list_days(first_date, count):
    return [first_date + timedelta(offset) for offset in range(count)]


def format_columns(heats, *columns):
    return [tuple(str(heat[name]).removesuffix(":00") for name in columns) for heat in heats]


def list_unreconciled_markers(site):
    return list(site.output.store.list_objects("state/farm/unsettled/"))


def test_heat_completed_after_midnight_belongs_to_onset_day(site):
    site.add_mounts("2025-03-01 10:00", *MOUNTS_ACROSS_MIDNIGHT)
    first_summary, previous_run_id = site.run(PREVIOUS_DAY, DAY), site.read_day(PREVIOUS_DAY).run_id
    assert (first_summary.heats, first_summary.revised) == (0, [])
    summary = site.run(NEXT_DAY)
    (heat,) = site.read_rows("heats", DAY)
    assert heat | {"heat_id": None} == {
        "heat_id": None,
        "pen": "cows",
        "onset_at": datetime(2025, 3, 1, 22, tzinfo=UTC),
        "onset_local": datetime(2025, 3, 1, 23),
        "last_mount_at": datetime(2025, 3, 1, 23, 20, tzinfo=UTC),
        "last_mount_local": datetime(2025, 3, 2, 0, 20),
        "mounts": 3,
        "inseminate_from": datetime(2025, 3, 2, 2, tzinfo=UTC),
        "inseminate_from_local": datetime(2025, 3, 2, 3),
        "inseminate_until": datetime(2025, 3, 2, 10, tzinfo=UTC),
        "inseminate_until_local": datetime(2025, 3, 2, 11),
        "return_expected_on": date(2025, 3, 22),
        "return_from": date(2025, 3, 19),
        "return_until": date(2025, 3, 25),
        "onset_uncertain": False,
        "several_animals": False,
        "run_id": None,
    }
    heat_ids = [event["heat_id"] for event in site.read_rows("events", DAY, NEXT_DAY)]
    assert heat_ids == [None, *[heat["heat_id"]] * 3]
    assert (summary.heats, summary.revised, site.read_day(PREVIOUS_DAY).run_id) == (
        0,
        [DAY],
        previous_run_id,
    )
    assert site.read_day(DAY).run_id != first_summary.run_id
    assert (
        "New heat in cows from 2025-03-01 23:00 (3 mounts): "
        "inseminate 2025-03-02 03:00 to 2025-03-02 11:00"
    ) in str(summary)
    rerun_summary = site.run(DAY)
    assert (rerun_summary.revised, [window.is_new for window in rerun_summary.windows]) == (
        [],
        [False],
    )
    assert not list_unreconciled_markers(site)


@pytest.mark.parametrize(
    ("outages", "is_uncertain"),
    [
        ([("08:00", "09:30")], True),
        ([("06:00", "06:06")], True),
        ([("07:00", "07:03"), ("08:00", "08:03")], True),
        ([("09:00", "09:02")], False),
        ([("02:00", "06:00")], False),
        ([("10:01", "10:29")], False),
        (GAPS_BETWEEN_FILES, False),
    ],
)
def test_onset_is_uncertain_after_outage(site, outages, is_uncertain):
    site.add_mounts(*make_time_series("2025-03-01 10:00", 30, 3))
    for start, end in outages:
        site.add_outage(make_local_time(start), make_local_time(end))
    site.run(DAY)
    assert [heat["onset_uncertain"] for heat in site.read_rows("heats", DAY)] == [is_uncertain]


def test_onset_is_uncertain_until_previous_day_is_complete(site):
    site.add_mounts(*make_time_series("2025-03-01 01:00", 30, 3))
    assert "01:00 or earlier" in str(site.run(DAY))
    assert site.run(PREVIOUS_DAY, at="2025-02-28 22:00").revised == []
    assert site.run(PREVIOUS_DAY).revised == [DAY]
    assert not site.read_rows("heats", DAY)[0]["onset_uncertain"]


@pytest.mark.parametrize(
    ("onset", "expected"),
    [
        ("2025-03-29 23:00", ("2025-03-30 04:00", "2025-03-30 12:00", "2025-04-19")),
        ("2025-10-25 23:30", ("2025-10-26 02:30", "2025-10-26 10:30", "2025-11-15")),
    ],
)
def test_insemination_window_uses_elapsed_time_across_dst(site, onset, expected):
    site.add_mounts(*make_time_series(onset, 5, 3))
    site.run(onset[:10])
    columns = "inseminate_from_local", "inseminate_until_local", "return_expected_on"
    assert format_columns(site.read_rows("heats", onset[:10]), *columns) == [expected]


@pytest.mark.parametrize(
    ("times", "expected_count"),
    [
        (["2025-03-30 00:30", "2025-03-30 01:00", "2025-03-30 05:15"], 1),
        (["2025-10-26 00:30", "2025-10-26 01:00", "2025-10-26 04:15"], 0),
    ],
)
def test_heat_within_h_uses_elapsed_time_across_dst(site, times, expected_count):
    site.add_mounts(*times)
    assert site.run(times[0][:10]).heats == expected_count


def test_three_day_sheep_heat_revises_only_onset_day(tmp_path):
    site, days = SyntheticSite(tmp_path, species="sheep"), list_days(DAY, 3)
    site.add_mounts(*make_time_series("2025-03-01 18:00", 120, 19))
    assert site.run(*days).revised == [DAY]
    columns = "last_mount_local", "mounts", "inseminate_from_local", "inseminate_until_local"
    heats = site.read_rows("heats", *days)
    assert format_columns(
        heats, *columns, "return_expected_on", "return_from", "several_animals"
    ) == [
        (
            *("2025-03-03 06:00", "19", "2025-03-02 06:00", "2025-03-02 12:00"),
            *("2025-03-18", "2025-03-15", "False"),
        )
    ]
    assert {event["heat_id"] for event in site.read_rows("events", *days)} == {heats[0]["heat_id"]}


def test_overlapping_heats_are_split_and_flagged(site):
    """For three days, five cows a day come into heat, and each is mounted hourly for 8 hours."""
    for onset in make_time_series("2025-03-01 00:10", 288, 14):
        site.add_mounts(*make_time_series(str(onset), 60, 9))
    days = list_days(DAY, 3)
    site.run(*days)
    heats = site.read_rows("heats", *days)
    # Cow n starts at 4.8 n h. The first mounts past 18 h, 36.4 h and 54.6 h are cow 3's at
    # 18.4 h, cow 7's at 36.6 h and cow 11's at 54.8 h.
    assert format_columns(heats, "onset_local", "several_animals") == [
        ("2025-03-01 00:10", "True"),
        ("2025-03-01 18:34", "True"),
        ("2025-03-02 12:46", "True"),
        ("2025-03-03 06:58", "True"),
    ]
    assert sum(heat["mounts"] for heat in heats) == 14 * 9


def test_revised_day_keeps_settings_and_completeness(site):
    site.add_mounts(*MOUNTS_ACROSS_MIDNIGHT)
    site.run(DAY, at="2025-03-01 23:50")
    (before,) = site.read_rows("runs", DAY)
    site.settings |= {"inseminate_after_h": [6, 16], "heat_mounts": 5}
    site.run(NEXT_DAY)
    (after,) = site.read_rows("runs", DAY)
    assert (after["complete"], after["settings"]) == (False, before["settings"])
    assert (after["revision"], after["heats"]) == (1, 1)
    assert site.read_rows("heats", DAY)[0]["inseminate_until_local"] == datetime(2025, 3, 2, 11)


def test_aggregate_is_repeatable_after_revision(site):
    site.add_mounts(*MOUNTS_ACROSS_MIDNIGHT)
    plan = site.build_plan(DAY)
    aggregate_day(plan)
    site.run(NEXT_DAY)
    rerun_summary = aggregate_day(plan)
    assert (rerun_summary.published, rerun_summary.heats, rerun_summary.run_id) == (
        True,
        1,
        site.read_day(DAY).run_id,
    )


def test_republish_day_keeps_rows_and_changes_run_id(site):
    site.add_mounts(*MOUNTS_ACROSS_MIDNIGHT)
    site.run(DAY, NEXT_DAY)
    before, rows = site.read_day(DAY).run_id, site.read_rows("events", DAY)
    assert [snapshot.manifest.plan.date for snapshot in republish_day(site.output, DAY)] == [DAY]
    assert (site.read_day(DAY).run_id != before, site.read_rows("events", DAY)) == (True, rows)
    with pytest.raises(NotPublishedError):
        republish_day(site.output, PREVIOUS_DAY)


def test_missing_results_of_adjacent_day_warn_without_failing(site, tmp_path, capsys):
    site.add_mounts(*MOUNTS_ACROSS_MIDNIGHT)
    site.run(DAY)
    shutil.rmtree(tmp_path / "state/farm/findings")
    shutil.rmtree(tmp_path / "tables/coverage")  # Intact tables would be reused.
    assert site.run(NEXT_DAY).published
    assert f"heats of {DAY} are stale" in capsys.readouterr().err
    assert (site.run(DAY).heats, list_unreconciled_markers(site)) == (1, [])


def run_shuffled(site, days, rng):
    site.run(*rng.sample(days, len(days)))


def run_reversed(site, days, rng):
    site.run(*reversed(days))


def run_with_late_files(site, days, rng):
    mounts, site.mounts = site.mounts, rng.sample(site.mounts, len(site.mounts) // 2)
    site.run(*days)
    site.mounts = mounts
    run_shuffled(site, days, rng)


def run_twice_daily(site, days, rng):
    for day in days:
        site.run(day, at=f"{day} 13:00")
        site.run(day)


def run_concurrently(site, days, rng):
    with ThreadPoolExecutor(len(days)) as pool:
        plans = [site.build_plan(day) for day in days]
        assert all(summary.published for summary in pool.map(aggregate_day, plans))


RUN_ORDERS = {
    "shuffled": run_shuffled,
    "in_reverse": run_reversed,
    "with_late_files": run_with_late_files,
    "twice_a_day": run_twice_daily,
    "all_at_once": run_concurrently,
}


@pytest.mark.parametrize("species", ["cattle", "sheep"])
@pytest.mark.parametrize("order", RUN_ORDERS)
def test_tables_are_independent_of_run_order(tmp_path, order, species):
    rng, days = random.Random(order + species), list_days(DAY, 6)
    times = [make_local_time("00:30")]
    while times[-1].date() <= days[-1]:
        times.append(times[-1] + timedelta(minutes=rng.choice([20, 70, 110, 200] * 5 + [400])))
    reference, reordered = (
        SyntheticSite(tmp_path / name, species=species) for name in ("reference", "reordered")
    )
    reference.add_mounts(*times)
    reordered.add_mounts(*times)
    reference.run(*days)
    RUN_ORDERS[order](reordered, days, rng)
    assert len(reference.read_rows("heats", *days)) > 2
    for table in "heats", "events", "pen_days":
        assert reordered.read_rows(table, *days) == reference.read_rows(table, *days)


@pytest.mark.parametrize("write_limit", [1, 10, 11, 12, 13, 21])
def test_any_later_run_recovers_interrupted_publication(site, monkeypatch, write_limit):
    """A day takes 11 conditional writes. The new day is written before the revised one."""
    site.add_mounts(*MOUNTS_ACROSS_MIDNIGHT)
    site.run(DAY)
    put_if_match, remaining_writes = LocalStore.put_if_match, iter(range(write_limit))

    def put_until_limit(*arguments):
        if next(remaining_writes, None) is None:
            raise StorageError("Injected write failure.")
        return put_if_match(*arguments)

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(LocalStore, "put_if_match", put_until_limit)
        site.run(NEXT_DAY)
    assert site.run("2025-06-01").revised == [DAY]
    assert [heat["mounts"] for heat in site.read_rows("heats", DAY)] == [3]


def test_run_reads_only_nearby_days_during_continuous_mounting(site, monkeypatch):
    *earlier_days, last_day = list_days(DAY, 21)
    site.add_mounts(*make_time_series("2025-03-01 00:30", 100, 302))
    site.run(*earlier_days)
    read, keys = LocalStore.read, set()
    monkeypatch.setattr(LocalStore, "read", lambda store, key: keys.add(key) or read(store, key))
    assert site.run(last_day).revised == [earlier_days[-1]]
    manifest_keys = [key for key in keys if "/days/" in key]
    assert min(manifest_keys) >= site.output.get_manifest_key(earlier_days[-7])
    assert {key.split("/")[-2] for key in keys if "/findings/" in key} == {f"date={last_day}"}


def test_run_over_video_finds_heat_across_midnight(farm):
    farm.add_recording(make_local_time("23:00"), 16, [Mount(2, 5), Mount(10, 13)])
    farm.add_recording(make_local_time("00:20", day=NEXT_DAY), 8, [Mount(2, 5)])
    assert farm.run(DAY, NEXT_DAY).revised == [DAY]
    (heat,) = farm.read_rows("heats")
    assert (heat["date"], heat["pen"], heat["mounts"]) == (DAY, "west", 3)
    error = heat["inseminate_from_local"] - make_local_time("03:00", 2, NEXT_DAY)
    assert abs(error) < timedelta(seconds=0.3)
    assert heat["onset_uncertain"]
    for event in farm.read_rows("events"):
        assert event["heat_id"] == heat["heat_id"]
        assert event["clip"] == f"reports/farm/{event['date']}/events/{event['event_id']}.mp4"
