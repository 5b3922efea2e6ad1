"""Rank each camera's candidates, and refit the ranking after every verdict."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, Self
from urllib.parse import unquote

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from penwatch.clock import MINUTE, SECOND
from penwatch.labeling.review_day import ReviewDay
from penwatch.schemas.boxes import Floats, compute_pairwise_iou
from penwatch.schemas.verdicts import Region, ReviewItem, Verdict
from penwatch.storage import open_store
from penwatch.tracking.tracker import SAME_MOUNT_IOU

MAX_MERGE_GAP_US = 3 * SECOND  # Overlapping candidates this close in time form one review item.
MERGE_RADIUS_US = 12 * SECOND
LOGIT_TOLERANCE = 1.5
MIN_CONTEXT_US, MAX_CONTEXT_US = 6 * SECOND, 20 * MINUTE
PERSISTENCE_IOU = 0.4
PERSISTENCE_PENALTY = 6.0  # Subtracted from the logit of a box that scores as high in every frame.
REFIT_L2_STRENGTH = 20.0
UNREVIEWED_WEIGHT = 10.0  # All candidates without a verdict weigh as much as this many rejections.
NPZ_KEYS = "at_us", "boxes", "features", "looked_us", "probe"  # In `CandidateSet` field order.


class CandidateSet(NamedTuple):
    """The best-scoring boxes of one camera-day, sorted by time."""

    at_us: np.ndarray
    boxes: Floats
    features: Floats
    scored_us: np.ndarray  # The time of every scored frame, even if none of its boxes was kept.
    probe: Floats

    def to_bytes(self) -> bytes:
        file, arrays = io.BytesIO(), self._replace(features=self.features.astype(np.float16))
        np.savez(file, allow_pickle=False, **dict(zip(NPZ_KEYS, arrays, strict=True)))
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            candidates = cls(*(arrays[key] for key in NPZ_KEYS))
        return candidates._replace(features=candidates.features.astype(np.float32))

    def match_region(self, region: Region, margin_us: int = 0) -> np.ndarray:
        """Return a mask of the candidates that overlap `region` in space and time."""
        if not region.box:
            return np.zeros(len(self.at_us), bool)
        start_us, end_us = region.start_us - margin_us, region.end_us + margin_us
        is_overlapping = (
            compute_pairwise_iou(np.array([region.box]), self.boxes)[0] >= SAME_MOUNT_IOU
        )
        return (start_us <= self.at_us) & (self.at_us <= end_us) & is_overlapping


def compute_logits(probe: Floats, features: Floats) -> Floats:
    """Apply the linear `probe`, whose last entry is its bias, to `features`."""
    return features @ probe[:-1] + probe[-1]


def fit_logistic_regression(
    features: Floats, is_mount: np.ndarray, weights: Floats, prior: Floats, l2_strength: float
) -> Floats:
    """Fit a probe with the sample `weights` and an L2 penalty on its distance from `prior`."""
    signs = np.where(is_mount, 1, -1).astype(np.float32)
    penalties = np.append(np.full(len(prior) - 1, l2_strength), l2_strength / 100)

    def compute_loss(probe: Floats) -> tuple[float, Floats]:
        margins = signs * compute_logits(probe.astype(np.float32), features)
        slopes = (-weights * signs * expit(-margins)).astype(np.float32)
        loss = weights @ np.logaddexp(0, -margins) + penalties @ (probe - prior) ** 2 / 2
        return float(loss), np.append(slopes @ features, slopes.sum()) + penalties * (probe - prior)

    options = {"maxiter": 100}
    fit = minimize(compute_loss, prior.astype(float), jac=True, method="L-BFGS-B", options=options)
    return fit.x.astype(np.float32)


def list_ranked_items(
    day: ReviewDay, max_per_camera: int, excluded_items: Sequence[ReviewItem] = ()
) -> list[ReviewItem]:
    """Return the best unreviewed items of `day` that overlap none of `excluded_items`.

    Scores are not comparable across cameras, so cameras alternate, fewest verdicts first.
    """
    cameras = {}
    for entry in day.output.store.list_objects(day.output.get_candidates_key(day.date)):
        camera = unquote(entry.key.rpartition("/")[2].removesuffix(".npz"))
        cameras[camera] = _load_candidates(day.output.url, entry.key, entry.version)
    verdict_counts = Counter(verdict.item.camera for verdict in day.verdicts)
    ranked_items: list[tuple[int, ReviewItem]] = []
    for camera, items in rank_candidates(cameras, day.nearby_verdicts, excluded_items).items():
        ranked_items += enumerate(islice(items, max_per_camera), verdict_counts[camera])
    return [item for _, item in sorted(ranked_items, key=lambda pair: pair[0])]


@lru_cache(maxsize=64)
def _load_candidates(url: str, key: str, _version: str) -> CandidateSet:
    return CandidateSet.from_bytes(open_store(url).read(key))


def rank_candidates(
    cameras: Mapping[str, CandidateSet],
    verdicts: Sequence[Verdict],
    excluded_items: Sequence[ReviewItem] = (),
) -> dict[str, Iterator[ReviewItem]]:
    """Refit to `verdicts`, and rank the candidates outside `verdicts` and `excluded_items`."""
    rankings, training_set = {}, _build_training_set(cameras, verdicts)
    probes = {candidates.probe.tobytes(): candidates.probe for candidates in cameras.values()}
    if training_set:
        for key, prior in probes.items():
            probes[key] = fit_logistic_regression(*training_set, prior, REFIT_L2_STRENGTH)
    for camera, candidates in sorted(cameras.items()):
        excluded_regions = [item.region for item in excluded_items if item.camera == camera]
        for verdict in verdicts:
            if verdict.item.camera == camera:
                excluded_regions += verdict.region, verdict.item.region
        is_available = np.ones(len(candidates.at_us), bool)
        for region in excluded_regions:
            is_available &= ~candidates.match_region(region, SECOND)
        logits = compute_logits(probes[candidates.probe.tobytes()], candidates.features)
        logits = logits - PERSISTENCE_PENALTY * _compute_persistence(candidates, logits)
        rankings[camera] = _merge_candidates(camera, candidates, logits, is_available)
    return rankings


def _build_training_set(
    cameras: Mapping[str, CandidateSet], verdicts: Sequence[Verdict]
) -> tuple[Floats, np.ndarray, Floats] | None:
    """Return features, labels, and weights that sum to 1 per verdict, if any verdict matches."""
    labels, weights = [], []
    verdicts = sorted(verdicts, key=lambda verdict: verdict.answer == "confirmed")
    for camera, candidates in cameras.items():
        is_mount, weight = np.zeros(len(candidates.at_us), bool), np.zeros(len(candidates.at_us))
        for verdict in verdicts:
            if verdict.item.camera == camera and verdict.answer != "unsure":
                mask = candidates.match_region(verdict.region)
                is_mount[mask], weight[mask] = verdict.answer == "confirmed", 1 / max(1, mask.sum())
        labels.append(is_mount)
        weights.append(weight)
    if not any(weight.any() for weight in weights):
        return None
    all_weights = np.concatenate(weights)
    all_weights[all_weights == 0] = UNREVIEWED_WEIGHT / len(all_weights)
    features = np.concatenate([candidates.features for candidates in cameras.values()])
    return features, np.concatenate(labels), all_weights


def _compute_persistence(candidates: CandidateSet, logits: Floats) -> Floats:
    """Return, per candidate, the fraction of context frames in which its box scores as high."""
    fractions, boxes = np.zeros(len(logits)), candidates.boxes
    for block in np.array_split(np.arange(len(logits)), len(logits) // 100 + 1):
        times_us = candidates.at_us[block, None]
        is_comparable = logits > logits[block, None] - LOGIT_TOLERANCE
        rows, columns = np.nonzero(_is_in_context(times_us, candidates.at_us) & is_comparable)
        neighbors = np.unique(columns)
        ious = compute_pairwise_iou(boxes[block], boxes[neighbors])[
            rows, np.searchsorted(neighbors, columns)
        ]
        match_counts = np.bincount(rows[ious >= PERSISTENCE_IOU], minlength=len(block))
        frame_counts = _is_in_context(times_us, candidates.scored_us).sum(1)
        fractions[block] = match_counts / np.maximum(frame_counts, 1)
    return fractions.clip(0, 1)


def _is_in_context(first_us: np.ndarray, second_us: np.ndarray) -> np.ndarray:
    distances_us = np.abs(first_us - second_us)
    return (distances_us > MIN_CONTEXT_US) & (distances_us <= MAX_CONTEXT_US)


def _merge_candidates(
    camera: str, candidates: CandidateSet, logits: Floats, is_available: np.ndarray
) -> Iterator[ReviewItem]:
    """Yield items, best first, each extended over the adjacent frames that score nearly as high."""
    for index in np.argsort(-logits, kind="stable"):
        if not is_available[index]:
            continue
        at_us, box = int(candidates.at_us[index]), candidates.boxes[index].round(4).tolist()
        start_us, end_us = at_us - MERGE_RADIUS_US, at_us + MERGE_RADIUS_US
        window = Region(start_us=start_us, end_us=end_us, at_us=at_us, box=box)
        is_comparable = is_available & (logits > logits[index] - LOGIT_TOLERANCE)
        times_us = candidates.at_us[candidates.match_region(window) & is_comparable]
        runs_us = np.split(times_us, np.flatnonzero(np.diff(times_us) > MAX_MERGE_GAP_US) + 1)
        run_us = next(run_us for run_us in runs_us if at_us in run_us)
        start_us, end_us = int(run_us[0]) - SECOND, int(run_us[-1]) + SECOND
        region = Region(start_us=start_us, end_us=end_us, at_us=at_us, box=box)
        is_available &= ~candidates.match_region(region, MAX_MERGE_GAP_US - SECOND)
        score = round(float(expit(logits[index])), 4)
        yield ReviewItem(camera=camera, kind="likely", region=region, score=score)
