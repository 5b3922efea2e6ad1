"""Fit anchors to a dataset's boxes by k-means++, with 1 - IoU as the distance."""

import numpy as np
from numpy.random import Generator

from penwatch.schemas.boxes import Floats, compute_pairwise_iou

Anchors = tuple[tuple[int, int], ...]
"""Widths and heights in input pixels, from the finest layer to the coarsest."""

RESTART_COUNT = 5
MAX_ITERATIONS = 100
MAX_BOX_COUNT = 10_000


def cluster_anchors(box_sizes_px: Floats, count: int, seed: int) -> Anchors:
    """Return `count` anchors, sorted by area. They repeat if there are fewer distinct box sizes."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation(box_sizes_px.astype(float).clip(1))[:MAX_BOX_COUNT]
    runs = [_run_kmeans(sizes, _seed_centroids(sizes, count, rng)) for _ in range(RESTART_COUNT)]
    best = max(runs, key=lambda centroids: compute_mean_iou(sizes, centroids)).round()
    return tuple((int(width), int(height)) for width, height in sorted(best, key=np.prod))


def compute_mean_iou(box_sizes_px: Floats, anchors: Floats | Anchors) -> float:
    """Return the mean IoU of each (width, height) in `box_sizes_px` with its closest anchor."""
    return float(_compute_size_iou(box_sizes_px, np.asarray(anchors, float)).max(1).mean())


def _seed_centroids(sizes: Floats, count: int, rng: Generator) -> Floats:
    """Sample each centroid in proportion to its squared distance from the previous ones."""
    centroids = [rng.choice(sizes)]
    while len(centroids) < count:
        weights = (1 - _compute_size_iou(sizes, np.array(centroids)).max(1)) ** 2
        centroids.append(rng.choice(sizes, p=weights / weights.sum() if weights.any() else None))
    return np.array(centroids)


def _run_kmeans(sizes: Floats, centroids: Floats) -> Floats:
    for _ in range(MAX_ITERATIONS):
        labels = _compute_size_iou(sizes, centroids).argmax(1)
        updated = centroids.copy()
        for label in np.unique(labels):
            updated[label] = np.median(sizes[labels == label], axis=0)
        if np.array_equal(updated, centroids):
            break
        centroids = updated
    return centroids


def _compute_size_iou(box_sizes: Floats, anchors: Floats) -> Floats:
    """Return the pairwise IoU of boxes that are aligned at the origin."""
    return compute_pairwise_iou(
        *(np.hstack([np.zeros_like(sizes), sizes]) for sizes in (box_sizes, anchors))
    )
