"""Look up and describe architectures by the name in a model card."""

from dataclasses import dataclass
from typing import Any

import torch

from penwatch.architectures.cebd_yolo import CebdYolo
from penwatch.architectures.compact import Compact
from penwatch.architectures.ewe_yolov3 import EweYolov3
from penwatch.architectures.network import SIZE_STEP, Network
from penwatch.errors import SettingsError
from penwatch.formatting import format_count

ARCHITECTURES: dict[str, type[Network]] = {
    "compact": Compact,
    "ewe-yolov3": EweYolov3,
    "cebd-yolo": CebdYolo,
}
MAX_SIDE_PX = 4096


def find_architecture(name: str | None) -> type[Network]:
    """Return the network class for `name`, or raise `SettingsError`."""
    if name not in ARCHITECTURES:
        valid_names = ", ".join(ARCHITECTURES)
        raise SettingsError(f"The architecture {name!r} is unknown. Choose from: {valid_names}.")
    return ARCHITECTURES[name]


def parse_options(architecture: str, pairs: list[str]) -> dict[str, Any]:
    """Parse `pairs` such as `size=n` and `rates=6,12,18,24` into validated constructor options."""
    values: dict[str, str] = {}
    for pair in pairs:
        key, separator, value = (part.strip() for part in pair.partition("="))
        if not key or not separator:
            raise SettingsError(f"--option takes KEY=VALUE, such as size=n, not {pair!r}.")
        if key in values:
            raise SettingsError(f"--option {key} is set twice. Set it once.")
        values[key] = value
    options = find_architecture(architecture).options_type.parse_values(values)
    return options.model_dump(mode="json", exclude_unset=True)


def check_input_size(width: int | None, height: int | None, min_size: tuple[int, int]) -> None:
    """Raise `SettingsError` if `width` or `height` is set and invalid, or below `min_size`."""
    for flag, value, minimum in ("--width", width, min_size[0]), ("--height", height, min_size[1]):
        if value is not None and (value % SIZE_STEP or not minimum <= value <= MAX_SIDE_PX):
            expected = f"a multiple of {SIZE_STEP} from {minimum} to {MAX_SIDE_PX}"
            raise SettingsError(f"{flag} must be {expected}, not {value}.")


def resolve_input_size(architecture: str, width: int | None, height: int | None) -> tuple[int, int]:
    """Return the validated `width` and `height`, with the architecture's default for a `None`."""
    check_input_size(width, height, min_size=(SIZE_STEP, SIZE_STEP))
    default_width, default_height = find_architecture(architecture).default_size
    return width or default_width, height or default_height


@dataclass(frozen=True)
class ArchitectureSummary:
    architecture: str
    options: dict[str, Any]
    input_width: int
    input_height: int
    classes: int
    parameters: int
    predictions: int
    float32_mib: float
    float16_mib: float
    """Both sizes include batch normalization statistics, as a weights file does."""

    def format_summary(self) -> str:
        return (
            f"{self.architecture}: {self.parameters:,} parameters, "
            f"{self.float32_mib} MiB in float32, {self.float16_mib} MiB in float16.\n"
            f"{self.predictions:,} predictions at {self.input_width}x{self.input_height}, "
            f"for {format_count(self.classes, 'class')}."
        )


def describe_architecture(
    name: str, options: dict[str, Any], class_count: int, width: int | None, height: int | None
) -> ArchitectureSummary:
    """Compute the sizes of the architecture `name`, without allocating its weights."""
    network_class = find_architecture(name)
    width, height = resolve_input_size(name, width, height)
    with torch.device("meta"), torch.no_grad():
        network = network_class(class_count, **options).eval()
        prediction_count = network(torch.empty(1, 3, height, width)).shape[2]
    element_count = sum(tensor.numel() for tensor in network.state_dict().values())
    return ArchitectureSummary(
        architecture=name,
        options=network_class.options_type.parse_values(options).model_dump(mode="json"),
        input_width=width,
        input_height=height,
        classes=class_count,
        parameters=network.count_parameters(),
        predictions=prediction_count,
        float32_mib=round(4 * element_count / 2**20, 1),
        float16_mib=round(2 * element_count / 2**20, 1),
    )
