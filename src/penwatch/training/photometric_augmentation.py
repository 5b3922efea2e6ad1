"""Augmentations that leave boxes unchanged: background, light, lens, sensor and codec."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from penwatch.schemas.boxes import Image
from penwatch.training.geometric_augmentation import sample_log_uniform
from penwatch.training.recipes import Augmentation
from penwatch.video.letterbox import PADDING_GRAY

TEXTURE_COUNT = 96
TEXTURE_SIZE_PX = 256
MAX_MASK_LEVEL = 5
"""A region at least the size of `KERNEL` that is no brighter than this is a privacy mask."""
KERNEL = np.ones((5, 5), np.uint8)
LEVELS = np.linspace(0, 1, 256)
HIGHLIGHT_KNEE = 0.6


def apply_photometric_augmentation(image: Image, config: Augmentation, rng: Generator) -> Image:
    """Augment the scene, then color and exposure, then add lens, sensor and codec artifacts."""
    if rng.random() < config.clutter_share:
        image = fill_blank_regions(image, rng)
    result = _draw_rails(image, rng) if rng.random() < config.rails_share else image
    result = _jitter_exposure(_jitter_color(result, config, rng), config, rng)
    if rng.random() < config.negative_share:
        result = 255 - result  # Gives dark coats on a light floor if the dataset has the reverse.
    for probability, transform in (
        (config.shadow_share, _add_shadows),
        (config.blur_share, _blur_image),
        (config.sharpen_share, _sharpen_image),
        (config.noise_share, _add_noise),
        (config.jpeg_share, _add_jpeg_artifacts),
    ):
        if rng.random() < probability:
            result = transform(result, rng)
    if result.ndim == 2:
        result = cv2.cvtColor(result, cv2.COLOR_GRAY2RGB)
    return np.asarray(result, np.uint8)


def fill_blank_regions(image: Image, rng: Generator) -> Image:
    """Replace letterbox padding and privacy masks with a random texture.

    A model that is trained on one camera's background detects animals in unfamiliar textures.
    """
    padding = cv2.inRange(image, (PADDING_GRAY,) * 3, (PADDING_GRAY,) * 3)
    masked = cv2.inRange(image, (0, 0, 0), (MAX_MASK_LEVEL,) * 3)
    blank = cv2.dilate(cv2.erode(cv2.bitwise_or(padding, masked), KERNEL), KERNEL, iterations=2)
    matrix = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), rng.uniform(0.7, 2.5))
    matrix[:, 2] = rng.uniform(0, TEXTURE_SIZE_PX, 2)
    texture = _generate_texture(int(rng.integers(TEXTURE_COUNT)))
    background = cv2.warpAffine(texture, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    return np.asarray(cv2.copyTo(background, blank, image.copy()), np.uint8)


@cache
def _generate_texture(seed: int) -> Image:
    """Return polygons and parallel lines (boards, pipes, slats) under multi-scale noise."""
    rng = np.random.default_rng(seed)
    texture = np.full((TEXTURE_SIZE_PX, TEXTURE_SIZE_PX, 3), _sample_color(rng), np.uint8)
    for _ in range(int(60 ** rng.random())):
        points = rng.uniform(0, TEXTURE_SIZE_PX, 2) + rng.normal(0, rng.uniform(8, 80), (4, 2))
        if rng.random() < 0.5:
            cv2.fillConvexPoly(texture, cv2.convexHull(points.astype(np.int32)), _sample_color(rng))
            continue
        color, thickness, gap = _sample_color(rng), int(rng.integers(1, 9)), rng.normal(0, 10, 2)
        for line_index in range(int(12 ** rng.random())):
            start, end = (points[:2] + line_index * gap).astype(int).tolist()
            cv2.line(texture, start, end, color, thickness, cv2.LINE_AA)
    noise = np.zeros((TEXTURE_SIZE_PX, TEXTURE_SIZE_PX), np.float32)
    for grid_size in (4, 12, 32, 64, 128):
        octave = rng.normal(0, 40 * rng.random() ** 2, (grid_size, grid_size)).astype(np.float32)
        noise += cv2.resize(octave, noise.shape, interpolation=cv2.INTER_CUBIC)
    return (texture + noise[..., None]).clip(0, 255).astype(np.uint8)


def _sample_color(rng: Generator) -> list[int]:
    return (rng.uniform(20, 235) + rng.normal(0, 20, 3)).clip(0, 255).astype(int).tolist()


def _draw_rails(image: Image, rng: Generator) -> np.ndarray:
    """Occlude the animals with lines, as gates and pipes do."""
    result, size = image.copy(), np.array(image.shape[1::-1])
    for _ in range(rng.integers(1, 6)):
        start, end = (rng.uniform(-0.3, 1.3, (2, 2)) * size).astype(int).tolist()
        thickness = 1 + int(rng.random() * size.max() / 40)
        cv2.line(result, start, end, (int(rng.integers(256)),) * 3, thickness, cv2.LINE_AA)
    return result


def _jitter_color(image: np.ndarray, config: Augmentation, rng: Generator) -> np.ndarray:
    """Return RGB, or one channel for grayscale and infrared, which speeds up later transforms."""
    mode_draw = rng.random()
    if mode_draw < config.infrared_share:
        return _simulate_infrared(image, rng)
    if mode_draw < config.infrared_share + config.grey_share:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    tint = np.array([sample_log_uniform(rng, config.most_tint) for _ in range(3)])
    image = cv2.transform(image, np.diag(tint / tint.max()))
    if config.most_hue_shift == 0 and config.most_saturation == 1:
        return image
    hue = (np.arange(256) + round(180 * config.most_hue_shift * rng.uniform(-1, 1))) % 180
    saturation = _to_uint8(LEVELS * sample_log_uniform(rng, config.most_saturation))
    table = np.dstack([hue, saturation, np.arange(256)]).astype(np.uint8)
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)


def _simulate_infrared(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Convert to grayscale with random channel weights, tone curve and illuminator falloff."""
    gray = cv2.transform(image, rng.dirichlet((2, 1, 1))[None])
    knots = np.cumsum([0, *rng.dirichlet((4,) * 4)])
    gray = cv2.LUT(gray, _to_uint8(np.interp(LEVELS, np.linspace(0, 1, 5), knots)))
    y, x = (np.linspace(0, 1, length, dtype="f") - rng.random() for length in gray.shape)
    falloff = rng.uniform(0, 1)
    illumination = np.outer(np.exp(-falloff * y**2), 1.05 * np.exp(-falloff * x**2))
    return cv2.multiply(gray, illumination, dtype=cv2.CV_8U)


def _jitter_exposure(image: np.ndarray, config: Augmentation, rng: Generator) -> np.ndarray:
    curve = LEVELS ** sample_log_uniform(rng, config.most_gamma)
    mean_level = curve[int(image[::8, ::8].mean())]
    curve = mean_level + (curve - mean_level) * sample_log_uniform(rng, config.most_contrast)
    curve *= sample_log_uniform(rng, config.most_gain)
    if curve[-1] > 1:  # Roll highlights off as a camera does: clipping would merge white animals.
        excess = (curve - HIGHLIGHT_KNEE).clip(0) / (1 - HIGHLIGHT_KNEE)
        highlights = (1 - HIGHLIGHT_KNEE) * excess / (1 + excess * (1 - 1 / excess[-1]))
        curve = curve.clip(max=HIGHLIGHT_KNEE) + highlights
    return cv2.LUT(image, _to_uint8(curve))


def _add_shadows(image: np.ndarray, rng: Generator) -> np.ndarray:
    grid_size = rng.integers(2, 9)
    grid = np.exp(-np.abs(rng.normal(0, 0.4, (grid_size, grid_size)))).astype(np.float32)
    illumination = cv2.resize(grid, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return cv2.multiply(image, _broadcast_channels(illumination, image), dtype=cv2.CV_8U)


def _blur_image(image: np.ndarray, rng: Generator) -> np.ndarray:
    sigma_x, sigma_y = rng.uniform(0.4, 1.6) * rng.uniform(0.7, 1.3, 2)
    return cv2.GaussianBlur(image, (7, 7), sigmaX=sigma_x, sigmaY=sigma_y)


def _sharpen_image(image: np.ndarray, rng: Generator) -> np.ndarray:
    amount = rng.uniform(0.5, 2)
    blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(1, 3))
    return cv2.addWeighted(image, 1 + amount, blurred, -amount, 0)


def _add_noise(image: np.ndarray, rng: Generator) -> np.ndarray:
    noise = rng.standard_normal(image.shape[:2], np.float32) * rng.uniform(1, 10)
    return cv2.add(image, _broadcast_channels(noise, image), dtype=cv2.CV_8U)


def _add_jpeg_artifacts(image: np.ndarray, rng: Generator) -> np.ndarray:
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(20, 80))])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED))


def _broadcast_channels(plane: np.ndarray, image: np.ndarray) -> np.ndarray:
    return plane if image.ndim == 2 else cv2.merge([plane] * 3)


def _to_uint8(levels: np.ndarray) -> np.ndarray:
    return (255 * levels).clip(0, 255).round().astype(np.uint8)
