"""Find the boxes that a verifier learns from: the mounts, and the detector's false boxes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from penwatch.console import track_progress
from penwatch.datasets import Example
from penwatch.inference.detector import Detector
from penwatch.schemas.boxes import Detections, Floats, compute_pairwise_iou
from penwatch.tracking.tracker import SAME_MOUNT_IOU
from penwatch.verification.negatives import UnlabeledFrame

MIN_MINED_SCORE = 0.01
MAX_BOXES_PER_FRAME = 3
MATCH_IOU = 0.5
POSITION_STEPS = 20
MAX_POSITION_FRACTION = 0.05
"""Limits the negatives at one position, or a static false detection would be all of them."""

Kind = Literal["mount", "rejected", "background", "unlabeled"]
"""A labeled box, a box that a reviewer rejected, or a false box in a labeled or other frame."""


class Proposal(NamedTuple):
    frame: UnlabeledFrame
    frame_index: int
    image_id: int
    box: Floats
    score: float
    """The detector's score, or `MIN_MINED_SCORE` if it missed the box."""
    kind: Kind


def filter_mounts(proposals: list[Proposal]) -> list[Proposal]:
    return [proposal for proposal in proposals if proposal.kind == "mount"]


def mine_proposals(
    label: str, detector: Detector, examples: Sequence[Example], unlabeled: Sequence[UnlabeledFrame]
) -> list[Proposal]:
    """Run `detector` on `examples`, whose boxes are mounts, and `unlabeled`, showing `label`."""
    frames = [*(UnlabeledFrame.from_file(example.path) for example in examples), *unlabeled]
    proposals = []
    with track_progress(label, len(frames)) as report_progress:
        for index, frame in enumerate(frames):
            [detections] = detector.detect([frame.read_image()], MIN_MINED_SCORE)
            example = examples[index] if index < len(examples) else None
            image_id = int(example.digest[:16], 16) if example else 0
            for box, score, kind in _label_boxes(detections, example):
                proposals.append(Proposal(frame, index, image_id, box, float(score), kind))
            report_progress(index + 1)
    return proposals


def _label_boxes(
    detections: Detections, example: Example | None
) -> Iterator[tuple[Floats, float, Kind]]:
    is_false = np.ones(len(detections.boxes), bool)
    labeled: dict[Kind, Floats] = {}
    if example:
        labeled = {"mount": example.boxes, "rejected": example.hard_negatives}
    for kind, boxes in labeled.items():
        for box, ious in zip(boxes, compute_pairwise_iou(boxes, detections.boxes), strict=True):
            is_false &= ious < SAME_MOUNT_IOU
            if len(matches := np.flatnonzero(ious >= MATCH_IOU)):
                yield detections.boxes[matches[0]], detections.scores[matches[0]], kind
            else:
                yield box, MIN_MINED_SCORE, kind
    for index in np.flatnonzero(is_false)[:MAX_BOXES_PER_FRAME]:
        false_kind: Kind = "background" if example else "unlabeled"
        yield detections.boxes[index], detections.scores[index], false_kind


def select_negatives(proposals: list[Proposal], max_count: int) -> list[Proposal]:
    """Return up to `max_count` negatives: those that reviewers rejected, then by score.

    Labeled and unlabeled frames alternate, because their scores differ with their cameras.
    """
    ranks: Counter[Kind] = Counter()
    position_counts: Counter[tuple[float, ...]] = Counter()
    ranked = []
    for proposal in sorted(proposals, key=lambda proposal: -proposal.score):
        position = tuple((proposal.box * POSITION_STEPS).round())
        if proposal.kind == "rejected":
            ranked.append((0, proposal))
        elif proposal.kind != "mount":
            position_counts[position] += 1
            if position_counts[position] <= MAX_POSITION_FRACTION * max_count:
                ranks[proposal.kind] += 1
                ranked.append((ranks[proposal.kind], proposal))
    return [proposal for _, proposal in sorted(ranked, key=lambda pair: pair[0])[:max_count]]
