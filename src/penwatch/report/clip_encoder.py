"""Encode H.264 clips that play in any browser, and JPEG stills with the event's box."""

import io
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from penwatch.clock import SECOND, from_seconds
from penwatch.execution.isolation import CrashError, call_isolated, reset_watchdog
from penwatch.report.clip_specs import ClipMedia, ClipSpec, Mask, get_time_range
from penwatch.schemas.boxes import Image
from penwatch.schemas.recordings import Sampling
from penwatch.storage import open_store
from penwatch.video.index import VideoSegment
from penwatch.video.preprocessing import FramePreprocessor, decode_jpeg, encode_jpeg, mask_regions
from penwatch.video.reader import FrameReader

CLIP_WIDTH_PX = 768
STILL_WIDTH_PX = 960
STILL_QUALITY = 80
FRAME_PERIOD_US = 80_000
"""Every second frame at 25 fps."""
TIME_BASE = Fraction(1, 1000)
X264_OPTIONS = {"preset": "superfast", "crf": "27", "profile": "main", "bf": "0"}
COLORSPACE_BT_601 = 6
"""The matrix of the RGB conversion. If it is not signaled, players guess from the frame size."""
YELLOW, BLACK = (255, 221, 0), (0, 0, 0)


def encode_clips(
    archive_url: str, segments: list[VideoSegment], specs: list[ClipSpec]
) -> list[ClipMedia | None]:
    """Encode one camera's `specs`. A result is None if `segments` has no frame for its still."""
    with suppress(CrashError), TemporaryDirectory() as directory:
        return call_isolated(_encode_clips, archive_url, segments, specs, Path(directory))
    if len(specs) == 1:
        return [None]
    return [encode_clips(archive_url, segments, [spec])[0] for spec in specs]


def remask_clip(media: ClipMedia, mask: Mask) -> ClipMedia | None:
    """Apply `mask` to `media` whose recording has expired. Return None if `media` is corrupt."""
    with suppress(CrashError), TemporaryDirectory() as directory:
        return call_isolated(_remask_clip, media, mask, Path(directory))
    return None


def _encode_clips(
    archive_url: str, segments: list[VideoSegment], specs: list[ClipSpec], directory: Path
) -> list[ClipMedia | None]:
    writers = [_ClipWriter(directory / f"{index}.mp4") for index in range(len(specs))]
    still_frames: list[av.VideoFrame | None] = [None] * len(specs)
    preprocess = FramePreprocessor(Sampling(FRAME_PERIOD_US, CLIP_WIDTH_PX, specs[0].mask))
    previous_us = -1
    with closing(FrameReader(open_store(archive_url), segments)) as reader:
        for frame in reader.iter_frames(*get_time_range(specs)):
            if frame.pts is None or frame.pts <= previous_us:  # Overlapping recordings repeat.
                continue
            is_new_period = frame.pts // FRAME_PERIOD_US != previous_us // FRAME_PERIOD_US
            at_us = previous_us = frame.pts
            image = None
            for index, spec in enumerate(specs):
                if spec.start_us <= at_us <= spec.still_us:
                    still_frames[index] = frame
                if is_new_period and spec.start_us <= at_us < spec.end_us:
                    image = preprocess(frame) if image is None else image
                    writers[index].add_frame(at_us, image)
    videos = [writer.finish() for writer in writers]
    return [
        ClipMedia(video, _render_still(frame, spec)) if video and frame else None
        for video, frame, spec in zip(videos, still_frames, specs, strict=True)
    ]


def _render_still(frame: av.VideoFrame, spec: ClipSpec) -> bytes:
    image = FramePreprocessor(Sampling(FRAME_PERIOD_US, STILL_WIDTH_PX, spec.mask))(frame)
    height, width = image.shape[:2]
    left, top, right, bottom = (np.array(spec.box) * ((width, height) * 2)).round().astype(int)
    line_width_px = max(1, width // 320)
    for color, thickness_px in (BLACK, line_width_px + 2), (YELLOW, line_width_px):
        cv2.rectangle(image, (left, top), (right, bottom), color, thickness_px)
    return encode_jpeg(image, STILL_QUALITY)


def _remask_clip(media: ClipMedia, mask: Mask, directory: Path) -> ClipMedia | None:
    writer = _ClipWriter(directory / "clip.mp4")
    preprocess = FramePreprocessor(Sampling(FRAME_PERIOD_US, CLIP_WIDTH_PX, mask))
    try:
        with av.open(io.BytesIO(media.mp4), "r", "mp4") as container:
            for frame in container.decode(video=0):
                reset_watchdog()
                if frame.time is None:
                    return None
                writer.add_frame(from_seconds(frame.time), preprocess(frame))
        still = decode_jpeg(media.jpeg)
    except av.InvalidDataError, av.EOFError, cv2.error, IndexError:
        return None
    mask_regions(still, mask)
    return ClipMedia(writer.finish(), encode_jpeg(still, STILL_QUALITY))


class _ClipWriter:
    """Preserves timestamps, so a frame stays on screen during a gap. Frame 0 sets the size."""

    def __init__(self, path: Path) -> None:
        self._path, self._reformatter = path, VideoReformatter()
        self._stream: av.VideoStream | None = None
        self._start_us, self._last_pts = 0, -1

    def add_frame(self, at_us: int, image: Image) -> None:
        if not self._stream:
            self._stream, self._start_us = self._open_stream(image), at_us
        width, height = self._stream.cctx.width, self._stream.cctx.height
        rgb_frame = av.VideoFrame.from_numpy_buffer(image, "rgb24")
        frame = self._reformatter.reformat(rgb_frame, width, height, "yuv420p", threads=1)
        self._last_pts = max(self._last_pts + 1, (at_us - self._start_us) // 1000)
        frame.pts, frame.time_base = self._last_pts, TIME_BASE
        self._encode_frame(self._stream, frame)

    def finish(self) -> bytes:
        """Flush the encoder and return the MP4 file, or no bytes if no frame was added."""
        if not self._stream:
            return b""
        self._encode_frame(self._stream, None)
        self._container.close()
        return self._path.read_bytes()

    def _open_stream(self, image: Image) -> av.VideoStream:
        self._container = av.open(self._path, "w", "mp4", {"movflags": "+faststart"})
        stream = self._container.add_stream(
            "libx264", Fraction(SECOND, FRAME_PERIOD_US), X264_OPTIONS
        )
        assert isinstance(stream, av.VideoStream)
        codec = stream.cctx
        codec.height, codec.width = (max(2, size - size % 2) for size in image.shape[:2])
        codec.pix_fmt, codec.colorspace = "yuv420p", COLORSPACE_BT_601
        codec.time_base, codec.thread_count = TIME_BASE, 1
        return stream

    def _encode_frame(self, stream: av.VideoStream, frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = FRAME_PERIOD_US // 1000  # Otherwise players drop the last frame.
            self._container.mux(packet)
