"""Parse the clocks embedded in recordings, in pure Python so that no file crashes the planner."""

import re
import struct
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise, starmap
from typing import IO

from penwatch.clock import SECOND
from penwatch.video.timestamps import TimestampUnwrapper

HEAD_SIZES_BYTES = 64 << 10, 1 << 20, 8 << 20, 32 << 20
"""A smart codec may send ten seconds of frames before its first key frame."""
PACK_START_CODE = b"\x00\x00\x01\xba"
PES_HEADER = re.compile(rb"\x00\x00\x01([\xbb-\xff])(..)", re.DOTALL)
STREAM_MAP_ID, VIDEO_STREAM_IDS = 0xBC, range(0xE0, 0xF0)
HIKVISION_DESCRIPTOR = re.compile(rb"\x40\x0eHK.{12}", re.DOTALL)
DAHUA_KEY_FRAME_HEADER = re.compile(rb"DHAV\xfd.{11}(.{4})", re.DOTALL)
EBML_ID, SEGMENT_ID, INFO_ID, DATE_UTC_ID = 0x1A45DFA3, 0x18538067, 0x1549A966, 0x4461


def read_stream_clock(file: IO[bytes]) -> datetime | None:
    """Return the first frame's time: in UTC for Matroska, otherwise naive recorder time."""
    head = file.read(HEAD_SIZES_BYTES[0])
    if head.startswith(EBML_ID.to_bytes(4)):
        return _parse_matroska_date(head)
    if head.startswith((b"DHAV", b"DAHUA")):
        parse_start = _parse_dahua_start
    elif head.startswith((b"IMKH", PACK_START_CODE)):
        parse_start = _parse_hikvision_start
    else:
        return None
    for size in HEAD_SIZES_BYTES:
        head += file.read(size - len(head))
        if (start := parse_start(head)) or len(head) < size:
            return start
    return None


def parse_hikvision_descriptor(descriptor: bytes) -> datetime | None:
    """Return the time in `descriptor`. An out-of-range millisecond field is ignored."""
    *fields, _, millisecond, _ = _unpack_bits(descriptor[6:12], 8, 4, 5, 5, 6, 6, 1, 10, 3)
    time = _build_datetime(fields)
    return time and time + timedelta(milliseconds=millisecond if millisecond < 1000 else 0)


def _parse_hikvision_start(head: bytes) -> datetime | None:
    """Subtract the duration of the leading frames from the first key frame's clock."""
    timestamps_us: list[int] = []
    time = None
    for stream_id, body in _iter_pes_packets(head):
        if stream_id == STREAM_MAP_ID and (descriptor := HIKVISION_DESCRIPTOR.search(body)):
            time = parse_hikvision_descriptor(descriptor[0])
        elif stream_id in VIDEO_STREAM_IDS and len(body) >= 8 and body[1] & 0x80:
            _, high, _, middle, _, low, _ = _unpack_bits(body[3:8], 4, 3, 1, 15, 1, 15, 1)
            timestamps_us.append((high << 30 | middle << 15 | low) * SECOND // 90_000)
            if time:
                pairs = pairwise([*timestamps_us, None])
                *_, elapsed_us = starmap(TimestampUnwrapper().unwrap_timestamp, pairs)
                return time - timedelta(microseconds=elapsed_us)
    return None


def _parse_dahua_start(head: bytes) -> datetime | None:
    """Return the first key frame's time, because FFmpeg drops the frames before it."""
    match = DAHUA_KEY_FRAME_HEADER.search(head)
    return _build_datetime(_unpack_bits(match[1][::-1], 6, 4, 5, 5, 6, 6)) if match else None


def _parse_matroska_date(head: bytes) -> datetime | None:
    position = 0
    while position < len(head):
        element_id, position = _read_varint(head, position)
        encoded_size, body_start = _read_varint(head, position)
        size = encoded_size & ((1 << 7 * (body_start - position)) - 1)
        if element_id == DATE_UTC_ID and size == 8 and body_start + size <= len(head):
            (elapsed_ns,) = struct.unpack_from(">q", head, body_start)
            return datetime(2001, 1, 1, tzinfo=UTC) + timedelta(microseconds=elapsed_ns // 1000)
        position = body_start if element_id in (SEGMENT_ID, INFO_ID) else body_start + size
    return None


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the EBML integer at `position`, including its length marker, and its end offset."""
    end = position + 9 - int.from_bytes(data[position : position + 1]).bit_length()
    return int.from_bytes(data[position:end]), end


def _iter_pes_packets(head: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while match := PES_HEADER.search(head, position):
        position = match.end() + int.from_bytes(match[2])
        yield match[1][0], head[match.end() : position]


def _unpack_bits(data: bytes, *widths: int) -> list[int]:
    value, shift = int.from_bytes(data), 8 * len(data)
    return [value >> (shift := shift - width) & (1 << width) - 1 for width in widths]


def _build_datetime(fields: list[int]) -> datetime | None:
    year, month, day, hour, minute, second = fields
    try:
        return datetime(2000 + year, month, day, hour, minute, second)
    except ValueError:
        return None
