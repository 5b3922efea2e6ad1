"""Add a verifier to a model directory, or refit the one that it has."""

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from penwatch.datasets import Example
from penwatch.datasets.dataset import filter_positives
from penwatch.datasets.files import get_natural_sort_key
from penwatch.errors import SettingsError
from penwatch.inference.detector import Detector
from penwatch.inference.openvino_runtime import get_thread_count
from penwatch.inference.verifier import CropEncoder, VerifierExamples, VerifierWeights
from penwatch.schemas.detections import MIN_STORED_SCORE
from penwatch.schemas.model_card import ENCODER_FILE, ModelCard, VerifierCard
from penwatch.verification.cross_validation import FittingData, VerifierSummary, fit_weights
from penwatch.verification.encoding import encode_proposals
from penwatch.verification.mining import Proposal, filter_mounts, mine_proposals
from penwatch.verification.negatives import UnlabeledFrame

MIN_BOXES_PER_CLASS = 10
MAX_LABELED_IMAGES = 3000
LARGE_CROP_PX, SMALL_CROP_PX = 224, 112
MIN_MOUNTS_FOR_SMALL_CROPS = 300
"""With this many mounts, the budget goes to more crops instead of a higher resolution."""
PIXEL_BUDGET = 900 * LARGE_CROP_PX**2
REFIT_PIXEL_BUDGET = PIXEL_BUDGET // 2
TRIGGER_QUANTILE = 0.05


class TooFewBoxesError(SettingsError):
    """There are too few mounts or false boxes to fit a verifier."""


def fit_verifier(
    directory: Path,
    train: Sequence[Example],
    unlabeled: Sequence[UnlabeledFrame],
    val: list[Example] | None = None,
) -> VerifierSummary:
    """Fit the verifier of the model in `directory` to `train`, whose boxes are mounts.

    If the detector was trained on `train`, pass its `val`, which selects the trigger threshold.
    Otherwise this is a refit, which replaces the examples of any earlier refit.
    """
    card, threads = ModelCard.read(directory), get_thread_count()
    detector = Detector(directory, threads=threads, classes=card.mount_classes)
    images = random.Random(0).sample(train, min(len(train), MAX_LABELED_IMAGES))
    images.sort(key=lambda example: get_natural_sort_key(example.path))
    proposals = mine_proposals("Mining hard negatives", detector, images, unlabeled)
    _check_counts(proposals)
    if not card.verifier:
        from penwatch.architectures.dinov2 import write_crop_encoder

        is_small = len(filter_mounts(proposals)) >= MIN_MOUNTS_FOR_SMALL_CROPS
        write_crop_encoder(directory / ENCODER_FILE, SMALL_CROP_PX if is_small else LARGE_CROP_PX)
    encoder = CropEncoder(directory, threads)
    max_crops = (REFIT_PIXEL_BUDGET if card.verifier else PIXEL_BUDGET) // encoder.crop_px**2
    rows, features = encode_proposals(encoder, proposals, max_crops)
    _check_counts(rows)  # The recordings of unlabeled frames may have expired.
    examples = VerifierExamples(
        features=features,
        is_mount=np.array([row.kind == "mount" for row in rows]),
        image_ids=np.array([row.image_id for row in rows], np.uint64),
        is_from_refit=np.full(len(rows), val is None),
    )
    if card.verifier:
        examples = _append_training_examples(examples, VerifierWeights.read(directory).examples)
    data = FittingData(examples, rows, encoder.group_sizes, len(unlabeled))
    weights, summary = fit_weights(data, card.threshold)
    weights.write(directory)
    if val:
        proposals = mine_proposals("Selecting the trigger", detector, filter_positives(val), [])
    verifier = VerifierCard(trigger_threshold=_select_trigger_threshold(card, proposals))
    card.model_copy(update={"verifier": verifier}).write(directory)
    return summary


def _check_counts(proposals: list[Proposal]) -> None:
    mount_count = len(filter_mounts(proposals))
    false_count = len(proposals) - mount_count
    if min(mount_count, false_count) < MIN_BOXES_PER_CLASS:
        raise TooFewBoxesError(
            f"A verifier needs {MIN_BOXES_PER_CLASS} mounts and as many false boxes, but there "
            f"are {mount_count} and {false_count}. Add labelled images, or frames as --negatives."
        )


def _append_training_examples(new: VerifierExamples, old: VerifierExamples) -> VerifierExamples:
    """Append the rows of `old` that are from `train`, except those of an image in `new`."""
    is_replaced = old.is_from_refit | np.isin(old.image_ids, new.image_ids[new.image_ids > 0])
    retained = old.select_rows(np.flatnonzero(~is_replaced))
    return VerifierExamples._make(map(np.concatenate, zip(new, retained, strict=True)))


def _select_trigger_threshold(card: ModelCard, proposals: list[Proposal]) -> float:
    """Return half the score that nearly all mounts reach, at most the trigger of `card`."""
    score = np.quantile([mount.score for mount in filter_mounts(proposals)], TRIGGER_QUANTILE)
    return min(round(max(float(score) / 2, MIN_STORED_SCORE), 2), card.trigger_threshold)
