"""The published architectures: their reported sizes, options, and parity between runtimes."""

import json
from types import SimpleNamespace

import numpy as np
import openvino as ov
import pytest
import torch
from torch.optim.swa_utils import update_bn
from typer.testing import CliRunner

from penwatch.architectures.blocks import optimize_for_inference
from penwatch.architectures.catalog import find_architecture, parse_options
from penwatch.architectures.serialization import load_network, save_model
from penwatch.cli import app
from penwatch.errors import SettingsError
from penwatch.schemas.model_card import GRAPH_FILE, ModelCard

ARCHITECTURES = ["ewe-yolov3", "cebd-yolo"]
YOLOV5_OPTIONS = "aspp=false sab=false dab=false"


def run_describe(architecture, options=""):
    pairs = [f"--option={pair}" for pair in options.split()]
    arguments = ["models", "describe", architecture, *pairs, "--json"]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def test_ewe_yolov3_prediction_count_and_size_match_paper():
    summary = run_describe("ewe-yolov3")
    assert summary["predictions"] == 43_095
    assert summary["float32_mib"] == pytest.approx(276, rel=0.02)
    assert summary["parameters"] * 4 / 2**20 == pytest.approx(276, rel=0.02)


@pytest.mark.parametrize(
    ("options", "reported_mib"),
    [
        (f"{YOLOV5_OPTIONS} size=s", 13.7),
        (f"{YOLOV5_OPTIONS} size=m", 40.4),
        (f"{YOLOV5_OPTIONS} size=x", 166.9),
        (f"{YOLOV5_OPTIONS} anchors=coco", 89.3),
        ("sab=false dab=false", 152.4),
        ("dab=false", 152.4),
        ("", 154.9),
        ("rates=1,2,3,4 box_loss=alpha-iou", 154.9),
        ("rates=6,12,18,24", 170.9),
    ],
)
def test_cebd_yolo_sizes_match_paper(options, reported_mib):
    summary = run_describe("cebd-yolo", options)
    assert summary["float16_mib"] == pytest.approx(reported_mib, abs=0.4)
    assert summary["predictions"] == 3 * (80**2 + 40**2 + 20**2)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_width_and_depth_options_override_size(architecture):
    nano_parameter_count = run_describe(architecture, "size=n")["parameters"]
    assert run_describe(architecture, "width=0.25 depth=0.33")["parameters"] == nano_parameter_count
    assert run_describe(architecture, "size=n depth=1")["parameters"] > nano_parameter_count


def test_parse_options_converts_strings():
    options = parse_options("cebd-yolo", ["size=n", "rates=6,12,18,24", "sab=false"])
    assert options == {"size": "n", "rates": [6, 12, 18, 24], "sab": False}
    assert parse_options("ewe-yolov3", ["anchors=paper"])["anchors"][-1] == [92, 122]


@pytest.mark.parametrize(
    ("architecture", "pairs", "message"),
    [
        ("cebd-yolo", "size", "KEY=VALUE"),
        ("cebd-yolo", "size=n size=l", "twice"),
        ("cebd-yolo", "size=huge", "n, s, m, l or x"),
        ("cebd-yolo", "rates=1,5", "four integers"),
        ("cebd-yolo", "width=nan", "a factor above 0"),
        ("cebd-yolo", "anchors=3x4", "fit, paper, coco or 9 sizes"),
        ("ewe-yolov3", "anchors=coco", "fit, paper or 12 sizes"),
        ("ewe-yolov3", "rates=1,5,9,13", "'rates' is unknown"),
        ("compact", "size=n", "'size' is unknown"),
    ],
)
def test_parse_options_error_lists_allowed_values(architecture, pairs, message):
    with pytest.raises(SettingsError, match=message):
        parse_options(architecture, pairs.split())


def test_fit_options_clusters_anchors_unless_specified():
    network_class, sizes_px = find_architecture("cebd-yolo"), np.array([[20.0, 10.0]])
    assert network_class.fit_options(sizes_px, 0, {"size": "n"})["anchors"] == [[20, 10]] * 9
    assert network_class.fit_options(sizes_px, 0, {"anchors": "coco"})["anchors"][0] == [10, 13]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def reference(request):
    """A two-class network with its card, input images and float32 predictions."""
    torch.manual_seed(0)
    options = {"size": "n", "width": 0.125}
    network, images = find_architecture(request.param)(2, **options), torch.rand(3, 3, 64, 96)
    with torch.no_grad():
        # With default batch statistics the activations vanish, and any outputs would match.
        update_bn([torch.rand(16, 3, 64, 96)], network)
        for layer in network.head.layers:
            layer.bias.zero_()
        expected = network.eval()(images)
    assert (expected[0] - expected[1]).abs().max() > 1
    card = ModelCard(
        architecture=request.param,
        options=options,
        classes=["a", "b"],
        input_width=96,
        input_height=64,
    )
    return SimpleNamespace(network=network, card=card, images=images, predictions=expected)


def assert_predictions_close(actual, expected):
    np.testing.assert_allclose(actual[:, :4], expected[:, :4], atol=0.05)
    np.testing.assert_allclose(actual[:, 4:], expected[:, 4:], atol=1e-3)


def test_save_model_graph_and_weights_match_pytorch(reference, tmp_path):
    save_model(reference.network, reference.card, tmp_path)
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    graph = ov.Core().compile_model(tmp_path / GRAPH_FILE, "CPU", config)
    assert_predictions_close(graph(reference.images.numpy())[0], reference.predictions)
    loaded = load_network(tmp_path, reference.card)
    assert_predictions_close(loaded(reference.images).detach(), reference.predictions)


def test_optimize_for_inference_preserves_predictions(reference):
    fused = optimize_for_inference(reference.network, "cpu", torch.float32)
    assert len(fused.state_dict()) < len(reference.network.state_dict()) / 2
    assert_predictions_close(fused(reference.images), reference.predictions)


def test_float16_network_compiles_without_graph_breaks_and_matches_float32(reference):
    half_network = optimize_for_inference(reference.network, "cpu", torch.float16)
    actual = torch.compile(half_network, backend="eager", fullgraph=True)(reference.images.half())
    assert actual.dtype == torch.float32
    assert (actual - reference.predictions)[:, :2].abs().mean() < 0.2
    assert (actual - reference.predictions)[:, 4:].abs().mean() < 0.01
