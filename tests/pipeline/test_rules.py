"""End-to-end tests of the timeline rules on encoded video, with one camera and pen per rule."""

from datetime import timedelta
from functools import partial

import pytest

from tests.support.color_detector import LEFT_BOX, RIGHT_BOX, Mount
from tests.support.farm import (
    DAY,
    FULL_FRAME,
    HALF_FRAME_PENS,
    Farm,
    assert_times,
    make_camera,
    make_local_time,
)

NEXT_DAY = DAY + timedelta(days=1)
START_TIME = make_local_time("08:00")
BASELINE_MOUNTS = [Mount(3.1, 5.3), Mount(11.9, 19.0), Mount(25.05, 27.4, RIGHT_BOX)]
FORMATS = {
    "mp4-h264": {},
    "mp4-h265": {"codec": "hevc"},
    "stream-h264": {"container": "hikvision"},
    "stream-h265": {"container": "hikvision", "codec": "hevc"},
    "b-frames": {"params": {"bframes": 2}},
    "far-keys": {"key_s": 9},
    "odd-rate": {"fps": 24.9, "key_s": 50 / 24.9},
}
SCENES = {
    "dropout": [Mount(3, 6), Mount(6.9, 9), Mount(15, 17.5), Mount(19.1, 22)],
    "together": [Mount(3, 8), Mount(3, 7, RIGHT_BOX, channel=1)],
    "flicker": [Mount(3.9, 4.5), Mount(9.5, 10.9)],
    "weak": [Mount(3, 8, score=0.35)],
    "long": [Mount(2, 40)],
    "shadow": [Mount(0, 100, score=0.3), Mount(50.5, 55)],
    "statue": [Mount(0, 100)],
    "dips": [Mount(3, 8.4, score=0.42), *(Mount(s, s + 1, score=0.6) for s in (3, 5.2, 7.4))],
    "static-above": [Mount(0, 100, score=0.55), Mount(50.5, 55, score=0.95)],
    "static-below": [Mount(0, 100, score=0.4), Mount(50.5, 55, score=0.58)],
    "static-short": [Mount(0, 45, score=0.55), Mount(20.5, 25, score=0.95)],
    "one-frame": [Mount(4, 4.1)],
}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    farm, cameras = Farm(tmp_path_factory.mktemp("rules")), {}

    def add_camera(name, pens=None, **keys):
        """Add a camera, and return a function that adds a recording to it."""
        cameras[name] = make_camera(len(cameras) + 1, pens or {name: FULL_FRAME}, **keys)
        return partial(farm.add_recording, channel=len(cameras))

    for name, options in FORMATS.items():
        add_camera(name)(START_TIME, 30, BASELINE_MOUNTS, **options)
    for name, mounts in SCENES.items():
        add_camera(name)(START_TIME, max(30, *(mount.end_s + 2 for mount in mounts)), mounts)
    add_recording = add_camera("files")
    add_recording(START_TIME, 10, [Mount(8.5, 10)])
    add_recording(make_local_time("08:00:10"), 10, [Mount(0, 2.5)], container="hikvision")
    add_recording = add_camera("midnight")
    add_recording(make_local_time("23:59:50"), 10, [Mount(9.5, 10)])
    add_recording(make_local_time("00:00", day=NEXT_DAY), 10, [Mount(0, 3)])
    moving_mount = [Mount(3, 4, (0.36, 0.3, 0.62, 0.7)), Mount(4, 8, (0.4, 0.3, 0.66, 0.7))]
    add_camera("halves", HALF_FRAME_PENS)(START_TIME, 20, [*moving_mount, Mount(12, 15, LEFT_BOX)])
    add_camera("outside", {"far": [[0, 0], [1, 0], [1, 0.6], [0, 0.6]]})(
        START_TIME, 10, [Mount(3, 6)]
    )
    add_camera("masked", ignore=[HALF_FRAME_PENS["west"]])(
        START_TIME, 20, [Mount(3, 6), Mount(10, 13, RIGHT_BOX)]
    )
    add_camera("late-clock", clock_offset_s=-90.5)(START_TIME, 10, [Mount(3, 6)])
    add_camera("view-1", {"shared": FULL_FRAME})(
        START_TIME, 30, [Mount(3, 7), Mount(3, 6, RIGHT_BOX, channel=1)]
    )
    add_camera("view-2", {"shared": FULL_FRAME})(
        START_TIME, 40, [Mount(5, 8.6, RIGHT_BOX), Mount(33, 36)]
    )
    add_camera("part-1", {"large": FULL_FRAME}, overlaps=[])(START_TIME, 10, [Mount(3, 6)])
    add_camera("part-2", {"large": FULL_FRAME}, overlaps=[])(START_TIME, 10, [Mount(3, 6)])
    add_camera("quiet")(START_TIME, 900, fps=1)
    add_camera("slow")(START_TIME, 900, [Mount(4, 4.5), Mount(20, 23)], fps=1)
    add_camera("strict", threshold=0.95)(START_TIME, 10, [Mount(3, 6)])
    add_camera("lenient", threshold=0.3)(START_TIME, 10, [Mount(3, 6, score=0.35)])
    add_camera("off")
    farm.update_site(cameras=cameras)
    farm.run(DAY, NEXT_DAY)
    return farm


def read_events(farm, pen):
    return farm.read_rows("events", f"pen = '{pen}'")


def to_local_intervals(*intervals_s):
    return [
        (make_local_time("08:00", start_s), make_local_time("08:00", end_s))
        for start_s, end_s, *_ in intervals_s
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_event_times_are_accurate_to_300_ms(farm, name):
    assert_times(read_events(farm, name), to_local_intervals(*BASELINE_MOUNTS))
    [(start, end)] = farm.read_observed(name)
    assert start == START_TIME
    assert (end - start).total_seconds() == pytest.approx(30, abs=0.05)


def test_event_row_locates_mount_in_recording(farm):
    event = read_events(farm, "mp4-h264")[1]
    assert event["recording"] == "ch01_20250301080000.mp4"
    assert event["offset_s"] == pytest.approx(11.9, abs=0.2)
    assert event["box"] == pytest.approx(LEFT_BOX, abs=0.02)
    assert event["confidence"] == pytest.approx(0.9, abs=0.05)
    assert f"{event['started_at'].timestamp():.0f}" == "1740812412"  # 07:00:12 UTC


def test_dropout_up_to_one_second_is_bridged(farm):
    assert_times(read_events(farm, "dropout"), to_local_intervals((3, 9), (15, 17.5), (19.1, 22)))


def test_simultaneous_mounts_in_separate_boxes_are_separate_events(farm):
    events = read_events(farm, "together")
    assert_times(events, to_local_intervals((3, 8), (3, 7)))
    assert events[0]["event_id"] != events[1]["event_id"]


def test_track_below_half_shortest_mount_is_dropped(farm):
    assert_times(read_events(farm, "flicker"), to_local_intervals((9.5, 10.9)))


def test_track_below_threshold_is_dropped(farm):
    assert read_events(farm, "weak") == []


@pytest.mark.parametrize(("name", "interval_s"), [("long", (2, 40)), ("statue", (0, 100))])
def test_track_above_longest_mount_is_uncounted(farm, name, interval_s):
    assert read_events(farm, name) == []
    uncounted = farm.read_rows("uncounted", f"pen = '{name}' and reason = 'too_long'")
    assert_times(uncounted, to_local_intervals(interval_s), tolerance_s=2)


@pytest.mark.parametrize(
    ("name", "start_s"),
    [("shadow", 50.5), ("static-above", 50.5), ("static-below", 50.5), ("static-short", 20.5)],
)
def test_mount_on_static_track_is_detected(farm, name, start_s):
    assert_times(read_events(farm, name), to_local_intervals((start_s, start_s + 4.5)))


def test_score_dips_do_not_split_mount(farm):
    assert_times(read_events(farm, "dips"), to_local_intervals((3, 8.4)))


def test_camera_threshold_overrides_site(farm):
    assert read_events(farm, "strict") == []
    assert_times(read_events(farm, "lenient"), to_local_intervals((3, 6)))


@pytest.mark.parametrize(("name", "unreadable_s"), [("one-frame", []), ("slow", [1])])
def test_single_frame_is_uncounted_and_unreadable_on_slow_camera(farm, name, unreadable_s):
    assert len(read_events(farm, name)) == len(unreadable_s)  # "slow" also has a real mount.
    [row] = farm.read_rows("uncounted", f"camera = '{name}'")
    assert (row["reason"], row["started_local"]) == ("single_frame", make_local_time("08:00:04"))
    gaps = farm.read_rows("coverage", f"camera = '{name}' and status = 'unreadable'")
    assert [gap["duration_s"] for gap in gaps] == unreadable_s
    assert all("frame rate is too low" in gap["reason"] for gap in gaps)


def test_mount_across_files_is_one_event(farm):
    assert_times(read_events(farm, "files"), to_local_intervals((8.5, 12.5)))


def test_mount_across_midnight_belongs_to_start_day(farm):
    [event] = read_events(farm, "midnight")
    assert event["date"] == DAY
    assert_times(
        [event], [(make_local_time("23:59:59.5"), make_local_time("00:00:03", day=NEXT_DAY))]
    )


def test_pen_is_assigned_by_majority_of_box_bottoms(farm):
    assert_times(read_events(farm, "east"), to_local_intervals((3, 8)))
    assert_times(read_events(farm, "west"), to_local_intervals((12, 15)))


def test_mount_outside_pens_is_uncounted(farm):
    assert read_events(farm, "far") == []
    assert farm.read_rows("runs", f"date = '{DAY}'")[0]["outside_pens"] == 1


def test_ignored_region_yields_no_events(farm):
    assert_times(read_events(farm, "masked"), to_local_intervals((10, 13)))


def test_clock_offset_shifts_events_and_coverage(farm):
    assert_times(read_events(farm, "late-clock"), to_local_intervals((-87.5, -84.5)))
    assert farm.read_observed("late-clock") == to_local_intervals((-90.5, -80.5))


def test_overlapping_cameras_count_mounts_and_time_once(farm):
    camera_lists = sorted(row["cameras"] for row in read_events(farm, "shared"))
    assert camera_lists == [["view-1"], ["view-1", "view-2"], ["view-2"]]
    [day] = farm.read_rows("pen_days", f"pen = 'shared' and date = '{DAY}'")
    assert (day["mounts"], day["observed_s"], day["fully_observed_s"]) == (3, 40, 30)


def test_non_overlapping_cameras_are_not_merged(farm):
    assert len(read_events(farm, "large")) == 2


def test_unobserved_time_has_null_counts(farm):
    bins = farm.read_rows("timeline", f"pen = 'quiet' and date = '{DAY}'")
    observed_bins = [
        (row["starts_local"], row["mounts"], row["status"]) for row in bins if row["observed_s"]
    ]
    assert observed_bins == [(START_TIME, 0, "quiet")]
    assert [row["mounts"] for row in bins].count(None) == 95
    days = {row["pen"]: row for row in farm.read_rows("pen_days", f"date = '{DAY}'")}
    assert (days["quiet"]["mounts"], days["quiet"]["status"]) == (0, "partly_watched")
    assert (days["off"]["mounts"], days["off"]["status"]) == (None, "unwatched")


def test_coverage_partitions_whole_day(farm):
    assert farm.read_coverage("files") == [
        ("missing", make_local_time("00:00"), START_TIME),
        ("observed", START_TIME, make_local_time("08:00:20")),
        ("missing", make_local_time("08:00:20"), make_local_time("00:00", day=NEXT_DAY)),
    ]


def test_rows_are_independent_of_chunk_size(farm):
    expected, index_count = farm.read_results(), len(list(farm.output.rglob("indexes/**/*.json")))
    farm.update_site(chunk_mb=0.01)
    farm.run(DAY, NEXT_DAY)
    assert len(list(farm.output.rglob("indexes/**/*.json"))) > 3 * index_count
    assert farm.read_results() == expected
