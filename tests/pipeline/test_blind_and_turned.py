"""Blind, frozen and shifted cameras, in a single run over encoded video."""

from datetime import timedelta
from functools import partial
from io import BytesIO

import numpy as np
import pytest

from penwatch.camera_health.blind_intervals import mark_blind_intervals
from penwatch.clock import SECOND
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.pipeline.discover import Planner
from penwatch.schemas.recordings import Chunk, Part, Sampling
from penwatch.simulation.recorder import encode, write_hikvision
from penwatch.storage import open_store
from penwatch.video.index import CameraIndex
from penwatch.video.shards import write_shard
from tests.support.color_detector import HEIGHT, WIDTH, Mount, format_recording_name, render_frame
from tests.support.farm import DAY, FULL_FRAME, Farm, assert_times, make_camera, make_local_time
from tests.support.image_faults import BLIND_FILTERS, add_noise, add_timestamp_overlay, shift_image

NEXT_DAY = DAY + timedelta(days=1)
FPS = 5
BLIND_REASONS = {
    "black": "the picture is black",
    "white": "the picture is white",
    "bag": "the lens is covered, dirty or out of focus",
    "no-video": "the picture is blank, as when a recorder has no video",
}


def write_recordings(farm, channel, origin, render, start_s, end_s, file_duration_s=None):
    """Encode `render(at_s)` as one stream, split into files of `file_duration_s` if given."""
    times_s = (index / FPS for index in range(start_s * FPS, end_s * FPS))
    images = (add_timestamp_overlay(render(at_s), at_s) for at_s in times_s)
    frames = list(encode(images, fps=FPS, key_every=2 * FPS, crf=20))
    frames_per_file = file_duration_s * FPS if file_duration_s else len(frames)
    for first in range(0, len(frames), frames_per_file):
        start = origin + timedelta(seconds=start_s + first / FPS)
        path = farm.archive / format_recording_name(channel, start)
        write_hikvision(
            path, frames[first : first + frames_per_file], codec="h264", started_at=None
        )


def render_with_fault(fault, at_s):
    image = render_frame(at_s, [Mount(3, 6), Mount(23, 26)])
    return BLIND_FILTERS[fault](image, round(at_s * FPS)) if 10 <= at_s < 20 else image


def render_frozen(at_s):
    return render_frame(10 if 10 <= at_s < 90 else at_s, [])


def render_static(at_s):
    return add_noise(render_frame(0, []) * 0.3, 2, round(at_s * FPS))


def render_dim(at_s):
    return add_noise(render_frame(at_s, []) * 0.2, 1)


def render_mount_on_black(at_s):
    image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    image[40:60, 20:50, 0] = 240 if 5 <= at_s < 9 else 0
    return image


def render_shifted(at_s):
    return shift_image(render_frame(at_s, [Mount(30, 33)]), right=0.15 if at_s >= 20 else 0.0)


def render_shaking(at_s):
    return shift_image(render_frame(at_s, []), 0.02 * np.sin(at_s), 0.02 * np.cos(at_s))


SCENES = {fault: (partial(render_with_fault, fault), 30) for fault in BLIND_REASONS} | {
    "frozen": (render_frozen, 100),
    "static": (render_static, 100),
    "dark": (render_mount_on_black, 14),
    "turned": (render_shifted, 40),
    "shaken": (render_shaking, 20),
}
CHANNELS = {camera: channel for channel, camera in enumerate([*SCENES, "frozen-files"], 1)}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("blind"))
    start, next_day_start = make_local_time("08:00"), make_local_time("08:00", day=NEXT_DAY)
    for camera, (render, duration_s) in SCENES.items():
        write_recordings(farm, CHANNELS[camera], start, render, 0, duration_s)
    write_recordings(farm, CHANNELS["frozen-files"], start, render_frozen, 0, 100, 10)
    write_recordings(farm, CHANNELS["turned"], next_day_start, render_shifted, 20, 40)
    write_recordings(farm, CHANNELS["shaken"], next_day_start, render_dim, 0, 20)
    cameras = {name: make_camera(channel, {name: FULL_FRAME}) for name, channel in CHANNELS.items()}
    farm.update_site(cameras=cameras)
    farm.summary = farm.run(DAY, NEXT_DAY)
    return farm


def read_blind_intervals(farm, camera):
    rows = farm.read_rows("coverage", f"camera = '{camera}' and status = 'blind'")
    return [(row["started_local"], row["ended_local"], row["reason"]) for row in rows]


def read_camera_day(farm, camera, day=DAY):
    [row] = farm.read_rows("camera_days", f"camera = '{camera}' and date = '{day}'")
    return row


@pytest.mark.parametrize("camera", BLIND_REASONS)
def test_fault_interval_is_blind_and_surrounding_mounts_are_detected(farm, camera):
    expected_interval = (
        make_local_time("08:00:10"),
        make_local_time("08:00:20"),
        BLIND_REASONS[camera],
    )
    assert read_blind_intervals(farm, camera) == [expected_interval]
    expected_mounts = [
        (make_local_time("08:00:03"), make_local_time("08:00:06")),
        (make_local_time("08:00:23"), make_local_time("08:00:26")),
    ]
    assert_times(farm.read_rows("events", f"pen = '{camera}'"), expected_mounts)
    row = read_camera_day(farm, camera)
    assert (row["observed_s"], row["blind_s"], row["missing_s"]) == (20, 10, 86_370)
    assert farm.read_rows("recordings", f"camera = '{camera}'")[0]["status"] == "read"


@pytest.mark.parametrize("camera", ["frozen", "frozen-files"])
def test_frozen_video_is_blind_despite_timestamp_overlay(farm, camera):
    [(start, end, reason)] = read_blind_intervals(farm, camera)
    assert make_local_time("08:00:10") <= start <= make_local_time("08:00:14")
    assert (end, reason) == (make_local_time("08:01:30"), "the picture is frozen")


def test_dim_static_scene_is_observed(farm):
    assert farm.read_observed("static") == [(make_local_time("08:00"), make_local_time("08:01:40"))]


def test_blind_time_with_detected_mount_is_observed(farm):
    [event] = farm.read_rows("events", "pen = 'dark'")
    assert_times([event], [(make_local_time("08:00:05"), make_local_time("08:00:09"))])
    assert farm.read_observed("dark") == [(event["started_local"], event["ended_local"])]


def test_shifted_camera_counts_mounts_but_pens_are_not_fully_observed(farm):
    camera_day = read_camera_day(farm, "turned")
    assert (camera_day["turned_local"], camera_day["still_turned"]) == (
        make_local_time("08:00:20"),
        True,
    )
    assert camera_day["turned_by"] == pytest.approx(0.15, abs=0.015)
    rows = farm.read_rows("pen_days", "pen = 'turned'")
    totals = [(row["mounts"], row["observed_s"], row["fully_observed_s"]) for row in rows]
    assert totals == [(1, 40, 20), (1, 20, 0)]


def test_shift_is_reported_with_advice_on_next_day(farm):
    row = read_camera_day(farm, "turned", NEXT_DAY)
    assert row["turned_local"] == make_local_time("00:00", day=NEXT_DAY)
    assert "turned: turned by 15% of the picture from 00:00:00. Turn it back" in str(farm.summary)


def test_only_shifted_camera_is_reported_as_turned(farm):
    assert {row["camera"] for row in farm.read_rows("camera_days", "turned_s > 0")} == {"turned"}


@pytest.mark.parametrize("camera", ["frozen", "frozen-files", "turned", "bag"])
def test_blind_intervals_and_thumbnails_do_not_depend_on_chunking(farm, camera):
    plan = Planner(farm.site).build_trial_plan(DAY)
    recordings = [part.recording for chunk in plan.list_chunks([camera]) for part in chunk.parts]
    archive, sampling = open_store(farm.site.archive), Sampling(2 * SECOND, 640, [])

    def scan_chunks(parts_by_chunk):
        chunks = [Chunk("key", camera, parts, sampling) for parts in parts_by_chunk]
        index = CameraIndex((chunk, write_shard(archive, chunk, BytesIO())) for chunk in chunks)
        return mark_blind_intervals(index.recordings, sampling.max_gap_us), index.thumbnails

    coverages, thumbnails = scan_chunks([[Part(file, 0, file.size) for file in recordings]])
    fifths = [
        [Part(file, file.size * index // 5, file.size * (index + 1) // 5)]
        for file in recordings
        for index in range(5)
    ]
    assert thumbnails
    assert scan_chunks(fifths) == (coverages, thumbnails)


def test_reruns_are_idempotent_and_redrawn_outlines_get_new_reference(farm):
    def aggregate_days(*days):
        for day in days:
            aggregate_day(Planner(farm.site).discover_day(day))

    expected, cameras = farm.read_results(), farm.settings["cameras"]
    aggregate_days(NEXT_DAY, DAY)
    assert farm.read_results() == expected

    redrawn = make_camera(CHANNELS["turned"], {"turned": [[0.15, 0], [1, 0], [1, 1], [0.15, 1]]})
    farm.update_site(cameras=cameras | {"turned": redrawn})
    aggregate_days(DAY, NEXT_DAY)
    row = read_camera_day(farm, "turned")
    assert (row["turned_s"], row["still_turned"]) == (8 * 3600 + 20, False)
    assert read_camera_day(farm, "turned", NEXT_DAY)["turned_at"] is None

    farm.update_site(cameras=cameras)
    aggregate_days(DAY, NEXT_DAY)
    assert farm.read_results() == expected
