"""Encode frames and mux them as a farm recorder does: as MP4, or a Hikvision program stream."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import chain, pairwise
from pathlib import Path
from typing import Literal, NamedTuple, cast

import av
import cv2
import numpy as np

Codec = Literal["h264", "hevc"]
Container = Literal["mp4", "hikvision"]

TICKS_PER_S = 90_000
TIMESTAMP_WRAP = 1 << 33

_TIME_BASE = Fraction(1, TICKS_PER_S)
_VIDEO_STREAM_ID = 0xE0
_STREAM_TYPES = {"h264": 0x1B, "hevc": 0x24}
_IMKH_CODECS = {"h264": 0x0100, "hevc": 0x0005}
_MAX_PES_PAYLOAD_BYTES = 65_000  # The length field of a PES packet has 16 bits.


class EncodedFrame(NamedTuple):
    """One frame in Annex B, with parameter sets if it is a key frame. Times are 90 kHz ticks."""

    data: bytes
    pts: int
    dts: int
    is_key: bool

    def shift_by(self, ticks: int) -> EncodedFrame:
        """Return a copy with `ticks` added to both timestamps."""
        return self._replace(pts=self.pts + ticks, dts=self.dts + ticks)


def encode(
    images: Iterable[np.ndarray],
    *,
    fps: float,
    codec: Codec = "h264",
    key_every: int,
    bit_rate: int | None = None,
    crf: float = 26,
    preset: str = "ultrafast",
    params: Mapping[str, str | int | float] | None = None,
) -> Iterator[EncodedFrame]:
    """Encode RGB `images` of one even size in GOPs of `key_every` frames, from `pts` 0.

    Frames are in decoding order. `bit_rate`, in bit/s, replaces `crf`. `params` override the x264
    or x265 defaults: `{"bframes": 2}`, `{"bframes": 2, "open-gop": 1}`, `{"intra-refresh": 1}`.
    """
    frames = (_to_video_frame(image, pts) for pts, image in enumerate(images))
    first = next(frames, None)
    if first is None:
        return
    rate = Fraction(fps).limit_denominator(1001)
    library = "x264" if codec == "h264" else "x265"
    encoder = cast(av.VideoCodecContext, av.CodecContext.create(f"lib{library}", "w"))
    encoder.width, encoder.height, encoder.pix_fmt = first.width, first.height, "yuv420p"
    encoder.framerate, encoder.time_base = rate, 1 / rate
    encoder.thread_count = 1  # With more threads, the output depends on the machine.
    encoder.bit_rate = bit_rate or 0
    encoder.options = {
        "preset": preset,
        f"{library}-params": _format_params(codec, key_every, params or {}),
        **({} if bit_rate else {"crf": str(crf)}),
    }
    for frame in chain([first], frames, [None]):
        for packet in encoder.encode(frame):
            timestamps = cast(tuple[int, int], (packet.pts, packet.dts))
            pts, dts = (round(timestamp * TICKS_PER_S / rate) for timestamp in timestamps)
            yield EncodedFrame(bytes(packet), pts, dts, packet.is_keyframe)


def write_mp4(
    path: Path, frames: Iterable[EncodedFrame], *, codec: Codec, width: int, height: int
) -> None:
    """Stream `frames` to the MP4 file `path`, with the index at the end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", format="mp4") as container:
        stream = container.add_mux_stream(codec, width=width, height=height)
        stream.time_base = _TIME_BASE
        duration = TICKS_PER_S // 25
        for frame, next_frame in pairwise(chain(frames, [None])):
            assert frame is not None
            # The last frame repeats the previous duration, or the edit list would drop it.
            duration = next_frame.dts - frame.dts if next_frame else duration
            packet = av.Packet(frame.data)
            packet.stream, packet.time_base = stream, _TIME_BASE
            packet.pts, packet.dts, packet.duration = frame.pts, frame.dts, duration
            packet.is_keyframe = frame.is_key
            container.mux(packet)


def write_hikvision(
    path: Path,
    frames: Iterable[EncodedFrame],
    *,
    codec: Codec,
    started_at: datetime | None,
    first_timestamp: int = 1_234_567_890,
) -> None:
    """Stream `frames` to `path` as an MPEG program stream with an `IMKH` header.

    A frame with `pts` 0 gets `first_timestamp` and the recorder's local time `started_at`.
    If `started_at` is None, the stream has no clock descriptors.
    """
    version, container_type = 0x0101, 2
    header = struct.pack("<4sHHHH", b"IMKH", version, 0, container_type, _IMKH_CODECS[codec])
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(header.ljust(40, b"\x00"))
        for frame in frames:
            shifted = frame.shift_by(first_timestamp)
            file.write(_build_pack_header(shifted.dts))
            if frame.is_key:
                elapsed = timedelta(seconds=frame.pts / TICKS_PER_S)
                file.write(_build_stream_map(codec, started_at + elapsed if started_at else None))
            file.writelines(_iter_pes_packets(shifted))


def format_recording_name(channel: int, started_at: datetime) -> str:
    """Return the file name of a Hikvision USB export, which ends in .mp4 for any container."""
    return f"ch{channel:02d}_{started_at:%Y%m%d%H%M%S}.mp4"


def build_clock_descriptor(time: datetime) -> bytes:
    """Return the 16-byte descriptor in which a Hikvision recorder stores its local `time`."""
    date_bits = time.month << 36 | time.day << 31
    time_bits = time.hour << 26 | time.minute << 20 | time.second << 14
    clock = (date_bits | time_bits | time.microsecond // 1000 << 3 | 0x2007).to_bytes(5, "big")
    return b"\x40\x0eHK\x01\x00" + bytes([time.year - 2000]) + clock + b"\x00\xff\xff\xff"


def _format_params(codec: Codec, key_every: int, overrides: Mapping[str, str | int | float]) -> str:
    common = {"keyint": key_every, "scenecut": 0, "bframes": 0, "open-gop": 0, "repeat-headers": 1}
    hevc = {"log-level": "none", "info": 0, "pools": "none", "frame-threads": 1}
    params = {**common, **(hevc if codec == "hevc" else {}), **overrides}
    return ":".join(f"{key}={value}" for key, value in params.items())


def _to_video_frame(image: np.ndarray, pts: int) -> av.VideoFrame:
    planes = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    frame.pts = pts
    return frame


def _add_marker_bits(ticks: int) -> int:
    """Wrap `ticks` and split it into 3, 15 and 15 bits, each followed by a marker bit."""
    ticks %= TIMESTAMP_WRAP
    high, middle, low = ticks >> 30, ticks >> 15 & 0x7FFF, ticks & 0x7FFF
    return high << 33 | middle << 17 | low << 1 | 0x1_0001_0001


def _build_pack_header(ticks: int) -> bytes:
    system_clock = (0b01 << 46 | _add_marker_bits(ticks) << 10 | 1).to_bytes(6, "big")
    mux_rate_and_stuffing = b"\x01\x38\x83\xf8"
    return b"\x00\x00\x01\xba" + system_clock + mux_rate_and_stuffing


def _build_stream_map(codec: Codec, time: datetime | None) -> bytes:
    descriptors = build_clock_descriptor(time) if time else b""
    streams = bytes([_STREAM_TYPES[codec], _VIDEO_STREAM_ID, 0, 0])
    body = b"\xe0\xff" + _prefix_length(descriptors) + _prefix_length(streams)
    packet = b"\x00\x00\x01\xbc" + struct.pack(">H", len(body) + 4) + body
    return packet + struct.pack(">I", _compute_mpeg_crc(packet))


def _compute_mpeg_crc(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ 0x1_04C1_1DB7 if crc >> 31 else crc << 1
    return crc


def _iter_pes_packets(frame: EncodedFrame) -> Iterator[bytes]:
    for offset in range(0, len(frame.data), _MAX_PES_PAYLOAD_BYTES):
        header = _build_pes_header(frame) if offset == 0 else b"\x80\x00\x00"
        payload = frame.data[offset : offset + _MAX_PES_PAYLOAD_BYTES]
        yield bytes([0, 0, 1, _VIDEO_STREAM_ID]) + _prefix_length(header + payload)


def _build_pes_header(frame: EncodedFrame) -> bytes:
    if frame.pts == frame.dts:
        return b"\x84\x80\x05" + _pack_timestamp(0b0010, frame.pts)
    return b"\x84\xc0\x0a" + _pack_timestamp(0b0011, frame.pts) + _pack_timestamp(0b0001, frame.dts)


def _pack_timestamp(prefix: int, ticks: int) -> bytes:
    return (prefix << 36 | _add_marker_bits(ticks)).to_bytes(5, "big")


def _prefix_length(data: bytes) -> bytes:
    return struct.pack(">H", len(data)) + data
