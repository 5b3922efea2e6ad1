"""`Detector` on imported ONNX graphs with known outputs."""

import os
import subprocess
import sys

import numpy as np
import pytest

from penwatch.architectures.graphs import import_graph
from penwatch.errors import SettingsError
from penwatch.inference.detector import Detector
from tests.inference.graphs import write_graph

CLASS_NAMES = "{0: 'cow', 1: 'mount', 2: 'rides ♀'}"
SINGLE_PREDICTION = [[64, 32, 32, 16, 1.0]]


def make_image(value=255, width=128, height=64):
    return np.full((height, width, 3), value, np.uint8)


def create_model(tmp_path, predictions, **options):
    import_graph(write_graph(tmp_path / "farm.onnx", predictions, **options), tmp_path / "model")
    return tmp_path / "model"


def test_detect_normalizes_boxes_to_image_not_letterbox(tmp_path):
    box_in_padding = [10, 32, 10, 10, 0.9]
    detector = Detector(create_model(tmp_path, [*SINGLE_PREDICTION, box_in_padding]))
    [detections] = detector.detect([make_image(width=500, height=500)], 0.5)
    np.testing.assert_allclose(detections.boxes, [[0.25, 0.375, 0.75, 0.625]])


@pytest.mark.parametrize(
    ("classes", "expected"),
    [(None, [0, 1, 2]), (["mount"], [1]), (["rides ♀", "mount"], [1]), (["rides ♀"], [2])],
)
def test_selected_classes_suppress_each_other(tmp_path, classes, expected):
    predictions = [
        [64, 32, 32, 16, 0.9, 0, 0],
        [65, 32, 32, 16, 0, 0.8, 0],
        [63, 32, 32, 16, 0, 0, 0.7],
    ]
    detector = Detector(create_model(tmp_path, predictions, names=CLASS_NAMES), classes=classes)
    assert detector.detect([make_image()], 0.5)[0].classes.tolist() == expected


@pytest.mark.parametrize(("batch", "batch_size"), [("batch", 1), (1, 1), (3, 3)])
def test_detect_accepts_any_image_count_with_fixed_batch_size(tmp_path, batch, batch_size):
    detector = Detector(create_model(tmp_path, SINGLE_PREDICTION, shape=(batch, 3, 64, 128)))
    results = detector.detect([make_image(value) for value in (255, 51, 204, 153)], 0.5)
    assert detector.batch_size == batch_size
    scores = [[round(float(score), 3) for score in result.scores] for result in results]
    assert scores == [[1], [], [0.8], [0.6]]
    assert detector.detect([], 0.5) == []


def test_dynamic_input_size_gets_default_card(tmp_path):
    card = Detector(create_model(tmp_path, SINGLE_PREDICTION, shape=("b", 3, "h", "w"))).card
    assert (card.input_width, card.input_height, card.threshold) == (640, 640, 0.5)
    assert card.mount_classes == ["mounting"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": None}, "does not name its classes"),
        ({"names": CLASS_NAMES}, r"\(batch, 7, predictions\)"),
        ({"shape": (1, 64, 128, 3)}, r"\(batch, 3, height, width\)"),
    ],
)
def test_import_graph_rejects_unsupported_layout(tmp_path, options, message):
    with pytest.raises(SettingsError, match=message):
        create_model(tmp_path, SINGLE_PREDICTION, **options)


@pytest.mark.parametrize("content", [b"", b"not a graph"])
def test_import_graph_rejects_corrupt_file_without_console_output(tmp_path, capfd, content):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(SettingsError, match=r"bad\.onnx"):
        import_graph(tmp_path / "bad.onnx", tmp_path / "model")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["x"]}, "only: mounting"),
        ({"device": "cuda"}, "CPU"),
        ({"device": "x"}, "unknown"),
    ],
)
def test_detector_rejects_invalid_options(tmp_path, options, message):
    with pytest.raises(SettingsError, match=message):
        Detector(create_model(tmp_path, SINGLE_PREDICTION), **options)


def test_detector_imports_no_training_libraries_and_writes_nothing_to_home(tmp_path):
    write_graph(tmp_path / "farm.onnx", SINGLE_PREDICTION)
    (home := tmp_path / "home").mkdir()
    script = """
import sys, pathlib
from penwatch.inference.detector import Detector
from penwatch.registry import fetch_model
Detector(fetch_model("farm.onnx", pathlib.Path("model")).directory)
assert not {"torch", "onnx", "mlflow"} & set(sys.modules)
"""
    env = os.environ | {"HOME": str(home)}
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")
    assert list(home.iterdir()) == []
