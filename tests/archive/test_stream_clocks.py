"""Parsing the start time that Hikvision, Dahua and Matroska files embed."""

import io
import os
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from penwatch.archive.stream_clocks import parse_hikvision_descriptor, read_stream_clock
from penwatch.simulation.recorder import TIMESTAMP_WRAP, build_clock_descriptor, write_hikvision
from tests.support import containers
from tests.support.color_detector import encode_frames, write_recording

START_TIME = datetime(2025, 3, 1, 8)


def parse_clock(data):
    return read_stream_clock(io.BytesIO(data))


def build_hikvision(directory, frames, started_at=START_TIME, **options):
    write_hikvision(directory / "stream", frames, codec="h264", started_at=started_at, **options)
    return (directory / "stream").read_bytes()


@pytest.mark.parametrize(
    ("hex_dump", "expected"),
    [
        ("40 0E 48 4B 01 00 13 4E D2 3D 63 27 00 FF FF FF", "2019-04-29 20:35:53"),
        ("40 0E 48 4B 01 00 10 15 83 BC ED A7 00 FF FF FF", "2016-01-11 00:59:51"),
        ("40 0E 48 4B 01 00 16 CE 04 6B 74 97 00 FF FF FF", "2022-12-28 01:06:45"),
    ],
)
def test_hikvision_descriptor_parses_real_recorder_bytes(hex_dump, expected):
    time = parse_hikvision_descriptor(bytes.fromhex(hex_dump))
    assert str(time.replace(microsecond=0)) == expected


def test_hikvision_descriptor_round_trips():
    rng = random.Random(1)
    for _ in range(500):
        time = datetime(2010, 1, 1) + timedelta(milliseconds=rng.randrange(10**12))
        assert parse_hikvision_descriptor(build_clock_descriptor(time)) == time


@pytest.mark.parametrize("first_timestamp", [5, TIMESTAMP_WRAP - 135_000])
def test_stream_clock_subtracts_frames_before_first_descriptor(tmp_path, first_timestamp):
    padding = b"\xaa" * 100_000
    frames = [frame._replace(data=frame.data + padding) for frame in encode_frames(2.5)[7:]]
    start = parse_clock(build_hikvision(tmp_path, frames, first_timestamp=first_timestamp))
    assert abs(start - START_TIME - timedelta(seconds=0.7)) < timedelta(milliseconds=1)


def test_stream_clock_is_none_without_embedded_time(tmp_path):
    assert parse_clock(build_hikvision(tmp_path, encode_frames(1), started_at=None)) is None
    assert parse_clock(write_recording(tmp_path / "plain.mp4", 1).read_bytes()) is None


def test_stream_clock_never_raises_on_fuzzed_headers(tmp_path):
    frames, rng = encode_frames(1), random.Random(2)
    hikvision, dahua = build_hikvision(tmp_path, frames), containers.build_dav(frames, START_TIME)
    matroska = containers.build_matroska(write_recording(tmp_path / "plain.mp4", 1), START_TIME)
    for original in hikvision, dahua, matroska:
        assert parse_clock(original).replace(tzinfo=None) == START_TIME
        for _ in range(1000):
            data = bytearray(original[: rng.randrange(5, 500)])
            for _ in range(rng.randrange(8)):
                data[rng.randrange(4, len(data))] = rng.choice([0, 255, *rng.randbytes(2)])
            parse_clock(data)


@pytest.mark.skipif("PENWATCH_SAMPLES" not in os.environ, reason="PENWATCH_SAMPLES is not set")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20220914_093512_A4D4.mkv", datetime(2022, 9, 14, 7, 35, 12, tzinfo=UTC)),
        ("built-dahua.dav", START_TIME),
        ("built-timestamps-wrap.mp4", None),
    ],
)
def test_stream_clock_parses_sample_files(name, expected):
    time = parse_clock((Path(os.environ["PENWATCH_SAMPLES"]) / "recorders" / name).read_bytes())
    assert (time and time.replace(microsecond=0)) == expected
