"""The MLflow pyfunc loader. Registered models store this module's name, so it cannot move."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from penwatch.errors import SettingsError
from penwatch.inference.verifier import VerifiedDetector
from penwatch.schemas.boxes import Image


class PyfuncDetector:
    def __init__(self, model_directory: Path) -> None:
        self._detector = VerifiedDetector(model_directory)

    def predict(self, images: Iterable[Any]) -> list[list[dict[str, Any]]]:
        """Return each RGB image's detections at the card's threshold, by descending score."""
        if isinstance(images, np.ndarray) and images.ndim == 3:
            images = [images]
        card = self._detector.card
        return [
            [
                {"class": card.classes[class_id], "score": float(score), "box": box.tolist()}
                for box, score, class_id in zip(*detections, strict=True)
            ]
            for detections in self._detector.detect(list(map(_to_image, images)), card.threshold)
        ]


def _to_image(array: Any) -> Image:
    image = np.asarray(array)
    if image.shape[2:] != (3,) or image.dtype != np.uint8 or not image.size:
        raise SettingsError(
            "An image must be RGB with dtype uint8 and shape (height, width, 3), "
            f"not dtype {image.dtype} and shape {image.shape}."
        )
    return image


def _load_pyfunc(path: str) -> PyfuncDetector:
    return PyfuncDetector(Path(path))
