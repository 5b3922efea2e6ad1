"""YOLOv5 with ASPP, sparse attention and an asymmetric bottleneck. See docs/training.md."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, ClassVar

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn
from torch.nn import functional

from penwatch.architectures.anchor_based import AnchoredNetwork, AnchoredOptions, AnchorHead
from penwatch.architectures.anchors import Anchors
from penwatch.architectures.blocks import Backbone, ConvBlock, ResUnit, concat_upsampled

POOL_KERNEL_SIZES = (5, 9, 13)
CONTEXT_DILATION = 2
STRIDES = (8, 16, 32)
CHANNELS = (64, 128, 256, 512, 1024)
PAPER_ANCHORS = (
    *((30, 39), (56, 49), (48, 72)),
    *((65, 85), (102, 72), (103, 101)),
    *((115, 180), (157, 135), (215, 143)),
)
COCO_ANCHORS = (
    *((10, 13), (16, 30), (33, 23)),
    *((30, 61), (62, 45), (59, 119)),
    *((116, 90), (156, 198), (373, 326)),
)

Rate = Annotated[int, Field(ge=1, le=64)]
CommaSeparated = BeforeValidator(lambda raw: raw.split(",") if isinstance(raw, str) else raw)
build_cbs = partial(ConvBlock, activation=nn.SiLU)


class C3(nn.Module):
    """A cross-stage partial block: half of the channels bypass the residual units."""

    def __init__(self, in_channels: int, out_channels: int, depth: int, skip: bool = False) -> None:
        super().__init__()
        hidden = out_channels // 2
        self.through = nn.Sequential(build_cbs(in_channels, hidden))
        self.through.extend(ResUnit(hidden, hidden, nn.SiLU, skip) for _ in range(depth))
        self.around = build_cbs(in_channels, hidden)
        self.fuse = build_cbs(2 * hidden, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        return self.fuse(torch.cat([self.through(features), self.around(features)], 1))


class SPP(nn.Module):
    """Spatial pyramid pooling, which ASPP replaces."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = build_cbs(channels, channels // 2)
        self.fuse = build_cbs((1 + len(POOL_KERNEL_SIZES)) * (channels // 2), channels)

    def forward(self, features: Tensor) -> Tensor:
        reduced = self.narrow(features)
        pooled = [functional.max_pool2d(reduced, size, 1, size // 2) for size in POOL_KERNEL_SIZES]
        return self.fuse(torch.cat([reduced, *pooled], 1))


class ASPP(nn.Module):
    """Atrous spatial pyramid pooling: one branch per dilation rate, and global average pooling."""

    def __init__(self, channels: int, rates: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            build_cbs(channels, channels, 1 if rate == 1 else 3, dilation=rate) for rate in rates
        )
        # This branch omits batch normalization, which cannot train on one value per channel.
        global_conv = nn.Conv2d(channels, channels, 1)
        self.whole = nn.Sequential(nn.AdaptiveAvgPool2d(1), global_conv, nn.SiLU())
        self.fuse = build_cbs((len(rates) + 1) * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        outputs = [branch(features) for branch in self.branches]
        # Adding zeros keeps the channels-last layout. Concatenating an expanded tensor would not.
        global_context = torch.zeros_like(outputs[0]) + self.whole(features)
        return self.fuse(torch.cat([*outputs, global_context], 1))


class SAB(nn.Module):
    """Parameter-free sparse attention, which amplifies the `top_k` channels by mean.

    The gain is 1 plus the margin over the next highest mean. With `top_k=2`, means of 4, 1, 3
    and 2 give gains of 3, 1, 2 and 1.
    """

    def __init__(self, top_k: int) -> None:
        super().__init__()
        self.top_k = top_k

    def forward(self, features: Tensor) -> Tensor:
        means = features.mean((2, 3))
        cutoff = means.topk(self.top_k + 1).values[:, self.top_k :]
        return features * (1 + (means - cutoff).relu())[..., None, None]


class DAB(nn.Module):
    """Depth-wise asymmetric bottleneck: a local and a dilated branch, on half of the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = channels // 2
        build_block = partial(ConvBlock, activation=partial(nn.PReLU, hidden))
        build_depthwise = partial(build_block, hidden, hidden, groups=hidden)
        build_dilated = partial(build_depthwise, dilation=CONTEXT_DILATION)
        self.narrow = build_block(channels, hidden, 3)
        self.local = nn.Sequential(build_depthwise((3, 1)), build_depthwise((1, 3)))
        self.context = nn.Sequential(build_dilated((3, 1)), build_dilated((1, 3)))
        self.restore = nn.Sequential(
            nn.BatchNorm2d(hidden), nn.PReLU(hidden), nn.Conv2d(hidden, channels, 1, bias=False)
        )

    def forward(self, features: Tensor) -> Tensor:
        reduced = self.narrow(features)
        return features + self.restore(self.local(reduced) + self.context(reduced))


class C3SAB(nn.Sequential):
    def __init__(
        self, in_channels: int, out_channels: int, depth: int, top_fraction: float
    ) -> None:
        top_k = min(max(1, round(top_fraction * out_channels)), out_channels - 1)
        super().__init__(C3(in_channels, out_channels, depth), SAB(top_k))


class C3DAB(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, depth: int) -> None:
        super().__init__(C3(in_channels, out_channels, depth), DAB(out_channels))


class CebdOptions(AnchoredOptions, frozen=True):
    anchor_presets: ClassVar[dict[str, Anchors]] = {"paper": PAPER_ANCHORS, "coco": COCO_ANCHORS}

    aspp: bool = Field(True, description="true or false")
    sab: bool = Field(True, description="true or false")
    dab: bool = Field(True, description="true or false")
    rates: Annotated[tuple[Rate, Rate, Rate, Rate], CommaSeparated] = Field(
        (1, 5, 9, 13), description="four integers from 1 to 64, such as 1,5,9,13"
    )
    top_share: float = Field(0.25, gt=0, lt=1, description="a fraction between 0 and 1")


class CebdYolo(AnchoredNetwork):
    """CEBD-YOLO. The comments give the layer numbers in Table 2 of the paper."""

    default_size = (640, 640)
    options_type = CebdOptions

    def __init__(self, class_count: int, **option_values: Any) -> None:
        super().__init__()
        options = CebdOptions.parse_values(option_values)
        fine, middle, coarse = channels = [options.scale_width(count) for count in CHANNELS[2:]]
        depth, anchors = options.scale_depth(3), options.get_anchors_px()
        self.backbone = _build_backbone(options)  # 1 to 10
        self.narrow_coarse = build_cbs(coarse, middle)  # 11
        self.mix_down = (C3DAB if options.dab else C3)(2 * middle, middle, depth)  # 14
        self.narrow_middle = build_cbs(middle, fine)  # 15
        self.mix_fine = C3(2 * fine, fine, depth)  # 18
        self.shrink_fine = build_cbs(fine, fine, 3, stride=2)  # 19
        self.mix_middle = C3(2 * fine, middle, depth)  # 21
        self.shrink_middle = build_cbs(middle, middle, 3, stride=2)  # 22
        self.mix_coarse = C3(2 * middle, coarse, depth)  # 24
        self.head = AnchorHead(channels, STRIDES, anchors, class_count, options.box_loss)

    def compute_feature_maps(self, images: Tensor) -> list[Tensor]:
        _, fine, middle, coarse = self.backbone(images)
        coarse = self.narrow_coarse(coarse)
        middle = self.narrow_middle(self.mix_down(concat_upsampled(coarse, middle)))
        fine = self.mix_fine(concat_upsampled(middle, fine))
        middle = self.mix_middle(torch.cat([self.shrink_fine(fine), middle], 1))
        coarse = self.mix_coarse(torch.cat([self.shrink_middle(middle), coarse], 1))
        return self.head([fine, middle, coarse])


def _build_backbone(options: CebdOptions) -> Backbone:
    channels = [options.scale_width(count) for count in CHANNELS]
    # YOLOv5's Focus layer moves each 2x2 block of pixels into channels, then convolves.
    stages = [nn.Sequential(nn.PixelUnshuffle(2), build_cbs(12, channels[0], 3))]
    for in_channels, width, depth in zip(channels[:3], channels[1:4], (3, 9, 9), strict=True):
        c3 = C3(width, width, options.scale_depth(depth), skip=True)
        stages.append(nn.Sequential(build_cbs(in_channels, width, 3, stride=2), c3))
    width, depth = channels[4], options.scale_depth(3)
    last_stage = nn.Sequential(
        build_cbs(channels[3], width, 3, stride=2),
        ASPP(width, options.rates) if options.aspp else SPP(width),
        C3SAB(width, width, depth, options.top_share) if options.sab else C3(width, width, depth),
    )
    return Backbone([*stages, last_stage])
