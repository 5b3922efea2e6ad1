"""Cut the square around a box that the verifier scores."""

from collections.abc import Iterable

import cv2
import numpy as np

from penwatch.schemas.boxes import Image

CROP_TO_BOX_RATIO = 1.2


def crop_box(image: Image, box: Iterable[float], crop_px: int) -> Image:
    """Return the square around the normalized `box`, resized to `crop_px`.

    Past the edge, `image` is mirrored. Constant padding would identify close-up photos, in which
    the box fills the image.
    """
    corners_px = np.reshape(list(box), (2, 2)) * image.shape[1::-1]
    side_px = max(1, round(CROP_TO_BOX_RATIO * float(np.ptp(corners_px, axis=0).max())))
    translation = np.hstack([np.eye(2), (side_px / 2 - corners_px.mean(0)).round()[:, None]])
    square = cv2.warpAffine(
        image, translation, (side_px,) * 2, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT
    )
    method = cv2.INTER_AREA if side_px > crop_px else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(square, (crop_px,) * 2, interpolation=method), np.uint8)
