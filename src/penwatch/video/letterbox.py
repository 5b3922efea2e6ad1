"""Letterbox an image: fit it into a detector's input and keep its aspect ratio."""

from typing import NamedTuple

import cv2
import numpy as np

from penwatch.schemas.boxes import Floats, Image

PADDING_GRAY = 128


class Placement(NamedTuple):
    """The image's rectangle inside the letterboxed input, in pixels."""

    left: int
    top: int
    width: int
    height: int

    def to_pixels(self, boxes: Floats) -> Floats:
        """Convert `boxes` from fractions of the image to pixels of the input."""
        return boxes * np.tile((self.width, self.height), 2) + np.tile((self.left, self.top), 2)

    def to_fractions(self, boxes_px: Floats) -> Floats:
        """Convert `boxes_px` from pixels of the input to fractions of the image, clipped."""
        unpadded_px = boxes_px - np.tile((self.left, self.top), 2)
        return (unpadded_px / np.tile((self.width, self.height), 2)).clip(0, 1)


def compute_placement(image_width: int, image_height: int, width: int, height: int) -> Placement:
    """Center the largest scaled image that fits an input of `width` by `height`.

    >>> compute_placement(2560, 1440, 416, 416)
    Placement(left=0, top=91, width=416, height=234)
    """
    scale = min(width / image_width, height / image_height)
    scaled_width = max(1, round(image_width * scale))
    scaled_height = max(1, round(image_height * scale))
    left, top = (width - scaled_width) // 2, (height - scaled_height) // 2
    return Placement(left, top, scaled_width, scaled_height)


def letterbox_image(image: Image, width: int, height: int) -> tuple[Image, Placement]:
    """Scale `image` and pad it with gray to `width` by `height`."""
    placement = compute_placement(image.shape[1], image.shape[0], width, height)
    left, top, scaled_width, scaled_height = placement
    if image.shape[:2] != (scaled_height, scaled_width):
        method = cv2.INTER_AREA if scaled_width < image.shape[1] else cv2.INTER_LINEAR
        image = np.asarray(cv2.resize(image, (scaled_width, scaled_height), interpolation=method))
    margins = top, height - scaled_height - top, left, width - scaled_width - left
    padded = cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=(PADDING_GRAY,) * 3)
    return np.asarray(padded), placement
