"""The arguments of `train`, validated before any work starts."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from penwatch.architectures.catalog import check_input_size
from penwatch.architectures.network import SIZE_STEP
from penwatch.errors import SettingsError
from penwatch.registry.versions import check_model_name

MIN_INPUT_SIZE = 96, 64
MIN_MINUTES_FOR_INT8 = 5


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    name: str = "mounting"
    architecture: str | None = None
    """Defaults to the architecture of `start_from`, or else to compact."""
    options: Mapping[str, Any] | list[str] = field(default_factory=dict)
    """Architecture options, as a mapping or as KEY=VALUE strings."""
    recipe: str | None = None
    """Defaults to the recipe with the architecture's name."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Overrides of the recipe's fields."""
    classes: list[str] | None = None
    species: Literal["cattle", "sheep"] | None = None
    width: int | None = None
    height: int | None = None
    epochs: int | None = None
    minutes: float | None = None
    """If `epochs` is also set, training stops at whichever limit it reaches first."""
    seed: int = 0
    pretrained: bool = True
    start_from: str | None = None
    int8: bool | None = None
    """Whether to try int8. Defaults to true, unless `minutes` is below `MIN_MINUTES_FOR_INT8`."""
    verifier: bool = True
    """Whether to fit a verifier. Its encoder is pretrained, so it also needs `pretrained`."""
    negatives: str | Path | None = None
    """A directory of unlabeled frames or a site file, to mine for the verifier."""
    workers: int = 1
    resume: bool = False
    checkpoints: str | Path | None = None
    out: str | Path | None = None
    tracking_uri: str | None = None

    def __post_init__(self) -> None:
        check_model_name(self.name)
        check_input_size(self.width, self.height, MIN_INPUT_SIZE)
        limits = {"--epochs": self.epochs, "--minutes": self.minutes, "--workers": self.workers}
        for flag, value in limits.items():
            if value is not None and not 0 < value < math.inf:
                raise SettingsError(f"{flag} must be a finite number above 0, not {value}.")
        if not 0 <= self.seed < 2**63:
            raise SettingsError(f"--seed must be an integer from 0 to 2**63 - 1, not {self.seed}.")
        if self.negatives and not self.should_fit_verifier:
            raise SettingsError("--negatives train the verifier, which is switched off.")
        _check_writable("--checkpoints", self.checkpoint_directory)
        if self.output_directory:
            _check_writable("--out", self.output_directory)

    @property
    def should_quantize(self) -> bool:
        has_time = (self.minutes or math.inf) >= MIN_MINUTES_FOR_INT8
        return has_time if self.int8 is None else self.int8

    @property
    def should_fit_verifier(self) -> bool:
        return self.verifier and self.pretrained

    @property
    def output_directory(self) -> Path | None:
        return Path(self.out) if self.out else None

    @property
    def checkpoint_directory(self) -> Path:
        cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        return Path(self.checkpoints or Path(cache_home, "penwatch", "checkpoints"))

    def resolve_input_size(self, default_width: int, default_height: int) -> tuple[int, int]:
        """Return (width, height). `width` alone implies the minimum height that fits 16:9."""
        if self.width is None:
            return default_width, self.height or default_height
        return self.width, self.height or math.ceil(self.width * 9 / 16 / SIZE_STEP) * SIZE_STEP


def _check_writable(flag: str, directory: Path) -> None:
    ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise SettingsError(f"{flag} {directory}: {ancestor} is not a writable directory.")
