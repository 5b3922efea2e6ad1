"""Fit a verifier's weights, and use its held-out scores to find unlabeled mounts and its bias."""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from penwatch.inference.verifier import VerifierExamples, VerifierWeights
from penwatch.schemas.boxes import Floats
from penwatch.tracking.verification import compute_logit
from penwatch.verification.mining import Proposal, filter_mounts
from penwatch.verification.regression import KernelFit, fit_kernel, select_boundary

FOLD_COUNT = 8
MAX_SUSPECT_FRACTION = 0.02
SUSPECT_QUANTILE = 0.1
FALSE_FRAME_RATE_COST = 50
"""A false box in 1 of 1,000 unlabeled frames costs as much as missing 5% of the mounts."""
LABELED_FALSE_BOX_COST = 0.01
MAX_UNLABELED_MARGIN = 1.0
"""In logits. Mounts score lower than in cross-validation on cameras that gave no labeled ones."""


@dataclass(frozen=True)
class VerifierSummary:
    """A verifier's cross-validation on boxes, at the threshold. Field names are `--json` keys."""

    mount_boxes: int
    false_boxes: int
    unlabelled_frames: int
    recall: float
    false_boxes_before: int
    false_boxes_after: int
    suspected_mounts: list[str]
    """The unlabeled frames that were excluded."""

    def get_metrics(self) -> dict[str, float]:
        values = asdict(self) | {"suspected_mounts": len(self.suspected_mounts)}
        return {f"verifier_{name}": value for name, value in values.items()}

    def __str__(self) -> str:
        text = (
            f"Verifier, cross-validated on {self.mount_boxes} mounts and {self.false_boxes} false "
            f"boxes: recall {self.recall:.2f}, and {self.false_boxes_after} false boxes at the "
            f"threshold, against {self.false_boxes_before} without it."
        )
        if names := self.suspected_mounts:
            text += (
                f"\nUnlabelled frames excluded as likely mounts: {len(names)}, such as {names[0]}."
            )
        return text


class FittingData(NamedTuple):
    """`examples` has a row for each of `proposals`, then any rows from an earlier fit."""

    examples: VerifierExamples
    proposals: list[Proposal]
    group_sizes: list[int]
    unlabeled_count: int

    def get_column(self, field: str) -> np.ndarray:
        return np.array([getattr(proposal, field) for proposal in self.proposals])


def fit_weights(data: FittingData, threshold: float) -> tuple[VerifierWeights, VerifierSummary]:
    """Fit `data`, with a bias that puts the best boundary for its proposals at `threshold`."""
    fit, logits = _cross_validate(data)
    is_suspect = np.isin(data.get_column("frame_index"), _find_suspects(data, logits))
    suspects = {data.proposals[index].frame.name for index in np.flatnonzero(is_suspect)}
    if suspects:
        rows = np.delete(np.arange(len(data.examples.is_mount)), np.flatnonzero(is_suspect))
        proposals = [data.proposals[index] for index in np.flatnonzero(~is_suspect)]
        data = data._replace(examples=data.examples.select_rows(rows), proposals=proposals)
        fit, logits = _cross_validate(data)
    kinds = data.get_column("kind")
    costs = np.where(kinds == "mount", 0, LABELED_FALSE_BOX_COST)
    if has_unlabeled := "unlabeled" in kinds:  # They are from the cameras that the model runs on.
        costs[kinds == "background"] = 0
        costs[kinds == "unlabeled"] = FALSE_FRAME_RATE_COST / data.unlabeled_count
    mount_logits, is_false = logits[kinds == "mount"], costs > 0
    max_margin = MAX_UNLABELED_MARGIN if has_unlabeled else np.inf
    boundary = select_boundary(mount_logits, logits[is_false], costs[is_false], max_margin)
    summary = VerifierSummary(
        mount_boxes=len({(item.frame_index, *item.box) for item in filter_mounts(data.proposals)}),
        false_boxes=int(is_false.sum()),
        unlabelled_frames=data.unlabeled_count,
        recall=round(float(np.mean(mount_logits >= boundary)), 4),
        false_boxes_before=int(np.sum(data.get_column("score")[is_false] >= threshold)),
        false_boxes_after=int(np.sum(logits[is_false] >= boundary)),
        suspected_mounts=sorted(suspects),
    )
    bias = np.array([compute_logit(threshold) - boundary], np.float32)
    return VerifierWeights(data.examples, fit.feature_scales, fit.coefficients, bias), summary


def _cross_validate(data: FittingData) -> tuple[KernelFit, Floats]:
    """Return the fit, and each proposal's held-out logit plus the detector's."""
    folds, count = np.full(len(data.examples.is_mount), -1), len(data.proposals)
    folds[:count] = _assign_folds(
        data.get_column("frame_index"), data.get_column("kind") == "unlabeled"
    )
    fit = fit_kernel(data.examples.features, data.group_sizes, data.examples.is_mount, folds)
    return fit, fit.held_out_logits[:count] + compute_logit(data.get_column("score"))


def _assign_folds(frames: NDArray[np.int_], is_unlabeled: NDArray[np.bool_]) -> NDArray[np.int_]:
    """Split labeled and unlabeled `frames` into runs, so that adjacent frames share a fold."""
    folds = np.zeros(len(frames), int)
    for mask in is_unlabeled, ~is_unlabeled:
        unique_frames, ranks = np.unique(frames[mask], return_inverse=True)
        folds[mask] = ranks * FOLD_COUNT // max(1, len(unique_frames))
    return folds


def _find_suspects(data: FittingData, logits: Floats) -> list[int]:
    """Return the unlabeled frames that score as mounts do, up to `MAX_SUSPECT_FRACTION`."""
    kinds, frames = data.get_column("kind"), data.get_column("frame_index")
    min_logit = np.quantile(logits[kinds == "mount"], SUSPECT_QUANTILE)
    rows = np.flatnonzero((kinds == "unlabeled") & (logits >= min_logit))
    suspects = dict.fromkeys(frames[rows[np.argsort(-logits[rows])]].tolist())
    return list(suspects)[: max(1, int(MAX_SUSPECT_FRACTION * data.unlabeled_count))]
