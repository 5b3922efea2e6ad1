"""Encoding, updating and deleting the clip and still of each event."""

import os
import shutil

import av
import numpy as np
import pytest

from penwatch.errors import StorageError
from penwatch.execution import isolation
from penwatch.pipeline.discover import Planner
from penwatch.report.clips import list_pending_clips, update_clips
from penwatch.simulation.recorder import TICKS_PER_S, write_hikvision
from penwatch.video.preprocessing import decode_jpeg
from tests.support import color_detector, containers
from tests.support.color_detector import LEFT_BOX, RIGHT_BOX, Mount, encode_frames
from tests.support.farm import DAY, make_camera, make_local_time
from tests.support.in_process import CountingExecutor, publish_day

TOP_STRIP = [[0, 0], [1, 0], [1, 0.2], [0, 0.2]]
CRASH_ON_RIGHT_BOX_SCRIPT = """
import signal
from penwatch.report import clip_encoder

render_still = clip_encoder._render_still
clip_encoder._render_still = lambda frame, spec: (
    signal.raise_signal(signal.SIGSEGV) if spec.box[0] > 0.5 else render_still(frame, spec)
)
"""


def encode_clips(plan):
    """Run `update_clips`, and return the clip count and the job count."""
    executor, pending_clips = CountingExecutor(), list_pending_clips(plan)
    clip_count = update_clips(plan, executor)
    assert bool(pending_clips) == bool(executor.job_count)
    return clip_count, executor.job_count


def list_clip_paths(farm, suffix="mp4"):
    events = sorted(farm.read_rows("events"), key=lambda row: (row["started_at"], row["box"]))
    directory = farm.output / f"reports/farm/{DAY}/events"
    return [directory / f"{event['event_id']}.{suffix}" for event in events]


def decode_frames(path):
    with av.open(str(path)) as container:
        return {frame.time: frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)}


def get_center_pixel(image, box):
    left, top, right, bottom = np.array(box) * (image.shape[1::-1] * 2)
    return image[int(top + bottom) // 2, int(left + right) // 2].astype(int)


def assert_clip_shows_mount(path, mount_s, duration_s, box=LEFT_BOX, channel=0):
    frames = decode_frames(path)
    mount_times_s = [
        at_s for at_s, image in frames.items() if get_center_pixel(image, box)[channel] > 200
    ]
    assert (min(mount_times_s), max(mount_times_s)) == pytest.approx(mount_s, abs=0.35)
    assert max(frames) == pytest.approx(duration_s, abs=0.45)


def is_masked(image):
    return np.abs(image[:12].astype(int) - 128).max() < 12


def test_clip_has_lead_in_and_mobile_compatible_encoding(farm):
    farm.add_recording(make_local_time("08:00"), 14, [Mount(6, 9)], fps=25, size=(162, 98))
    farm.update_site(cameras={"barn": make_camera(1, clock_offset_s=-1800)})
    assert encode_clips(publish_day(farm)) == (1, 1)

    [clip], [still] = list_clip_paths(farm), list_clip_paths(farm, "jpg")
    assert_clip_shows_mount(clip, (3, 6), 7)
    with av.open(str(clip)) as container:
        [stream] = container.streams
        assert stream.name == "h264"
        assert (stream.cctx.pix_fmt, stream.cctx.profile) == ("yuv420p", "Main")
        assert stream.frames == pytest.approx(7 * 12.5, abs=4)
    assert clip.read_bytes().index(b"moov") < clip.read_bytes().index(b"mdat")
    image = decode_jpeg(still.read_bytes())
    assert get_center_pixel(image, LEFT_BOX)[0] > 200 > get_center_pixel(image, LEFT_BOX)[1]
    is_yellow = (image[..., :2].min(axis=2).astype(int) - image[..., 2]) > 40
    rows, columns = np.nonzero(is_yellow)
    drawn_box = columns.min() / 162, rows.min() / 98, columns.max() / 162, rows.max() / 98
    assert drawn_box == pytest.approx(LEFT_BOX, abs=0.04)


def test_clip_dimensions_are_rounded_to_even(farm):
    size = 800, 170  # Scaled to a width of 768 px, the height is 163 px.
    farm.add_recording(
        make_local_time("08:00"), 7, [Mount(3, 6)], container="hikvision", fps=5, size=size
    )
    encode_clips(publish_day(farm))
    assert decode_frames(list_clip_paths(farm)[0])[0].shape == (162, 768, 3)


def test_clip_spans_overlapping_hikvision_hevc_and_dahua_recordings(farm):
    farm.add_recording(
        make_local_time("08:00"), 9, [Mount(6, 9)], container="hikvision", codec="hevc"
    )
    dav = containers.build_dav(encode_frames(8, [Mount(0, 3)]), make_local_time("08:00:08"))
    containers.write_file(farm.archive / "ch01_20250301080008.dav", dav)
    encode_clips(publish_day(farm))
    [clip] = list_clip_paths(farm)
    assert_clip_shows_mount(clip, (3, 8), 9)


def test_clip_timing_survives_gap_and_resolution_change(farm):
    farm.add_recording(make_local_time("08:00"), 4)
    frames = encode_frames(2, [Mount(0.6, 2)])
    larger_frames = encode_frames(6, [Mount(0, 2)], size=(320, 192))
    frames += [frame.shift_by(2 * TICKS_PER_S) for frame in larger_frames]
    path = farm.archive / color_detector.format_recording_name(1, make_local_time("08:00:06"))
    write_hikvision(path, frames, codec="h264", started_at=None)
    encode_clips(publish_day(farm))
    assert_clip_shows_mount(list_clip_paths(farm)[0], (3, 6.4), 7.4)


def test_clips_extend_into_adjacent_days(farm):
    farm.add_recording(make_local_time("00:00", -6), 6)
    farm.add_recording(make_local_time("00:00"), 6, [Mount(1, 4)])
    farm.add_recording(make_local_time("23:59:52"), 8, [Mount(6, 8)])
    farm.add_recording(make_local_time("23:59:59", 1), 6, [Mount(0, 2)])
    encode_clips(publish_day(farm))
    first, last = list_clip_paths(farm)
    assert_clip_shows_mount(first, (3, 6), 7)
    assert_clip_shows_mount(last, (3, 7), 8)


def test_overlapping_clips_share_one_job(farm):
    farm.add_recording(make_local_time("08:00"), 14, [Mount(1, 4), Mount(6, 10, RIGHT_BOX, 1)])
    assert encode_clips(publish_day(farm)) == (2, 1)
    first, second = list_clip_paths(farm)
    assert_clip_shows_mount(first, (1, 4), 5)
    assert_clip_shows_mount(second, (3, 7), 8, RIGHT_BOX, 1)


def test_only_stale_clips_are_reencoded(farm):
    farm.add_recording(make_local_time("08:00"), 8, [Mount(3, 6)])
    farm.add_recording(make_local_time("09:00"), 8, [Mount(3, 6, score=0.6)])
    assert encode_clips(publish_day(farm)) == (2, 2)
    assert encode_clips(publish_day(farm)) == (0, 0)
    high_score_clip, _ = list_clip_paths(farm)
    assert not any(map(is_masked, decode_frames(high_score_clip).values()))

    high_score_clip.unlink()
    assert encode_clips(publish_day(farm)) == (1, 1)

    farm.update_site(threshold=0.75, cameras={"barn": make_camera(1, ignore=[TOP_STRIP])})
    assert encode_clips(publish_day(farm)) == (1, 1)
    assert sorted(high_score_clip.parent.iterdir()) == [
        high_score_clip.with_suffix(".jpg"),
        high_score_clip,
    ]
    assert all(map(is_masked, decode_frames(high_score_clip).values()))
    assert is_masked(decode_jpeg(high_score_clip.with_suffix(".jpg").read_bytes()))


def test_clip_of_expired_recording_is_renamed_and_remasked(farm):
    recording = farm.add_recording(make_local_time("08:00"), 8, [Mount(3, 6)])
    encode_clips(publish_day(farm))
    [clip] = list_clip_paths(farm)
    original_bytes = clip.read_bytes()
    recording.unlink()
    assert encode_clips(publish_day(farm)) == (0, 0)

    farm.update_site(cameras={"barn": make_camera(1, clock_offset_s=60)})
    encode_clips(publish_day(farm))
    [renamed_clip] = list_clip_paths(farm)
    assert renamed_clip.read_bytes() == original_bytes
    assert not clip.exists()

    farm.update_site(cameras={"barn": make_camera(1, clock_offset_s=90, ignore=[TOP_STRIP])})
    encode_clips(publish_day(farm))
    [renamed_clip] = list_clip_paths(farm)
    assert_clip_shows_mount(renamed_clip, (3, 6), 7)
    assert all(map(is_masked, decode_frames(renamed_clip).values()))
    assert is_masked(decode_jpeg(renamed_clip.with_suffix(".jpg").read_bytes()))


def test_failed_clip_is_not_retried_and_does_not_fail_run(farm):
    recording = farm.add_recording(make_local_time("08:00"), 8, [Mount(3, 6)])
    farm.add_recording(make_local_time("09:00"), 8, [Mount(3, 6)])
    plan, file_stat = publish_day(farm), recording.stat()
    recording.write_bytes(bytes(file_stat.st_size))
    os.utime(recording, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    assert encode_clips(plan) == (1, 2)
    assert [clip.exists() for clip in list_clip_paths(farm)] == [False, True]
    assert encode_clips(plan) == (0, 0)

    farm.add_recording(make_local_time("08:00"), 8, [Mount(3, 6)])
    assert encode_clips(publish_day(farm)) == (1, 1)


def test_storage_error_fails_run_and_clip_is_retried(farm):
    farm.add_recording(make_local_time("08:00"), 8, [Mount(3, 6)])
    plan = publish_day(farm)
    moved_archive = shutil.move(farm.archive, farm.directory / "moved")
    with pytest.raises(StorageError, match="ch01_"):
        encode_clips(plan)
    shutil.move(moved_archive, farm.archive)
    assert encode_clips(plan) == (1, 1)


def test_unpublished_plan_uses_published_clock_offset(farm):
    farm.add_recording(make_local_time("08:00"), 8, [Mount(3, 6)])
    publish_day(farm)
    farm.update_site(cameras={"barn": make_camera(1, clock_offset_s=2, ignore=[TOP_STRIP])})
    assert encode_clips(Planner(farm.site).discover_day(DAY)) == (1, 1)
    assert_clip_shows_mount(list_clip_paths(farm)[0], (3, 6), 7)
    assert all(map(is_masked, decode_frames(list_clip_paths(farm)[0]).values()))


def test_corrupt_clip_is_deleted_if_remasking_fails(farm):
    recording = farm.add_recording(make_local_time("08:00"), 8, [Mount(3, 6)])
    encode_clips(publish_day(farm))
    [clip] = list_clip_paths(farm)
    recording.unlink()
    clip.write_bytes(clip.read_bytes()[:200])
    farm.update_site(cameras={"barn": make_camera(1, ignore=[TOP_STRIP])})
    assert encode_clips(publish_day(farm)) == (0, 1)
    assert not clip.parent.exists()


def test_encoder_crash_loses_only_one_clip_of_job(farm, tmp_path, monkeypatch):
    farm.add_recording(make_local_time("08:00"), 12, [Mount(1, 4), Mount(6, 10, RIGHT_BOX, 1)])
    plan = publish_day(farm)
    (tmp_path / "sitecustomize.py").write_text(CRASH_ON_RIGHT_BOX_SCRIPT)
    monkeypatch.syspath_prepend(tmp_path)
    isolation.restart_child()
    try:
        assert encode_clips(plan) == (1, 1)
    finally:
        isolation.restart_child()
    assert [clip.exists() for clip in list_clip_paths(farm)] == [True, False]
    assert encode_clips(plan) == (0, 0)
