"""COCO box metrics of detections on labeled images."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from penwatch.datasets import Example
from penwatch.errors import SettingsError
from penwatch.schemas.boxes import Detections, compute_pairwise_iou

MIN_EVALUATION_SCORE = 0.001
"""Detect down to this score, or the precision-recall curve is truncated."""
MATCH_IOU = 0.5
CANVAS_PX = 1000
"""COCO requires pixel coordinates. IoU does not depend on the scale of either axis."""


class Metrics(NamedTuple):
    """Box metrics. The first three are micro-averaged, at one score threshold and `MATCH_IOU`."""

    precision: float
    recall: float
    f1: float
    map50: float
    map50_95: float


def score_detections(
    detections: Sequence[Detections], examples: Sequence[Example], threshold: float
) -> Metrics:
    """Score `detections` (one per example, with the same class ids) at the score `threshold`."""
    map50, map50_95 = compute_average_precision(detections, examples)
    matches = [
        match_detections(predicted, example)[predicted.scores >= threshold]
        for predicted, example in zip(detections, examples, strict=True)
    ]
    true_positives, predicted_count = int(np.concatenate(matches).sum()), sum(map(len, matches))
    true_count = sum(len(example.boxes) for example in examples)
    precision, recall = true_positives / max(predicted_count, 1), true_positives / true_count
    f1 = 2 * true_positives / (predicted_count + true_count)
    return Metrics(precision, recall, f1, map50, map50_95)


def match_detections(detections: Detections, example: Example) -> NDArray[np.bool_]:
    """Return the true-positive mask of `detections`, matched greedily by descending score."""
    is_same_class = detections.classes[:, None] == example.classes
    ious = np.where(is_same_class, compute_pairwise_iou(detections.boxes, example.boxes), 0)
    is_true_positive = np.zeros(len(detections.boxes), bool)
    for index, row in enumerate(ious):
        if row.max(initial=0) >= MATCH_IOU:
            is_true_positive[index] = True
            ious[:, row.argmax()] = 0
    return is_true_positive


def compute_average_precision(
    detections: Sequence[Detections], examples: Sequence[Example]
) -> tuple[float, float]:
    """Return mAP at IoU 0.5 and at 0.5 to 0.95, over the classes with a box in `examples`."""
    annotations = list(_iter_annotations(examples))
    if not annotations:
        raise SettingsError("No image has a box, so there is nothing to score.")
    scores = [float(score) for predicted in detections for score in predicted.scores]
    if not scores:
        return 0.0, 0.0
    scored_rows = zip(_iter_annotations(detections), scores, strict=True)
    category_ids = sorted({row["category_id"] for row in annotations})
    document = {
        "images": [{"id": image_id} for image_id in range(len(examples))],
        "categories": [{"id": category_id} for category_id in category_ids],
        "annotations": [row | {"id": row_id} for row_id, row in enumerate(annotations, 1)],
    }
    truth = COCO(document)
    results = truth.loadRes([row | {"score": score} for row, score in scored_rows])
    evaluator = COCOeval_faster(truth, results, "bbox", print_function=lambda *_: None)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return float(evaluator.stats[1]), float(evaluator.stats[0])


def _iter_annotations(images: Sequence[Detections | Example]) -> Iterator[dict[str, Any]]:
    for image_id, image in enumerate(images):
        boxes_px = (image.boxes.astype(float) * CANVAS_PX).tolist()
        for (left, top, right, bottom), class_id in zip(boxes_px, image.classes, strict=True):
            yield {
                "image_id": image_id,
                "category_id": int(class_id),
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
                "iscrowd": 0,
            }
