"""Layers that architectures share, and their fusion for inference."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from penwatch.architectures.network import Network

Activation = Callable[[], nn.Module]


class ConvBlock(nn.Sequential):
    """Convolution with "same" padding, batch normalization and activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int] = 1,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        activation: Activation = nn.ReLU,
    ) -> None:
        height, width = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        padding = dilation * (height // 2), dilation * (width // 2)
        conv = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias=False
        )
        super().__init__(conv, nn.BatchNorm2d(out_channels), activation())


class ResUnit(nn.Module):
    """A 1x1 and a 3x3 convolution, with a skip connection if `skip` is true."""

    def __init__(
        self, channels: int, hidden: int, activation: Activation, skip: bool = True
    ) -> None:
        super().__init__()
        self.skip = skip
        self.first = ConvBlock(channels, hidden, activation=activation)
        self.second = ConvBlock(hidden, channels, 3, activation=activation)

    def forward(self, features: Tensor) -> Tensor:
        residual = self.second(self.first(features))
        return features + residual if self.skip else residual


class Backbone(nn.ModuleList):
    """Stages that each halve the resolution. Returns every output but the first, finest first."""

    def forward(self, features: Tensor) -> list[Tensor]:
        levels = []
        for stage in self:
            features = stage(features)
            levels.append(features)
        return levels[1:]


def concat_upsampled(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1)


def optimize_for_inference(network: Network, device: str, dtype: torch.dtype) -> Network:
    """Return an inference-only, channels-last copy of `network` with batch normalization fused."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for block in [module for module in network.modules() if isinstance(module, ConvBlock)]:
        conv, norm, activation = block
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            block[0], block[1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
        if isinstance(activation, nn.ReLU | nn.LeakyReLU | nn.SiLU):
            activation.inplace = True
    return network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
