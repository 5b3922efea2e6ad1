"""Convert the pixel coordinates of Pascal VOC and COCO to normalized boxes."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from penwatch.datasets.dataset import Example
from penwatch.datasets.yolo import is_normalized
from penwatch.errors import SettingsError
from penwatch.schemas.boxes import Floats

TRANSPOSED_FLIPS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""The EXIF orientations that swap the axes, and whether each then flips x and y."""
PixelBox = tuple[int, float, float, float, float]
"""Class id, left, top, right, bottom."""


def build_example(
    path: Path, boxes_px: list[PixelBox], declared_size: tuple[float, float], label_file: Path
) -> Example:
    """Normalize `boxes_px` by the label's `declared_size`, which stays valid after resizing."""
    table = np.array(list(dict.fromkeys(boxes_px)), float).reshape(-1, 5)
    corners = _normalize_corners(path, table[:, 1:].reshape(-1, 2, 2), declared_size)
    if not is_normalized(corners):
        raise SettingsError(
            f"{label_file}: a box is far outside {path.name}. Correct it, or the declared size."
        )
    boxes = np.sort(corners, axis=1).reshape(-1, 4).clip(0, 1)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return Example(path, boxes[has_area], table[has_area, 0].astype(np.int64))


def _normalize_corners(path: Path, corners_px: Floats, declared: tuple[float, float]) -> Floats:
    try:
        with Image.open(path) as image:
            stored_size, orientation = image.size, image.getexif().get(ExifTags.Base.Orientation, 1)
    except OSError, Image.DecompressionBombError:
        raise SettingsError(f"{path} is not a readable image. Replace or remove it.") from None
    upright_size = stored_size[::-1] if orientation in TRANSPOSED_FLIPS else stored_size
    if declared == stored_size != upright_size:
        if (corners_px > np.add(stored_size, 1)).any():  # Only the size ignores the orientation.
            return corners_px / upright_size
        transposed = (corners_px / stored_size)[..., ::-1]
        return np.where(TRANSPOSED_FLIPS[orientation], 1 - transposed, transposed)
    return corners_px / (declared if min(declared) > 0 else upright_size)
