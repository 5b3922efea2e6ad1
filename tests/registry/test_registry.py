import re
import socket
import time

import pytest

from penwatch.architectures.graphs import import_graph
from penwatch.errors import PenwatchError, SettingsError
from penwatch.registry import fetch_model, list_versions, register_model, set_champion
from penwatch.schemas.model_card import ModelCard
from tests.inference.graphs import write_graph


def write_model(directory, **card_overrides):
    graph = write_graph(directory.with_suffix(".onnx"), [[64, 32, 32, 16, 1.0]])
    import_graph(graph, directory).model_copy(update=card_overrides).write(directory)
    return directory


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    """A registry in which mounting/1 is the champion and mounting/2 is simulated."""
    root = tmp_path_factory.mktemp("registry")
    uri = f"sqlite:///{root}/mlflow.db"
    register_model(write_model(root / "a", threshold=0.25), "mounting", tracking_uri=uri)
    set_champion("mounting", tracking_uri=uri)
    register_model(write_model(root / "b", simulated=True), "mounting", tracking_uri=uri)
    return uri


@pytest.mark.parametrize(
    ("reference", "version", "threshold"),
    [("models:/mounting@champion", "mounting/1", 0.25), ("models:/mounting/2", "mounting/2", 0.5)],
)
def test_fetch_model_resolves_reference(uri, tmp_path, monkeypatch, reference, version, threshold):
    monkeypatch.chdir(tmp_path)
    for variable in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        monkeypatch.setenv(variable, f"sqlite:///{tmp_path}/users.db")
    model = fetch_model(reference, tmp_path / "model", tracking_uri=uri)
    assert model.version == version
    assert ModelCard.read(model.directory).threshold == threshold
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_set_champion_requires_allow_simulated(uri, tmp_path):
    register_model(write_model(tmp_path / "c", simulated=True), "toy", tracking_uri=uri)
    with pytest.raises(SettingsError, match="--allow-simulated"):
        set_champion("toy", 1, tracking_uri=uri)
    assert list_versions("toy", tracking_uri=uri)[0].aliases == []
    assert set_champion("toy", 1, allow_simulated=True, tracking_uri=uri).aliases == ["champion"]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("models:/other@champion", "no model 'other'"),
        ("models:/mounting@next", "has no @next"),
        ("models:/mounting/9", "has no version 9"),
        ("models:/mounting", "not a model reference"),
        ("nowhere.onnx", "does not exist"),
    ],
)
def test_fetch_model_rejects_missing_model_without_output(uri, tmp_path, capfd, reference, message):
    with pytest.raises(SettingsError, match=message):
        fetch_model(reference, tmp_path, tracking_uri=uri)
    assert capfd.readouterr() == ("", "")


def test_fetch_model_does_not_create_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with pytest.raises(SettingsError, match="no model registry"):
        fetch_model("models:/mounting@champion", tmp_path / "model")
    assert list(tmp_path.iterdir()) == []


def test_unreachable_server_fails_fast_and_redacts_password(uri, tmp_path):
    with socket.socket() as non_listening:
        non_listening.bind(("127.0.0.1", 0))
        _, port = non_listening.getsockname()
        server_uri = f"http://me:hunter2@127.0.0.1:{port}"
        start_s = time.monotonic()
        with pytest.raises(PenwatchError, match="does not answer") as error_info:
            fetch_model("models:/mounting@champion", tmp_path, tracking_uri=server_uri)
    assert time.monotonic() - start_s < 10
    assert "hunter2" not in str(error_info.value)


def test_directory_version_is_content_digest(tmp_path):
    original = fetch_model(str(write_model(tmp_path / "barn")), tmp_path / "1")
    unchanged = fetch_model(str(tmp_path / "barn"), tmp_path / "2")
    changed = fetch_model(str(write_model(tmp_path / "barn", threshold=0.3)), tmp_path / "3")
    assert re.fullmatch("barn/[0-9a-f]{12}", original.version)
    assert original.version == unchanged.version != changed.version
