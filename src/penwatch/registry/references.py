"""Resolve a model reference to a local model directory, or import it into the registry."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from penwatch.errors import SettingsError
from penwatch.registry.client import connect_mlflow
from penwatch.registry.model_files import copy_model
from penwatch.registry.versions import RegisteredVersion, register_model, resolve_version
from penwatch.schemas.model_card import GRAPH_FILE, ModelCard


class LocalModel(NamedTuple):
    """A model on disk. `version` is `NAME/NUMBER` from the registry, or else `NAME/DIGEST`."""

    directory: Path
    version: str


def fetch_model(reference: str, directory: Path, *, tracking_uri: str | None = None) -> LocalModel:
    """Copy `models:/NAME@ALIAS`, `models:/NAME/3`, a directory or an .onnx file to `directory`."""
    if reference.startswith("models:/"):
        return _download_model(reference, directory, tracking_uri)
    path = Path(reference)
    if path.is_dir():
        files = copy_model(path, directory)
        return LocalModel(directory, f"{path.resolve().name}/{_hash_files(files)}")
    if not path.exists():
        raise SettingsError(
            f"The model {reference} does not exist. "
            "Pass a model directory, an .onnx file or models:/NAME@champion."
        )
    if path.suffix.lower() != ".onnx":
        raise SettingsError(f"The model {reference} is not an .onnx file. Export it to ONNX.")
    from penwatch.architectures.graphs import import_graph

    import_graph(path, directory)
    return LocalModel(directory, f"{path.stem}/{_hash_files([path])}")


def import_model(
    source: str | Path,
    name: str = "mounting",
    *,
    species: str | None = None,
    classes: list[str] | None = None,
    threshold: float | None = None,
    tracking_uri: str | None = None,
) -> RegisteredVersion:
    """Register the .onnx file or directory `source` as `name`. `classes` are its mount classes."""
    if threshold is not None and not 0 < threshold < 1:
        raise SettingsError(f"--threshold must be between 0 and 1, not {threshold}.")
    with TemporaryDirectory() as scratch:
        directory, origin = fetch_model(str(source), Path(scratch), tracking_uri=tracking_uri)
        card = ModelCard.read(directory)
        card.get_class_ids(classes or [])  # Raises for an unknown class.
        if species and card.species not in (None, species):
            raise SettingsError(f"The model {source} is for {card.species}, not {species}.")
        options = {"species": species, "mount_classes": classes, "threshold": threshold}
        overrides = {key: value for key, value in options.items() if value}
        ModelCard.model_validate(card.model_dump() | overrides).write(directory)
        tags = {"imported_from": origin}
        return register_model(directory, name, tracking_uri=tracking_uri, tags=tags)


def _download_model(reference: str, directory: Path, tracking_uri: str | None) -> LocalModel:
    match = re.fullmatch(r"models:/([^/@]+)(@[\w-]+|/\d+|/latest)", reference)
    if match is None:
        raise SettingsError(
            f"{reference} is not a model reference. Write models:/NAME@champion or models:/NAME/3."
        )
    name, selector = match[1], match[2].removeprefix("/")
    with connect_mlflow(tracking_uri) as connection, TemporaryDirectory() as scratch:
        from mlflow.artifacts import download_artifacts

        number = str(resolve_version(connection, name, selector).version)
        uri = connection.client.get_model_version_download_uri(name, number)
        downloaded = Path(download_artifacts(uri, dst_path=scratch, tracking_uri=connection.uri))
        if not (downloaded / GRAPH_FILE).is_file():
            raise SettingsError(f"{name}/{number} at {connection} is not a penwatch model.")
        copy_model(downloaded, directory)
    return LocalModel(directory, f"{name}/{number}")


def _hash_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
