"""The verifier: kernel regression on the features of a crop, which corrects a box's score."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import openvino as ov
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from penwatch.architectures.graphs import read_graph
from penwatch.errors import SettingsError
from penwatch.inference.detector import Detector
from penwatch.inference.openvino_runtime import add_uint8_input, compile_graph
from penwatch.schemas.boxes import Detections, Floats, Image
from penwatch.schemas.detections import MAX_DETECTIONS_PER_FRAME
from penwatch.schemas.model_card import ENCODER_FILE, VERIFIER_FILE
from penwatch.tracking.verification import shift_score
from penwatch.video.crops import crop_box

UNVERIFIED_FACTOR = 0.01


class CropEncoder:
    """The encoder graph of the model in `directory`, on the CPU. It is not thread-safe."""

    def __init__(self, directory: Path, threads: int) -> None:
        graph = read_graph(directory / ENCODER_FILE)
        self.crop_px: int = graph.input().shape[-1]
        self.group_sizes: list[int] = [output.shape[-1] for output in graph.outputs]
        compiled = compile_graph(add_uint8_input(graph), threads, "float32", streams=threads)
        self._queue = ov.AsyncInferQueue(compiled, threads)
        self._queue.set_callback(_copy_outputs)

    def encode_crops(self, crops: Iterable[Image]) -> Floats:
        """Return the graph's concatenated outputs for each of `crops`, encoding one per thread."""
        rows = []
        for crop in crops:
            rows.append(np.empty(sum(self.group_sizes), np.float32))
            self._queue.start_async(np.ascontiguousarray(crop.transpose(2, 0, 1))[None], rows[-1])
        self._queue.wait_all()
        return np.reshape(rows, (-1, sum(self.group_sizes)))


def _copy_outputs(request: ov.InferRequest, row: Floats) -> None:
    np.concatenate([tensor.data[0] for tensor in request.output_tensors], out=row)


class VerifierExamples(NamedTuple):
    """The crops that a verifier was fitted to, one per row. Field names are stored."""

    features: Floats
    is_mount: NDArray[np.bool_]
    image_ids: NDArray[np.uint64]
    """A digest of the source image, or 0 for an unlabeled frame."""
    is_from_refit: NDArray[np.bool_]

    def select_rows(self, indexes: NDArray[np.integer]) -> VerifierExamples:
        return VerifierExamples._make(column[indexes] for column in self)


class VerifierWeights(NamedTuple):
    """A fitted verifier. Field names are stored, as are those of `examples`."""

    examples: VerifierExamples
    feature_scales: Floats
    coefficients: Floats
    bias: Floats

    @classmethod
    def read(cls, directory: Path) -> Self:
        try:
            arrays = load_file(directory / VERIFIER_FILE)
            examples = VerifierExamples._make(arrays[name] for name in VerifierExamples._fields)
            return cls(examples, *(arrays[name] for name in cls._fields[1:]))
        except (OSError, KeyError, SafetensorError) as error:
            raise SettingsError(f"{directory / VERIFIER_FILE} is missing or corrupt.") from error

    def write(self, directory: Path) -> None:
        arrays = self._asdict()
        arrays |= arrays.pop("examples")._asdict()
        (directory / VERIFIER_FILE).write_bytes(save(arrays))


def compute_kernel(first: Floats, second: Floats) -> Floats:
    """Return the Gaussian kernel of every pair of rows, shaped (len(first), len(second))."""
    first_norms, second_norms = (np.einsum("ij,ij->i", rows, rows) for rows in (first, second))
    return np.exp(first @ second.T - (first_norms[:, None] + second_norms) / 2)


class Verifier:
    """The verifier of the model in `directory`. It is not thread-safe."""

    def __init__(self, directory: Path, threads: int = 1) -> None:
        self._encoder = CropEncoder(directory, threads)
        self._weights = VerifierWeights.read(directory)
        self._support = self._weights.examples.features * self._weights.feature_scales
        self.crop_px = self._encoder.crop_px

    def score_crops(self, crops: Iterable[Image]) -> Floats:
        """Return the logit to add to the log odds of each box, given `crops` from `crop_box`."""
        features = self._encoder.encode_crops(crops) * self._weights.feature_scales
        similarities = compute_kernel(features, self._support)
        return similarities @ self._weights.coefficients + self._weights.bias


class VerifiedDetector:
    """The detector in `directory` and any verifier, for still images. See `Detector`."""

    def __init__(
        self, directory: Path, *, threads: int = 1, classes: list[str] | None = None
    ) -> None:
        self._detector = Detector(directory, threads=threads, classes=classes)
        self.card = self._detector.card
        self._verifier = Verifier(directory, threads) if self.card.verifier else None

    def detect(self, images: Sequence[Image], min_score: float) -> list[Detections]:
        """Detect objects in `images`, and verify the mount boxes that would trigger in a run.

        The other mount boxes can never be events, so their scores are multiplied by
        `UNVERIFIED_FACTOR`, which ranks them last.
        """
        if not self._verifier:
            return self._detector.detect(images, min_score)
        results = []
        proposals = self._detector.detect(images, min(min_score, self.card.trigger_threshold))
        mount_ids = self.card.get_class_ids(self.card.mount_classes)
        for image, (boxes, scores, classes) in zip(images, proposals, strict=True):
            mounts = np.flatnonzero(np.isin(classes, mount_ids))
            triggers = mounts[scores[mounts] >= self.card.trigger_threshold][
                :MAX_DETECTIONS_PER_FRAME
            ]
            crops = (crop_box(image, box, self._verifier.crop_px) for box in boxes[triggers])
            scores[triggers] = shift_score(scores[triggers], self._verifier.score_crops(crops))
            scores[mounts[len(triggers) :]] *= UNVERIFIED_FACTOR
            order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= min_score)]
            results.append(Detections(boxes[order], scores[order], classes[order]))
        return results
