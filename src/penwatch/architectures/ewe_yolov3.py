"""YOLOv3 with a fourth detection layer and a deeper last stage. See docs/training.md."""

from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

from torch import Tensor, nn

from penwatch.architectures.anchor_based import AnchoredNetwork, AnchoredOptions, AnchorHead
from penwatch.architectures.anchors import Anchors
from penwatch.architectures.blocks import Backbone, ConvBlock, ResUnit, concat_upsampled

STRIDES = (4, 8, 16, 32)
CHANNELS = (32, 64, 128, 256, 512, 1024)
STAGE_DEPTHS = (1, 2, 8, 8, 6)
PAPER_ANCHORS = (
    *((19, 34), (19, 59), (31, 49)),
    *((40, 59), (28, 81), (51, 81)),
    *((31, 118), (41, 118), (62, 103)),
    *((53, 131), (72, 140), (92, 122)),
)

build_activation = partial(nn.LeakyReLU, 0.1)
build_conv = partial(ConvBlock, activation=build_activation)


class EweOptions(AnchoredOptions, frozen=True):
    anchor_presets: ClassVar[dict[str, Anchors]] = {"paper": PAPER_ANCHORS}


class EweYolov3(AnchoredNetwork):
    default_size = (416, 416)
    options_type = EweOptions

    def __init__(self, class_count: int, **option_values: Any) -> None:
        super().__init__()
        options = EweOptions.parse_values(option_values)
        channels = [options.scale_width(count) for count in CHANNELS]
        depths = [options.scale_depth(depth) for depth in STAGE_DEPTHS]
        self.backbone = _build_darknet(channels, depths)
        # Channel counts per detection level. The hidden ones are about half of the full ones.
        full, hidden = channels[2:], channels[1:-1]
        mix_inputs = [*map(sum, zip(full[:-1], hidden[:-1], strict=True)), full[-1]]
        self.narrow = nn.ModuleList(build_conv(coarse, fine) for fine, coarse in pairwise(hidden))
        self.mix = nn.ModuleList(map(_build_conv_set, mix_inputs, hidden, full, strict=True))
        self.widen = nn.ModuleList(
            map(partial(build_conv, kernel_size=3), hidden, full, strict=True)
        )
        anchors = options.get_anchors_px()
        self.head = AnchorHead(full, STRIDES, anchors, class_count, options.box_loss)

    def compute_feature_maps(self, images: Tensor) -> list[Tensor]:
        features = self.backbone(images)
        levels = [self.mix[3](features[3])]
        for index in (2, 1, 0):
            concatenated = concat_upsampled(self.narrow[index](levels[0]), features[index])
            levels.insert(0, self.mix[index](concatenated))
        return self.head([widen(level) for widen, level in zip(self.widen, levels, strict=True)])


def _build_darknet(channels: list[int], depths: list[int]) -> Backbone:
    stages = [
        nn.Sequential(
            build_conv(in_channels, out_channels, 3, stride=2),
            *(ResUnit(out_channels, in_channels, build_activation) for _ in range(depth)),
        )
        for (in_channels, out_channels), depth in zip(pairwise(channels), depths, strict=True)
    ]
    stages[0].insert(0, build_conv(3, channels[0], 3))
    return Backbone(stages)


def _build_conv_set(in_channels: int, out_channels: int, wide_channels: int) -> nn.Sequential:
    """Build YOLOv3's five alternating 1x1 and 3x3 convolutions."""
    expand, reduce = (out_channels, wide_channels, 3), (wide_channels, out_channels, 1)
    layers = [(in_channels, out_channels, 1), expand, reduce, expand, reduce]
    return nn.Sequential(*(build_conv(*layer) for layer in layers))
