"""Test `init` and `check` together with pipeline runs."""

import json
import subprocess

from penwatch.onboarding.check import check_site
from tests.support.color_detector import Mount
from tests.support.farm import DAY, HALF_FRAME_PENS, assert_times, make_camera, make_local_time
from tests.support.review_client import run_nightly_stages


def test_init_command_writes_runnable_site_file_and_never_overwrites_it(farm):
    farm.add_recording(make_local_time("08:00"), 8, [Mount(2, 5)])
    farm.site_file.unlink()

    def run_init(*arguments):
        command = ["penwatch", "init", "archive", "--model", "colours.onnx", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=farm.directory)

    process = run_init("--timezone", "Europe/Amsterdam", "--site", "north", "--json")
    assert json.loads(process.stdout)["timezone_assumed"] is False
    original_text = farm.site_file.read_text()
    run_nightly_stages(farm)
    events = farm.read_rows("events", "pen = 'ch01' and site = 'north'")
    assert_times(events, [(make_local_time("08:00:02"), make_local_time("08:00:05"))])
    process = run_init()
    assert (process.returncode, farm.site_file.read_text()) == (2, original_text)
    assert "site.yaml exists" in process.stderr
    assert "The time zone is this machine's" in run_init("--out", "other.yaml").stdout


def test_check_infers_clock_offset_from_shared_mounts(farm):
    cameras = {"a": make_camera(1, HALF_FRAME_PENS), "b": make_camera(2, HALF_FRAME_PENS)}
    farm.update_site(cameras=cameras)
    mounts = [Mount(2, 5), Mount(9, 12), Mount(23, 26), Mount(48, 51)]
    farm.add_recording(make_local_time("08:00"), 54, mounts, fps=5)
    farm.add_recording(make_local_time("08:00", -90), 54, mounts, fps=5, channel=2)
    run_nightly_stages(farm)
    reference, skewed = check_site(farm.site, DAY).cameras
    assert (skewed.clock.reference, skewed.clock.evidence) == ("a", "4 shared mounts")
    assert "`clock_offset_s: 90`" in skewed.advice[0] and reference.advice == []
    farm.update_site(cameras=cameras | {"b": make_camera(2, HALF_FRAME_PENS, clock_offset_s=90)})
    assert check_site(farm.site, DAY).cameras[1].clock.behind_s == 0
