"""The anchor-based YOLO head, and the base class of the networks that use it.

A raw prediction holds x, y, width, height, objectness and the class logits. Predictions are
indexed by layer, then anchor, row and column.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveInt, field_validator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torchvision import ops

from penwatch.architectures.anchors import Anchors, cluster_anchors
from penwatch.architectures.network import Network, Options, Targets
from penwatch.schemas.boxes import Floats

BoxLoss = Literal["ciou", "giou", "diou", "alpha-iou"]
ANCHORS_PER_LAYER = 3
MAX_ANCHOR_RATIO = 4.0
"""The exclusive upper bound of a predicted width or height, divided by its anchor's."""
OBJECTNESS_PRIOR = 0.002
BOX_LOSS_WEIGHT = 2.5
ALPHA_IOU_EXPONENT = 3
WIDTH_MULTIPLIERS = {"n": 0.25, "s": 0.5, "m": 0.75, "l": 1, "x": 1.25}
DEPTH_MULTIPLIERS = {"n": 0.33, "s": 0.33, "m": 0.67, "l": 1, "x": 1.33}
CHANNEL_STEP = 8
"""Tensor cores require channel counts in multiples of this."""


class AnchorHead(nn.Module):
    anchors_px: Tensor

    def __init__(
        self,
        in_channels: Sequence[int],
        strides: Sequence[int],
        anchors: Anchors,
        class_count: int,
        box_loss: BoxLoss = "ciou",
    ) -> None:
        super().__init__()
        self.strides, self.class_count, self.box_loss = strides, class_count, box_loss
        self.layers = nn.ModuleList(_build_output_conv(count, class_count) for count in in_channels)
        # An integer buffer is not affected by casting the network to half precision.
        anchors_px = torch.tensor(anchors).view(len(strides), ANCHORS_PER_LAYER, 2)
        self.register_buffer("anchors_px", anchors_px, persistent=False)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        return [layer(level) for layer, level in zip(self.layers, levels, strict=True)]

    def decode(self, maps: list[Tensor]) -> Tensor:
        raw = self._flatten_maps(maps)
        scores = raw[:, 4:5].sigmoid()
        if self.class_count > 1:
            scores = scores * raw[:, 5:].sigmoid()
        return torch.cat([_decode_boxes(raw, self._build_priors(maps)[None]), scores], 1)

    def compute_losses(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        raw = self._flatten_maps(maps)
        image_index, box_index, prediction_index = self.assign_targets(maps, targets)
        matched = raw[image_index, :, prediction_index]
        priors = self._build_priors(maps).T[prediction_index]
        boxes = ops.box_convert(_decode_boxes(matched, priors), "cxcywh", "xyxy")
        true_boxes = targets.boxes_px[image_index, box_index]
        # The objectness target is the IoU, or the higher IoU if two boxes share a prediction.
        ious, logits = _compute_paired_iou(boxes.detach(), true_boxes), raw[:, 4].flatten()
        flat_index = image_index * raw.shape[2] + prediction_index
        objectness = torch.zeros_like(logits).scatter_reduce_(0, flat_index, ious, "amax")
        losses = {
            "box_loss": BOX_LOSS_WEIGHT * compute_box_loss(boxes, true_boxes, self.box_loss).sum(),
            "object_loss": binary_cross_entropy_with_logits(logits, objectness, reduction="sum"),
        }
        if self.class_count > 1:
            class_targets = one_hot(targets.classes[image_index, box_index], self.class_count)
            losses["class_loss"] = binary_cross_entropy_with_logits(
                matched[:, 5:], class_targets.float(), reduction="sum"
            )
        return {name: loss / max(len(matched), len(raw)) for name, loss in losses.items()}

    def assign_targets(self, maps: list[Tensor], targets: Targets) -> Tensor:
        """Return the image, true box and prediction index of each match, with shape (3, matches).

        A box matches every anchor within `MAX_ANCHOR_RATIO`, in the three cells nearest its center.
        """
        centers, sizes = ops.box_convert(targets.boxes_px, "xyxy", "cxcywh").split(2, -1)
        is_match = self._match_anchors(sizes) & (targets.classes >= 0)[..., None, None]
        matches, layer_offset = [], 0
        for layer, (feature_map, stride) in enumerate(zip(maps, self.strides, strict=True)):
            height, width = feature_map.shape[2:]
            image_index, box_index, anchor_index = is_match[:, :, layer].nonzero(as_tuple=True)
            column, row = _find_nearest_cells(centers[image_index, box_index] / stride).unbind(-1)
            prediction_index = layer_offset + (anchor_index * height + row) * width + column
            is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            indices = torch.broadcast_tensors(image_index, box_index, prediction_index)
            matches.append(torch.stack(indices)[:, is_inside])
            layer_offset += ANCHORS_PER_LAYER * height * width
        return torch.cat(matches, 1)

    def _match_anchors(self, box_sizes_px: Tensor) -> Tensor:
        """Return a (batch, boxes, layers, anchors) mask. A box's closest anchor always matches."""
        ratios = box_sizes_px[:, :, None, None].clamp(min=1e-3) / self.anchors_px
        max_ratio = ratios.maximum(1 / ratios).amax(-1)
        return (max_ratio < MAX_ANCHOR_RATIO) | (max_ratio == max_ratio.amin((2, 3), keepdim=True))

    def _flatten_maps(self, maps: list[Tensor]) -> Tensor:
        shape = -1, ANCHORS_PER_LAYER, 5 + self.class_count
        by_anchor = [output.reshape(*shape, output.shape[2] * output.shape[3]) for output in maps]
        return torch.cat([output.transpose(1, 2).flatten(2) for output in by_anchor], 2)

    def _build_priors(self, maps: list[Tensor]) -> Tensor:
        """Return the cell center, anchor size and stride in pixels, with shape (5, predictions)."""
        priors = []
        for layer, (output, stride) in enumerate(zip(maps, self.strides, strict=True)):
            y, x = (torch.arange(int(n), device=output.device) + 0.5 for n in output.shape[2:])
            width, height = self.anchors_px[layer].float().T[..., None, None]
            rows = x * stride, y[:, None] * stride, width, height, torch.full_like(x, stride)
            priors.append(torch.stack(torch.broadcast_tensors(*rows)).flatten(1))
        return torch.cat(priors, 1)


def compute_box_loss(boxes: Tensor, true_boxes: Tensor, loss_name: BoxLoss) -> Tensor:
    """Return the loss of each pair of rows in `boxes` and `true_boxes`, both in xyxy format."""
    if loss_name == "alpha-iou":
        return 1 - _compute_paired_iou(boxes, true_boxes) ** ALPHA_IOU_EXPONENT
    return {
        "ciou": ops.complete_box_iou_loss,
        "giou": ops.generalized_box_iou_loss,
        "diou": ops.distance_box_iou_loss,
    }[loss_name](boxes, true_boxes)


def _build_output_conv(in_channels: int, class_count: int) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, ANCHORS_PER_LAYER * (5 + class_count), 1)
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    prior_logit = math.log(OBJECTNESS_PRIOR / (1 - OBJECTNESS_PRIOR))
    nn.init.constant_(layer.bias[4 :: 5 + class_count], prior_logit)
    return layer


def _decode_boxes(raw: Tensor, priors: Tensor) -> Tensor:
    """Return cxcywh boxes on axis 1. Zero logits decode to the anchor, centered in its cell."""
    fractions = raw[:, :4].sigmoid()
    centers = priors[:, :2] + (2 * fractions[:, :2] - 1) * priors[:, 4:]
    return torch.cat([centers, MAX_ANCHOR_RATIO * fractions[:, 2:] ** 2 * priors[:, 2:4]], 1)


def _find_nearest_cells(centers: Tensor) -> Tensor:
    """Return each center's cell and its nearer neighbor on each axis, with shape (3, boxes, 2)."""
    directions = torch.where(centers.frac() < 0.5, -1, 1)
    offsets = centers.new_tensor([[0, 0], [1, 0], [0, 1]])
    return (centers.floor() + offsets[:, None] * directions).long()


def _compute_paired_iou(boxes: Tensor, true_boxes: Tensor) -> Tensor:
    return ops.box_iou(boxes[:, None], true_boxes[:, None]).flatten()


class AnchoredOptions(Options, frozen=True):
    anchor_presets: ClassVar[dict[str, Anchors]]

    size: Literal["n", "s", "m", "l", "x"] = Field("l", description="n, s, m, l or x")
    width: float | None = Field(None, gt=0, le=2, description="a factor above 0, up to 2")
    depth: float | None = Field(None, gt=0, le=2, description="a factor above 0, up to 2")
    box_loss: BoxLoss = Field("ciou", description="ciou, giou, diou or alpha-iou")
    anchors: Literal["fit"] | tuple[tuple[PositiveInt, PositiveInt], ...] = "fit"

    @field_validator("anchors", mode="before")
    @classmethod
    def _parse_anchors(cls, value: Any) -> Any:
        if value == "fit":
            return value
        if isinstance(value, str):
            value = cls.anchor_presets.get(value) or [size.split("x") for size in value.split(",")]
        if not isinstance(value, list | tuple) or len(value) != cls.count_anchors():
            raise ValueError(f"expected {cls.count_anchors()} anchors")
        return value

    @classmethod
    def count_anchors(cls) -> int:
        return len(cls.anchor_presets["paper"])

    @classmethod
    def describe_allowed_values(cls, key: str) -> str:
        if key != "anchors":
            return super().describe_allowed_values(key)
        names = ", ".join(["fit", *cls.anchor_presets])
        return f"{names} or {cls.count_anchors()} sizes in pixels, such as 30x39,56x49,..."

    def get_anchors_px(self) -> Anchors:
        """Return the anchors, or the paper's if they are not yet fitted to a dataset."""
        return self.anchor_presets["paper"] if self.anchors == "fit" else self.anchors

    def scale_width(self, channels: int) -> int:
        multiplier = self.width or WIDTH_MULTIPLIERS[self.size]
        return math.ceil(channels * multiplier / CHANNEL_STEP) * CHANNEL_STEP

    def scale_depth(self, unit_count: int) -> int:
        return max(1, round(unit_count * (self.depth or DEPTH_MULTIPLIERS[self.size])))


class AnchoredNetwork(Network):
    options_type: ClassVar[type[AnchoredOptions]]
    head: AnchorHead

    @classmethod
    def fit_options(cls, box_sizes_px: Floats, seed: int, options: Mapping) -> dict[str, Any]:
        fitted = super().fit_options(box_sizes_px, seed, options)
        if fitted["anchors"] == "fit":
            anchors = cluster_anchors(box_sizes_px, cls.options_type.count_anchors(), seed)
            fitted["anchors"] = [list(anchor) for anchor in anchors]
        return fitted

    def decode(self, maps: list[Tensor]) -> Tensor:
        return self.head.decode(maps)

    def compute_losses(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        return self.head.compute_losses(maps, targets)
