"""The `--json` keys and MLflow names of the commands that work on models and images."""

import shutil

import numpy as np
import pytest
from mlflow import MlflowClient

from tests.release.snapshot import (
    assert_json_keys,
    assert_snapshot,
    list_mlflow_names,
    mask_generated_ids,
    run_cli,
)
from tests.release.stored_output import OUTPUT_PREFIX, get_stored_objects
from tests.support import color_detector

SMALLEST_NETWORK = "--option", "width=0.02", "--option", "depth=0.01"


@pytest.fixture
def dataset_directory(workspace):
    for path, data in get_stored_objects(f"{OUTPUT_PREFIX}datasets/").items():
        file = workspace / "dataset" / path.split("/", 5)[5]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return workspace / "dataset"


def list_registry_names(model_name):
    client = MlflowClient()
    yield from list_mlflow_names(client, f"penwatch-{model_name}")
    model = client.get_registered_model(model_name)
    yield from (f"model tag {name}" for name in model.tags)
    yield from (f"alias {name}" for name in model.aliases)
    for version in client.search_model_versions(f"name = '{model_name}'"):
        yield from (f"version tag {mask_generated_ids(name)}" for name in version.tags)


def test_import_evaluate_promote_and_rollback(dataset_directory, workspace):
    [graph] = [data for path, data in get_stored_objects("mlflow/").items() if ".onnx" in path]
    (workspace / "marker.onnx").write_bytes(graph)
    import_arguments = "marker.onnx", "--name", "imported", "--species", "cattle"
    assert_json_keys("models import", *import_arguments)
    assert_json_keys("evaluate", "models:/imported/1", dataset_directory)
    run_cli("models", "promote", "imported")
    run_cli("models", "import", *import_arguments)
    # The test images are near-duplicates of training images, so they count only on their own.
    for kind in "images", "labels":
        shutil.copytree(dataset_directory / kind / "test", workspace / "held_out" / kind)
    (workspace / "held_out/data.yaml").write_text("names: [mounting]")
    decision = assert_json_keys("models promote", "imported", "--dataset", "held_out")
    metrics = [metric["name"] for metric in decision["comparisons"][0]["figures"]]
    assert_snapshot("promotion metrics", metrics)
    assert_json_keys("models rollback", "imported")
    assert_snapshot("mlflow: models import", list_registry_names("imported"))


def test_train_and_activation(dataset_directory, workspace):
    assert_json_keys(
        "train",
        *(dataset_directory, "--name", "trained", "--out", "model", "--species", "cattle"),
        *("--architecture", "ewe-yolov3", *SMALLEST_NETWORK, "--width", 96, "--height", 96),
        *("--epochs", 1, "--no-int8"),
    )
    assert_snapshot("mlflow: train", list_registry_names("trained"))
    with np.load(workspace / "model/trained_on.npz") as arrays:
        assert_snapshot("npz keys: trained_on.npz", arrays)
    assert_json_keys("models activation", "model", min(dataset_directory.rglob("*.jpg")))


def test_analysis_commands_and_frames(dataset_directory, workspace):
    assert_json_keys("models describe", "ewe-yolov3", *SMALLEST_NETWORK)
    assert_json_keys("models anchors", dataset_directory, "--most", 2)
    assert_json_keys("models similarity", dataset_directory)
    color_detector.write_recording(workspace / "clip.mp4", 1)
    assert_json_keys("frames", "clip.mp4", "--out", "frames")
