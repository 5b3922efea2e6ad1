"""Scale and mask decoded frames, identically for the scan and for confirmation."""

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter

from penwatch.schemas.boxes import Image
from penwatch.schemas.recordings import Sampling
from penwatch.video.letterbox import PADDING_GRAY

JPEG_QUALITY = 90


class FramePreprocessor:
    """Converts a frame to RGB, at most `sampling.width` wide, with `sampling.ignore` masked."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._scaler, self._converter = VideoReformatter(), VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> Image:
        width = min(self._sampling.width, frame.width)
        height = max(1, round(frame.height * width / frame.width))
        # Scaling and then converting takes half the time of doing both in one call.
        while frame.width >= 2 * width and _can_halve(frame):
            frame = _halve_frame(frame)
        scaled = self._scaler.reformat(frame, width, height, interpolation="AREA", threads=1)
        rgb = self._converter.reformat(scaled, format="rgb24", threads=1)
        image = np.array(rgb.to_ndarray(), np.uint8, order="C")
        mask_regions(image, self._sampling.ignore)
        return image


def mask_regions(image: Image, outlines: list[list[tuple[float, float]]]) -> None:
    """Fill `outlines`, given in fractions of `image`, with gray, in place."""
    height, width = image.shape[:2]
    for outline in outlines:
        vertices = (np.array(outline) * (width, height)).round().astype(np.int32)
        cv2.fillPoly(image, [vertices], (PADDING_GRAY, PADDING_GRAY, PADDING_GRAY))


def _can_halve(frame: av.VideoFrame) -> bool:
    return frame.format.name in ("yuv420p", "yuvj420p") and frame.width % 4 == frame.height % 4 == 0


def _halve_frame(frame: av.VideoFrame) -> av.VideoFrame:
    """Downscale `frame` by 2 with OpenCV, which is several times as fast as FFmpeg's scaler."""
    halved = av.VideoFrame(frame.width // 2, frame.height // 2, frame.format.name)
    halved.colorspace, halved.color_range = frame.colorspace, frame.color_range
    for source, plane in zip(frame.planes, halved.planes, strict=True):
        cv2.resize(get_plane_pixels(source), (plane.width, plane.height), get_plane_pixels(plane))
    return halved


def get_plane_pixels(plane: VideoPlane) -> np.ndarray:
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)
    return rows[: plane.height, : plane.width]


def encode_jpeg(image: Image, quality: int = JPEG_QUALITY) -> bytes:
    """Encode the RGB `image` at a `quality` from 0 to 100."""
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def decode_jpeg(jpeg: bytes) -> Image:
    """Decode `jpeg` to an RGB image."""
    return np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB), np.uint8)
