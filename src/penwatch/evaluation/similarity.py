"""SSIM and MSE between each positive image and its most similar negative."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.metrics import mean_squared_error, structural_similarity

from penwatch.console import track_progress
from penwatch.datasets import Example, read_image
from penwatch.errors import SettingsError

HIGH_SSIM, LOW_MSE = 0.8, 600
"""The thresholds that the CEBD-YOLO paper reports against."""
SSIM_WINDOW_PX = 7
THUMBNAIL_SIZE = (32, 18)
GrayImage = NDArray[np.uint8]


@dataclass(frozen=True)
class ImagePair:
    mounting: Path
    quiet: Path
    ssim: float
    mse: float


@dataclass(frozen=True)
class SimilarityReport:
    """The `--json` result. `unpaired` counts the positives without a negative of their size."""

    median_ssim: float
    median_mse: float
    high_ssim_share: float
    low_mse_share: float
    unpaired: int
    pairs: list[ImagePair]

    def format_summary(self) -> str:
        lines = [
            f"Pairs of a mounting image and its most similar negative: {len(self.pairs)}.",
            f"SSIM: median {self.median_ssim:.3f}; {self.high_ssim_share:.0%} above {HIGH_SSIM}.",
            f"MSE: median {self.median_mse:.0f}; {self.low_mse_share:.0%} below {LOW_MSE}.",
        ]
        if self.unpaired:
            lines.append(f"Excluded, without a negative of the same size: {self.unpaired}.")
        return "\n".join(lines)


def compare_with_negatives(examples: list[Example]) -> SimilarityReport:
    """Compare each of `examples` that has a box with the nearest same-size one that has none."""
    positives = [example.path for example in examples if len(example.boxes)]
    negatives_by_shape = defaultdict[tuple[int, ...], dict[Path, GrayImage]](dict)
    for path in (example.path for example in examples if not len(example.boxes)):
        image = _read_grayscale(path)
        negatives_by_shape[image.shape][path] = _make_thumbnail(image)
    pairs = []
    with track_progress("Comparing", max(len(positives), 1)) as report_progress:
        for done_count, path in enumerate(positives, 1):
            image = _read_grayscale(path)
            if thumbnails := negatives_by_shape.get(image.shape):
                pairs.append(_compare_nearest(path, image, thumbnails))
            report_progress(done_count)
    if not pairs:
        raise SettingsError(
            "The comparison requires images of the same size with and without a box. "
            "Add negative images, or pass the mount class with --classes."
        )
    return SimilarityReport(
        median_ssim=median(pair.ssim for pair in pairs),
        median_mse=median(pair.mse for pair in pairs),
        high_ssim_share=fmean(pair.ssim > HIGH_SSIM for pair in pairs),
        low_mse_share=fmean(pair.mse < LOW_MSE for pair in pairs),
        unpaired=len(positives) - len(pairs),
        pairs=pairs,
    )


def _compare_nearest(path: Path, image: GrayImage, thumbnails: dict[Path, GrayImage]) -> ImagePair:
    if min(image.shape) < SSIM_WINDOW_PX:
        raise SettingsError(f"{path} has a side under {SSIM_WINDOW_PX} px. Replace or remove it.")
    thumbnail = _make_thumbnail(image)
    nearest_path = min(thumbnails, key=lambda candidate: cv2.norm(thumbnail, thumbnails[candidate]))
    negative = _read_grayscale(nearest_path)
    ssim = structural_similarity(image, negative, win_size=SSIM_WINDOW_PX)
    mse = mean_squared_error(image, negative)
    return ImagePair(path, nearest_path, round(float(ssim), 4), round(float(mse), 2))


def _make_thumbnail(image: GrayImage) -> GrayImage:
    return np.asarray(cv2.resize(image, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA), np.uint8)


def _read_grayscale(path: Path) -> GrayImage:
    return np.asarray(cv2.cvtColor(read_image(path), cv2.COLOR_RGB2GRAY), np.uint8)
