"""Augmentations that transform an image together with its boxes."""

import math
from collections.abc import Callable
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from penwatch.schemas.boxes import Floats, Image
from penwatch.training.recipes import Augmentation
from penwatch.video.letterbox import PADDING_GRAY

MIN_VISIBLE_FRACTION = 0.3
MIN_BOX_SIDE_PX = 2
_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
UNIT_OUTLINE = np.sign(_UNIT_CIRCLE) * np.abs(_UNIT_CIRCLE) ** 0.9
"""A superellipse that approximates a box's object. Rotating the corners would inflate the box."""


class Sample(NamedTuple):
    image: Image
    boxes_px: Floats
    classes: NDArray[np.int64]


def random_crop(
    sample: Sample, size: tuple[int, int], config: Augmentation, rng: Generator
) -> Sample:
    """Randomly scale, rotate and flip `sample`, then crop it to `size` (width, height)."""
    height, width = sample.image.shape[:2]
    matrix = _sample_homography(width, height, config, rng)
    corners = _project_points(np.array([[0, 0], [width, 0], [0, height], [width, height]]), matrix)
    boxes = _project_boxes(sample.boxes_px, matrix)
    offset = _sample_offset(corners, boxes, np.array(size), config, rng)
    # OpenCV maps pixel centers, whereas box coordinates lie on pixel edges.
    matrix = _build_translation(offset - 0.5) @ matrix @ _build_translation(np.full(2, 0.5))
    crop = cv2.warpPerspective(sample.image, matrix, size, borderValue=(PADDING_GRAY,) * 3)
    return _clip_boxes(np.asarray(crop, np.uint8), boxes + np.tile(offset, 2), sample.classes)


def build_mosaic(
    build_tile: Callable[[tuple[int, int]], Sample], size: tuple[int, int], rng: Generator
) -> Sample:
    """Join four tiles at a random point. `build_tile` takes a tile's (width, height)."""
    width, height = size
    x, y = (int(length * rng.uniform(0.25, 0.75)) for length in size)
    image, boxes, classes = np.empty((height, width, 3), np.uint8), [], []
    for (left, right), (top, bottom) in product(pairwise((0, x, width)), pairwise((0, y, height))):
        tile = build_tile((right - left, bottom - top))
        image[top:bottom, left:right] = tile.image
        boxes.append(tile.boxes_px + np.tile((left, top), 2))
        classes.append(tile.classes)
    return Sample(image, np.concatenate(boxes), np.concatenate(classes))


def zoom_out(sample: Sample, min_scale: float, rng: Generator) -> Sample:
    """Shrink `sample` by a random factor from `min_scale` to 1, to simulate a distant camera."""
    old_size = np.array(sample.image.shape[1::-1])
    new_size = np.ceil(old_size * min_scale ** rng.random()).astype(int)
    image = cv2.resize(sample.image, new_size.tolist(), interpolation=cv2.INTER_AREA)
    boxes_px = sample.boxes_px * np.tile(new_size / old_size, 2)
    return Sample(np.asarray(image, np.uint8), boxes_px, sample.classes)


def sample_log_uniform(rng: Generator, max_factor: float) -> float:
    """Return a log-uniform factor between `1 / max_factor` and `max_factor`."""
    return math.exp(rng.uniform(-1, 1) * math.log(max_factor))


def _sample_homography(width: int, height: int, config: Augmentation, rng: Generator) -> Floats:
    """Return a random homography about the image center."""
    stretch = math.sqrt(sample_log_uniform(rng, config.most_stretch))
    flips = np.where(rng.random(2) < (config.flip_share, config.vertical_flip_share), -1, 1)
    scale = sample_log_uniform(rng, config.most_zoom) * np.array([stretch, 1 / stretch]) * flips
    quarter_turn = rng.choice([-1, 1]) * math.pi / 2
    angle = quarter_turn if rng.random() < config.quarter_turn_share else 0.0
    matrix = np.eye(3)
    if rng.random() < config.tilt_share:
        angle += math.radians(config.most_turn_deg) * rng.uniform(-1, 1)
        matrix[2, :2] = rng.uniform(-1, 1, 2) * config.most_perspective * 1.5 / max(width, height)
    cos, sin = math.cos(angle), math.sin(angle)
    matrix[:2, :2] = np.array([[cos, -sin], [sin, cos]]) * scale
    return matrix @ _build_translation(-np.array([width, height]) / 2)


def _sample_offset(
    corners: Floats, boxes: Floats, size: NDArray[np.integer], config: Augmentation, rng: Generator
) -> Floats:
    """Return a translation that moves part of the image, often with a box, into the crop."""
    origin = corners.min(0)
    margin = size - (corners.max(0) - origin)
    offset = margin * rng.uniform(-0.1, 1.1, 2).clip(0, 1)
    if len(boxes) and rng.random() < config.on_box_share:
        box = boxes[rng.integers(len(boxes))]
        offset = (size - (box[2:] - box[:2])) * rng.random(2) - (box[:2] - origin)
        offset = offset.clip(np.minimum(margin, 0) - size / 4, np.maximum(margin, 0) + size / 4)
    return offset - origin + size * config.most_shift * rng.uniform(-1, 1, 2)


def _build_translation(offset: Floats) -> Floats:
    return np.array([[1, 0, offset[0]], [0, 1, offset[1]], [0, 0, 1]])


def _project_points(points: Floats, matrix: Floats) -> Floats:
    homogeneous = points @ matrix[:, :2].T + matrix[:, 2]
    return homogeneous[..., :2] / homogeneous[..., 2:]


def _project_boxes(boxes_px: Floats, matrix: Floats) -> Floats:
    low, high = boxes_px[:, None, :2], boxes_px[:, None, 2:]
    outlines = _project_points((low + high + (high - low) * UNIT_OUTLINE) / 2, matrix)
    return np.hstack([outlines.min(1), outlines.max(1)])


def _clip_boxes(image: Image, boxes: Floats, classes: NDArray[np.int64]) -> Sample:
    """Clip `boxes` to `image`, and drop those that are mostly outside it or too small."""
    clipped = boxes.clip(0, np.tile(image.shape[1::-1], 2))
    sizes = clipped[:, 2:] - clipped[:, :2]
    is_visible = sizes.prod(1) >= MIN_VISIBLE_FRACTION * (boxes[:, 2:] - boxes[:, :2]).prod(1)
    is_visible &= sizes.min(1) >= MIN_BOX_SIDE_PX
    return Sample(image, clipped[is_visible], classes[is_visible])
