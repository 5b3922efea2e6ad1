from datetime import datetime

import av
import numpy as np
import pytest

from penwatch.simulation.recorder import build_clock_descriptor, encode, write_hikvision, write_mp4

STARTED_AT = datetime(2024, 3, 6, 7, 43, 18)


def generate_ramp(frame_count=25):
    return (np.full((96, 128, 3), 20 + 8 * index, np.uint8) for index in range(frame_count))


def decode_brightness(path):
    """Return the time and mean brightness of each frame."""
    with av.open(str(path)) as container:
        frames = container.decode(video=0)
        return [(frame.time, frame.to_ndarray(format="rgb24").mean()) for frame in frames]


@pytest.mark.parametrize("params", [{}, {"bframes": 2}, {"bframes": 2, "open-gop": 1}])
@pytest.mark.parametrize("container", ["mp4", "hikvision"])
@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_frames_round_trip_with_timestamps(tmp_path, codec, container, params):
    path = tmp_path / "clip.mp4"
    frames = encode(generate_ramp(), fps=10, codec=codec, key_every=10, params=params)
    if container == "mp4":
        write_mp4(path, frames, codec=codec, width=128, height=96)
    else:
        write_hikvision(path, frames, codec=codec, started_at=STARTED_AT)

    times_s, brightness = np.array(decode_brightness(path)).T

    assert times_s - times_s[0] == pytest.approx(np.arange(25) / 10)
    assert brightness == pytest.approx(20 + 8 * np.arange(25), abs=4)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_key_frame_decodes_independently(codec):
    frames = encode(generate_ramp(), fps=10, codec=codec, key_every=10)
    key_frames = [frame for frame in frames if frame.is_key]

    assert [frame.pts for frame in key_frames] == [0, 90_000, 180_000]
    decoder = av.CodecContext.create(codec, "r")
    assert len(decoder.decode(av.Packet(key_frames[-1].data)) + decoder.decode(None)) == 1


def test_clock_descriptor_matches_real_recorder():
    expected = bytes.fromhex("40 0E 48 4B 01 00 13 4E D2 3D 63 27 00 FF FF FF")

    assert build_clock_descriptor(datetime(2019, 4, 29, 20, 35, 53, 100_000)) == expected


@pytest.mark.parametrize(("started_at", "clock_count"), [(STARTED_AT, 3), (None, 0)])
def test_write_hikvision_adds_clock_to_key_frames(tmp_path, started_at, clock_count):
    path = tmp_path / "clip.mp4"
    frames = encode(generate_ramp(), fps=10, key_every=10)
    write_hikvision(path, frames, codec="h264", started_at=started_at)

    data = path.read_bytes()
    assert (data[:4], data[40:44]) == (b"IMKH", b"\x00\x00\x01\xba")
    assert data.count(b"\x40\x0eHK") == clock_count
    assert (build_clock_descriptor(datetime(2024, 3, 6, 7, 43, 20)) in data) == bool(clock_count)


def test_write_hikvision_wraps_timestamps_at_33_bits(tmp_path):
    path = tmp_path / "clip.mp4"
    frames = encode(generate_ramp(4), fps=10, key_every=10)
    write_hikvision(path, frames, codec="h264", started_at=None, first_timestamp=2**33 - 9000)

    with av.open(str(path), options={"correct_ts_overflow": "0"}) as container:
        timestamps = [packet.pts % 2**33 for packet in container.demux(video=0) if packet.size]

    assert timestamps == [2**33 - 9000, 0, 9000, 18000]


def test_write_hikvision_splits_large_frames_into_pes_packets(tmp_path):
    path = tmp_path / "clip.mp4"
    noise = np.random.default_rng(0).integers(0, 256, (3, 360, 640, 3), np.uint8)
    frames = list(encode(noise, fps=10, key_every=10, crf=10))
    write_hikvision(path, frames, codec="h264", started_at=STARTED_AT)

    with av.open(str(path)) as container:
        packets = [bytes(packet) for packet in container.demux(video=0) if packet.size]

    assert len(frames[0].data) > 2**16
    assert packets == [frame.data for frame in frames]


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_intra_refresh_stream_decodes_from_first_frame(tmp_path, codec):
    path = tmp_path / "clip.mp4"
    frames = encode(generate_ramp(), fps=10, codec=codec, key_every=10, params={"intra-refresh": 1})
    write_hikvision(path, frames, codec=codec, started_at=STARTED_AT)

    assert len(decode_brightness(path)) == 25
