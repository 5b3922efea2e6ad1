"""The files of a model directory, and its JSON card."""

import operator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from penwatch.errors import SettingsError

CARD_FILE = "card.json"
WEIGHTS_FILE = "weights.safetensors"
GRAPH_FILE = "float32.onnx"
INT8_FILE = "int8.onnx"
ENCODER_FILE = "verifier.onnx"
VERIFIER_FILE = "verifier.safetensors"
VERIFIER_FILES = (ENCODER_FILE, VERIFIER_FILE)
MODEL_FILES = (CARD_FILE, GRAPH_FILE, INT8_FILE, WEIGHTS_FILE, *VERIFIER_FILES)
MAX_TRIGGER_THRESHOLD = 0.25


class VerifierCard(BaseModel, frozen=True):
    trigger_threshold: float = Field(gt=0, lt=1)
    """The detector's minimum score for the verifier, which can raise a score to the threshold."""


class ModelCard(BaseModel, frozen=True):
    """A detector's inference settings and provenance."""

    format_version: Literal[1] = 1
    architecture: str | None = None
    """None for an imported graph, which has no weights file and runs only on the CPU."""
    options: dict[str, Any] = {}
    """Arguments that rebuild the architecture, anchors included."""
    species: Literal["cattle", "sheep"] | None = None
    classes: list[str] = Field(min_length=1)
    mount_classes: list[str] = []
    """Empty if the site file must set `mount_classes`."""
    input_width: int = Field(gt=0)
    input_height: int = Field(gt=0)
    threshold: float = Field(default=0.5, gt=0, lt=1)
    data_fingerprint: str | None = None
    pretrained: bool = False
    """Whether the backbone was initialized from published weights."""
    started_from: str | None = None
    """The model version that this one was fine-tuned from."""
    simulated: bool = False
    """Whether it was trained on simulated footage."""
    int8: bool = False
    """Whether it has an int8 graph that matched the float graph in validation."""
    int8_weight_bits: Literal[7, 8] = 8
    """The int8 graph's weight width, which determines the CPUs that can run it."""
    verifier: VerifierCard | None = Field(default=None, exclude_if=operator.not_)

    @property
    def trigger_threshold(self) -> float:
        """The minimum scan score that triggers confirmation, unless the site file sets one."""
        limit = self.verifier.trigger_threshold if self.verifier else MAX_TRIGGER_THRESHOLD
        return min(self.threshold / 2, limit)

    def get_class_ids(self, names: list[str]) -> list[int]:
        for name in names:
            if name not in self.classes:
                class_names = ", ".join(self.classes)
                raise SettingsError(f"The model has no class {name!r}, only: {class_names}.")
        return [self.classes.index(name) for name in names]

    @classmethod
    def read(cls, directory: Path) -> Self:
        path = directory / CARD_FILE
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError, NotADirectoryError:
            raise SettingsError(f"The model directory {directory} has no {CARD_FILE}.") from None
        except ValidationError as error:
            details = error.errors()[0]
            key_path = ".".join(map(str, details["loc"]))
            raise SettingsError(f"Invalid card {path}: {key_path} {details['msg']}.") from None

    def write(self, directory: Path) -> None:
        (directory / CARD_FILE).write_text(self.model_dump_json(indent=2), encoding="utf-8")
