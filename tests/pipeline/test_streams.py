"""Unusual streams, one camera each in a single run, with mounts at known clock times."""

import shutil
import struct
from datetime import timedelta

import av
import pytest

from penwatch.simulation.recorder import TICKS_PER_S, encode, write_hikvision, write_mp4
from tests.support import color_detector
from tests.support.color_detector import Mount, encode_frames
from tests.support.farm import FULL_FRAME, Farm, assert_times, make_local_time

MOUNTS = [Mount(5, 7.4), Mount(14.6, 17), Mount(31, 36)]
DURATION_S = 40
STREAM_WRITERS = {}


def register_writer(write_files):
    """Register `write_files`, which returns `(observed_spans_s, mounts)` if footage is lost."""
    STREAM_WRITERS[write_files.__name__.removeprefix("write_")] = write_files
    return write_files


def make_path(directory, start_s=0, suffix="mp4"):
    directory.mkdir(parents=True, exist_ok=True)
    return directory / f"ch01_{make_local_time('08:00', start_s):%Y%m%d%H%M%S}.{suffix}"


def mux_program_stream(directory, frames, start_s=0, codec="h264", **options):
    write_hikvision(make_path(directory, start_s), frames, codec=codec, started_at=None, **options)


def mux_mp4(directory, frames, start_s=0):
    path = make_path(directory, start_s)
    write_mp4(path, frames, codec="h264", width=color_detector.WIDTH, height=color_detector.HEIGHT)


def slice_frames(frames, start_s, end_s):
    return [frame for frame in frames if start_s <= frame.pts / TICKS_PER_S < end_s]


def shift_frames(frames, offset_s):
    return [frame.shift_by(round(offset_s * TICKS_PER_S)) for frame in frames]


def encode_scene(**options):
    return encode_frames(DURATION_S, MOUNTS, **options)


@register_writer
def write_smart_codec(directory):
    mux_program_stream(directory, encode_scene(key_s=8.6, codec="hevc"), codec="hevc")


@register_writer
def write_open_gop_h264(directory):
    mux_mp4(directory, encode_scene(params={"bframes": 3, "b-adapt": 0, "open-gop": 1}))


@register_writer
def write_open_gop_hevc(directory):
    frames = encode_scene(codec="hevc", params={"bframes": 3, "b-adapt": 0, "open-gop": 1})
    mux_program_stream(directory, frames, codec="hevc")


@register_writer
def write_intra_refresh_h264(directory):
    mux_program_stream(directory, encode_scene(params={"intra-refresh": 1}))


@register_writer
def write_intra_refresh_mp4(directory):
    mux_mp4(directory, encode_scene(params={"intra-refresh": 1}))


@register_writer
def write_intra_refresh_hevc(directory):
    frames = encode_scene(codec="hevc", params={"intra-refresh": 1})
    mux_program_stream(directory, frames, codec="hevc")


@register_writer
def write_variable_frame_rate(directory):
    times_s = [index / 25 for index in range(250)] + [10 + index / 5 for index in range(50)]
    times_s += [20 + index / 10 for index in range(200)]
    images = (color_detector.render_frame(at_s, MOUNTS) for at_s in times_s)
    timestamps = [round(at_s * TICKS_PER_S) for at_s in times_s]
    frames = zip(encode(images, fps=10, key_every=20, crf=18), timestamps, strict=True)
    mux_mp4(directory, [frame._replace(pts=pts, dts=pts) for frame, pts in frames])


@register_writer
def write_timestamp_wraparound(directory):
    mux_program_stream(directory, encode_scene(), first_timestamp=2**33 - 15 * TICKS_PER_S)


@register_writer
def write_timestamp_restart(directory):
    frames = encode_scene()
    before_restart = shift_frames(slice_frames(frames, 0, 16), 5000)
    after_restart = shift_frames(slice_frames(frames, 16, 40), -16)
    mux_program_stream(directory, before_restart + after_restart, first_timestamp=0)


@register_writer
def write_timestamp_gap(directory):
    frames = encode_scene()
    mux_program_stream(directory, slice_frames(frames, 0, 10) + slice_frames(frames, 20, 40))
    return [(0, 10), (20, 40)], [MOUNTS[0], MOUNTS[2]]


@register_writer
def write_overlapping_files(directory):
    frames = encode_scene()
    mux_mp4(directory, slice_frames(frames, 0, 18))
    mux_mp4(directory, shift_frames(slice_frames(frames, 12, 40), -12), start_s=12)


@register_writer
def write_duplicate_files(directory):
    mux_mp4(directory, encode_scene())
    shutil.copy(make_path(directory), make_path(directory / "again"))


@register_writer
def write_resolution_change(directory):
    small, large = encode_scene(), encode_scene(size=(320, 192))
    mux_program_stream(directory, slice_frames(small, 0, 16) + slice_frames(large, 16, 40))


@register_writer
def write_mid_gop_start(directory):
    mux_program_stream(directory, slice_frames(encode_scene(), 1, 40), start_s=1)
    return [(2, 40)], MOUNTS


@register_writer
def write_corrupt_interval(directory):
    def corrupt_key_frame(frame):
        return frame._replace(data=frame.data[:60] + b"\xff" * 9) if frame.is_key else frame

    frames = encode_scene()
    corrupt_frames = [corrupt_key_frame(frame) for frame in slice_frames(frames, 20, 28)]
    frames = slice_frames(frames, 0, 20) + corrupt_frames + slice_frames(frames, 28, 40)
    mux_program_stream(directory, frames)
    return [(0, 20), (28, 40)], MOUNTS


@register_writer
def write_partial_upload(directory):
    frames, path = encode_scene(), make_path(directory)
    mux_program_stream(directory, slice_frames(frames, 0, 24))
    size = path.stat().st_size
    mux_program_stream(directory, frames)
    path.write_bytes(path.read_bytes()[: size + 30])
    return [(0, 24)], MOUNTS[:2]


@register_writer
def write_elementary_stream(directory):
    data = b"".join(frame.data for frame in encode_scene())
    make_path(directory, suffix="h264").write_bytes(data)


@register_writer
def write_avi(directory):
    with av.open(make_path(directory, suffix="avi"), "w") as container:
        stream = container.add_stream("libx264", 10, options={"g": "20", "bf": "0"})
        stream.cctx.width, stream.cctx.height = color_detector.WIDTH, color_detector.HEIGHT
        for index in range(DURATION_S * 10):
            frame = av.VideoFrame.from_ndarray(
                color_detector.render_frame(index / 10, MOUNTS), "rgb24"
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


@register_writer
def write_dahua_subsecond_key_frames(directory):
    """Write a file whose FFmpeg timestamps would gain 0.7 s at each part boundary."""
    extension = bytes([0x80, 0, 20, 12, 0x81, 0, 0x08, 10])
    with make_path(directory, suffix="dav").open("wb") as file:
        for index, frame in enumerate(encode_scene()):
            second, counter_ms = (index + 7) // 10, (60_000 + 100 * index) % 65_536
            clock = 25 << 26 | 3 << 22 | 1 << 17 | 8 << 12 | second
            size = 24 + len(extension) + len(frame.data) + 8
            frame_type = 0xFD if frame.is_key else 0xFC
            header = b"DHAV", frame_type, 0, 0, 0, index, size, clock, counter_ms, len(extension), 0
            file.write(struct.pack("<4s4B3IH2B", *header) + extension + frame.data)
            file.write(b"dhav" + struct.pack("<I", size))


def run_cameras(farm, names, **settings):
    cameras = {name: {"files": f"{name}/**/*", "pens": {name: FULL_FRAME}} for name in names}
    farm.update_site(cameras=cameras, **settings)
    farm.run()


def read_observed_bounds_s(farm, camera):
    spans = farm.read_observed(camera)
    return [(time - make_local_time("08:00")).total_seconds() for span in spans for time in span]


@pytest.fixture(scope="module")
def completed_run(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("streams") / "farm")
    expected = {
        camera: write_files(farm.archive / camera) or ([(0, DURATION_S)], MOUNTS)
        for camera, write_files in STREAM_WRITERS.items()
    }
    run_cameras(farm, STREAM_WRITERS)
    return farm, expected


@pytest.mark.parametrize("camera", STREAM_WRITERS)
def test_run_preserves_clock_times_of_mounts_and_coverage(completed_run, camera):
    farm, expected = completed_run
    spans_s, mounts = expected[camera]
    expected_times = [
        (make_local_time("08:00", mount.start_s), make_local_time("08:00", mount.end_s))
        for mount in mounts
    ]
    assert_times(farm.read_rows("events", f"pen = '{camera}'"), expected_times)
    bounds_s = [at_s for span in spans_s for at_s in span]
    assert read_observed_bounds_s(farm, camera) == pytest.approx(bounds_s, abs=0.25)


def test_results_do_not_depend_on_chunk_size(completed_run):
    farm, _ = completed_run
    expected = farm.read_results()
    run_cameras(farm, STREAM_WRITERS, chunk_mb=0.03)
    assert farm.read_results() == expected


SAMPLE_BOUNDS_S = {
    "systime.mkv": [0, 2.4],
    "A231126_181503_181517.265": [0, 18.88],
    "pig-pen-hevc.mp4": [0, 10.4],
    "no-picture.h264": [],
    "built-timestamps-restart.mp4": [0, 20],
    "built-timestamps-wrap.mp4": [0, 20],
    "built-ten-minute-hole.mp4": [0, 10, 610, 620],
    "built-size-changes.mp4": [0, 20],
}


def test_run_reports_expected_coverage_for_recorder_samples(samples, farm):
    for name in SAMPLE_BOUNDS_S:
        path = make_path(farm.archive / name, suffix=name.split(".")[1])
        shutil.copy(samples / "recorders" / name, path)
    for name in "built-dahua.dav", "20220914_093512_A4D4.mkv":
        (farm.archive / name).mkdir()
        shutil.copy(samples / "recorders" / name, farm.archive / name)
    run_cameras(farm, [directory.name for directory in farm.archive.iterdir()])
    for name, bounds_s in (SAMPLE_BOUNDS_S | {"built-dahua.dav": [0, 20]}).items():
        assert read_observed_bounds_s(farm, name) == pytest.approx(bounds_s, abs=0.05), name
    [row] = farm.read_rows("coverage", "camera = 'no-picture.h264' and status = 'unreadable'")
    assert row["duration_s"] == pytest.approx(1074 / 15, abs=0.1)

    day = make_local_time("08:00").date().replace(2022, 9, 14)
    farm.run(day)
    [(start, end)] = farm.read_observed("20220914_093512_A4D4.mkv", day)
    assert timedelta(0) <= start - make_local_time("09:35:12", day=day) < timedelta(seconds=1)
    assert (end - start).total_seconds() == pytest.approx(59 / 30, abs=0.05)
