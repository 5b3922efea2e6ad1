"""Run a model on images: letterboxing, the runtime, and non-maximum suppression."""

from collections.abc import Sequence
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from penwatch.errors import SettingsError
from penwatch.schemas.boxes import Detections, Floats, Image, compute_iou
from penwatch.schemas.model_card import ModelCard
from penwatch.video.letterbox import Placement, letterbox_image

NMS_IOU = 0.5
MAX_CANDIDATES = 3000
MAX_DETECTIONS = 100


class Runtime(Protocol):
    batch_size: int
    precision: str

    def predict(self, batch: NDArray[np.uint8]) -> Floats:
        """Run the network on up to `batch_size` letterboxed RGB images: (batch, height, width, 3).

        Return (batch, 4 + classes, predictions): center x, center y, width and height in input
        pixels, then class scores.
        """
        ...


class Detector:
    """The model in `directory`, on `cpu` (OpenVINO) or `cuda` (PyTorch). It is not thread-safe.

    `classes` restricts the results to those names, which then suppress each other.
    """

    def __init__(
        self,
        directory: Path,
        *,
        device: str = "cpu",
        threads: int = 1,
        classes: list[str] | None = None,
    ) -> None:
        self.card = ModelCard.read(directory)
        self._class_ids = self.card.get_class_ids(classes) if classes else None
        self._runtime = _load_runtime(directory, self.card, device, threads)
        self.batch_size = self._runtime.batch_size  # `detect` accepts any number of images.

    @property
    def precision(self) -> str:
        """The network's precision on this machine: int8, bfloat16, float16 or float32."""
        return self._runtime.precision

    def detect(self, images: Sequence[Image], min_score: float) -> list[Detections]:
        """Detect objects in `images`. Boxes are normalized, and classes index `card.classes`."""
        size = self.card.input_width, self.card.input_height
        return run_detection(self._runtime, images, size, min_score, self._class_ids)


def run_detection(
    runtime: Runtime,
    images: Sequence[Image],
    input_size: tuple[int, int],
    min_score: float,
    class_ids: Sequence[int] | None = None,
) -> list[Detections]:
    """Letterbox `images` to `input_size` (width, height), predict in batches and post-process.

    `class_ids` are synonyms, so they suppress each other. Without them, suppression is per class.
    """
    detections = []
    for batch in batched(images, runtime.batch_size, strict=False):
        letterboxed = [letterbox_image(image, *input_size) for image in batch]
        canvases, placements = zip(*letterboxed, strict=True)
        outputs = runtime.predict(canvases[0][None] if len(batch) == 1 else np.stack(canvases))
        for output, placement in zip(outputs, placements, strict=True):
            detections.append(_decode_output(output, placement, min_score, class_ids))
    return detections


def _decode_output(
    output: Floats, placement: Placement, min_score: float, class_ids: Sequence[int] | None
) -> Detections:
    """Convert one image's `output`, shaped (4 + classes, predictions), to detections."""
    ids = np.arange(len(output) - 4) if class_ids is None else np.asarray(class_ids)
    class_scores = output[4 + ids]
    scores = class_scores.max(0)
    indexes = np.flatnonzero(scores >= min_score)
    if not len(indexes):  # Fast path: nearly every frame is empty.
        return Detections(np.empty((0, 4), np.float32), scores[indexes], ids[indexes])
    indexes = indexes[np.argsort(-scores[indexes], kind="stable")[:MAX_CANDIDATES]]
    centers, sizes = output[:2, indexes].T, output[2:4, indexes].T
    boxes = placement.to_fractions(np.hstack([centers - sizes / 2, centers + sizes / 2]))
    is_visible = (boxes[:, 2:] > boxes[:, :2]).all(1)
    boxes, indexes = boxes[is_visible], indexes[is_visible]
    classes = ids[class_scores[:, indexes].argmax(0)]
    keep = non_max_suppression(boxes, classes if class_ids is None else np.zeros_like(classes))
    return Detections(boxes[keep].astype(np.float32), scores[indexes][keep], classes[keep])


def non_max_suppression(boxes: Floats, groups: NDArray[np.integer]) -> list[int]:
    """Return the indexes to keep within each of `groups`. `boxes` are sorted best first."""
    keep: list[int] = []
    candidates = np.arange(len(boxes))
    while len(candidates) and len(keep) < MAX_DETECTIONS:
        best, remaining = candidates[0], candidates[1:]
        keep.append(int(best))
        ious = compute_iou(boxes[best], boxes[remaining].T, np.minimum, np.maximum)
        candidates = remaining[~((ious > NMS_IOU) & (groups[remaining] == groups[best]))]
    return keep


def _load_runtime(directory: Path, card: ModelCard, device: str, threads: int) -> Runtime:
    if device == "cpu":
        from penwatch.inference.openvino_runtime import OpenVinoRuntime

        return OpenVinoRuntime(directory, card, threads)
    if device.partition(":")[0] != "cuda":
        raise SettingsError(f"The device {device!r} is unknown. Use cpu or cuda.")
    if card.architecture is None:
        raise SettingsError(f"An .onnx model runs only on the CPU. Set device {device!r} to cpu.")
    if find_spec("torch") is None:
        raise SettingsError(f"The device {device!r} requires PyTorch. Install penwatch[torch].")
    from penwatch.inference.torch_runtime import TorchRuntime

    return TorchRuntime.load(directory, card, device)
