"""Select, augment and encode the crops that a verifier is fitted to."""

import random
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator

from penwatch.console import track_progress
from penwatch.inference.verifier import CropEncoder
from penwatch.schemas.boxes import Floats, Image
from penwatch.verification.mining import Proposal, filter_mounts, select_negatives

MAX_MOUNT_FRACTION = 0.45
MAX_VIEWS = 8
TARGET_MOUNT_CROPS = 400
"""Fewer mounts are repeated, with augmentation, up to this many crops."""
BOX_JITTER = 0.06
MIN_SCALE = 0.3
GRAY_PROBABILITY = 0.35


def encode_proposals(
    encoder: CropEncoder, proposals: list[Proposal], max_crops: int
) -> tuple[list[Proposal], Floats]:
    """Encode up to `max_crops`. Return each crop's proposal, in frame order, and its features."""
    rng, max_mounts = np.random.default_rng(0), int(MAX_MOUNT_FRACTION * max_crops)
    mounts = filter_mounts(proposals)
    mounts = random.Random(0).sample(mounts, min(len(mounts), max_mounts))
    view_count = min(MAX_VIEWS, max(1, min(max_mounts, TARGET_MOUNT_CROPS) // len(mounts)))
    views = [(mount, index > 0) for mount in mounts for index in range(view_count)]
    # Negatives are augmented as often as mounts, or the augmentation itself would mark a mount.
    negatives = select_negatives(proposals, max_crops - len(views))
    views += [(negative, rng.random() > 1 / view_count) for negative in negatives]
    rows = []

    def iter_crops() -> Iterator[Image]:
        for proposal, is_augmented in sorted(views, key=lambda view: view[0].frame_index):
            jitter = np.tile(proposal.box[2:] - proposal.box[:2], 2) * rng.normal(0, BOX_JITTER, 4)
            box = proposal.box + jitter if is_augmented else proposal.box
            if (crop := proposal.frame.read_crop(box, encoder.crop_px)) is not None:
                rows.append(proposal)
                report_progress(len(rows))
                yield _augment_crop(crop, rng) if is_augmented else crop

    with track_progress("Fitting the verifier", len(views)) as report_progress:
        return rows, encoder.encode_crops(iter_crops()).astype(np.float16)


def _augment_crop(crop: Image, rng: Generator) -> Image:
    """Randomly flip `crop`, and lower its quality toward that of a distant or infrared camera."""
    size, small_px = crop.shape[:2], round(len(crop) * rng.uniform(MIN_SCALE, 1))
    image = cv2.flip(crop, 1) if rng.random() < 0.5 else crop
    if rng.random() < GRAY_PROBABILITY:
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    small = cv2.resize(image, (small_px,) * 2, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(small, size), np.uint8)
