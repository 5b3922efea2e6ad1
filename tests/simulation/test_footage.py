from datetime import datetime, timedelta
from typing import NamedTuple

import av
import pytest

from benchmarks.footage import Stream, make_archive
from penwatch.simulation import Barn, Stretch, plan_morning, record

NIGHT, NOON = datetime(2025, 3, 12, 3), datetime(2025, 3, 12, 12)


class VideoInfo(NamedTuple):
    is_program_stream: bool
    codec: str
    frame_times_s: list[float]


def probe_video(path):
    with av.open(str(path)) as container:
        codec = container.streams.video[0].cctx.name
        times_s = [frame.time for frame in container.decode(video=0)]
    offsets_s = [round(time_s - times_s[0], 3) for time_s in times_s]
    return VideoInfo(path.read_bytes().startswith(b"IMKH"), codec, offsets_s)


def list_frame_times(frame_count, fps=5):
    return [index / fps for index in range(frame_count)]


def test_record_alternates_formats_and_skips_offline_cameras(tmp_path):
    segments = [
        Stretch(NIGHT, 8, {"heifers": 1, "dry-cows": 1}, night=True, offline=("barn-3",)),
        Stretch(NOON, 8, {"heifers": 1}, offline=("barn-1",)),
        Stretch(NOON + timedelta(hours=1), 8, offline=("barn-2",)),
    ]

    truth = record(tmp_path, Barn(size=(160, 90)), segments, fps=5)

    videos = {path.name: probe_video(path) for path in tmp_path.iterdir()}
    assert sorted(videos) == [
        "ch01_20250312030000.mp4",
        "ch01_20250312130000.mp4",
        "ch02_20250312030000.mp4",
        "ch02_20250312120000.mp4",
        "ch03_20250312120000.mp4",
        "ch03_20250312130000.mp4",
    ]
    assert len({(video.is_program_stream, video.codec) for video in videos.values()}) == 4
    assert all(video.frame_times_s == list_frame_times(40) for video in videos.values())
    assert [(event.pen, event.started_at.hour, event.cameras) for event in truth.events] == [
        ("heifers", 3, ("barn-1", "barn-2")),
        ("heifers", 12, ("barn-2",)),
    ]
    assert list(truth.describe_cameras()["barn-3"]["pens"]) == ["dry-cows"]


def test_record_rejects_unknown_pen(tmp_path):
    with pytest.raises(ValueError, match="no pen or camera named heifer"):
        record(tmp_path, segments=[Stretch(NOON, 8, {"heifer": 1})])


@pytest.mark.parametrize(("container", "codec"), [("mp4", "hevc"), ("hikvision", "h264")])
def test_benchmark_archive_of_repeated_packets_decodes_without_gaps(tmp_path, container, codec):
    archive = tmp_path / "archive"
    truth = make_archive(
        archive,
        hours=1 / 60,
        file_s=24,
        container=container,
        stream=Stream(codec, (160, 90), fps=5),
        mounts_per_hour=60,
        started_at=NOON,
        cache=tmp_path / "cache",
    )

    assert {path.name: probe_video(path).frame_times_s for path in archive.iterdir()} == {
        "ch01_20250312120000.mp4": list_frame_times(120),
        "ch01_20250312120024.mp4": list_frame_times(120),
        "ch01_20250312120048.mp4": list_frame_times(60),
    }
    [event] = truth.events
    assert 30 < (event.started_at - NOON).seconds <= (event.ended_at - NOON).seconds < 40


def test_looped_segment_has_full_duration_and_rejects_mounts(tmp_path):
    record(tmp_path, Barn(size=(160, 90)), [Stretch(NOON, 20, looped=True)])

    assert [probe_video(path).frame_times_s for path in tmp_path.iterdir()] == [list(range(20))] * 3
    with pytest.raises(ValueError, match="requires no mounts"):
        record(tmp_path, segments=[Stretch(NOON, 20, {"heifers": 1}, looped=True)])


@pytest.mark.parametrize("minutes", [30, 120])
def test_plan_morning_fills_its_duration(minutes):
    segments = plan_morning(datetime(2025, 3, 12, 5), minutes)
    assert sum(segment.duration_s for segment in segments) == 60 * minutes
    assert all(segment.duration_s % 4 == 0 for segment in segments if segment.looped)
