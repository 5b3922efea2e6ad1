"""Score a model on labelled images, to select its checkpoint and threshold."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from penwatch.architectures.network import Network
from penwatch.datasets import Example, read_image
from penwatch.evaluation.metrics import (
    MIN_EVALUATION_SCORE,
    compute_average_precision,
    match_detections,
)
from penwatch.inference.detector import run_detection
from penwatch.inference.torch_runtime import TorchRuntime
from penwatch.schemas.boxes import Detections, Floats
from penwatch.training.checkpoint import Metrics

THRESHOLDS = np.arange(1, 100) / 100
IS_SELECTABLE = (THRESHOLDS >= 0.2) & (THRESHOLDS <= 0.95)
"""A small dataset can favor a lower threshold, but a night of video has far more negatives."""
PLATEAU_FRACTION = 0.97
"""Thresholds that reach this fraction of the best F1 are tied, within validation noise."""
CHECKPOINT_TOLERANCE = 0.02
"""Checkpoints this close to the best are tied. The latest wins, as it has seen the most data."""
BATCH_SIZE = 4


class Curves(NamedTuple):
    """Metric values at each of `THRESHOLDS`."""

    precision: Floats
    recall: Floats
    f1: Floats

    def get_metrics(self, index: int) -> Metrics:
        return {name: round(float(curve[index]), 4) for name, curve in self._asdict().items()}

    def select_threshold_index(self) -> int:
        """Return the middle of the F1 plateau. The peak is often next to a steep drop."""
        min_f1 = PLATEAU_FRACTION * self.f1[IS_SELECTABLE].max()
        plateau = np.flatnonzero(IS_SELECTABLE & (self.f1 >= min_f1))
        return int(plateau[len(plateau) // 2])


class ValidationResult(NamedTuple):
    detections: list[Detections]
    curves: Curves
    map50: float
    map50_95: float

    def get_metrics(self, index: int) -> Metrics:
        averages = {"map50": round(self.map50, 4), "map50_95": round(self.map50_95, 4)}
        return self.curves.get_metrics(index) | averages


def validate_detector(
    detect: Callable[..., list[Detections]], examples: Sequence[Example]
) -> ValidationResult:
    """Score `detect`, which has the signature of `Detector.detect`, on `examples`."""
    results: list[Detections] = []
    for batch in batched(examples, BATCH_SIZE, strict=False):
        images = [read_image(example.path) for example in batch]
        results += detect(images, min_score=MIN_EVALUATION_SCORE)
    scores = np.concatenate([detections.scores for detections in results])
    is_match = np.concatenate(list(map(match_detections, results, examples, strict=True)))
    curves = compute_curves(scores, is_match, sum(len(example.boxes) for example in examples))
    return ValidationResult(results, curves, *compute_average_precision(results, examples))


def validate_network(
    network: Network, examples: list[Example], input_size: tuple[int, int], device: torch.device
) -> Metrics:
    """Return the metrics of `network` at the threshold that would be selected for it."""
    runtime = TorchRuntime(network, str(device), torch.float32)
    result = validate_detector(partial(run_detection, runtime, input_size=input_size), examples)
    return result.get_metrics(result.curves.select_threshold_index())


def is_within_tolerance_of_best(latest: Metrics, previous: Iterable[Metrics]) -> bool:
    best_fitness = max(map(_compute_fitness, previous), default=0)
    return _compute_fitness(latest) >= best_fitness - CHECKPOINT_TOLERANCE


def _compute_fitness(metrics: Metrics) -> float:
    return (metrics["map50"] + metrics["map50_95"]) / 2


def compute_curves(scores: Floats, is_match: NDArray[np.bool_], true_box_count: int) -> Curves:
    is_positive = scores >= THRESHOLDS[:, None]
    true_positives, positives = (is_positive & is_match).sum(1), is_positive.sum(1)
    f1 = 2 * true_positives / (positives + true_box_count)
    return Curves(true_positives / np.maximum(positives, 1), true_positives / true_box_count, f1)
