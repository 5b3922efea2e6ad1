"""Register, look up and tag model versions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from penwatch.errors import SettingsError
from penwatch.registry.client import MlflowConnection, connect_mlflow
from penwatch.registry.model_files import add_pyfunc_flavor, copy_model
from penwatch.registry.runs import start_run
from penwatch.schemas.model_card import ModelCard

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

CHAMPION = "champion"
DATASET_TAG = "dataset"
ARTIFACT_PATH = "model"


@dataclass(frozen=True)
class RegisteredVersion:
    """A model version in the registry. The field names are `--json` keys."""

    name: str
    version: int
    aliases: list[str]
    simulated: bool
    created_at: datetime
    tags: dict[str, str]

    @classmethod
    def from_mlflow(cls, version: ModelVersion, aliases: dict[str, str]) -> Self:
        number = int(version.version)
        return cls(
            name=version.name,
            version=number,
            aliases=sorted(alias for alias, target in aliases.items() if int(target) == number),
            simulated=version.tags.get("simulated") == "true",
            created_at=datetime.fromtimestamp(version.creation_timestamp // 1000, UTC),
            tags=dict(version.tags),
        )

    @property
    def reference(self) -> str:
        return f"models:/{self}"

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


def check_model_name(name: str) -> None:
    """Raise `SettingsError` if `name` cannot be used in a model reference."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise SettingsError(f"{name!r} cannot name a model. Use letters, digits, '-', '_' and '.'.")


def register_model(
    directory: Path,
    name: str,
    *,
    tracking_uri: str | None = None,
    run_id: str | None = None,
    tags: Mapping[str, str] | None = None,
) -> RegisteredVersion:
    """Register the model in `directory` as the next version of `name`, in `run_id` or a new run.

    `tags["dataset"]`, by default the run's, is where promotion looks for held-out images.
    """
    check_model_name(name)
    card = ModelCard.read(directory)
    if run_id is None:
        with start_run(name, tracking_uri=tracking_uri) as run:
            return register_model(
                directory, name, tracking_uri=tracking_uri, run_id=run.id, tags=tags
            )
    with connect_mlflow(tracking_uri) as connection, TemporaryDirectory() as scratch:
        copy_model(directory, Path(scratch))
        add_pyfunc_flavor(Path(scratch))
        connection.client.log_artifacts(run_id, scratch, ARTIFACT_PATH)
        if _find_model(connection, name) is None:
            connection.client.create_registered_model(name)
        record = connection.client.get_run(run_id)
        source = f"{record.info.artifact_uri}/{ARTIFACT_PATH}"
        dataset = (record.data.params | record.data.tags).get(DATASET_TAG)
        version_tags = _build_tags(card, dataset) | dict(tags or {})
        version = connection.client.create_model_version(name, source, run_id, version_tags)
        return RegisteredVersion.from_mlflow(version, aliases={})


def get_version(
    name: str, selector: int | str | None = None, *, tracking_uri: str | None = None
) -> RegisteredVersion:
    """Return a version of `name`. `selector` is a number, `@alias`, or None for the latest."""
    with connect_mlflow(tracking_uri) as connection:
        version = resolve_version(connection, name, str(selector or "latest"))
        return RegisteredVersion.from_mlflow(version, get_model(connection, name).aliases)


def read_validation_recall(
    version: RegisteredVersion, *, tracking_uri: str | None = None
) -> float | None:
    """Return the recall that training logged for `version`, or None for an imported model."""
    with connect_mlflow(tracking_uri) as connection:
        run_id = connection.client.get_model_version(version.name, str(version.version)).run_id
        metrics = connection.client.get_run(run_id).data.metrics if run_id else {}
    return metrics.get("val_recall", metrics.get("train_recall"))


def tag_version(
    version: RegisteredVersion, tags: Mapping[str, str], *, tracking_uri: str | None = None
) -> None:
    """Set `tags` on `version`, overwriting those with the same key."""
    with connect_mlflow(tracking_uri) as connection:
        for key, value in tags.items():
            connection.client.set_model_version_tag(version.name, str(version.version), key, value)


def list_versions(
    name: str | None = None, *, tracking_uri: str | None = None
) -> list[RegisteredVersion]:
    """Return the versions of the model `name`, or of every model, oldest first."""
    with connect_mlflow(tracking_uri) as connection:
        models = [get_model(connection, name)] if name else _list_models(connection)
        return [
            RegisteredVersion.from_mlflow(version, model.aliases)
            for model in models
            for version in search_versions(connection, model.name)
        ]


def resolve_version(connection: MlflowConnection, name: str, selector: str) -> ModelVersion:
    """Return the version of `name` for `selector`: a number, `latest` or `@alias`."""
    model = get_model(connection, name)
    if selector.startswith("@"):
        if number := model.aliases.get(selector.removeprefix("@")):
            return connection.client.get_model_version(name, str(number))
        raise SettingsError(
            f"The model {name!r} at {connection} has no {selector}. "
            f"`penwatch models promote {name}` sets @{CHAMPION}."
        )
    for version in reversed(search_versions(connection, name)):
        if selector in ("latest", str(version.version)):
            return version
    raise SettingsError(
        f"The model {name!r} at {connection} has no version {selector}. See `penwatch models list`."
    )


def search_versions(connection: MlflowConnection, name: str) -> list[ModelVersion]:
    versions = connection.client.search_model_versions(f"name = {name!r}")
    return sorted(versions, key=lambda version: int(version.version))


def get_model(connection: MlflowConnection, name: str) -> RegisteredModel:
    if model := _find_model(connection, name):
        return model
    raise SettingsError(
        f"There is no model {name!r} at {connection}. "
        f"See `penwatch models list`, or create one with `penwatch train DATASET --name {name}`."
    )


def _find_model(connection: MlflowConnection, name: str) -> RegisteredModel | None:
    from mlflow.exceptions import MlflowException

    try:
        return connection.client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def _list_models(connection: MlflowConnection) -> list[RegisteredModel]:
    page = connection.client.search_registered_models()
    models = list(page)
    while page.token:
        page = connection.client.search_registered_models(page_token=page.token)
        models += page
    return models


def _build_tags(card: ModelCard, dataset: str | None) -> dict[str, str]:
    tags = {
        DATASET_TAG: dataset,
        "architecture": card.architecture,
        "species": card.species,
        "data_fingerprint": card.data_fingerprint,
        "simulated": str(card.simulated).lower(),
        "int8": "true" if card.int8 else None,
        "verifier": "true" if card.verifier else None,
    }
    return {key: value for key, value in tags.items() if value}
