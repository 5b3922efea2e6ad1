"""Select an exported model's threshold and precision, and measure it on the production runtime."""

import math
import shutil
import statistics
import time
import timeit
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from penwatch.architectures.quantization import WEIGHT_BITS, quantize_graph
from penwatch.datasets import DatasetSplit, Example, read_image
from penwatch.evaluation.metrics import score_detections
from penwatch.inference.detector import Detector
from penwatch.inference.openvino_runtime import supports_int8
from penwatch.schemas.boxes import Image
from penwatch.schemas.model_card import (
    GRAPH_FILE,
    INT8_FILE,
    VERIFIER_FILES,
    WEIGHTS_FILE,
    ModelCard,
)
from penwatch.training.checkpoint import Metrics
from penwatch.training.setup import TrainingSetup
from penwatch.training.validation import THRESHOLDS, ValidationResult, validate_detector
from penwatch.verification.cross_validation import VerifierSummary
from penwatch.verification.fitting import TooFewBoxesError, fit_verifier
from penwatch.video.letterbox import letterbox_image

CALIBRATION_IMAGE_COUNT = 32
MIN_VAL_BOXES = 15
TOLERANCES = {
    "recall": 0.01,
    "trigger_recall": 0.01,
    "precision": 0.01,
    "map50": 0.01,
    "map50_95": 0.02,
    "mean_score": 0.02,
}
"""The maximum drop in each metric from float to int8. Under 100 boxes, recall may not drop."""
MAX_LATENCY_RATIO = 0.9
TIMING_REPEATS = 9


@dataclass(frozen=True)
class QuantizationResult:
    message: str = ""
    metrics: dict[str, Metrics] = field(default_factory=dict)
    """Keyed by `float` and `int8`. Empty if the graphs were not compared."""
    validation: ValidationResult | None = None
    """The int8 graph's validation, if the graph was kept."""


@dataclass(frozen=True)
class FinalEvaluation:
    validation: ValidationResult
    threshold: float
    metrics: Metrics
    test_metrics: Metrics | None
    """Only for test images split from `train`, which no other command can identify later."""
    costs: Metrics
    int8: QuantizationResult
    verifier: VerifierSummary | None
    verifier_note: str


def finalize_model(directory: Path, setup: TrainingSetup) -> FinalEvaluation:
    """Write the threshold and any int8 graph to the model in `directory`, then evaluate it."""
    thread_count = torch.get_num_threads()
    detector = Detector(directory, threads=thread_count)
    validation = validate_detector(detector.detect, setup.split.val)
    index = validation.curves.select_threshold_index()
    threshold = float(THRESHOLDS[index])
    setup.card.model_copy(update={"threshold": threshold}).write(directory)
    int8 = QuantizationResult()
    if setup.request.should_quantize:
        int8 = add_int8_graph(directory, setup.split, validation)
    if int8.validation:
        detector, validation = Detector(directory, threads=thread_count), int8.validation
    original_train = set(setup.dataset.train)
    test_metrics = None
    if test_examples := [example for example in setup.split.test if example in original_train]:
        test_metrics = validate_detector(detector.detect, test_examples).get_metrics(index)
    costs = {
        "parameters": setup.network.count_parameters(),
        "weights_mib": (directory / WEIGHTS_FILE).stat().st_size / 2**20,
        "graph_mib": (directory / GRAPH_FILE).stat().st_size / 2**20,
        "cpu_ms_per_picture": _measure_latency_ms(detector),
        "cpu_threads": thread_count,
    }
    metrics = validation.get_metrics(index)
    return FinalEvaluation(
        validation, threshold, metrics, test_metrics, costs, int8, *_add_verifier(directory, setup)
    )


def _add_verifier(directory: Path, setup: TrainingSetup) -> tuple[VerifierSummary | None, str]:
    """Fit any verifier, and return its summary and a message."""
    if not setup.request.should_fit_verifier:
        return None, ""
    if not setup.card.mount_classes:
        return None, "No verifier: name the mount classes with --classes."
    try:
        summary = fit_verifier(directory, setup.split.train, setup.unlabeled, setup.split.val)
    except TooFewBoxesError as error:
        for name in VERIFIER_FILES:
            (directory / name).unlink(missing_ok=True)
        return None, f"No verifier. {error}"
    return summary, str(summary)


def add_int8_graph(
    directory: Path, split: DatasetSplit, baseline: ValidationResult
) -> QuantizationResult:
    """Add an int8 graph to the model in `directory` if it is faster and as accurate.

    `baseline` is the float graph's result on `split.val`. A failure leaves the model unchanged.
    """
    if not split.held_out or sum(len(example.boxes) for example in split.val) < MIN_VAL_BOXES:
        return _reject_int8(f"validating one requires {MIN_VAL_BOXES} held-out boxes")
    try:
        if not supports_int8(WEIGHT_BITS):
            return _reject_int8("validating one requires an x86 processor")
        with TemporaryDirectory() as scratch:
            return _quantize_and_compare(directory, Path(scratch), split, baseline)
    except Exception as error:  # The float graph works, and may have taken hours to train.
        (directory / INT8_FILE).unlink(missing_ok=True)
        return _reject_int8(f"quantization failed with {type(error).__name__}: {error}")


def find_int8_regression(before: Metrics, after: Metrics) -> str | None:
    """Describe the first metric that rules out int8, comparing `after` with the float `before`."""
    for name, tolerance in TOLERANCES.items():
        if not round(before[name] - after[name], 6) <= tolerance:  # NaN fails too.
            return f"its {name} is {after[name]:.3f}, against {before[name]:.3f} in float"
    if after["cpu_ms"] > MAX_LATENCY_RATIO * before["cpu_ms"]:
        return f"it takes {after['cpu_ms']:.1f} ms, against {before['cpu_ms']:.1f} in float"
    return None


def _reject_int8(reason: str, metrics: dict[str, Metrics] | None = None) -> QuantizationResult:
    return QuantizationResult(f"No int8 graph: {reason.rstrip('.')}.", metrics or {})


def _quantize_and_compare(
    directory: Path, scratch: Path, split: DatasetSplit, baseline: ValidationResult
) -> QuantizationResult:
    int8_fields = {"int8": True, "int8_weight_bits": WEIGHT_BITS}
    card = ModelCard.read(directory).model_copy(update=int8_fields)
    images = _load_calibration_images(split.train, card)
    quantize_graph(directory / GRAPH_FILE, scratch / INT8_FILE, images)
    card.write(scratch)
    int8_detector = Detector(scratch)
    validation = validate_detector(int8_detector.detect, split.val)
    float_ms, int8_ms = _measure_cpu_ms([Detector(directory), int8_detector], images[0])
    metrics = {
        "float": _compute_metrics(baseline, split.val, card) | {"cpu_ms": float_ms},
        "int8": _compute_metrics(validation, split.val, card) | {"cpu_ms": int8_ms},
    }
    if regression := find_int8_regression(metrics["float"], metrics["int8"]):
        return _reject_int8(regression, metrics)
    shutil.copyfile(scratch / INT8_FILE, directory / INT8_FILE)
    card.write(directory)
    message = f"Kept an int8 graph: {int8_ms:.1f} ms per image, against {float_ms:.1f} in float."
    return QuantizationResult(message, metrics, validation)


def _load_calibration_images(examples: list[Example], card: ModelCard) -> list[Image]:
    """Sample at random: a fixed stride could select only one camera, or only negatives."""
    indices = np.random.default_rng(0).permutation(len(examples))[:CALIBRATION_IMAGE_COUNT]
    size = card.input_width, card.input_height
    return [letterbox_image(read_image(examples[index].path), *size)[0] for index in indices]


def _compute_metrics(result: ValidationResult, examples: list[Example], card: ModelCard) -> Metrics:
    score_at = partial(score_detections, result.detections, examples)
    return score_at(card.threshold)._asdict() | {
        "trigger_recall": score_at(card.trigger_threshold).recall,
        # Recall averaged over all thresholds detects score drift even with few boxes.
        "mean_score": float(result.curves.recall.mean()),
    }


def _measure_cpu_ms(detectors: list[Detector], image: Image) -> list[float]:
    """Return each detector's minimum CPU time. Interleaving exposes them to the same load."""
    min_ms = [math.inf] * len(detectors)
    for _ in range(TIMING_REPEATS):
        for index, detector in enumerate(detectors):
            timer = timeit.Timer(partial(detector.detect, [image], 0.5), timer=time.process_time)
            min_ms[index] = min(min_ms[index], 1000 * timer.timeit(number=2) / 2)
    return min_ms


def _measure_latency_ms(detector: Detector) -> float:
    image = np.zeros((detector.card.input_height, detector.card.input_width, 3), np.uint8)
    timer = timeit.Timer(partial(detector.detect, [image], 0.5))
    return 1000 * statistics.median(timer.repeat(TIMING_REPEATS, number=1))
