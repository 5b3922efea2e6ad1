import json

import cv2
import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from penwatch.architectures.blocks import Backbone
from penwatch.architectures.compact import Compact
from penwatch.cli import app
from penwatch.errors import SettingsError
from penwatch.evaluation.activation_maps import compute_activation_map
from tests.support.color_detector import write_detector


def run_models_command(*arguments):
    command = ["models", *map(str, arguments), "--json"]
    return json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)


@pytest.fixture
def dataset(tmp_path):
    """Uniform 160x90 images, named by gray level. 100.png has two boxes."""
    (tmp_path / "data.yaml").write_text("names: [mounting]")
    for level in 20, 100, 110, 200:
        cv2.imwrite(str(tmp_path / f"{level}.png"), np.full((90, 160, 3), level, np.uint8))
    (tmp_path / "100.txt").write_text("0 0.5 0.5 0.25 0.5\n0 0.5 0.5 0.5 0.5")
    return tmp_path


def test_anchor_curve_measures_letterboxed_boxes(dataset):
    curve = run_models_command("anchors", dataset, "--most", 2, "--plot", dataset / "new/curve.png")
    # The letterboxed image is 416x234. A single anchor of width 156 has IoUs of 2/3 and 3/4.
    assert curve == [
        {"k": 1, "mean_iou": 0.7083, "anchors": [[156, 117]]},
        {"k": 2, "mean_iou": 1, "anchors": [[104, 117], [208, 117]]},
    ]
    assert cv2.imread(str(dataset / "new/curve.png")) is not None


def test_similarity_pairs_positive_with_nearest_negative(dataset):
    [pair] = run_models_command("similarity", dataset)["pairs"]
    assert pair["quiet"].endswith("110.png")
    assert pair["mse"] == 100
    # For uniform images, SSIM reduces to its luminance term.
    stabilizer = 2.55**2
    assert pair["ssim"] == round((2 * 100 * 110 + stabilizer) / (100**2 + 110**2 + stabilizer), 4)


def test_similarity_requires_negatives(dataset):
    for level in 20, 110, 200:
        (dataset / f"{level}.png").unlink()
    with pytest.raises(SettingsError, match="Add negative images"):
        run_models_command("similarity", dataset)


class RedGreenNetwork(nn.Module):
    """Makes one prediction: class 0 responds to the red channel and class 1 to the green."""

    def __init__(self):
        super().__init__()
        self.backbone = Backbone([nn.Identity(), nn.Identity()])

    def forward(self, images):
        red, green, _ = self.backbone(images)[-1].sum((0, 2, 3))
        return torch.stack([*torch.zeros(4), 2 * red - green, green])[None, :, None]


@pytest.mark.parametrize(("class_id", "expected"), [(0, [[2, 0, 0]]), (1, [[0, 1, 0]])])
def test_activation_map_depends_on_selected_class(class_id, expected):
    pixels = torch.eye(3).view(1, 3, 1, 3)
    activations, _ = compute_activation_map(RedGreenNetwork(), pixels, [class_id])
    assert activations.tolist() == expected


def test_activation_map_supports_compact_architecture():
    activations, _ = compute_activation_map(Compact(1).eval(), torch.rand(1, 3, 64, 96), [0])
    assert activations.shape == (2, 3)


def test_activation_command_rejects_plain_graph(dataset):
    with pytest.raises(SettingsError, match="plain graph"):
        run_models_command("activation", write_detector(dataset / "a.onnx"), dataset / "100.png")
