"""Kernel ridge regression with closed-form cross-validation, and the choice of its boundary."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from penwatch.inference.verifier import compute_kernel
from penwatch.schemas.boxes import Floats

RIDGE = 0.02
TARGET_LOGIT = 4.0


class KernelFit(NamedTuple):
    feature_scales: Floats
    coefficients: Floats
    held_out_logits: Floats
    """Each example's prediction from a fit without its fold."""


def fit_kernel(
    features: Floats, group_sizes: list[int], is_mount: NDArray[np.bool_], folds: NDArray[np.int_]
) -> KernelFit:
    """Regress `features` to +`TARGET_LOGIT` where `is_mount`, and to its negative elsewhere.

    The features are standardized, and each group of `group_sizes` columns has the same weight.
    """
    scales = 1 / np.maximum(features.std(0, dtype=np.float32), 1e-3)
    for start, end in pairwise(np.cumsum([0, *group_sizes])):
        scales[start:end] /= np.sqrt((end - start) * len(group_sizes))
    scaled = features * scales
    kernel = compute_kernel(scaled, scaled).astype(float)
    inverse = np.linalg.inv(kernel + RIDGE * np.eye(len(kernel)))
    held_out = np.where(is_mount, TARGET_LOGIT, -TARGET_LOGIT)
    coefficients = inverse @ held_out
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        held_out[rows] -= np.linalg.solve(inverse[np.ix_(rows, rows)], coefficients[rows])
    return KernelFit(scales, coefficients.astype(np.float32), held_out)


def select_boundary(
    mount_logits: Floats, negative_logits: Floats, costs: Floats, max_margin: float
) -> float:
    """Return the logit that minimizes the miss rate plus the `costs` of the negatives above it.

    It lies halfway from a negative to the next mount, but at most `max_margin` above the negative.
    """
    mounts = np.sort(mount_logits)
    candidates = np.append(negative_logits, mounts[0] - 1)
    miss_counts = np.searchsorted(mounts, candidates, side="right")
    totals = miss_counts / len(mounts) + (negative_logits > candidates[:, None]) @ costs
    best = np.argmin(np.where(miss_counts < len(mounts), totals, np.inf))
    gap = mounts[miss_counts[best]] - candidates[best]
    return float(candidates[best] + min(gap / 2, max_margin))
