"""Bounding boxes: left, top, right, bottom, as fractions of the frame unless named `_px`."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""RGB, shaped (height, width, 3)."""

Floats = NDArray[np.floating]


class Detections(NamedTuple):
    """A detector's output for one image, by descending score."""

    boxes: Floats
    scores: Floats
    classes: NDArray[np.integer]


def compute_iou(
    first: Any, second: Any, minimum: Callable[..., Any] = min, maximum: Callable[..., Any] = max
) -> Any:
    """Return the intersection over union of the boxes `first` and `second`.

    Their coordinates are floats, or arrays that broadcast if `minimum` and `maximum` are
    element-wise functions. Empty boxes give 0.
    """
    left, top, right, bottom = first
    second_left, second_top, second_right, second_bottom = second
    if minimum is min and (right <= second_left or second_right <= left):
        return 0.0  # Fast path for the tracker, where most pairs are disjoint.
    width = maximum(minimum(right, second_right) - maximum(left, second_left), 0.0)
    height = maximum(minimum(bottom, second_bottom) - maximum(top, second_top), 0.0)
    area = (right - left) * (bottom - top)
    second_area = (second_right - second_left) * (second_bottom - second_top)
    intersection = width * height
    return intersection / maximum(area + second_area - intersection, 1e-12)


def compute_pairwise_iou(first: Floats, second: Floats) -> Floats:
    """Return the IoU of every pair of boxes, shaped (len(first), len(second))."""
    return compute_iou(first.T[..., None], second.T, np.minimum, np.maximum)


def format_yolo_row(box: Iterable[float]) -> str:
    """Return `box` as a line of a YOLO label file, with class 0."""
    left, top, right, bottom = box
    values = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return "0 " + " ".join(f"{value:.5f}" for value in values) + "\n"
