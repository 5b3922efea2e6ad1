"""Register a copy of a model with a verifier that is fitted to another dataset."""

import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from penwatch.datasets import Dataset, Example, read_dataset
from penwatch.datasets.duplicates import DuplicateIndex
from penwatch.datasets.splits import TRAIN_INDEX_FILE
from penwatch.errors import SettingsError
from penwatch.registry import fetch_model, register_model, start_run
from penwatch.registry.versions import check_model_name
from penwatch.schemas.model_card import ModelCard
from penwatch.verification.cross_validation import VerifierSummary
from penwatch.verification.fitting import fit_verifier
from penwatch.verification.negatives import list_unlabeled_frames


@dataclass(frozen=True)
class RefitResult:
    """The registered version. Field names are `--json` keys."""

    name: str
    version: int
    started_from: str
    dataset: str
    simulated: bool
    duration_s: float
    verifier: VerifierSummary

    def __str__(self) -> str:
        flag = " --allow-simulated" if self.simulated else ""
        return (
            f"Registered {self.name}/{self.version} in {self.duration_s:.0f} s: the detector of "
            f"{self.started_from}, with a new verifier.\n{self.verifier}\n"
            f"To use it: penwatch models promote {self.name} {self.version}{flag}"
        )


def refit_verifier(
    reference: str,
    source: str | Path,
    name: str = "mounting",
    *,
    classes: list[str] | None = None,
    negatives: str | Path | None = None,
    tracking_uri: str | None = None,
) -> RefitResult:
    """Fit the verifier of the model `reference` to the `train` split of the dataset `source`.

    `classes` are the dataset's mount classes. The new version of `name` is not promoted.
    """
    start_time = time.monotonic()
    check_model_name(name)
    with TemporaryDirectory() as scratch:
        directory, origin = fetch_model(reference, Path(scratch), tracking_uri=tracking_uri)
        card, dataset = ModelCard.read(directory), read_dataset(source)
        if not card.mount_classes:
            raise SettingsError(
                f"{origin} has several classes ({', '.join(card.classes)}). Name the mounts "
                "with `penwatch models import --classes`, then refit that version."
            )
        if not card.verifier and not find_spec("timm"):
            raise SettingsError(f"Adding a verifier to {origin} needs penwatch[torch].")
        dataset = dataset.select_classes(classes or _infer_classes(card, dataset))
        held_out = dataset.test or dataset.val
        unlabeled = list_unlabeled_frames(negatives, held_out) if negatives else []
        simulated = card.simulated or dataset.simulated
        card.model_copy(update={"simulated": simulated, "started_from": origin}).write(directory)
        summary = fit_verifier(directory, dataset.train, unlabeled)
        _extend_train_index(directory / TRAIN_INDEX_FILE, dataset.train)
        with start_run(name, tracking_uri=tracking_uri) as run:
            run.log_params(
                {"dataset": dataset.source, "started_from": origin, "negatives": negatives}
            )
            run.log_metrics({0: summary.get_metrics()})
            version = register_model(directory, name, tracking_uri=tracking_uri, run_id=run.id)
    duration_s = round(time.monotonic() - start_time, 1)
    return RefitResult(
        name, version.version, origin, dataset.source, simulated, duration_s, summary
    )


def _infer_classes(card: ModelCard, dataset: Dataset) -> list[str]:
    if len(dataset.classes) == 1:
        return dataset.classes
    if shared := [name for name in dataset.classes if name in card.mount_classes]:
        return shared
    names = ", ".join(dataset.classes)
    raise SettingsError(f"The dataset has several classes ({names}). Pass the mounts as --classes.")


def _extend_train_index(path: Path, examples: list[Example]) -> None:
    """Record `examples` as training images, so that evaluation excludes them."""
    index = DuplicateIndex.from_examples(examples)
    (index.merge(DuplicateIndex.from_file(path)) if path.exists() else index).to_file(path)
