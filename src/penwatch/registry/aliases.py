"""The `@champion` and `@challenger` aliases. A registered model's tag lists its past champions."""

import re
from typing import TYPE_CHECKING, NamedTuple

from penwatch.errors import SettingsError
from penwatch.registry.client import MlflowConnection, connect_mlflow
from penwatch.registry.versions import (
    CHAMPION,
    RegisteredVersion,
    get_model,
    get_version,
    list_versions,
    search_versions,
)

if TYPE_CHECKING:
    from mlflow.entities.model_registry import RegisteredModel

CHALLENGER = "challenger"
HISTORY_TAG = "champions"
MAX_HISTORY_LENGTH = 200


class Rollback(NamedTuple):
    champion: RegisteredVersion
    reverted: RegisteredVersion | None
    """None if the alias had been deleted."""
    was_manual: bool
    """Whether the reverted change was made directly in MLflow."""


def get_champion(name: str, *, tracking_uri: str | None = None) -> RegisteredVersion | None:
    """Return the `@champion` version of the model `name`, or None if the alias is unset."""
    versions = list_versions(name, tracking_uri=tracking_uri)
    return next((version for version in versions if CHAMPION in version.aliases), None)


def set_challenger(
    name: str, version: int | str | None = None, *, tracking_uri: str | None = None
) -> RegisteredVersion:
    """Point `@challenger` of the model `name` at `version`, by default the latest."""
    number = get_version(name, version, tracking_uri=tracking_uri).version
    with connect_mlflow(tracking_uri) as connection:
        connection.client.set_registered_model_alias(name, CHALLENGER, str(number))
    return get_version(name, number, tracking_uri=tracking_uri)


def set_champion(
    name: str,
    version: int | str | None = None,
    *,
    allow_simulated: bool = False,
    tracking_uri: str | None = None,
) -> RegisteredVersion:
    """Point `@champion` of `name` at `version`, by default the latest, without a comparison."""
    candidate = get_version(name, version, tracking_uri=tracking_uri)
    check_eligible(candidate, allow_simulated=allow_simulated, tracking_uri=tracking_uri)
    with connect_mlflow(tracking_uri) as connection:
        history = _get_history(get_model(connection, name))
        _write_champion(connection, name, _append_version(history, candidate.version))
        if CHALLENGER in candidate.aliases:
            connection.client.delete_registered_model_alias(name, CHALLENGER)
    return get_version(name, candidate.version, tracking_uri=tracking_uri)


def check_eligible(
    candidate: RegisteredVersion, *, allow_simulated: bool, tracking_uri: str | None
) -> None:
    """Raise if `candidate` was trained on simulated data, or changes the champion's species."""
    if candidate.simulated and not allow_simulated:
        raise SettingsError(
            f"{candidate} was trained on simulated footage, not on real animals. "
            "Pass --allow-simulated to promote it anyway."
        )
    with connect_mlflow(tracking_uri) as connection:
        history = _get_history(get_model(connection, candidate.name))
        versions = search_versions(connection, candidate.name)
    species = {int(version.version): version.tags.get("species") for version in versions}
    served_species = next(filter(None, map(species.get, reversed(history))), None)
    if served_species and species[candidate.version] not in (None, served_species):
        raise SettingsError(
            f"{candidate} is for {species[candidate.version]}, but {candidate.name}@{CHAMPION} "
            f"serves {served_species}. Register it under another --name."
        )


def roll_back_champion(name: str, *, tracking_uri: str | None = None) -> Rollback:
    """Revert the last change of `name`'s champion, also a manual one. Skip deleted versions."""
    reverted = get_champion(name, tracking_uri=tracking_uri)
    with connect_mlflow(tracking_uri) as connection:
        model = get_model(connection, name)
        existing = {int(version.version) for version in search_versions(connection, name)}
        history = [number for number in _get_history(model) if number in existing]
        while reverted and history[-1:] == [reverted.version]:
            history.pop()
        if not history:
            raise SettingsError(
                f"The model {name!r} has no earlier champion to roll back to. "
                f"`penwatch models promote {name} VERSION --force` selects any version."
            )
        _write_champion(connection, name, history)
    was_manual = reverted is None or _get_history(model) != _parse_history_tag(model)
    return Rollback(get_version(name, history[-1], tracking_uri=tracking_uri), reverted, was_manual)


def _write_champion(connection: MlflowConnection, name: str, history: list[int]) -> None:
    connection.client.set_registered_model_alias(name, CHAMPION, str(history[-1]))
    tag_value = ", ".join(map(str, history[-MAX_HISTORY_LENGTH:]))
    connection.client.set_registered_model_tag(name, HISTORY_TAG, tag_value)


def _parse_history_tag(model: RegisteredModel) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", model.tags.get(HISTORY_TAG, ""))]


def _get_history(model: RegisteredModel) -> list[int]:
    """Return the champions, oldest first. A manual alias change counts as one more promotion."""
    history, current = _parse_history_tag(model), model.aliases.get(CHAMPION)
    return _append_version(history, int(current)) if current else history


def _append_version(history: list[int], version: int) -> list[int]:
    return history if history[-1:] == [version] else [*history, version]
