"""The mean IoU between a dataset's boxes and k clustered anchors, as a function of k."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from penwatch.architectures.anchors import Anchors, cluster_anchors, compute_mean_iou
from penwatch.datasets import Example, read_image
from penwatch.errors import SettingsError
from penwatch.schemas.boxes import Floats
from penwatch.video.letterbox import compute_placement


@dataclass(frozen=True)
class CurvePoint:
    k: int
    mean_iou: float
    anchors: Anchors

    def __str__(self) -> str:
        sizes = ",".join(f"{width}x{height}" for width, height in self.anchors)
        return f"{self.k:>2}  {self.mean_iou:>8.3f}  {sizes}"


def compute_anchor_curve(
    examples: list[Example], input_size: tuple[int, int], max_k: int, seed: int
) -> list[CurvePoint]:
    """Cluster 1 to `max_k` anchors from boxes letterboxed to `input_size` (width, height)."""
    per_image = [_measure_boxes(example, input_size) for example in examples if len(example.boxes)]
    if not per_image:
        raise SettingsError("No training image has a box, so there is nothing to cluster.")
    sizes_px = np.concatenate(per_image)
    return [
        CurvePoint(len(anchors), round(compute_mean_iou(sizes_px, anchors), 4), anchors)
        for anchors in (cluster_anchors(sizes_px, k, seed) for k in range(1, max_k + 1))
    ]


def plot_curve(curve: list[CurvePoint], path: Path) -> None:
    """Save a line chart of `curve` to `path`."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    anchor_counts = [point.k for point in curve]
    axes.plot(anchor_counts, [point.mean_iou for point in curve], marker="o")
    axes.set(xlabel="Anchors (k)", ylabel="Mean IoU", xticks=anchor_counts)
    axes.grid(alpha=0.3)
    figure.savefig(path)


def _measure_boxes(example: Example, input_size: tuple[int, int]) -> Floats:
    height, width = read_image(example.path).shape[:2]
    boxes_px = compute_placement(width, height, *input_size).to_pixels(example.boxes)
    return boxes_px[:, 2:] - boxes_px[:, :2]
