"""The decoder drops corrupt key frames."""

from contextlib import closing

import av
import numpy as np
import pytest

from penwatch.schemas.recordings import Recording
from penwatch.simulation.recorder import write_hikvision
from penwatch.storage import open_store
from penwatch.video.decoder import Decoder
from penwatch.video.demuxer import Demuxer
from tests.support import color_detector
from tests.support.corruption import (
    FPS,
    KEY_FRAME_COUNT,
    encode_footage,
    scan_recording,
    write_recording,
)
from tests.support.farm import make_local_time

INTACT_TIMES_S = set(range(0, 2 * KEY_FRAME_COUNT, 4))


@pytest.mark.parametrize("shortest_mount_s", [2, 1])
def test_run_reports_corrupt_key_frame_as_unreadable(farm, shortest_mount_s):
    write_recording(
        farm.archive / color_detector.format_recording_name(1, make_local_time("08:00")), [20]
    )
    farm.update_site(shortest_mount_s=shortest_mount_s)
    farm.run()
    [(start, end)] = [times for status, *times in farm.read_coverage() if status == "unreadable"]
    assert make_local_time("08:00:20") <= start < make_local_time("08:00:21")
    assert end == make_local_time("08:00:22")


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_decoder_drops_most_corrupt_frames_and_no_intact_frame(tmp_path, codec):
    corrupt_times_s = set(range(2, 2 * KEY_FRAME_COUNT, 4))
    recording = write_recording(tmp_path / "clip.mp4", sorted(corrupt_times_s), codec)
    decoded_times_s = set(scan_recording(tmp_path, recording))
    assert decoded_times_s - corrupt_times_s == INTACT_TIMES_S
    assert len(decoded_times_s & corrupt_times_s) <= len(corrupt_times_s) // 5


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_decoder_drops_truncated_key_frames(tmp_path, codec):
    frames, path = list(encode_footage(codec)), tmp_path / "clip.mp4"
    for index in range(2 * FPS, len(frames), 4 * FPS):
        data = frames[index].data
        frames[index] = frames[index]._replace(data=data[: len(data) // 2])
    write_hikvision(path, frames, codec=codec, started_at=None)
    recording = Recording(path.name, path.stat().st_size, "", 0, "name")
    assert set(scan_recording(tmp_path, recording)) == INTACT_TIMES_S


@pytest.mark.parametrize("color", [(0, 0, 0), (0, 255, 0)])
@pytest.mark.parametrize("pixel_format", ["yuvj420p", "yuv420p10le", "yuv444p", "gray"])
def test_decoder_keeps_solid_black_and_green_frames(tmp_path, pixel_format, color):
    path = tmp_path / "clip.mp4"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", width=64, height=64, pix_fmt=pixel_format)
        frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), color, np.uint8))
        container.mux(stream.encode(frame) + stream.encode())
    recording = Recording(path.name, path.stat().st_size, "", 0, "name")
    with closing(Demuxer(open_store(str(tmp_path)), recording)) as demuxer:
        decoder, gop = Decoder(demuxer), next(demuxer.iter_gops())
        assert len([*decoder.decode_packets(gop.packets), *decoder.flush()]) == 1
