import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file
from typer.testing import CliRunner

from penwatch.architectures.serialization import load_network
from penwatch.cli import app
from penwatch.errors import SettingsError
from penwatch.inference.detector import Detector, run_detection
from penwatch.inference.openvino_runtime import supports_int8
from penwatch.inference.torch_runtime import TorchRuntime
from penwatch.registry import fetch_model, register_model
from penwatch.schemas.boxes import compute_pairwise_iou
from penwatch.schemas.model_card import ModelCard
from penwatch.training import finalize, train
from penwatch.training.request import TrainingRequest
from penwatch.training.setup import prepare_training
from penwatch.training.validation import validate_detector

UNSEEN_CORNER = 36, 30
UNSEEN_BOX = [36 / 128, 30 / 72, 60 / 128, 54 / 72]

requires_x86 = pytest.mark.skipif(not supports_int8(7), reason="requires an x86 processor")


@pytest.fixture(scope="module")
def result(dataset, tmp_path_factory):
    """Train without a tracking URI, so the registry is created in the working directory."""
    directory = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("MLFLOW_REGISTRY_URI", raising=False)
        out = str(directory / "model")
        yield train(dataset, classes=["square"], width=128, epochs=12, pretrained=False, out=out)


@pytest.fixture
def tracking_uri(result):
    return f"sqlite:///{result.folder.parent}/mlflow.db"


def test_train_accepts_out_as_string(result):
    assert result.folder == Path.cwd() / "model"


def test_train_registers_same_model_as_it_writes(result, tracking_uri, tmp_path):
    directory = fetch_model("models:/mounting/1", tmp_path, tracking_uri=tracking_uri).directory
    assert ModelCard.read(directory) == ModelCard.read(result.folder)
    assert ModelCard.read(directory).simulated


def test_trained_model_detects_square_at_unseen_position(result, draw_square):
    detector = Detector(result.folder)
    [detections] = detector.detect([draw_square(*UNSEEN_CORNER)], detector.card.threshold)
    assert len(detections.boxes) == 1
    assert compute_pairwise_iou(detections.boxes, np.array([UNSEEN_BOX])) > 0.7
    assert detector.card.mount_classes == ["square"]
    assert not result.held_out


def test_train_warns_about_dataset_without_negatives(result):
    assert any("Every training image has a box" in warning for warning in result.notes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_exported_graph_matches_pytorch(result, draw_square, dtype):
    detector, images = Detector(result.folder), [draw_square(36, 30), draw_square(80, 10)]
    runtime = TorchRuntime(load_network(result.folder, detector.card), "cpu", dtype)
    torch_results = run_detection(runtime, images, (128, 96), 0.3)
    for actual, expected in zip(detector.detect(images, 0.3), torch_results, strict=True):
        np.testing.assert_allclose(actual.boxes[0], expected.boxes[0], atol=0.02)
        np.testing.assert_allclose(actual.scores[0], expected.scores[0], atol=0.03)


def test_train_logs_params_metrics_and_artifacts_to_mlflow(result, tracking_uri):
    client = MlflowClient(tracking_uri)
    run = client.get_run(result.run_id)
    assert (run.info.status, run.data.params["epochs"]) == ("FINISHED", "12")
    assert run.data.params["data_fingerprint"] == ModelCard.read(result.folder).data_fingerprint
    assert run.data.metrics["train_f1"] == result.f1
    assert 0 < run.data.metrics["loader_wait_share"] < 1
    assert run.data.metrics["weights_mib"] == pytest.approx(8, rel=0.15)
    assert len(client.get_metric_history(result.run_id, "box_loss")) == 12
    assert len(client.get_metric_history(result.run_id, "epoch_train_map50")) == 2
    artifacts = client.list_artifacts(result.run_id, "training")
    file_names = {Path(artifact.path).name for artifact in artifacts}
    assert file_names == {"thresholds.csv", "thresholds.png", "predictions.jpg", "split.json"}


def test_pyfunc_model_predicts_without_importing_torch(tracking_uri, draw_square, tmp_path):
    np.save(tmp_path / "image.npy", draw_square(*UNSEEN_CORNER))
    script = """
import json, sys, mlflow, numpy
model = mlflow.pyfunc.load_model("models:/mounting/1")
print(json.dumps([model.predict([numpy.load("image.npy")]), "torch" in sys.modules]))
"""
    environment = os.environ | {"MLFLOW_TRACKING_URI": tracking_uri}
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    [[detection]], is_torch_imported = json.loads(stdout)
    assert (detection["class"], is_torch_imported) == ("square", False)
    assert detection["box"] == pytest.approx(UNSEEN_BOX, abs=0.08)


@pytest.fixture
def model_copy(result, tmp_path):
    return fetch_model(str(result.folder), tmp_path / "copy").directory


@pytest.fixture
def quantize_model(dataset, monkeypatch):
    """Return a function that runs `add_int8_graph` with 15 val boxes and no latency limit."""
    monkeypatch.setattr(finalize, "MAX_LATENCY_RATIO", math.inf)
    request = TrainingRequest(classes=["square"], width=128, pretrained=False)
    split = prepare_training(dataset, request).split
    split = replace(split, val=split.train * 3, held_out=True)

    def quantize_model(directory):
        baseline = validate_detector(Detector(directory).detect, split.val)
        return finalize.add_int8_graph(directory, split, baseline)

    return quantize_model


def test_train_skips_int8_without_held_out_boxes(result):
    assert "requires 15 held-out boxes" in result.format_summary()
    assert not result.int8
    assert Detector(result.folder).precision != "int8"


@requires_x86
def test_accepted_int8_graph_is_registered_and_used(
    quantize_model, model_copy, result, dataset, tracking_uri, draw_square, monkeypatch, capfd
):
    monkeypatch.setattr(finalize, "TOLERANCES", {"recall": 0.01})
    quantization = quantize_model(model_copy)
    assert quantization.validation, quantization.message
    assert capfd.readouterr().out == ""
    version = register_model(model_copy, "quantized", tracking_uri=tracking_uri)
    download_directory = model_copy.with_name("fetched")
    fetched = fetch_model(version.reference, download_directory, tracking_uri=tracking_uri)
    detector = Detector(fetched.directory)
    assert (detector.precision, version.tags["int8"]) == ("int8", "true")
    [detections] = detector.detect([draw_square(*UNSEEN_CORNER)], detector.card.threshold)
    assert compute_pairwise_iou(detections.boxes, np.array([UNSEEN_BOX])) > 0.7
    assert not prepare_training(dataset, TrainingRequest(start_from=str(model_copy))).card.int8

    # Convolutions that accumulate over input channels have 7-bit weights.
    initializers = onnx.load(model_copy / "int8.onnx").graph.initializer
    max_magnitudes = [
        abs(weights.astype(int)).max()
        for weights in map(onnx.numpy_helper.to_array, initializers)
        if weights.dtype == np.int8 and weights.ndim == 4 and weights.shape[1] > 1
    ]
    assert max(max_magnitudes) == 64

    # A card without `int8_weight_bits` implies 8 bits, which this processor would overflow.
    monkeypatch.setattr("penwatch.inference.openvino_runtime.supports_int8", lambda bits: bits == 7)
    assert Detector(model_copy).precision == "int8"
    legacy_card = detector.card.model_dump_json(exclude={"int8_weight_bits"})
    (model_copy / "card.json").write_text(legacy_card)
    assert Detector(model_copy).precision != "int8"

    fetch_model(str(result.folder), model_copy)
    assert not (model_copy / "int8.onnx").exists()


@requires_x86
@pytest.mark.parametrize(
    ("function_name", "stub", "message"),
    [
        (
            "_load_calibration_images",
            Mock(return_value=[np.full((96, 128, 3), 115, np.uint8)]),
            "No int8 graph: its ",
        ),
        ("quantize_graph", Mock(side_effect=MemoryError("full")), "failed with MemoryError: full"),
    ],
    ids=["regression", "exception"],
)
def test_add_int8_graph_keeps_float_model_on_failure(
    quantize_model, model_copy, monkeypatch, function_name, stub, message
):
    monkeypatch.setattr(finalize, function_name, stub)
    assert message in quantize_model(model_copy).message
    assert not (model_copy / "int8.onnx").exists()
    assert Detector(model_copy).precision != "int8"


def test_fine_tuning_starts_from_registered_weights(result, tracking_uri, dataset):
    request = TrainingRequest(start_from="models:/mounting/1", tracking_uri=tracking_uri)
    setup = prepare_training(dataset, request)
    base_weights = load_file(result.folder / "weights.safetensors")
    weights = setup.network.state_dict()
    changed_keys = {key for key in weights if not torch.equal(weights[key], base_weights[key])}
    head_keys = {f"heads.{level}.1.{name}" for level in "012" for name in ("weight", "bias")}
    assert changed_keys == head_keys
    assert (setup.card.started_from, setup.batches.input_size) == ("mounting/1", (128, 96))
    with pytest.raises(SettingsError, match="is a compact model"):
        train(dataset, start_from=str(result.folder), architecture="cebd-yolo")


def test_train_command_resumes_and_logs_anchor_curve(dataset, tracking_uri, tmp_path, monkeypatch):
    flags = (
        "--name paper --architecture cebd-yolo --option width=0.1 --option depth=0.1 "
        "--width 96 --epochs 1 --set batch_size=2 --json"
    )
    arguments = ["train", str(dataset), f"--checkpoints={tmp_path}", *flags.split()]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    with monkeypatch.context() as patch:
        patch.setattr("penwatch.training.job.save_model", Mock(side_effect=MemoryError))
        assert CliRunner().invoke(app, arguments).exit_code == 1
    run_id = json.loads(CliRunner().invoke(app, [*arguments, "--resume"]).stdout)["run_id"]
    client = MlflowClient(tracking_uri)
    assert client.get_run(run_id).data.params["first_step"] == "8"
    curve = client.get_metric_history(run_id, "anchor_mean_iou")
    iou_by_anchor_count = {metric.step: metric.value for metric in curve}
    # All boxes have the same size, so every anchor count has a mean IoU of 1.
    assert iou_by_anchor_count == pytest.approx(dict.fromkeys(range(1, 13), 1))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"width": 300}, "multiple of 32"),
        ({"height": 0}, "--height"),
        ({"workers": 0}, "--workers"),
        ({"workers": 9}, "batch_size=18"),
        ({"recipe": "quick"}, "recipe 'quick' is unknown"),
        ({"settings": {"speed": "1"}}, "no setting 'speed'"),
        ({"settings": {"flip_share": "2"}}, "flip_share cannot be '2'"),
        ({"options": ["size=n"]}, "'size' is unknown"),
        ({"start_from": "nowhere"}, "does not exist"),
        ({"epochs": 0}, "--epochs"),
        ({"name": "a/b"}, "cannot name a model"),
        ({"architecture": "big"}, "Choose from: .*compact"),
        ({"classes": ["cow"]}, "are: other, square"),
        ({"classes": ["other"]}, "No training image"),
    ],
)
def test_train_rejects_invalid_arguments_before_writing(dataset, tmp_path, arguments, message):
    with pytest.raises(SettingsError, match=message):
        train(dataset, tracking_uri=f"sqlite:///{tmp_path}/mlflow.db", **arguments)
    assert list(tmp_path.iterdir()) == []
