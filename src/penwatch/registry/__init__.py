"""Model sources: the MLflow registry, a model directory or an .onnx file. MLflow loads lazily."""

from penwatch.registry.aliases import set_challenger, set_champion
from penwatch.registry.references import LocalModel, fetch_model, import_model
from penwatch.registry.runs import Run, start_run
from penwatch.registry.versions import RegisteredVersion, get_version, list_versions, register_model

__all__ = [
    "LocalModel",
    "RegisteredVersion",
    "Run",
    "fetch_model",
    "get_version",
    "import_model",
    "list_versions",
    "register_model",
    "set_challenger",
    "set_champion",
    "start_run",
]
