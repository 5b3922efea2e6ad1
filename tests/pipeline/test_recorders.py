"""Recorders' naming schemes, embedded clocks and bundles, one camera each in a single run."""

from datetime import date, datetime, timedelta

import pytest

from penwatch.simulation.recorder import write_hikvision
from tests.support import containers
from tests.support.color_detector import Mount, encode_frames, write_recording
from tests.support.containers import write_file
from tests.support.farm import DAY, FULL_FRAME, Farm, assert_times, make_local_time

MOUNTS = [Mount(3, 6)]
DST_START, DST_END = date(2025, 3, 30), date(2025, 10, 26)
# Each file is eight seconds long and starts at 08:00 in Amsterdam: 07:00 UTC, epoch 1740812400.
PATHS_BY_CAMERA = {
    "usb": "ch01_20250301080000_20250301080008_0.mp4",
    "ivms": "C_01_H_20250303141002/C_01_H_20250301080000_20250301080008_21256616.mp4",
    "browser": "10.0.0.2_01_20250301080000000.mp4",
    "dahua-ftp": "SERIAL/2025-03-01/001/dav/08/08.00.00-08.00.08[M][0@0][0].mp4",
    "reolink": "2025/03/01/Barn east_00_20250301080000.mp4",
    "frigate": "recordings/2025-03-01/07/barn/00.00.mp4",
    "unifi": "Barn/2025-03-01/2025-03-01T08-00-08 motion.mp4",
    "synology": "20250301AM/Barn20250301-020000-1740812400.mp4",
    "blue-iris": "barn.20250301_070000Z.mp4",
    "ffmpeg": "2025-03-01-08-00-00.mp4",
    "mediamtx": "2025-03-01_07-00-00-000123.mp4",
    "hichip": "A250301_080000_080008.265",
    "epoch": "1740812400000.mp4",
    "offset": "20250301T090000+0200.mp4",
    "custom": "01.03.2025/stall/08h00.mp4",
    "custom-end": "01.03.2025 08.00.08.mp4",
}
SETTINGS_BY_CAMERA = {
    "mediamtx": {"timezone": "UTC"},
    "custom": {"name_format": "%d.%m.%Y/*/%Hh%M"},
    "custom-end": {"name_format": "%d.%m.%Y %H.%M.%S", "name_holds": "end"},
    "tar": {"files": "tar/{date:%Y-%m-%d}/ch01_*"},
}
EXPECTED_CLOCKS = dict.fromkeys([*PATHS_BY_CAMERA, "tar", "zip", "remuxed-axis"], "name") | {
    "unifi": "name and length",
    "custom-end": "name and length",
    "hikvision": "stream",
    "mid-gop": "stream",
    "dahua": "stream",
    "deflated": "stream",
    "axis": "container",
}


def write_archive(archive, source_path):
    frames, video, start = (
        encode_frames(8, MOUNTS),
        source_path.read_bytes(),
        make_local_time("08:00"),
    )
    stream_path = archive / "hikvision/ch01_00000000363000000.mp4"
    write_hikvision(stream_path, frames, codec="h264", started_at=start)
    write_hikvision(archive / "mid-gop/1.mp4", frames[7:], codec="h264", started_at=start)
    members = {"ch01_20250301080000.mp4": video, "ch01_20250301090000.jpg": video}
    axis_video = containers.build_matroska(source_path, make_local_time("07:00"))
    remuxed_axis_video = containers.build_matroska(source_path, make_local_time("12:34"))
    files = {f"{camera}/{path}": video for camera, path in PATHS_BY_CAMERA.items()} | {
        "dahua/export.dav": containers.build_dav(frames, start),
        "axis/20250301_020000_A4D4.mkv": axis_video,
        "remuxed-axis/20250301_080000_A4D4.mkv": remuxed_axis_video,
        "tar/2025-03-01.tar": containers.build_tar(members),
        "zip/2025-03-01.zip": containers.build_zip(members),
        "deflated/export.zip": containers.build_deflated_zip({"1.mp4": stream_path.read_bytes()}),
        "ffmpeg/2025-03-01-09-00-00.mp4.part": video,
        "ffmpeg/clip.mp4": video,
    }
    for time in "0330015956", "0330030004", "1026015956", "1026020004", "1026025952", "1026030000":
        files[f"dst/2025{time}.mp4"] = video
    for path, data in files.items():
        write_file(archive / path, data)


def build_camera_settings(camera, pen_name=None, **dates):
    pens = {camera: {"name": pen_name, "outline": FULL_FRAME}}
    return {"files": f"{camera}/**", "pens": pens, **SETTINGS_BY_CAMERA.get(camera, {}), **dates}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("recorders"))
    write_archive(farm.archive, write_recording(farm.directory / "source.mp4", 8, MOUNTS))
    cameras = {camera: build_camera_settings(camera, until=str(DAY)) for camera in EXPECTED_CLOCKS}
    cameras["dst"] = [
        build_camera_settings("dst", "Färsen", **{"from": str(DST_START), "until": "2025-06-30"}),
        build_camera_settings("dst", "Kühe", **{"from": "2025-07-01"}),
    ]
    farm.update_site(cameras=cameras)
    farm.run(DAY, DST_START, DST_END)
    return farm


@pytest.mark.parametrize("camera", EXPECTED_CLOCKS)
def test_run_reports_mount_at_clock_time(farm, camera):
    events = farm.read_rows("events", f"pen = '{camera}'")
    assert_times(events, [(make_local_time("08:00", 3), make_local_time("08:00", 6))])
    rows = farm.read_rows("recordings", f"camera = '{camera}' and started_at is not null")
    assert [row["clock"] for row in rows] == [EXPECTED_CLOCKS[camera]]


def test_untimed_and_skipped_files_are_listed_without_coverage(farm):
    rows = farm.read_rows("recordings", "camera = 'ffmpeg' and reason is not null")
    assert {row["path"]: row["status"] for row in rows} == {
        "ffmpeg/clip.mp4": "untimed",
        "ffmpeg/2025-03-01-09-00-00.mp4.part": "skipped",
    }
    for camera in "ffmpeg", "tar":
        statuses = [status for status, *_ in farm.read_coverage(camera)]
        assert statuses == ["missing", "observed", "missing"]


@pytest.mark.parametrize(
    ("day", "hours", "pen_name", "mounts_utc"),
    [
        (DST_START, 23, "Färsen", ["03-30 00:59:59", "03-30 01:00:07"]),
        (
            DST_END,
            25,
            "Kühe",
            ["10-25 23:59:59", "10-26 00:00:07", "10-26 01:59:55", "10-26 02:00:03"],
        ),
    ],
)
def test_run_handles_dst_transition_days(farm, day, hours, pen_name, mounts_utc):
    where = f"date = '{day}'"
    durations = (row["ended_at"] - row["started_at"] for row in farm.read_rows("coverage", where))
    assert sum(durations, timedelta()) == timedelta(hours=hours)
    event_starts = sorted(row["started_at"] for row in farm.read_rows("events", where))
    for started_at, expected in zip(event_starts, mounts_utc, strict=True):
        assert abs(started_at - datetime.fromisoformat(f"2025-{expected}Z")).total_seconds() <= 0.3
    assert [row["pen_name"] for row in farm.read_rows("pen_days", where)] == [pen_name]
