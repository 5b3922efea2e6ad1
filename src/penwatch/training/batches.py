"""Build and load training batches. A batch depends only on the seed and its step."""

import math
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import DataLoader

from penwatch.architectures.network import SIZE_STEP, Targets
from penwatch.datasets import Example, read_image
from penwatch.schemas.boxes import Floats, Image
from penwatch.training.geometric_augmentation import Sample, build_mosaic, random_crop, zoom_out
from penwatch.training.photometric_augmentation import apply_photometric_augmentation
from penwatch.training.recipes import Recipe
from penwatch.video.letterbox import compute_placement

MAX_CACHE_BYTES = 2 * 2**30
MAX_LOADER_COUNT = 16
MIN_STEPS_PER_EPOCH = 8
HARD_NEGATIVE_CLASS = -1
"""The class of a box that attracts the crop but is not a target."""
MIN_CROP_FRACTION = 0.4
CLOSE_UP_HEIGHT_FRACTION = 0.5
DISTANT_HEIGHT_FRACTION = 0.15
"""Box heights, as fractions of the input height."""


class BatchSource:
    """Augmented crops of `examples`, each first resized to fit `input_size` (width, height)."""

    def __init__(
        self, examples: list[Example], input_size: tuple[int, int], recipe: Recipe, seed: int
    ) -> None:
        self._examples, self._recipe, self._seed = examples, recipe, seed
        self.input_size = input_size
        self._image_cache: dict[int, Image] = {}
        self._boxes_px = [
            _to_pixels(example.boxes, self._load_image(index))
            for index, example in enumerate(examples)
        ]
        boxes_px = np.concatenate(self._boxes_px)
        self.box_sizes_px = sizes_px = boxes_px[:, 2:] - boxes_px[:, :2]
        self._crop_size = _compute_crop_size(sizes_px, input_size, recipe)
        self._min_scale = compute_min_scale(sizes_px, input_size)
        batch_count = math.ceil(len(examples) / recipe.batch_size)
        self.steps_per_epoch = max(batch_count, MIN_STEPS_PER_EPOCH)

    def __reduce__(self) -> tuple[type[BatchSource], tuple[object, ...]]:
        """Pickle without the image cache: Ray workers read the images themselves."""
        return BatchSource, (self._examples, self.input_size, self._recipe, self._seed)

    def get_batch(self, step: int, rank: int = 0, world_size: int = 1) -> tuple[Tensor, Targets]:
        """Return worker `rank`'s part of a batch: uint8 RGB images in NCHW order, and targets."""
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([self._seed, 0, epoch]).permutation(len(self._examples))
        start = batch_index * self._recipe.batch_size
        positions = range(start + rank, start + self._recipe.batch_size, world_size)
        samples = [
            self._build_sample(int(index), np.random.default_rng([self._seed, 1, epoch, position]))
            for position, index in zip(positions, order.take(positions, mode="wrap"), strict=True)
        ]
        max_box_count = max(1, *(len(sample.classes) for sample in samples))
        boxes_px = np.full((len(samples), max_box_count, 4), -1, np.float32)
        classes = np.full((len(samples), max_box_count), -1, np.int64)
        for row, sample in enumerate(samples):
            box_count = len(sample.classes)
            boxes_px[row, :box_count], classes[row, :box_count] = sample.boxes_px, sample.classes
        images = torch.from_numpy(np.stack([sample.image for sample in samples]))
        targets = Targets(torch.from_numpy(boxes_px), torch.from_numpy(classes))
        return images.permute(0, 3, 1, 2), targets

    def _build_sample(self, index: int, rng: Generator) -> Sample:
        indices = iter([index, *rng.integers(len(self._examples), size=3).tolist()])

        def crop_next(size: tuple[int, int]) -> Sample:
            return random_crop(self._load_sample(next(indices), rng), size, self._recipe, rng)

        is_mosaic, size = rng.random() < self._recipe.mosaic_share, self._crop_size
        sample = build_mosaic(crop_next, size, rng) if is_mosaic else crop_next(size)
        is_target = sample.classes != HARD_NEGATIVE_CLASS
        image = apply_photometric_augmentation(sample.image, self._recipe, rng)
        return Sample(image, sample.boxes_px[is_target], sample.classes[is_target])

    def _load_sample(self, index: int, rng: Generator) -> Sample:
        example, image = self._examples[index], self._load_image(index)
        negatives_px = _to_pixels(example.hard_negatives, image)
        classes = np.append(example.classes, np.full(len(negatives_px), HARD_NEGATIVE_CLASS))
        sample = Sample(image, np.concatenate([self._boxes_px[index], negatives_px]), classes)
        if self._min_scale < 1 and rng.random() < self._recipe.step_back_share:
            return zoom_out(sample, self._min_scale, rng)
        return sample

    def _load_image(self, index: int) -> Image:
        if index in self._image_cache:
            return self._image_cache[index]
        original = read_image(self._examples[index].path)
        placement = compute_placement(original.shape[1], original.shape[0], *self.input_size)
        method = cv2.INTER_AREA if placement.width < original.shape[1] else cv2.INTER_LINEAR
        size = placement.width, placement.height
        image = np.asarray(cv2.resize(original, size, interpolation=method), np.uint8)
        if len(self._image_cache) * 3 * math.prod(self.input_size) < MAX_CACHE_BYTES:
            self._image_cache[index] = image
        return image


def _to_pixels(normalized_boxes: Floats, image: Image) -> Floats:
    return normalized_boxes * np.tile(image.shape[1::-1], 2)


def compute_min_scale(box_sizes_px: Floats, input_size: tuple[int, int]) -> float:
    """Return the scale that shrinks close-up photos to a barn camera's view, or 1 for others.

    It applies to the whole dataset: shrinking only positives would leak the label through size.
    """
    height_fraction = float(np.median(box_sizes_px[:, 1])) / input_size[1]
    is_close_up = height_fraction > CLOSE_UP_HEIGHT_FRACTION
    return DISTANT_HEIGHT_FRACTION / height_fraction if is_close_up else 1.0


def _compute_crop_size(
    box_sizes_px: Floats, input_size: tuple[int, int], recipe: Recipe
) -> tuple[int, int]:
    """Return a size that fits most boxes with context. A larger crop adds only background."""
    if not recipe.crop:
        return input_size
    large_box_px = np.quantile(box_sizes_px, 0.9, axis=0)
    required_px = np.maximum(
        recipe.crop_to_box_ratio * large_box_px, MIN_CROP_FRACTION * input_size[0]
    )
    width, height = np.minimum(np.ceil(required_px / SIZE_STEP) * SIZE_STEP, input_size)
    return int(width), int(height)


def choose_loader_count(device: torch.device, world_size: int) -> int:
    if device.type == "cpu":
        return 0
    return min(max((os.process_cpu_count() or 1) // world_size - 1, 1), MAX_LOADER_COUNT)


def iter_batches(
    source: BatchSource, first_step: int, rank: int, world_size: int, loader_count: int
) -> Iterator[tuple[Tensor, Targets]]:
    """Iterate over worker `rank`'s batches from `first_step`. `loader_count` affects only speed."""
    steps: Any = range(first_step, sys.maxsize)
    loader = DataLoader(
        steps,
        batch_size=None,
        collate_fn=partial(source.get_batch, rank=rank, world_size=world_size),
        num_workers=loader_count,
        # Forked loaders share the image cache, and do not re-import the caller's script.
        multiprocessing_context="fork" if loader_count else None,
        pin_memory=loader_count > 0 and torch.cuda.is_available(),
        worker_init_fn=lambda _: cv2.setNumThreads(0),
    )
    return iter(loader)
