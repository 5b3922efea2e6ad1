"""The default detector: MobileNetV4-small, a top-down neck and an anchor-free head."""

from itertools import pairwise
from typing import Any, Self

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from penwatch.architectures.anchor_free import build_head, compute_losses, decode_predictions
from penwatch.architectures.blocks import ConvBlock
from penwatch.architectures.hub import download_weights
from penwatch.architectures.network import Network, Targets

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
STRIDES = (8, 16, 32)
BACKBONE_CHANNELS = (64, 96, 960)
NECK_CHANNELS = (64, 96, 128)
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Compact(Network):
    """The `compact` architecture. It has no options."""

    has_pretrained_weights = True
    mean: Tensor
    std: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(1, 3, 1, 1), persistent=False)
        self.backbone: Any = timm.create_model(BACKBONE, features_only=True, out_indices=(2, 3, 4))
        self.lateral = nn.ModuleList(map(ConvBlock, BACKBONE_CHANNELS, NECK_CHANNELS, strict=True))
        self.narrow = nn.ModuleList(
            ConvBlock(coarse, fine) for fine, coarse in pairwise(NECK_CHANNELS)
        )
        self.mix = nn.ModuleList(ConvBlock(channels, channels, 3) for channels in NECK_CHANNELS)
        self.heads = nn.ModuleList(build_head(channels, class_count) for channels in NECK_CHANNELS)

    def load_pretrained_weights(self) -> None:
        weights = load_file(download_weights(f"timm/{BACKBONE}"))
        self.backbone.load_state_dict({key: weights[key] for key in self.backbone.state_dict()})

    def freeze_first_layers(self) -> None:
        """Freeze the stem and first stage, which cost the most to train and change the least."""
        for layer in self._get_first_layers():
            layer.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if not self.backbone.conv_stem.weight.requires_grad:
            for layer in self._get_first_layers():
                layer.eval()
        return self

    def _get_first_layers(self) -> list[nn.Module]:
        return [self.backbone.conv_stem, self.backbone.bn1, self.backbone.blocks[0]]

    def compute_feature_maps(self, images: Tensor) -> list[Tensor]:
        features = self.backbone((images - self.mean) / self.std)
        levels = [self.mix[2](self.lateral[2](features[2]))]
        for index in (1, 0):
            upsampled = functional.interpolate(self.narrow[index](levels[0]), scale_factor=2)
            levels.insert(0, self.mix[index](self.lateral[index](features[index]) + upsampled))
        return [head(level) for head, level in zip(self.heads, levels, strict=True)]

    def decode(self, maps: list[Tensor]) -> Tensor:
        return decode_predictions(maps, STRIDES)

    def compute_losses(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        return compute_losses(maps, STRIDES, targets)
