"""Demux a recording into groups of pictures (GOPs) with continuous timestamps."""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain, count, pairwise
from typing import NamedTuple

import av

from penwatch.clock import SECOND
from penwatch.execution.isolation import reset_watchdog
from penwatch.schemas.recordings import Recording
from penwatch.storage import Store
from penwatch.video.source import ByteSource
from penwatch.video.timestamps import DEFAULT_FRAME_INTERVAL_US, DahuaCounter, TimestampUnwrapper

NAL_IDR, NAL_SLICE = 5, 1
START_CODE = b"\0\0\1"
MAX_HEADER_BYTES = 4096
I_SLICE_PREFIXES = "1011", "100101", "10001000", "10001010"
"""The first bits of an intra-coded first slice: macroblock 0, then slice type 2, 4, 7 or 9."""
RAW_FORMATS = {"h264", "hevc"}
"""Elementary streams, which have no container and therefore no timestamps."""
BYTE_SEEK_FORMATS = {"mpeg", "mpegts", *RAW_FORMATS}
DAHUA_KEY_FRAME = b"DHAV\xfd"
SEEK_MARGIN_BYTES = 64 << 10
READ_BUFFER_BYTES = 256 << 10
MAX_GOP_PACKETS = 500
MAX_CONSECUTIVE_ERRORS = 100
MAX_PIXELS = 40_000_000
CONTAINER_OPTIONS = {
    "correct_ts_overflow": "0",  # FFmpeg would treat a restart at zero as a wraparound.
    "protocol_whitelist": "none",  # A playlist must not make FFmpeg open other files or URLs.
}
PROBE_OPTIONS = {"skip_frame": "all", "max_pixels": str(MAX_PIXELS), "threads": "1"}
"""Opening a file would otherwise decode its first frames, a third of a short file's cost."""


class UnreadableError(Exception):
    """The recording is invalid. The message becomes the `reason` in the `coverage` table."""


@dataclass
class Gop:
    """A key frame and the packets up to the next. Each packet's `pts` is in microseconds."""

    start_us: int
    position: int | None
    """The key frame's byte offset. None if the GOP continues the previous one or lost its key."""
    is_random_access_point: bool
    packets: list[av.Packet] = field(default_factory=list)
    end_us: int = 0
    """The start of the next GOP."""
    frame_interval_us: int = 0
    is_referenced_by_next: bool = False
    """Whether the next GOP depends on this one's frames, as with intra refresh."""


class _DemuxedPacket(NamedTuple):
    packet: av.Packet
    timestamp_us: int | None
    key_position: int | None
    """Set if demuxing can start here and yield the same times as a sequential read."""


class Demuxer:
    """Reads the first video stream of `recording`, or raises `UnreadableError`.

    Between key frames at most `max_skip_us` apart, packets may have a `pts` but no data.
    """

    def __init__(self, archive: Store, recording: Recording, max_skip_us: int = 0) -> None:
        self._max_skip_us, self._size = max_skip_us, recording.size
        self._source = ByteSource(archive, recording)
        self._is_at_start = True
        self._open_container()
        width, height = self.stream.cctx.width, self.stream.cctx.height
        if width * height > MAX_PIXELS:
            self.close()
            limit = f"the limit is {MAX_PIXELS // 10**6} megapixels"
            raise UnreadableError(f"its pictures are {width}x{height}, and {limit}")

    def close(self) -> None:
        self._container.close()
        self._source.close()
        self._source.raise_storage_error()

    def iter_gops(
        self, first_byte: int = 0, start_us: int = 0, end_byte: int | None = None
    ) -> Iterator[Gop]:
        """Yield GOPs from the first key frame at or after `first_byte`, timed from `start_us`.

        Byte 0 also yields the packets before the first key frame. With `end_byte`, the GOPs are
        those of a `Part`, which begins and ends only at a random access point.
        """
        unwrapper, gop = TimestampUnwrapper(), None
        with closing(self._iter_packets(first_byte, end_byte)) as packets:
            for current, following in pairwise(chain(packets, [None])):
                assert current
                packet, timestamp_us, position = current
                if gop is None and packet.is_discard and not first_byte:
                    start_us += timestamp_us or 0  # An edit list hides packets before time 0.
                next_timestamp_us = following and following.timestamp_us
                at_us = start_us + unwrapper.unwrap_timestamp(timestamp_us, next_timestamp_us)
                if gop is None or position is not None or len(gop.packets) == MAX_GOP_PACKETS:
                    is_closed = position is not None and _is_random_access(packet, self.stream)
                    if gop:
                        gop.end_us, gop.is_referenced_by_next = at_us, not is_closed
                        yield gop
                        if is_closed and end_byte is not None and (position or 0) >= end_byte:
                            return
                    gop = Gop(at_us, position, is_closed)
                if packet.is_discard:  # A copy lacks the flag, so the decoder outputs its frame.
                    packet = av.Packet(bytes(packet))
                packet.pts, packet.dts = at_us, None
                gop.packets.append(packet)
                gop.frame_interval_us = unwrapper.frame_interval_us
        if gop:
            gop.end_us = max(packet.pts or 0 for packet in gop.packets) + gop.frame_interval_us
            yield gop

    def _iter_packets(self, first_byte: int, end_byte: int | None) -> Generator[_DemuxedPacket]:
        if (first_byte or not self._is_at_start) and not self._seek_before(first_byte):
            return
        self._is_at_start = False
        read_timestamp, has_started = self._make_timestamp_reader(), not first_byte
        packets = self._demux_packets()
        if self._max_skip_us and self._container.format.name.startswith("mov"):
            packets = skip_between_key_frames(packets, self.stream, self._size, self._max_skip_us)
        for packet in packets:
            timestamp_us, position = read_timestamp(packet), None
            if packet.is_keyframe and timestamp_us is not None and packet.pos is not None:
                position = self._source.origin + packet.pos
            if not has_started and position is not None and position >= first_byte:
                if end_byte is not None and position >= end_byte:
                    return
                has_started = end_byte is None or _is_random_access(packet, self.stream)
            if has_started:
                yield _DemuxedPacket(packet, timestamp_us, position)

    def _make_timestamp_reader(self) -> Callable[[av.Packet], int | None]:
        """Return a function that maps each packet, in decoding order, to microseconds."""
        format_name = self._container.format.name
        if format_name in RAW_FORMATS:
            fps = self.stream.cctx.framerate
            timestamps_us = count(0, round(SECOND / fps) if fps else DEFAULT_FRAME_INTERVAL_US)
            return lambda _: next(timestamps_us)
        if format_name == "dhav":
            counter = DahuaCounter()
            return lambda packet: counter.compute_timestamp(
                packet.pts, self._source.peek((packet.pos or 0) + 20, 2)
            )
        assert self.stream.time_base
        numerator, denominator = (self.stream.time_base * SECOND).as_integer_ratio()

        def read_timestamp(packet: av.Packet) -> int | None:
            ticks = packet.dts if format_name == "avi" else packet.pts
            return None if ticks is None else ticks * numerator // denominator

        return read_timestamp

    def _demux_packets(self) -> Iterator[av.Packet]:
        error_count, remaining_bytes = 0, 2 * self._size  # A corrupt index can loop forever.
        while error_count < MAX_CONSECUTIVE_ERRORS:
            try:
                for packet in self._container.demux(self.stream):
                    self._source.raise_storage_error()
                    if (remaining_bytes := remaining_bytes - packet.size) < 0:
                        return
                    if packet.size:
                        error_count = 0
                        reset_watchdog()
                        yield packet
                break
            except av.FFmpegError, IndexError:  # PyAV's IndexError means a stream appeared late.
                error_count += 1
        self._source.raise_storage_error()

    def _seek_before(self, first_byte: int) -> bool:
        """Seek to `first_byte` or earlier. Return False if no key frame can follow it."""
        format_name = self._container.format.name
        if format_name == "dhav":  # FFmpeg cannot seek it by byte, but opens it at any frame.
            origin = self._source.find(DAHUA_KEY_FRAME, first_byte) if first_byte else 0
            if origin is not None:
                self._reopen_container(format_name, origin)
            return origin is not None
        try:
            if format_name in BYTE_SEEK_FORMATS:  # Seeking by time fails after a timestamp restart.
                position = max(0, first_byte - SEEK_MARGIN_BYTES)
                self._container.seek(position, unsupported_byte_offset=True)
            else:
                self._seek_by_index(first_byte)
        except av.FFmpegError:
            self._reopen_container(None, 0)
        return True

    def _seek_by_index(self, first_byte: int) -> None:
        self._container.seek(0, stream=self.stream)  # Matroska loads its index on the first seek.
        entries = self.stream.index_entries
        if end := bisect_left(entries, first_byte, key=lambda entry: entry.pos):
            index = bisect_left(entries, entries[end - 1].pos, key=lambda entry: entry.pos)
            self._container.seek(entries[index].timestamp, stream=self.stream)

    def _open_container(self, format_name: str | None = None) -> None:
        options = PROBE_OPTIONS, CONTAINER_OPTIONS
        try:
            self._container = av.open(
                self._source, "r", format_name, *options, buffer_size=READ_BUFFER_BYTES
            )
        except av.FFmpegError as error:
            self._source.close()
            self._source.raise_storage_error()
            raise UnreadableError(f"it cannot be opened as video ({error.strerror})") from None
        streams = [stream for stream in self._container.streams.video if stream.cctx]
        if not streams:
            self.close()
            raise UnreadableError("it holds no video")
        self.stream = streams[0]

    def _reopen_container(self, format_name: str | None, origin: int) -> None:
        self._container.close()
        self._source.origin = origin
        self._source.seek(0)
        self._open_container(format_name)


def has_start_codes(extradata: bytes) -> bool:
    """Return whether NAL units have start codes, not the length prefixes of MP4 and Matroska."""
    return len(extradata) < 5 or extradata[0] != 1


def _is_random_access(key_packet: av.Packet, stream: av.VideoStream) -> bool:
    """Return whether `key_packet` decodes to a complete frame without any earlier packet."""
    if stream.cctx.name != "h264":
        return True
    headers = bytes(memoryview(key_packet)[:MAX_HEADER_BYTES])
    for unit in _iter_nal_units(headers, stream.cctx.extradata or b""):
        if len(unit) > 1 and (nal_type := unit[0] & 0x1F) in (NAL_IDR, NAL_SLICE):
            return nal_type == NAL_IDR or f"{unit[1]:08b}".startswith(I_SLICE_PREFIXES)
    return True


def _iter_nal_units(data: bytes, extradata: bytes) -> Iterator[bytes]:
    """Yield at least the first two bytes of each NAL unit in `data`."""
    if has_start_codes(extradata):
        yield from data.split(START_CODE)[1:]
        return
    prefix_size, offset = (extradata[4] & 3) + 1, 0
    while offset < len(data):
        yield data[offset + prefix_size : offset + prefix_size + 2]
        offset += prefix_size + int.from_bytes(data[offset : offset + prefix_size])


def skip_between_key_frames(
    packets: Iterable[av.Packet], stream: av.VideoStream, file_size: int, max_skip_us: int
) -> Iterator[av.Packet]:
    """Seek between key frames at most `max_skip_us` apart, and yield empty packets in between."""
    assert stream.time_base and isinstance(stream.container, av.container.InputContainer)
    max_skip_ticks, resume_position = max_skip_us / SECOND / stream.time_base, 0
    for packet in packets:
        if (packet.pos or 0) < resume_position:  # Seeks undershoot in this file, so stop seeking.
            max_skip_ticks = 0
            continue
        entries = _list_skippable_entries(packet, stream, file_size, max_skip_ticks)
        resume_position = 0
        yield packet
        if len(entries) > 1:
            next_key_pts, resume_position = entries.pop()
            for pts, _ in entries:
                placeholder = av.Packet()
                placeholder.pts = pts
                yield placeholder
            with suppress(av.FFmpegError):
                stream.container.seek(next_key_pts, stream=stream)


def _list_skippable_entries(
    packet: av.Packet, stream: av.VideoStream, file_size: int, max_skip_ticks: float
) -> list[tuple[int, int]]:
    """List `(pts, position)` after `packet` up to the next key frame, or [] if unsafe to skip."""
    # The index stores `dts`, which equals `pts` only in a stream without reordering.
    pts = packet.pts
    if not packet.is_keyframe or packet.is_discard or pts is None or pts != packet.dts:
        return []
    index, entries = stream.index_entries, list[tuple[int, int]]()
    first = bisect_left(index, packet.pos or 0, key=lambda entry: entry.pos)
    if first == len(index) or (index[first].pos, index[first].timestamp) != (packet.pos, pts):
        return []
    end_byte = index[first].pos + index[first].size
    for entry_index in range(first + 1, len(index)):
        entry = index[entry_index]
        entries.append((entry.timestamp, entry.pos))
        is_in_file = entry.size and end_byte <= entry.pos <= file_size - entry.size
        if entry.is_discard or not is_in_file or not 0 < entry.timestamp - pts <= max_skip_ticks:
            break
        if entry.is_keyframe:
            return entries if _is_random_access(packet, stream) else []
        end_byte = entry.pos + entry.size
    return []
