"""Train and register detectors. `train` needs the `torch` extra; `served` does not."""

from typing import TYPE_CHECKING, Any

from penwatch.training.recipes import DEMO_TRAINING
from penwatch.training.summary import TrainingResult

if TYPE_CHECKING:
    from penwatch.training.job import train

__all__ = ["DEMO_TRAINING", "TrainingResult", "train"]


def __getattr__(name: str) -> Any:
    if name != "train":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from penwatch.training.job import train

    return train
