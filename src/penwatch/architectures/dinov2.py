"""The pretrained DINOv2-small network, and the verifier's crop encoder that is built on it."""

import re
from pathlib import Path
from typing import Any

import onnx
import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from penwatch.architectures.compact import IMAGENET_MEAN, IMAGENET_STD
from penwatch.architectures.hub import download_weights
from penwatch.architectures.serialization import export_graph

REPOSITORY = "facebook/dinov2-small"
PATCH_PX = 14
GRID_SIZE = 4
GRID_BLOCK_COUNT = 6
TIMM_KEY_REPLACEMENTS = {
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}
"""Patterns in the keys of the Hugging Face weights, and their equivalents in timm."""


def load_dinov2() -> Any:
    """Return the network with its published weights, in evaluation mode."""
    weights = _convert_to_timm(load_file(download_weights(REPOSITORY)))
    with torch.device("meta"):
        network = timm.create_model("vit_small_patch14_dinov2", dynamic_img_size=True)
    network.load_state_dict(weights, assign=True)
    return network.eval()


class _CropEncoder(nn.Module):
    """Maps RGB crops to two feature vectors.

    `layout` is a coarse grid of a middle block's patches, which separates postures that look
    alike. `semantic` is the last block's class token and central patches, which transfer to
    other cameras.
    """

    def __init__(self, crop_px: int) -> None:
        super().__init__()
        self.network, self.side = load_dinov2(), crop_px // PATCH_PX
        positions = timm.layers.resample_abs_pos_embed(self.network.pos_embed, [self.side] * 2)
        self.positions = nn.Parameter(positions)
        self.mean = nn.Parameter(torch.tensor(IMAGENET_MEAN).view(1, 3, 1, 1))
        self.std = nn.Parameter(torch.tensor(IMAGENET_STD).view(1, 3, 1, 1))

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        network, margin = self.network, self.side // 4
        patches = network.patch_embed((crops - self.mean) / self.std).flatten(1, 2)
        tokens = torch.cat([network.cls_token, patches], 1) + self.positions
        middle = network.blocks[:GRID_BLOCK_COUNT](tokens)
        last = network.norm(network.blocks[GRID_BLOCK_COUNT:](middle))
        layout = functional.avg_pool2d(self._to_grid(network.norm(middle)), self.side // GRID_SIZE)
        center = self._to_grid(last)[..., margin:-margin, margin:-margin].mean((2, 3))
        return layout.flatten(1), torch.cat([last[:, 0], center], 1)

    def _to_grid(self, tokens: Tensor) -> Tensor:
        return tokens[:, 1:].transpose(1, 2).reshape(1, -1, self.side, self.side)


def write_crop_encoder(path: Path, crop_px: int) -> None:
    """Write the encoder of one crop, `crop_px` square, to `path` as ONNX with float16 weights."""
    crop = torch.zeros(1, 3, crop_px, crop_px, dtype=torch.float16)
    names = {"input_names": ["crop"], "output_names": ["layout", "semantic"]}
    onnx.save(export_graph(_CropEncoder(crop_px).half(), crop, **names), path)


def _convert_to_timm(hub_weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    weights = {}
    for key, value in hub_weights.items():
        if ".query." in key:
            qkv_keys = (key.replace("query", name) for name in ("query", "key", "value"))
            value = torch.cat([hub_weights[qkv_key] for qkv_key in qkv_keys])
            key = key.replace("attention.attention.query", "attn.qkv")
        for pattern, replacement in TIMM_KEY_REPLACEMENTS.items():
            key = re.sub(pattern, replacement, key)
        if not re.search(r"attention|mask_token", key):
            weights[key] = value
    return weights
