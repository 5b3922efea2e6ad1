import json
import os
import random
from datetime import timedelta
from zoneinfo import ZoneInfo

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penwatch.onboarding.check import check_site
from penwatch.onboarding.clock_skew import estimate_lag
from penwatch.simulation.recorder import encode, write_mp4
from tests.support.farm import DAY, make_camera, make_local_time

TIMEZONE = ZoneInfo("Europe/Amsterdam")


def check_cameras(farm):
    return {report.camera: report for report in check_site(farm.site, DAY).cameras}


def test_check_describes_camera_and_writes_only_its_snapshot(farm):
    top_strip = [[0, 0], [1, 0], [1, 0.2], [0, 0.2]]
    farm.update_site(cameras={"é/1": make_camera(1, ignore=[top_strip])})
    path = farm.add_recording(make_local_time("08:00"), 8, codec="hevc", fps=5)
    (farm.archive / "ch01_clip.mp4").write_bytes(path.read_bytes())
    report = check_site(farm.site)
    [camera] = report.cameras
    assert (report.problems, camera.date, camera.recordings) == ([], DAY, 1)
    assert [group.examples for group in camera.untimed] == [["ch01_clip.mp4"]]
    assert "H.265 in MP4, 160x96, 5 fps" in str(camera) and camera.format.key_frames_s == (2, 2)
    assert camera.format.bits_per_s == pytest.approx(path.stat().st_size, rel=0.25)  # 8 bits, 8 s.
    assert (camera.clock.sources, camera.clock.behind_s) == (["name"], None)
    assert "unknown" in str(camera) and "I-frame" not in str(camera)
    [snapshot] = [path for path in farm.output.rglob("*") if path.is_file()]
    assert str(snapshot) == camera.snapshot == f"{farm.output}/checks/farm/é%2F1.jpg"
    image = cv2.imdecode(np.fromfile(snapshot, np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)
    left, right = image[420, 637], image[420, 643]
    assert left[0] - left[2] > 100 and right[2] - right[0] > 100  # Yellow and blue pen borders.
    assert image[30:60, 100:500].std() < image[250:280, 100:500].std() / 2


@pytest.mark.parametrize(("species", "gop_size"), [("cattle", 50), ("sheep", 25)])
def test_check_recommends_interval_for_sparse_key_frames(farm, species, gop_size):
    farm.update_site(species=species)
    farm.add_recording(make_local_time("08:00"), 9, key_s=8, fps=25)
    [advice] = check_cameras(farm)["barn"].advice
    assert "8 s apart" in advice and "H.265+" in advice
    assert f"interval to {gop_size} frames" in advice


def test_check_reports_black_frames(farm):
    frames = encode([np.zeros((96, 160, 3), np.uint8)] * 20, fps=5, key_every=10)
    write_mp4(farm.archive / "ch01_20250301080000.mp4", frames, codec="h264", width=160, height=96)
    advice = check_cameras(farm)["barn"].advice
    assert advice == ["The sample is not all observed: the picture is black."]


def test_check_reports_all_problems_in_one_run(farm):
    overlapping = make_camera(1) | {"files": "ch0[13]_*"}
    farm.update_site(model="missing.onnx", output="site.yaml/output")
    farm.update_site(
        cameras={
            "a": make_camera(1),
            "b": overlapping,
            "empty": make_camera(2),
            "broken": make_camera(4),
        }
    )
    farm.add_recording(make_local_time("08:00"), 2)
    (farm.archive / "ch04_20250301080000.mp4").write_bytes(b"not video")
    process = farm.run_cli("check", "--date", DAY, "--json", "--snapshots", "snapshots")
    report = json.loads(process.stdout)
    subjects = [problem["about"] for problem in report["problems"]]
    assert (process.returncode, subjects) == (2, ["output", "model", "broken", "empty", "a and b"])
    assert report["cameras"][0]["shared_with"] == {"b": 1}
    assert report["cameras"][0]["cost"]["detect_cpu_s"] is None
    snapshots = (farm.directory / "snapshots").iterdir()
    assert sorted(path.name for path in snapshots) == ["a.jpg", "b.jpg"]


def test_check_fails_until_archive_has_recordings(farm):
    process = farm.run_cli("check")
    assert process.returncode == 1 and "**/ch01_* matches no recording" in process.stdout
    farm.add_recording(make_local_time("08:00"), 2)
    process = farm.run_cli("check")
    assert process.returncode == 0 and process.stdout.endswith("No problems.\n")


def test_check_writes_only_snapshot_to_s3(farm, s3, bucket):
    path = farm.add_recording(make_local_time("08:00"), 2)
    s3.upload_file(str(path), bucket, f"nvr/{DAY}/{path.name}")
    cameras = {"barn": make_camera(1) | {"files": "{date}/ch01_*"}}
    farm.update_site(archive=f"s3://{bucket}/nvr", output=f"s3://{bucket}/out", cameras=cameras)
    assert farm.run_cli("check").returncode == 0
    entries = s3.list_objects_v2(Bucket=bucket, Prefix="out")["Contents"]
    assert [entry["Key"] for entry in entries] == ["out/checks/farm/barn.jpg"]


@pytest.mark.parametrize(
    ("lead_s", "settings", "expected_offset_s", "expected_timezone"),
    [
        (0, {}, None, None),
        (40, {}, 40, None),
        (40, {"clock_offset_s": 40}, None, None),
        (3600, {}, None, "UTC"),
        (3600, {"timezone": "UTC"}, None, None),
    ],
)
def test_check_compares_stream_clock_with_file_name(
    farm, lead_s, settings, expected_offset_s, expected_timezone
):
    farm.update_site(cameras={"barn": make_camera(1, **settings)})
    farm.add_recording(
        make_local_time("08:00"), 2, container="ps", clock=make_local_time("08:00", lead_s)
    )
    clock = check_cameras(farm)["barn"].clock
    assert (clock.set_clock_offset_s, clock.set_timezone) == (expected_offset_s, expected_timezone)


def test_check_infers_slow_clock_and_utc_names_from_upload_times(farm):
    lags_s = {1: 5, 2: 8, 3: 305, 4: 3606, 5: None}  # Channel 5 uploads in one batch.
    farm.update_site(cameras={f"c{channel}": make_camera(channel) for channel in lags_s})
    content = farm.add_recording(make_local_time("08:00"), 1).read_bytes()
    for channel, lag_s in lags_s.items():
        for start in (make_local_time("08:00", 600 * index) for index in range(5)):
            path = farm.archive / f"ch0{channel}_{start:%Y%m%d%H%M%S}.mp4"
            path.write_bytes(content)
            upload_time = (
                start + timedelta(seconds=600 + lag_s) if lag_s else make_local_time("23:00")
            )
            os.utime(path, (0, upload_time.replace(tzinfo=TIMEZONE).timestamp()))
    reports = check_cameras(farm)
    clocks = [report.clock for report in reports.values()]
    settings = [(clock.set_clock_offset_s, clock.set_timezone) for clock in clocks]
    assert settings == [(None, None), (None, None), (297, None), (None, "UTC"), (None, None)]
    assert "`timezone: UTC`" in reports["c4"].advice[0]
    assert reports["c5"].clock.behind_s is None


@given(st.integers(), st.floats(-3600, 3600))
def test_estimate_lag_finds_shift_only_with_shared_mounts(seed, behind_s):
    rng = random.Random(seed)
    shared_s, first_s, second_s = ([rng.uniform(0, 86_400) for _ in range(20)] for _ in range(3))
    shifted_s = [at_s - behind_s + rng.uniform(-0.4, 0.4) for at_s in shared_s]
    lag = estimate_lag({"pen": shared_s + first_s}, {"pen": shifted_s + second_s})
    assert lag.behind_s == pytest.approx(behind_s, abs=0.4)
    assert estimate_lag({"pen": first_s}, {"pen": second_s}) is None
