"""Connect to MLflow with its logging suppressed, and convert its exceptions to `PenwatchError`."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from penwatch.errors import PenwatchError, SettingsError

if TYPE_CHECKING:
    from mlflow import MlflowClient

SQLITE_PREFIX = "sqlite:///"
DEFAULT_URI = f"{SQLITE_PREFIX}mlflow.db"
DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
QUIET_ENV = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "1",
}
# With MLflow's default retries, an unreachable server is reported only after minutes.
HEALTH_CHECK_ENV = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "5"}
REQUEST_ENV = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3"}


@dataclass(frozen=True)
class MlflowConnection:
    client: MlflowClient
    uri: str

    def __str__(self) -> str:
        return _redact_credentials(self.uri)


@contextmanager
def connect_mlflow(tracking_uri: str | None, *, create: bool = False) -> Iterator[MlflowConnection]:
    """Connect to `tracking_uri`, MLFLOW_TRACKING_URI or ./mlflow.db. `create` allows a new one."""
    uri = _resolve_uri(tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_URI)
    registry_override = None if tracking_uri else os.environ.get("MLFLOW_REGISTRY_URI")
    registry_uri = _resolve_uri(registry_override or uri)
    # MLflow resets its loggers' levels on import, so only the global switch is effective.
    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with _set_env_defaults(QUIET_ENV):
            for database_uri in {uri, registry_uri}:
                _check_database(database_uri, create)
            from mlflow import MlflowClient

            client = MlflowClient(uri, registry_uri)
            with _set_env_defaults(HEALTH_CHECK_ENV):
                client.search_registered_models(max_results=1)
            with _set_env_defaults(REQUEST_ENV):
                yield MlflowConnection(client, uri)
    except PenwatchError:
        raise
    except Exception as error:  # Each artifact store and database driver has its own classes.
        detail = str(error).strip().partition("\n")[0][:300]
        if detail.startswith("API request to") and "exception" in detail:
            detail = "the server does not answer"
        message = f"MLflow at {uri} failed: {detail.rstrip('.')}. Check MLFLOW_TRACKING_URI."
        raise PenwatchError(_redact_credentials(message)) from error
    finally:
        logging.disable(previous_level)


def get_sqlite_path(uri: str) -> Path | None:
    is_sqlite = uri.startswith(SQLITE_PREFIX)
    return Path(uri.removeprefix(SQLITE_PREFIX).partition("?")[0]) if is_sqlite else None


def _resolve_uri(uri: str) -> str:
    """Make a SQLite path absolute: MLflow caches connections by URI, even across a `chdir`."""
    path = get_sqlite_path(uri)
    if path is None or path.is_absolute():
        return uri
    return f"{SQLITE_PREFIX}{Path.cwd()}/{uri.removeprefix(SQLITE_PREFIX)}"


def _check_database(uri: str, create: bool) -> None:
    """Fail early: MLflow would create a missing database, and retry an unreachable one."""
    scheme = re.split(r"[+:]", uri)[0]
    if scheme == "file" or ("://" not in uri and scheme != "databricks"):
        raise SettingsError(
            f"{uri} is not an MLflow server or database. "
            f"Set MLFLOW_TRACKING_URI to a URI such as http://HOST:5000 or {DEFAULT_URI}."
        )
    if scheme not in DATABASE_SCHEMES:
        return
    path = get_sqlite_path(uri)
    if path and create:
        path.parent.mkdir(parents=True, exist_ok=True)
    exists = (create or path is None or path.is_file()) and _has_registry(uri)
    if not exists and not create:
        raise SettingsError(
            f"There is no model registry at {_redact_credentials(uri)}. "
            "Set MLFLOW_TRACKING_URI, or train or import a model in this directory first."
        )


def _has_registry(uri: str) -> bool:
    import sqlalchemy

    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    return sqlalchemy.inspect(engine).has_table("registered_models")


def _redact_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@contextmanager
def _set_env_defaults(variables: dict[str, str]) -> Iterator[None]:
    """Set the environment `variables` that are unset, until the context exits."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
