"""Train a linear probe on patch features, and find mount candidates with it."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from penwatch.architectures.dinov2 import PATCH_PX
from penwatch.bootstrap.backbone import Backbone
from penwatch.bootstrap.ranking import compute_logits, fit_logistic_regression
from penwatch.datasets import read_dataset, read_image
from penwatch.datasets.dataset import filter_positives
from penwatch.errors import SettingsError
from penwatch.labeling.dataset import collect_labeled_frames, read_masked_jpeg
from penwatch.labeling.labels import LabeledFrame
from penwatch.schemas.boxes import Floats, Image
from penwatch.site import Site
from penwatch.storage.plans import get_output
from penwatch.tables.verdict_store import list_reviewed_dates
from penwatch.video.preprocessing import decode_jpeg

FRAME_WIDTH_PX = 644
MOUNT_SIZES_IN_PATCHES = 6, 9, 13  # Typical of a barn camera. Photos are downscaled to match.
NEGATIVE_PHOTO_WIDTHS_PX = 140, 210, 280
MAX_PHOTOS, MAX_FRAMES = 64, 24  # Per class. A linear probe gains little from more.
MAX_NEGATIVE_PATCHES = 400
L2_STRENGTH = 0.05
OUTLIER_FRACTION = 0.02
MAX_CANDIDATES_PER_FRAME = 3
BLUR_SIGMA = 1.2
BOX_PEAK_FRACTION = 0.8  # A box covers the connected patches that reach this fraction of its peak.
BOX_MARGIN_PATCHES = 1.5 * np.array([-1, -1, 1, 1])


class ProbeExample(NamedTuple):
    load_image: Callable[[], Image]
    boxes: Floats  # Empty for a negative.
    is_frame: bool = False  # From the site's cameras, so already at the right scale.


def train_probe(
    backbone: Backbone, examples: Sequence[ProbeExample], unlabeled: Sequence[list[Image]]
) -> Floats:
    """Fit a probe to `examples`. Mounts are rare, so each camera's `unlabeled` adds negatives."""
    rng = np.random.default_rng(0)
    patches: list[tuple[Floats, Floats]] = []
    for index, example in enumerate(examples):
        patches += _extract_patches(backbone, example, index, rng)
    positives, negatives = map(np.concatenate, zip(*patches, strict=True))
    initial_probe = _fit_balanced(positives, negatives)
    background = [_extract_background(backbone, frames, initial_probe) for frames in unlabeled]
    return _fit_balanced(positives, negatives, np.concatenate(background))


def _extract_background(backbone: Backbone, frames: list[Image], probe: Floats) -> Floats:
    """Return all patches except possible mounts: those far above their position's median logit."""
    all_grids = [backbone.extract_patch_features(frame, FRAME_WIDTH_PX) for frame in frames]
    grids = np.stack([grid for grid in all_grids if grid.shape == all_grids[0].shape])
    logits = compute_logits(probe, np.stack([_smooth_grid(grid) for grid in grids]))
    excess = logits - np.maximum(np.median(logits, axis=0), np.median(logits))
    outliers = (excess > np.quantile(excess, 1 - OUTLIER_FRACTION)).astype(np.uint8)
    return grids[np.stack([cv2.dilate(mask, np.ones((3, 3), np.uint8)) for mask in outliers]) == 0]


def _fit_balanced(positives: Floats, *negative_groups: Floats) -> Floats:
    """Fit a probe in which every group has the same total weight."""
    groups = [group for group in (positives, *negative_groups) if len(group)]
    weights = np.concatenate([np.full(len(group), 1 / len(group)) for group in groups])
    features = np.concatenate(groups)
    is_mount, prior = np.arange(len(features)) < len(groups[0]), np.zeros(features.shape[1] + 1)
    return fit_logistic_regression(features, is_mount, weights, prior, L2_STRENGTH)


def _extract_patches(
    backbone: Backbone, example: ProbeExample, example_index: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    """Yield, per scale, the patches inside the boxes and a sample of those well outside."""
    original = example.load_image()
    widths_px = _get_widths_px(example, original, example_index)
    for index, width_px in enumerate(widths_px, example_index):
        image: np.ndarray = original
        if index % 4 == 3 and not example.is_frame:  # Grayscale augmentation.
            image = cv2.cvtColor(cv2.cvtColor(original, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        grid = backbone.extract_patch_features(image, width_px)
        is_inside, is_near = (_rasterize_boxes(grid, example.boxes, scale) for scale in (0.8, 1.2))
        yield grid[is_inside], rng.permutation(grid[~is_near])[:MAX_NEGATIVE_PATCHES]


def _get_widths_px(example: ProbeExample, image: Image, index: int) -> list[float]:
    if example.is_frame:
        return [FRAME_WIDTH_PX]
    if not len(example.boxes):
        return [NEGATIVE_PHOTO_WIDTHS_PX[index % len(NEGATIVE_PHOTO_WIDTHS_PX)]]
    aspect_ratio = image.shape[0] / image.shape[1]
    box_size = np.median(((example.boxes[:, 2:] - example.boxes[:, :2]) * (1, aspect_ratio)).max(1))
    max_width_px = FRAME_WIDTH_PX / max(1, aspect_ratio * 1.5)
    widths_px = (float(size * PATCH_PX / box_size) for size in MOUNT_SIZES_IN_PATCHES)
    return sorted({min(max_width_px, width_px) for width_px in widths_px})


def _rasterize_boxes(grid: Floats, boxes: Floats, scale: float) -> np.ndarray:
    """Return a mask of the patches whose centers are in any of `boxes`, resized by `scale`."""
    rows, columns = grid.shape[:2]
    xs, ys = ((np.arange(count) + 0.5) / count for count in (columns, rows))
    offsets = np.dstack(np.meshgrid(xs, ys))[:, :, None] - (boxes[:, :2] + boxes[:, 2:]) / 2
    half_sizes = np.maximum((boxes[:, 2:] - boxes[:, :2]) * scale / 2, (0.5 / columns, 0.5 / rows))
    return np.asarray((np.abs(offsets) <= half_sizes).all(-1).any(-1))


def _smooth_grid(grid: Floats) -> Floats:
    parts = np.array_split(grid, 4, axis=-1)  # OpenCV supports at most 128 channels.
    blurred = [cv2.GaussianBlur(part, (5, 5), BLUR_SIGMA) for part in parts]
    return np.asarray(np.dstack(blurred), np.float32)


def find_candidates(grid: Floats, probe: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield the box and the features of each of the highest peaks of `probe` over `grid`."""
    features = _smooth_grid(grid)
    logits = compute_logits(probe, features)
    is_peak, baseline = logits >= cv2.dilate(logits, np.ones((5, 5), np.uint8)), np.median(logits)
    rows, columns = logits.shape
    for _ in range(MAX_CANDIDATES_PER_FRAME):
        if not is_peak.any():
            return
        peak = np.unravel_index(np.where(is_peak, logits, -np.inf).argmax(), logits.shape)
        threshold = min(logits[peak], baseline + BOX_PEAK_FRACTION * (logits[peak] - baseline))
        mask = (logits >= threshold).astype(np.uint8)
        _, components, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
        left, top, width, height = stats[components[peak], :4].tolist()
        is_peak &= components != components[peak]
        box = np.array([left, top, left + width, top + height]) + BOX_MARGIN_PATCHES
        yield (box / (columns, rows, columns, rows)).clip(0, 1), features[peak]


def load_dataset_examples(source: str, classes: list[str] | None) -> list[ProbeExample]:
    """Sample distinct images from the dataset at `source`. Boxes of `classes` are the mounts."""
    dataset = read_dataset(source)
    if not classes and len(dataset.classes) > 1:
        names = ", ".join(dataset.classes)
        raise SettingsError(f"{source} has several classes ({names}). Give --classes for mounts.")
    dataset = dataset.select_classes(classes or dataset.classes)
    examples = list({example.digest: example for example in dataset.examples}.values())
    if not (positives := filter_positives(examples)):
        raise SettingsError(f"No image in {source} has a box of {', '.join(dataset.classes)}.")
    negatives = [example for example in examples if not len(example.boxes)]
    sample = _sample_items(positives, MAX_PHOTOS) + _sample_items(negatives, MAX_PHOTOS)
    return [ProbeExample(partial(read_image, example.path), example.boxes) for example in sample]


def load_verdict_examples(site: Site) -> list[ProbeExample]:
    """Sample confirmed and rejected verdicts, each as the frame on which its box was drawn."""
    output = get_output(site)
    frames, _ = collect_labeled_frames(site) if list_reviewed_dates(output) else ([], 0)
    roles = "mount", "rejected"
    anchors = {frame.verdict: frame for frame in reversed(frames) if frame.role in roles}.values()

    def to_example(frame: LabeledFrame) -> ProbeExample:
        boxes = np.array([label.box for label in frame.labels]).reshape(-1, 4)
        return ProbeExample(lambda: decode_jpeg(read_masked_jpeg(output, frame)), boxes, True)

    groups = ([frame for frame in anchors if frame.role == role] for role in roles)
    return [to_example(frame) for group in groups for frame in _sample_items(group, MAX_FRAMES)]


def _sample_items[Item](items: list[Item], max_count: int) -> list[Item]:
    return random.Random(0).sample(items, min(max_count, len(items)))
