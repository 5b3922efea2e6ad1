"""The demuxer skips the bytes between key frames without changing a scan's results."""

from contextlib import closing

import numpy as np
import pytest

from penwatch.clock import SECOND
from penwatch.schemas.recordings import Part, Recording, Sampling
from penwatch.simulation.recorder import TICKS_PER_S, encode, write_mp4
from penwatch.storage import open_store
from penwatch.video.demuxer import Demuxer, UnreadableError
from penwatch.video.sampler import SampledFrame, sample_frames
from penwatch.video.source import ByteSource
from tests.support import color_detector

SAMPLING = Sampling(2 * SECOND, color_detector.WIDTH, [])


def to_recording(path):
    return Recording(path.name, path.stat().st_size, "", 0, "name")


def write_clip(directory, **options):
    mounts = [color_detector.Mount(3, 7)]
    return to_recording(
        color_detector.write_recording(directory / "clip.mp4", 12, mounts, **options)
    )


def scan_part(directory, recording, first_byte=0):
    """Return the scan's GOP summaries and frames in order, with each frame as a dict."""
    part = Part(recording, first_byte, recording.size)
    return [
        {"at_us": item.at_us, "jpeg": item.jpeg} if isinstance(item, SampledFrame) else item
        for item in sample_frames(str(directory), part, SAMPLING, first_gop=0, should_decode=True)
    ]


def count_frames(items):
    return len([item for item in items if isinstance(item, dict)])


def test_demuxer_reads_only_key_frames_before_last_gop(tmp_path):
    archive, recording = open_store(str(tmp_path)), write_clip(tmp_path)
    with closing(Demuxer(archive, recording, max_skip_us=SAMPLING.max_gap_us)) as demuxer:
        gops = list(demuxer.iter_gops())
    read_counts = [len([packet for packet in gop.packets if packet.size]) for gop in gops]
    assert read_counts == [1] * 5 + [20]
    times_us = [packet.pts for gop in gops for packet in gop.packets]
    assert times_us == list(range(0, 12 * SECOND, SECOND // 10))


def test_scan_reads_less_than_40_percent_of_file(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 255, (20, 180, 320, 3), np.uint8)
    gop = list(encode(noise, fps=10, key_every=20, crf=10))
    frames = (frame.shift_by(2 * index * TICKS_PER_S) for index in range(20) for frame in gop)
    write_mp4(tmp_path / "clip.mp4", frames, codec="h264", width=320, height=180)
    recording = to_recording(tmp_path / "clip.mp4")
    read_sizes, original_read = [], ByteSource.read

    def read_and_count(source, size):
        data = original_read(source, size)
        read_sizes.append(len(data))
        return data

    monkeypatch.setattr(ByteSource, "read", read_and_count)
    assert count_frames(scan_part(tmp_path, recording)) == 20
    assert sum(read_sizes) < 0.4 * recording.size


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"codec": "hevc"},
        {"key_s": 5},
        {"key_s": 1},
        {"params": {"bframes": 3, "b-adapt": 0}},
        {"params": {"intra-refresh": 1}},
    ],
    ids=str,
)
def test_scan_is_identical_with_and_without_skipping(tmp_path, monkeypatch, options):
    recording = write_clip(tmp_path, **options)
    offsets = 0, recording.size // 3
    with_skipping = [scan_part(tmp_path, recording, offset) for offset in offsets]
    monkeypatch.setattr(
        "penwatch.video.demuxer.skip_between_key_frames", lambda packets, *_: packets
    )
    assert with_skipping == [scan_part(tmp_path, recording, offset) for offset in offsets]
    assert count_frames(with_skipping[0]) >= 6


def test_demuxer_rejects_frames_over_max_pixels(tmp_path):
    path = tmp_path / "oversized.y4m"
    path.write_bytes(b"YUV4MPEG2 W8000 H8000 F25:1\nFRAME\n" + bytes(1000))
    with pytest.raises(UnreadableError, match="8000x8000, and the limit is 40 mega"):
        Demuxer(open_store(str(tmp_path)), to_recording(path))
