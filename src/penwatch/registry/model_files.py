"""Copy a model directory's files, and add MLflow's pyfunc flavor to it."""

import shutil
from importlib.metadata import version
from pathlib import Path

from penwatch.errors import SettingsError
from penwatch.schemas.model_card import (
    GRAPH_FILE,
    INT8_FILE,
    MODEL_FILES,
    VERIFIER_FILES,
    ModelCard,
)

LOADER_MODULE = "penwatch.training.served"
"""Referenced by name, so that only a process that loads the model imports a runtime."""


def copy_model(source: Path, destination: Path) -> list[Path]:
    """Copy the model directory `source`, and return its files that determine predictions."""
    card = ModelCard.read(source)
    required = [GRAPH_FILE, INT8_FILE] if card.int8 else [GRAPH_FILE]
    for name in (*required, *VERIFIER_FILES) if card.verifier else required:
        if not (source / name).is_file():
            raise SettingsError(f"{source} is not a model directory: it has no {name}.")
    files = [source / name for name in MODEL_FILES if (source / name).is_file()]
    if destination.resolve() != source.resolve():
        destination.mkdir(parents=True, exist_ok=True)
        for name in INT8_FILE, *VERIFIER_FILES:  # They may be from a previous model.
            (destination / name).unlink(missing_ok=True)
        for file in (*files, *source.glob("*.npz")):  # The .npz files are duplicate indexes.
            shutil.copyfile(file, destination / file.name)
    return files


def add_pyfunc_flavor(directory: Path) -> None:
    from mlflow import pyfunc
    from mlflow.models import Model

    model = Model()
    pyfunc.add_to_model(model, loader_module=LOADER_MODULE)
    model.save(str(directory / "MLmodel"))
    (directory / "requirements.txt").write_text(f"penwatch=={version('penwatch')}\n", "utf-8")
