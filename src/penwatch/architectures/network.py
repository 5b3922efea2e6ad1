"""The base class and options that every architecture implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from penwatch.errors import SettingsError
from penwatch.schemas.boxes import Floats

SIZE_STEP = 32
"""The coarsest stride. Input widths and heights are multiples of it."""


class Options(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """An architecture's constructor options. Subclasses add fields, which are `--option` keys."""

    @classmethod
    def describe_allowed_values(cls, key: str) -> str:
        return str(cls.model_fields[key].description)

    @classmethod
    def parse_values(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, or raise a `SettingsError` that lists the allowed keys or values."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
        if key not in cls.model_fields:
            valid_keys = ", ".join(cls.model_fields)
            advice = f"Choose from: {valid_keys}." if valid_keys else "This architecture has none."
            raise SettingsError(f"The option {key!r} is unknown. {advice}")
        expected = cls.describe_allowed_values(key)
        raise SettingsError(f"The option {key} cannot be {values[key]!r}. It must be {expected}.")


class Targets(NamedTuple):
    """A batch's ground truth, padded to the same box count for every image."""

    boxes_px: Tensor
    """Shape (batch, boxes, 4): left, top, right, bottom."""
    classes: Tensor
    """Shape (batch, boxes), with -1 for padding."""


class Network(nn.Module, ABC):
    """A detector network. Its constructor, `cls(class_count, **options)`, downloads nothing."""

    default_size: ClassVar[tuple[int, int]] = (640, 384)
    """The default input width and height."""
    options_type: ClassVar[type[Options]] = Options
    has_pretrained_weights: ClassVar[bool] = False

    @classmethod
    def fit_options(cls, box_sizes_px: Floats, seed: int, options: Mapping) -> dict[str, Any]:
        """Complete `options` with defaults, and with values fitted to the training box sizes."""
        return cls.options_type.parse_values(options).model_dump(mode="json")

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def load_pretrained_weights(self) -> None:
        """Load the published weights, if `has_pretrained_weights` is true."""

    @abstractmethod
    def compute_feature_maps(self, images: Tensor) -> list[Tensor]:
        """Return the head's raw output at each stride, for RGB `images` in the range 0 to 1."""

    @abstractmethod
    def decode(self, maps: list[Tensor]) -> Tensor:
        """Convert float32 `maps` to the common YOLO layout: (batch, 4 + classes, predictions).

        Use no convolution or matrix product: OpenVINO keeps only what follows the last in float32.
        """

    @abstractmethod
    def compute_losses(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        """Return the weighted loss terms for float32 `maps`. The trainer minimizes their sum."""

    def forward(self, images: Tensor) -> Tensor:
        return self.decode([output.float() for output in self.compute_feature_maps(images)])
