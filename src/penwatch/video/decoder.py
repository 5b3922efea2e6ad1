"""Decode packets into frames, and drop only the frames that corruption affects."""

from collections.abc import Iterable, Iterator
from typing import cast

import av

from penwatch.execution.isolation import reset_watchdog
from penwatch.video.demuxer import MAX_PIXELS, START_CODE, Demuxer, has_start_codes
from penwatch.video.preprocessing import get_plane_pixels

SENTINEL_BYTES = b"\xff" * 4096
MAX_HEVC_SLICE_NAL_TYPE = 31


class Decoder:
    """Decodes the packets of `demuxer`. Each frame's `pts` is the time of its packet.

    One thread is used unless `all_cores` is set, because a run has one process per core.
    """

    def __init__(self, demuxer: Demuxer, *, deblock: bool = True, all_cores: bool = False) -> None:
        self._name, self._extradata = demuxer.stream.cctx.codec.name, demuxer.stream.cctx.extradata
        self._thread_count = 0 if all_cores else 1
        # Without `explode`, FFmpeg conceals errors and the frame would count as observed.
        self._options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
        if not deblock:
            self._options["skip_loop_filter"] = "all"
        self._codec, self._is_corrupt = self._open_codec(), False
        self._needs_sentinel = self._name == "hevc" and has_start_codes(self._extradata or b"")

    def decode_packets(self, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame]:
        """Yield the intact frames of `packets`. An undecoded region lasts until a key frame."""
        for packet in packets:
            reset_watchdog()
            if self._needs_sentinel and packet is not None and packet.is_keyframe:
                packet = _append_sentinel(packet)
            try:
                frames = self._codec.decode(packet)
            except av.FFmpegError:
                continue
            for frame in frames:
                if frame.key_frame or not self._is_corrupt:
                    self._is_corrupt = _has_undecoded_region(frame)
                if frame.pts is not None and not frame.is_corrupt and not self._is_corrupt:
                    yield frame

    def flush(self) -> list[av.VideoFrame]:
        """Return the frames buffered for reordering, and reset to accept any key frame."""
        frames = list(self.decode_packets([None]))
        self._codec = self._open_codec()  # Reused buffers would fill undecoded regions.
        return frames

    def _open_codec(self) -> av.VideoCodecContext:
        codec = cast(av.VideoCodecContext, av.CodecContext.create(self._name, "r"))
        codec.extradata, codec.options = self._extradata, dict(self._options)
        codec.thread_count, codec.thread_type = self._thread_count, "AUTO"
        return codec


def _append_sentinel(key_packet: av.Packet) -> av.Packet:
    """Append `SENTINEL_BYTES`, because FFmpeg would conceal a truncated HEVC slice.

    A complete slice ends before them. A truncated one reads them, and leaves an undecoded region.
    """
    data = bytes(key_packet)
    last_nal_unit = data.rpartition(START_CODE)[2]
    if not last_nal_unit or last_nal_unit[0] >> 1 > MAX_HEVC_SLICE_NAL_TYPE:
        return key_packet
    padded = av.Packet(data + SENTINEL_BYTES)
    padded.pts, padded.is_keyframe, padded.is_corrupt = key_packet.pts, True, key_packet.is_corrupt
    return padded


def _has_undecoded_region(frame: av.VideoFrame) -> bool:
    """Detect an HEVC slice that corruption ended early, which FFmpeg does not report.

    Unwritten pixels are zero in every plane, which no color is, and they reach the right edge.
    """
    if not frame.format.name.startswith("yuv"):
        return False
    chroma_u, chroma_v = (get_plane_pixels(plane)[::-8, -2:] for plane in frame.planes[1:3])
    return not (chroma_u | chroma_v).any(axis=1).all()
