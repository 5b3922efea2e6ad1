"""Measure where a camera points, by correlating a thumbnail's edges with reference edges."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from penwatch.camera_health.frame_content import FRAME_HEIGHT, PREVIEW_SIZE, compute_visible_mask
from penwatch.schemas.boxes import Image
from penwatch.schemas.frame_stats import Alignment, Outlines, Thumbnail

THUMBNAIL_SIZE = WIDTH, HEIGHT = 96, 44
DFT_SHAPE = 72, 144
MAX_SHAKE = 0.036
"""The largest displacement that leaves pen outlines valid, as a fraction of the frame."""
CERTAIN_CORRELATION, MIN_MATCH_CORRELATION, MAX_CHANCE_CORRELATION = 0.35, 0.14, 0.1
TRANSFORMS = [(degrees * sign, 1.0) for degrees in (5, 10, 15, 20) for sign in (1, -1)]
TRANSFORMS += [(0, zoom**sign) for zoom in (1.1, 1.2, 1.3) for sign in (1, -1)]
MAX_REFERENCE_THUMBNAILS = 24
THUMBNAIL_STRIDE = 6
"""Thumbnails are about four minutes apart."""

_ROW_SHIFTS, _COLUMN_SHIFTS = (np.abs(np.fft.fftfreq(length) * length) for length in DFT_SHAPE)
_UNCROPPED_HEIGHT = HEIGHT * FRAME_HEIGHT / PREVIEW_SIZE[1]
DISPLACEMENTS = np.maximum(_ROW_SHIFTS[:, None] / _UNCROPPED_HEIGHT, _COLUMN_SHIFTS / WIDTH)
"""The shift that each element of a correlation stands for, as a fraction of the frame."""
SHAKE_MASK, HALF_SHAKE_MASK = DISPLACEMENTS <= MAX_SHAKE, DISPLACEMENTS <= MAX_SHAKE / 2


def make_thumbnail(at_us: int, preview: np.ndarray, color_samples: Image) -> Thumbnail:
    """Downscale and compress `preview`. `color_samples` distinguish color from infrared."""
    image = cv2.resize(preview, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    quality = 70 if image.std() > 16 else 95  # Low quality would erase a dim image's edges.
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    jpeg = cv2.imencode(".jpg", image, options)[1].tobytes()
    has_color = bool(np.ptp(color_samples, axis=2).mean() > 4)
    return Thumbnail(at_us=at_us, jpeg=jpeg, has_color=has_color)


class _EdgeMap(NamedTuple):
    field: np.ndarray
    has_color: bool
    brightness: float


class SceneReference:
    """The summed edges of `thumbnails`. Static edges accumulate, and animals average out."""

    def __init__(self, ignore: Outlines, thumbnails: Iterable[Thumbnail] = ()) -> None:
        self._mask = compute_visible_mask(ignore, THUMBNAIL_SIZE, margin=4)
        self._edge_maps = [self._compute_edges(thumbnail) for thumbnail in thumbnails]
        self._spectra: dict[tuple[float, float], np.ndarray] = {}

    def add_thumbnail(self, thumbnail: Thumbnail) -> None:
        self._edge_maps.append(self._compute_edges(thumbnail))
        self._spectra.clear()

    def align_thumbnails(self, thumbnails: list[Thumbnail]) -> list[Alignment]:
        """Align every `THUMBNAIL_STRIDE`th thumbnail, and all beside one that is not in place."""
        indexes = [*range(0, len(thumbnails) - 1, THUMBNAIL_STRIDE), len(thumbnails) - 1]
        alignments = {index: self.align_thumbnail(thumbnails[index]) for index in indexes}
        for first, last in pairwise(indexes):
            if alignments[first].status != "in_place" or alignments[last].status != "in_place":
                for index in range(first + 1, last):
                    alignments[index] = self.align_thumbnail(thumbnails[index])
        return [alignments[index] for index in sorted(alignments)]

    def align_thumbnail(self, thumbnail: Thumbnail) -> Alignment:
        edges = self._compute_edges(thumbnail)
        spectrum = _compute_spectrum(edges.field)
        correlation = self._correlate_spectrum(spectrum, 0, 1.0)
        in_place_score = float(correlation[SHAKE_MASK].max())
        score, displacement = _find_peak(correlation, 0, 1.0)
        if score < CERTAIN_CORRELATION:
            warped_score, warped_displacement = max(
                _find_peak(self._correlate_spectrum(spectrum, degrees, zoom), degrees, zoom)
                for degrees, zoom in TRANSFORMS
            )
            if warped_score > 1.2 * score:
                score, displacement = warped_score, warped_displacement
        times_us = thumbnail.at_us, thumbnail.since_us
        min_moved_score = max(MIN_MATCH_CORRELATION, 1.5 * correlation[HALF_SHAKE_MASK].max())
        if displacement > MAX_SHAKE and score >= min_moved_score:
            return Alignment(*times_us, "moved", round(displacement, 2))
        if in_place_score >= MIN_MATCH_CORRELATION:
            return Alignment(*times_us, "in_place")
        is_unrelated = in_place_score < MAX_CHANCE_CORRELATION and self._has_similar_light(edges)
        return Alignment(*times_us, "strange" if is_unrelated else "unsure")

    def _compute_edges(self, thumbnail: Thumbnail) -> _EdgeMap:
        """Encode each edge's direction as a doubled angle, as infrared can invert contrast."""
        jpeg = np.frombuffer(thumbnail.jpeg, np.uint8)
        gray = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))
        blurred = cv2.GaussianBlur(gray.astype(np.float32), (0, 0), 0.7)
        gradient = cv2.Sobel(blurred, -1, 1, 0) + 1j * cv2.Sobel(blurred, -1, 0, 1)
        power = np.abs(gradient) ** 2
        median_power = np.median(power[self._mask]) if self._mask.any() else 0
        channels = _to_channels(gradient**2 / (power + median_power + 1) * self._mask)
        field = _to_complex(channels - cv2.GaussianBlur(channels, (0, 0), 4)) * self._mask
        return _EdgeMap(field, thumbnail.has_color, float(gray.mean()) + 1)

    def _correlate_spectrum(self, spectrum: np.ndarray, degrees: float, zoom: float) -> np.ndarray:
        """Cross-correlate `spectrum` with the reference, rotated by `degrees` and zoomed."""
        if (degrees, zoom) not in self._spectra:
            total = _to_channels(np.sum([edges.field for edges in self._edge_maps], axis=0))
            matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), degrees, zoom)
            field = _to_complex(cv2.warpAffine(total, matrix, THUMBNAIL_SIZE))
            phase = np.exp(-2j * math.radians(degrees))
            self._spectra[degrees, zoom] = _compute_spectrum(field * phase)
        product = cv2.mulSpectrums(spectrum, self._spectra[degrees, zoom], 0, conjB=True)
        return cv2.idft(product, flags=cv2.DFT_SCALE)[..., 0]

    def _has_similar_light(self, edges: _EdgeMap) -> bool:
        return any(
            has_color == edges.has_color and 2 / 3 < edges.brightness / brightness < 3 / 2
            for _, has_color, brightness in self._edge_maps
        )


def select_reference_thumbnails(thumbnails: list[Thumbnail], ignore: Outlines) -> list[Thumbnail]:
    """Select `thumbnails` across a day's lighting that show the camera's initial position."""
    count = min(len(thumbnails), MAX_REFERENCE_THUMBNAILS)
    # An animal may fill the first thumbnail, so start from one that its successor confirms.
    confirmed = (
        thumbnail
        for thumbnail, successor in pairwise(thumbnails[:6])
        if SceneReference(ignore, [thumbnail]).align_thumbnail(successor).status != "strange"
    )
    selected = [next(confirmed, thumbnails[0])]
    reference, is_in_place = SceneReference(ignore, selected), True
    for index in np.linspace(0, len(thumbnails) - 1, count).astype(int)[1:]:
        status = reference.align_thumbnail(thumbnails[index]).status
        is_in_place = is_in_place if status == "unsure" else status == "in_place"
        if is_in_place:
            selected.append(thumbnails[index])
            reference.add_thumbnail(thumbnails[index])
    return selected


def _find_peak(correlation: np.ndarray, degrees: float, zoom: float) -> tuple[float, float]:
    """Return the peak of `correlation`, and the displacement that it implies at the border."""
    index = correlation.argmax()
    warp_displacement = abs(zoom * np.exp(1j * math.radians(degrees)) - 1) / 2
    return float(correlation.flat[index]), float(DISPLACEMENTS.flat[index] + warp_displacement)


def _compute_spectrum(field: np.ndarray) -> np.ndarray:
    padded = np.zeros((*DFT_SHAPE, 2), np.float32)
    padded[:HEIGHT, :WIDTH] = _to_channels(field)
    return cv2.dft(padded / max(cv2.norm(padded), 1e-6))


def _to_channels(field: np.ndarray) -> np.ndarray:
    return field.astype(np.complex64)[..., None].view(np.float32)


def _to_complex(channels: np.ndarray) -> np.ndarray:
    return channels.view(np.complex64)[..., 0]
