"""Class activation maps: the image regions that contribute to a model's highest score."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from penwatch.architectures.network import Network
from penwatch.architectures.serialization import load_network
from penwatch.errors import SettingsError
from penwatch.registry import fetch_model
from penwatch.schemas.boxes import Floats, Image
from penwatch.schemas.model_card import ModelCard
from penwatch.video.letterbox import letterbox_image


class ActivationMap(NamedTuple):
    """A `heatmap` from 0 to 1 at the image's size, for the top `score` and its class."""

    heatmap: Floats
    score: float
    class_name: str

    def find_peak(self) -> tuple[float, float]:
        """Return the normalized (x, y) of the heatmap's maximum."""
        row, column = np.unravel_index(self.heatmap.argmax(), self.heatmap.shape)
        height, width = self.heatmap.shape
        return round((int(column) + 0.5) / width, 3), round((int(row) + 0.5) / height, 3)

    def draw_overlay(self, image: Image) -> Image:
        """Return `image` blended with the heatmap, from blue (0) to red (1)."""
        bgr = cv2.applyColorMap((255 * self.heatmap).astype(np.uint8), cv2.COLORMAP_JET)
        return np.asarray(cv2.addWeighted(image, 0.5, bgr[..., ::-1], 0.5, 0), np.uint8)


def explain_prediction(model: str, image: Image, classes: list[str] | None = None) -> ActivationMap:
    """Map the top score of `model` on `image` among `classes`, by default its mount classes."""
    with TemporaryDirectory() as scratch:
        directory = fetch_model(model, Path(scratch, "model")).directory
        card = ModelCard.read(directory)
        if card.architecture is None:
            raise SettingsError(
                f"{model} is a plain graph, which has no gradients. Pass a model from `train`."
            )
        network = load_network(directory, card)
    names = classes or card.mount_classes or card.classes
    canvas, area = letterbox_image(image, card.input_width, card.input_height)
    pixels = torch.from_numpy(canvas).permute(2, 0, 1)[None] / 255
    activations, scores = compute_activation_map(network, pixels, card.get_class_ids(names))
    padded = cv2.resize(activations.numpy(), (card.input_width, card.input_height))
    cropped = padded[area.top : area.top + area.height, area.left : area.left + area.width]
    heatmap = np.asarray(cv2.resize(cropped, (image.shape[1], image.shape[0])), np.float32)
    heatmap /= heatmap.max(initial=1e-30)
    return ActivationMap(heatmap, float(scores.max()), names[scores.argmax()])


def compute_activation_map(
    network: Network, pixels: Tensor, class_ids: list[int]
) -> tuple[Tensor, Tensor]:
    """Return the activation per cell of the last feature map, and the top score per class id.

    CAM weights channels by a classifier's last layer. A detector has none, so the weights are the
    positive gradients of the score at each cell.
    """
    feature_maps: list[Tensor] = []
    hook = network.get_submodule("backbone").register_forward_hook(
        lambda _module, _inputs, levels: feature_maps.append(levels[-1])
    )
    with hook, torch.enable_grad():
        predictions = network(pixels.clone().requires_grad_())
        scores = predictions[0, 4:][class_ids].amax(1)
        [gradient] = torch.autograd.grad(scores.max(), feature_maps)
    return (gradient.relu() * feature_maps[0].detach()).sum(1)[0].relu(), scores.detach()
