"""Log training runs and nightly metrics, without MLflow's global state."""

import datetime as dt
import re
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from penwatch.errors import PenwatchError
from penwatch.registry.client import MlflowConnection, connect_mlflow, get_sqlite_path
from penwatch.schemas.stored import compute_digest

SITE_MODEL_TAG = "penwatch.site_and_model"


@dataclass(frozen=True)
class Run:
    """A handle to an MLflow run. Each method opens its own connection."""

    id: str
    tracking_uri: str | None

    def log_params(self, values: Mapping[str, object]) -> None:
        with connect_mlflow(self.tracking_uri) as connection:
            from mlflow.entities import Param

            params = [Param(key, str(value)) for key, value in values.items()]
            connection.client.log_batch(self.id, params=params)

    def log_metrics(self, values_by_step: Mapping[int, Mapping[str, float]]) -> None:
        now_ms = int(time.time() * 1000)
        with connect_mlflow(self.tracking_uri) as connection:
            from mlflow.entities import Metric

            metrics = [
                Metric(key, value, now_ms, step)
                for step, values in values_by_step.items()
                for key, value in values.items()
            ]
            connection.client.log_batch(self.id, metrics=metrics)

    def log_artifacts(self, directory: Path, artifact_path: str) -> None:
        with connect_mlflow(self.tracking_uri) as connection:
            connection.client.log_artifacts(self.id, str(directory), artifact_path)

    def set_terminated(self, status: str) -> None:
        with connect_mlflow(self.tracking_uri) as connection:
            connection.client.set_terminated(self.id, status)


@contextmanager
def start_run(name: str, *, tracking_uri: str | None = None) -> Iterator[Run]:
    """Start a run in the experiment of the model `name`, and set its status on exit."""
    with connect_mlflow(tracking_uri, create=True) as connection:
        tags = {"penwatch.version": version("penwatch"), **_read_git_tags()}
        experiment_id = _get_or_create_experiment(connection, name)
        run = Run(connection.client.create_run(experiment_id, tags=tags).info.run_id, tracking_uri)
    try:
        yield run
    except BaseException:
        with suppress(PenwatchError):
            run.set_terminated("FAILED")
        raise
    run.set_terminated("FINISHED")


def log_nightly_metrics(
    site: str,
    model_version: str,
    date: dt.date,
    metrics: Mapping[tuple[str, str], float],
    tracking_uri: str | None,
) -> None:
    """Log `metrics`, keyed by (name, camera). The step is `date` in days since 1970."""
    run_key, run_name = compute_digest(site, model_version), f"{site} {model_version}"
    tags = {SITE_MODEL_TAG: run_key, "site": site, "model_version": model_version}
    with connect_mlflow(tracking_uri) as connection:
        client, experiment_id = connection.client, _get_or_create_experiment(connection, "nights")
        runs = client.search_runs([experiment_id], f"tags.`{SITE_MODEL_TAG}` = '{run_key}'")
        record = runs[0] if runs else client.create_run(experiment_id, tags=tags, run_name=run_name)
    run = Run(record.info.run_id, tracking_uri)
    values = {_format_metric_key(name, camera): value for (name, camera), value in metrics.items()}
    run.log_metrics({(date - dt.date(1970, 1, 1)).days: values})
    run.set_terminated("FINISHED")


def _read_git_tags() -> dict[str, str]:
    """Return the commit of penwatch's own checkout, never that of an enclosing repository."""
    root = Path(__file__).parents[3]
    if not (root / ".git").exists():
        return {}
    git = ["git", "-C", str(root), "--no-optional-locks"]
    try:
        commit, changes = (
            subprocess.run([*git, *arguments], capture_output=True, text=True, check=True).stdout
            for arguments in (["rev-parse", "HEAD"], ["status", "--porcelain", "src"])
        )
    except OSError, subprocess.CalledProcessError:
        return {}
    modified = "true" if changes else "false"
    return {"mlflow.source.git.commit": commit.strip(), "penwatch.modified": modified}


def _get_or_create_experiment(connection: MlflowConnection, name: str) -> str:
    if experiment := connection.client.get_experiment_by_name(f"penwatch-{name}"):
        return experiment.experiment_id
    # By default, MLflow stores a SQLite registry's artifacts under the working directory.
    database = get_sqlite_path(connection.uri)
    artifact_location = (database.parent / "mlruns" / name).as_uri() if database else None
    return connection.client.create_experiment(f"penwatch-{name}", artifact_location)


def _format_metric_key(name: str, camera: str) -> str:
    """Replace the characters of `camera` that MLflow rejects. A digest keeps the key unique."""
    sanitized = re.sub(r"[^\w -]", "_", camera)
    suffix = "" if sanitized == camera else f"-{compute_digest(camera)[:6]}"
    return f"{name}/{sanitized}{suffix}"
