"""Classify a frame as a scene or as blind, from a small grayscale preview."""

import cv2
import numpy as np

from penwatch.schemas.boxes import Image
from penwatch.schemas.frame_stats import FrameContent, Outlines

FRAME_SIZE = FRAME_WIDTH, FRAME_HEIGHT = 160, 96
CENTER_ROWS = slice(12, 84)
"""Recorders overlay their clock and the camera's name above and below these rows."""
PREVIEW_SIZE = FRAME_WIDTH, CENTER_ROWS.stop - CENTER_ROWS.start
GRID_SIZE = 20, 9
MIN_DETAIL_CONTRAST, MIN_STRONG_CONTRAST = 0.3, 2.5
NOISE_FACTOR = 0.8
MIN_SHARPNESS = 0.4
MIN_DETAIL_FRACTION, MIN_TRIMMED_DETAIL_FRACTION = 0.3, 0.14
"""Fractions of cells with detail: of all, and of those outside the three most detailed rows."""
BLACK_LEVEL, WHITE_LEVEL = 24, 232


def make_preview(image: Image) -> np.ndarray:
    """Return the `CENTER_ROWS` of the RGB `image`, downscaled and in grayscale."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    # Halving is several times as fast as area averaging by any other factor.
    while gray.shape[1] >= 2 * FRAME_WIDTH and gray.shape[0] >= 2:
        gray = cv2.resize(gray, (gray.shape[1] // 2, gray.shape[0] // 2))
    return cv2.resize(gray, FRAME_SIZE)[CENTER_ROWS]


def compute_visible_mask(ignore: Outlines, size: tuple[int, int], margin: int) -> np.ndarray:
    """Mask the preview pixels more than `margin` outside `ignore`, resized to `size`."""
    mask = np.zeros((FRAME_HEIGHT, FRAME_WIDTH), np.uint8)
    for outline in ignore:
        cv2.fillPoly(mask, [(np.array(outline) * FRAME_SIZE).round().astype(np.int32)], [255])
    dilated = cv2.dilate(mask, np.ones((2 * margin + 1,) * 2, np.uint8))
    return np.asarray(cv2.resize(dilated[CENTER_ROWS], size, interpolation=cv2.INTER_AREA) == 0)


class ContentClassifier:
    """Classifies previews by their detail outside the `ignore` outlines."""

    def __init__(self, ignore: Outlines) -> None:
        self._cell_mask = compute_visible_mask(ignore, GRID_SIZE, margin=5)
        self._cells_per_row = self._cell_mask.sum(axis=1)
        self._sample_mask = compute_visible_mask(ignore, PREVIEW_SIZE, margin=2)[2::4, 2::4]
        self._sample_mask[:2] = False  # A large clock overlay reaches these rows.

    def sample_pixels(self, preview: np.ndarray) -> bytes:
        """Return enough pixels of `preview` to detect a change between frames."""
        return preview[2::4, 2::4][self._sample_mask].tobytes()

    def classify_frame(self, preview: np.ndarray) -> FrameContent:
        """Classify `preview`. A scene has mid-scale detail; noise is finer and blur is coarser."""
        if not self._cells_per_row.any():
            return FrameContent.SPARSE
        fine, medium, coarse = _compute_contrast_bands(preview)
        sorted_fine = np.sort(fine[self._cell_mask])
        noise = sorted_fine[len(sorted_fine) // 4]
        has_detail = self._cell_mask & (medium > MIN_DETAIL_CONTRAST + NOISE_FACTOR * noise)
        has_detail &= medium - noise / 2 > MIN_SHARPNESS * coarse
        if self._is_widespread(has_detail):
            return FrameContent.SCENE
        is_strong = self._cell_mask & (fine > MIN_STRONG_CONTRAST + 2 * noise)
        if is_strong.sum(axis=0).max() >= GRID_SIZE[1] - 2:  # Taller than any text overlay.
            return FrameContent.SPARSE
        levels = cv2.resize(preview, GRID_SIZE)[self._cell_mask]
        return _classify_fault(levels, has_text=bool(is_strong[1:-1].any()))

    def _is_widespread(self, has_detail: np.ndarray) -> bool:
        """Return whether `has_detail` covers more than the few rows of a text like NO VIDEO."""
        counts = has_detail.sum(axis=1)
        if counts.sum() >= MIN_DETAIL_FRACTION * self._cells_per_row.sum():
            return True
        rows = np.argsort(counts, kind="stable")[:-3]
        min_count = MIN_TRIMMED_DETAIL_FRACTION * self._cells_per_row[rows].sum()
        return bool(counts[rows].sum() > min_count)


def _compute_contrast_bands(preview: np.ndarray) -> list[np.ndarray]:
    """Return each grid cell's contrast at three scales, an octave apart."""
    image: np.ndarray = preview.astype(np.float32)
    bands = []
    for halving_count in 3, 2, 1:
        band = cv2.absdiff(image, cv2.GaussianBlur(image, (3, 3), 0))
        for _ in range(halving_count):
            band = cv2.resize(band, None, fx=0.5, fy=0.5)
        bands.append(band)
        image = cv2.resize(image, None, fx=0.5, fy=0.5)
    return bands


def _classify_fault(levels: np.ndarray, has_text: bool) -> FrameContent:
    low, median, high = np.sort(levels)[[len(levels) * decile // 10 for decile in (2, 5, 8)]]
    if high - low <= 1 and (has_text or BLACK_LEVEL < median < WHITE_LEVEL):
        return FrameContent.BLANK
    if high <= BLACK_LEVEL:
        return FrameContent.BLACK
    return FrameContent.WHITE if low >= WHITE_LEVEL else FrameContent.COVERED
