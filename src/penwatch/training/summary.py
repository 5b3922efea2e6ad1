"""The result of a training run."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from penwatch.verification.cross_validation import VerifierSummary

METRICS_FORMAT = "precision {precision:.2f}, recall {recall:.2f}, F1 {f1:.2f}, mAP50 {map50:.2f}"


@dataclass(frozen=True)
class TrainingResult:
    """A registered model version and its validation metrics. Field names are `--json` keys."""

    name: str
    version: int
    run_id: str
    folder: Path | None
    simulated: bool
    train_pictures: int
    val_pictures: int
    held_out: bool
    """False if the metrics were computed on training images."""
    notes: list[str]
    epochs: float
    chosen_epoch: int
    duration_s: float
    threshold: float
    precision: float
    recall: float
    f1: float
    map50: float
    map50_95: float
    test: dict[str, float] | None
    """The same metrics on test images, if the recipe split any from `train`."""
    int8: bool
    """Whether the model has an int8 graph. If so, the metrics are that graph's."""
    int8_note: str
    verifier: VerifierSummary | None
    """The metrics above are the detector's alone."""
    verifier_note: str

    def format_summary(self) -> str:
        """Return the text that `penwatch train` prints."""
        train_noun = "simulated images" if self.simulated else "images"
        val_noun = "held-out images" if self.held_out else "images, not held out"
        flag = " --allow-simulated" if self.simulated else ""
        lines = [
            f"Trained {self.name}/{self.version} on {self.train_pictures} {train_noun}: "
            f"{self.epochs:g} epochs in {self.duration_s:.0f} s; kept epoch {self.chosen_epoch}.",
            f"On {self.val_pictures} {val_noun}, at threshold {self.threshold:.2f}: "
            f"{METRICS_FORMAT.format_map(vars(self))}.",
            f"On the test images: {METRICS_FORMAT.format_map(self.test)}." if self.test else "",
            self.int8_note,
            self.verifier_note,
            f"Model directory: {self.folder}" if self.folder else "",
            f"To use it: penwatch models promote {self.name} {self.version}{flag}",
        ]
        return "\n".join(filter(None, lines))
