import os
import shutil

import pytest

from tests.release.stored_output import read_tarball, restore_registry


@pytest.fixture(scope="session")
def registry_template(tmp_path_factory):
    database_path = tmp_path_factory.mktemp("registry") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(database_path.parent)
        restore_registry(database_path)
    return database_path


@pytest.fixture
def workspace(registry_template, tmp_path, monkeypatch):
    """A working directory with the stored site files and a copy of the registry."""
    for name in "site.yaml", "fresh.yaml":
        (tmp_path / name).write_bytes(read_tarball()[name])
    shutil.copy(registry_template, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # MLflow caches its S3 client by this variable, and each module has its own server.
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"])
    return tmp_path
