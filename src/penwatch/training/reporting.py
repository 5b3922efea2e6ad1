"""Log a training run's parameters, metrics and charts to MLflow."""

import csv
import json
import math
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from matplotlib.figure import Figure

from penwatch.architectures.anchors import cluster_anchors, compute_mean_iou
from penwatch.datasets import DatasetSplit, Example, read_image
from penwatch.registry import Run
from penwatch.schemas.boxes import Detections, Image
from penwatch.training.checkpoint import History, Metrics
from penwatch.training.finalize import FinalEvaluation
from penwatch.training.setup import TrainingSetup
from penwatch.training.validation import THRESHOLDS, Curves
from penwatch.video.letterbox import letterbox_image

TILE_SIZE = 640, 384
MAX_TILE_COUNT = 6
LABEL_COLOR, DETECTION_COLOR = (0, 220, 0), (255, 0, 255)
EXTRA_ANCHOR_COUNT = 3
"""The anchor curve extends past the count in use, to show the gain from more anchors."""


def log_training_params(run: Run, setup: TrainingSetup, first_step: int) -> None:
    request = setup.request
    params = {
        "dataset": setup.dataset.source,
        "recipe": request.recipe or setup.card.architecture,
        "epochs": setup.recipe.epochs if math.isfinite(setup.budget.steps) else None,
        "minutes": request.minutes,
        "seed": request.seed,
        "workers": request.workers,
        "negatives": request.negatives,
        "first_step": first_step,
        "train_pictures": len(setup.split.train),
        "val_pictures": len(setup.split.val),
        "test_pictures": len(setup.split.test),
    }
    card_params = setup.card.model_dump(exclude={"threshold", "int8"})
    run.log_params(card_params | setup.recipe.model_dump() | params)


def log_training_results(
    run: Run, setup: TrainingSetup, history: History, evaluation: FinalEvaluation
) -> None:
    split_name = "val" if setup.split.held_out else "train"
    metrics_by_epoch = {
        epoch: history.get_mean_losses(epoch)
        | {"learning_rate": learning_rate}
        | _add_prefix(f"epoch_{split_name}", history.validations.get(epoch, {}))
        for epoch, learning_rate in history.rates.items()
    }
    metrics_by_epoch[max(metrics_by_epoch)] |= {
        **_add_prefix(split_name, evaluation.metrics | {"threshold": evaluation.threshold}),
        **_add_prefix("test", evaluation.test_metrics or {}),
        **evaluation.costs,
        **_add_prefix("float", evaluation.int8.metrics.get("float", {})),
        **_add_prefix("int8", evaluation.int8.metrics.get("int8", {})),
        **(evaluation.verifier.get_metrics() if evaluation.verifier else {}),
        "int8_kept": 1.0 if evaluation.int8.validation else 0.0,
        "chosen_epoch": history.chosen_epoch,
        "training_pictures_per_s": history.steps * setup.recipe.batch_size / history.seconds,
        "loader_wait_share": history.waiting_s / history.seconds,
    }
    run.log_metrics(metrics_by_epoch)
    if anchors := setup.card.options.get("anchors"):
        run.log_metrics(_compute_anchor_curve(setup, len(anchors) + EXTRA_ANCHOR_COUNT))
    with TemporaryDirectory() as scratch:
        directory, curves = Path(scratch), evaluation.validation.curves
        _write_curves(directory / "thresholds.csv", curves)
        _plot_curves(directory / "thresholds.png", curves, evaluation.threshold)
        _draw_predictions(directory / "predictions.jpg", setup, evaluation)
        _write_split(directory / "split.json", setup.split)
        run.log_artifacts(directory, "training")


def _add_prefix(prefix: str, metrics: Metrics) -> Metrics:
    return {f"{prefix}_{name}": value for name, value in metrics.items()}


def _compute_anchor_curve(setup: TrainingSetup, max_anchor_count: int) -> dict[int, Metrics]:
    sizes_px, seed = setup.batches.box_sizes_px, setup.request.seed
    return {
        k: {"anchor_mean_iou": compute_mean_iou(sizes_px, cluster_anchors(sizes_px, k, seed))}
        for k in range(1, max_anchor_count + 1)
    }


def _write_curves(path: Path, curves: Curves) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["threshold", *Curves._fields])
        writer.writeheader()
        for index, threshold in enumerate(THRESHOLDS):
            writer.writerow({"threshold": threshold, **curves.get_metrics(index)})


def _write_split(path: Path, split: DatasetSplit) -> None:
    splits = {"train": split.train, "val": split.val, "test": split.test}
    image_paths = {name: [str(example.path) for example in splits[name]] for name in splits}
    path.write_text(json.dumps(image_paths, indent=1), "utf-8")


def _plot_curves(path: Path, curves: Curves, threshold: float) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    by_threshold, by_recall = figure.subplots(1, 2)
    has_matches = curves.precision > 0
    by_threshold.plot(THRESHOLDS[has_matches], curves.precision[has_matches], label="Precision")
    by_threshold.plot(THRESHOLDS, curves.recall, label="Recall")
    by_threshold.plot(THRESHOLDS, curves.f1, label="F1")
    by_threshold.axvline(threshold, color="grey", linestyle=":", label=f"Chosen: {threshold:.2f}")
    by_threshold.set(xlabel="Threshold", xlim=(0, 1), ylim=(0, 1.02))
    by_threshold.legend()
    by_recall.plot(curves.recall[has_matches], curves.precision[has_matches], marker=".")
    by_recall.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))
    figure.savefig(path)


def _draw_predictions(path: Path, setup: TrainingSetup, evaluation: FinalEvaluation) -> None:
    """Draw evenly spaced validation images, with labels in green and detections in magenta."""
    examples, detections = setup.split.val, evaluation.validation.detections
    tiles = [
        _draw_tile(examples[index], detections[index], setup.card.classes, evaluation.threshold)
        for index in np.unique(np.linspace(0, len(examples) - 1, MAX_TILE_COUNT).astype(int))
    ]
    if len(tiles) % 2:
        tiles.append(np.zeros_like(tiles[0]))
    grid = np.hstack([np.vstack(tiles[::2]), np.vstack(tiles[1::2])])
    cv2.imwrite(str(path), cv2.cvtColor(grid, cv2.COLOR_RGB2BGR))


def _draw_tile(
    example: Example, detections: Detections, class_names: list[str], threshold: float
) -> Image:
    tile, placement = letterbox_image(read_image(example.path), *TILE_SIZE)
    for box in placement.to_pixels(example.boxes).astype(int).tolist():
        cv2.rectangle(tile, box[:2], box[2:], LABEL_COLOR)
    boxes = placement.to_pixels(detections.boxes).astype(int).tolist()
    for box, score, class_id in zip(boxes, detections.scores, detections.classes, strict=True):
        if score >= threshold:
            cv2.rectangle(tile, box[:2], box[2:], DETECTION_COLOR)
            text, origin = f"{class_names[class_id]} {score:.2f}", (box[0] + 2, box[1] + 12)
            cv2.putText(tile, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.4, DETECTION_COLOR)
    return tile
