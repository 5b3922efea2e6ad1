import json
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from penwatch.datasets import Example, read_dataset, read_image, split_dataset
from penwatch.errors import SettingsError
from penwatch.evaluation.images import evaluate_models
from penwatch.evaluation.metrics import compute_average_precision
from penwatch.inference.detector import Detector
from penwatch.registry import fetch_model
from penwatch.schemas.boxes import Detections
from tests.datasets.files import write_color_dataset, write_files
from tests.inference.graphs import write_graph
from tests.support import color_detector

BOX_SCALE_PX = (640, 360, 640, 360)


def iter_coco_rows(images):
    for image_id, image in enumerate(images):
        for index, (left, top, right, bottom) in enumerate((image.boxes * BOX_SCALE_PX).tolist()):
            width, height = right - left, bottom - top
            row = {"image_id": image_id, "category_id": int(image.classes[index]), "iscrowd": 0}
            row |= {"bbox": [left, top, width, height], "area": width * height}
            if isinstance(image, Detections):
                row["score"] = float(image.scores[index])
            yield row


def compute_reference_map(detections, examples):
    """Return mAP at IoU 0.5 and at 0.5 to 0.95, according to pycocotools."""
    annotations = [row | {"id": row_id} for row_id, row in enumerate(iter_coco_rows(examples), 1)]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(len(examples))],
        "categories": [{"id": class_id} for class_id in range(4)],
        "annotations": annotations,
    }
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(list(iter_coco_rows(detections))), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats[1], evaluator.stats[0]


@pytest.fixture
def model_directory(tmp_path):
    graph = color_detector.write_detector(tmp_path / "detector.onnx")
    return fetch_model(str(graph), tmp_path / "model").directory


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_matches_pycocotools(seed):
    rng, examples, detections = np.random.default_rng(seed), [], []
    for box_count in rng.integers(0, 30, 20):
        corners = rng.uniform(0, 0.7, (box_count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(0.1, 0.3, (box_count, 2))])
        examples.append(Example(None, boxes, rng.integers(0, 3, box_count)))
        indexes = rng.integers(0, max(box_count, 1), 2 * box_count)
        classes = np.where(rng.random(len(indexes)) < 0.2, 3, examples[-1].classes[indexes])
        noisy_boxes = boxes[indexes] + rng.normal(0, 0.015, (len(indexes), 4))
        scores = -np.sort(-rng.random(len(indexes)).round(2))
        detections.append(Detections(noisy_boxes, scores, classes))
    map50, map50_95 = expected = compute_reference_map(detections, examples)
    assert 0.1 < map50_95 < map50 < 0.9
    assert compute_average_precision(detections, examples) == pytest.approx(expected, abs=0.001)


def test_evaluate_models_matches_pycocotools_on_real_dataset(samples, tmp_path):
    """The detector returns the boxes of some training frames, regardless of its input."""
    dataset = read_dataset(samples / "pig-pen")
    boxes = np.vstack([example.boxes for example in dataset.train[::30]]) * BOX_SCALE_PX
    scores = np.random.default_rng(0).random((len(boxes), 1))
    rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], scores])
    graph = write_graph(tmp_path / "a.onnx", rows, names="{0: 'pig'}", shape=(1, 3, 360, 640))
    detector = Detector(fetch_model(str(graph), tmp_path / "model").directory)
    detections = detector.detect([read_image(example.path) for example in dataset.val], 0.001)
    map50, map50_95 = compute_reference_map(detections, dataset.val)
    [result] = evaluate_models([str(graph)], samples / "pig-pen")
    assert (result.side, result.pictures) == ("val", 101)
    assert map50 > 0.002
    assert (result.map50, result.map50_95) == pytest.approx((map50, map50_95), abs=1e-6)


def test_evaluate_command_scores_test_split_without_torch(model_directory, tmp_path):
    write_color_dataset(tmp_path / "set", "val", [0.9], seed=1)
    root = write_color_dataset(tmp_path / "set", "test", [0.9, 0.9, 0.9, 0.9, 0.3])
    write_files(root, {"labels/test/0-0.txt": ""})
    script = "import sys; sys.modules['torch'] = None; from penwatch.cli import main; main()"
    command = [sys.executable, "-c", script, "evaluate", model_directory, root, "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (result["side"], result["pictures"], result["boxes"]) == ("test", 5, 4)
    assert [result[name] for name in ("precision", "recall", "f1")] == [0.75] * 3
    assert 0.8 <= round(result["map50"], 3) <= 1


def test_evaluate_models_flags_val_that_duplicates_train(model_directory, tmp_path):
    for split in ("train", "val"):
        root = write_color_dataset(tmp_path / "set", split, [0.9] * 3)
    [result] = evaluate_models([str(model_directory)], root)
    assert not result.held_out
    assert "from training images" in str(result)


@pytest.mark.parametrize(
    ("fractions", "split", "count"), [(None, "unsplit", 6), ((0.7, 0.2, 0.1), "carved test", 4)]
)
def test_evaluate_models_uses_training_hold_out(model_directory, tmp_path, fractions, split, count):
    root = write_color_dataset(tmp_path / "set", "all", [0.9] * 40)
    split_dataset(read_dataset(root), fractions).write_duplicate_indexes(model_directory)
    [result] = evaluate_models([str(model_directory)], root)
    assert (result.side, result.pictures, result.held_out) == (split, count, True)


def test_evaluate_models_requires_classes_when_names_differ(model_directory, tmp_path):
    root = write_color_dataset(tmp_path / "set", "val", [0.9])
    write_files(root, {"data.yaml": "names: [ride, cow]"})
    with pytest.raises(SettingsError, match="--classes"):
        evaluate_models([str(model_directory)], root)
    [result] = evaluate_models([str(model_directory)], root, ["ride"])
    assert result.recall == 1
    assert "is mapped to 'ride'" in str(result)
