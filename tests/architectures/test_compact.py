import numpy as np
import pytest
import torch

from penwatch.architectures import anchor_free
from penwatch.architectures.compact import Compact
from penwatch.architectures.network import Targets
from penwatch.architectures.serialization import save_model
from penwatch.inference.openvino_runtime import OpenVinoRuntime
from penwatch.schemas.model_card import ModelCard


def test_compact_has_about_two_million_parameters():
    assert Compact(1).count_parameters() == pytest.approx(2e6, rel=0.1)


def test_decode_predictions_measures_edges_from_cell_center():
    raw = torch.zeros(1, 5, 2, 3)
    raw[0, 2, 1, 2] = np.log(2)
    # The last cell's center is (20, 12). The right edge is 32 px from it, and the others 16 px.
    predictions = anchor_free.decode_predictions([raw], [8])
    assert predictions[0, :, -1].tolist() == pytest.approx([28, 12, 48, 32, 0.5])


def test_compute_losses_without_boxes_has_only_class_loss():
    empty_targets = Targets(torch.full((2, 1, 4), -1.0), torch.full((2, 1), -1))
    losses = anchor_free.compute_losses([torch.zeros(2, 5, 2, 3)], [8], empty_targets)
    assert losses["box_loss"] == 0
    assert losses["class_loss"] == pytest.approx(12 * np.log(2))


def test_exported_graph_has_subpixel_boxes_in_reduced_precision(tmp_path):
    torch.manual_seed(0)
    network = Compact(1).eval()
    for head in network.heads:
        head[-1].bias.data[:4] = torch.tensor([0.125, 0.25, -0.25, 0.0625])
        head[-1].weight.data *= 0.01
    card = ModelCard(architecture="compact", classes=["a"], input_width=640, input_height=384)
    save_model(network, card, tmp_path)
    images = np.random.default_rng(0).integers(256, size=(1, 384, 640, 3), dtype=np.uint8)
    expected = network(torch.from_numpy(images).permute(0, 3, 1, 2) / 255).detach().numpy()
    actual = OpenVinoRuntime(tmp_path, card, threads=1).predict(images)
    assert actual.shape == (1, 5, 80 * 48 + 40 * 24 + 20 * 12)
    # Decoding in bfloat16 would give errors of up to 2 px.
    assert np.abs(actual - expected)[:, :4].max() < 0.2
