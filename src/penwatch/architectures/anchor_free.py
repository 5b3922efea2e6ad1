"""An anchor-free YOLO head: each cell predicts its distances to a box's edges, and class logits.

Assignment is task-aligned, as in TOOD (Feng et al., 2021): a box is assigned the cells with the
best product of score and IoU, and their class target is scaled by that IoU.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import box_iou, generalized_box_iou_loss

from penwatch.architectures.blocks import ConvBlock
from penwatch.architectures.network import Targets

CELLS_PER_BOX = 10
SCORE_PRIOR = 0.01
DISTANCE_PRIOR_STRIDES = 2.0
MAX_LOG_DISTANCE = 6.0
BOX_LOSS_WEIGHT = 2.5


def build_head(channels: int, class_count: int) -> nn.Sequential:
    output_layer = nn.Conv2d(channels, 4 + class_count, 1)
    assert output_layer.bias is not None
    nn.init.normal_(output_layer.weight, std=0.01)
    nn.init.zeros_(output_layer.bias[:4])
    nn.init.constant_(output_layer.bias[4:], math.log(SCORE_PRIOR / (1 - SCORE_PRIOR)))
    return nn.Sequential(ConvBlock(channels, channels, 3), output_layer)


def decode_predictions(maps: list[Tensor], strides: Sequence[int]) -> Tensor:
    centers, distances, logits = _flatten_maps(maps, strides)
    left_top, right_bottom = distances[:, :2], distances[:, 2:]
    box_centers = centers + (right_bottom - left_top) / 2
    return torch.cat([box_centers, left_top + right_bottom, logits.sigmoid()], 1)


def compute_losses(
    maps: list[Tensor], strides: Sequence[int], targets: Targets
) -> dict[str, Tensor]:
    centers, distances, logits = _flatten_maps(maps, strides)
    boxes = torch.cat([centers - distances[:, :2], centers + distances[:, 2:]], 1).transpose(1, 2)
    box_indices, quality = _assign_targets(boxes, logits.sigmoid(), centers.T, targets)
    classes = targets.classes.clamp(min=0).gather(1, box_indices)
    class_targets = torch.zeros_like(logits).scatter_(1, classes[:, None], quality[:, None])
    image_index, cell_index = quality.nonzero(as_tuple=True)
    true_boxes = targets.boxes_px[image_index, box_indices[image_index, cell_index]]
    box_losses = generalized_box_iou_loss(boxes[image_index, cell_index], true_boxes)
    normalizer = quality.sum().clamp(min=len(logits) / 2)
    class_loss = binary_cross_entropy_with_logits(logits, class_targets, reduction="sum")
    box_loss = BOX_LOSS_WEIGHT * (box_losses * quality[image_index, cell_index]).sum()
    return {"class_loss": class_loss / normalizer, "box_loss": box_loss / normalizer}


@torch.no_grad()
def _assign_targets(
    boxes: Tensor, scores: Tensor, centers: Tensor, targets: Targets
) -> tuple[Tensor, Tensor]:
    """Return each cell's true box index and target score (0 for background), as (batch, cells)."""
    low, high = targets.boxes_px[:, :, None].split(2, -1)
    # A box smaller than the finest stride may contain no cell center, so expand it to that size.
    half_sizes = ((high - low) / 2).clamp(min=4.01)
    is_inside = ((centers - (low + high) / 2).abs() < half_sizes).all(-1)
    ious = box_iou(targets.boxes_px, boxes).nan_to_num_(0)  # Two empty boxes give NaN.
    ious = ious * (is_inside & (targets.classes >= 0)[..., None])
    class_indices = targets.classes.clamp(min=0)[..., None].expand_as(ious)
    alignment = scores.gather(1, class_indices).sqrt() * ious**4
    top_cells = alignment.topk(min(CELLS_PER_BOX, alignment.shape[-1])).indices
    ious = ious * torch.zeros_like(ious).scatter_(2, top_cells, 1)
    box_indices = ious.argmax(1, keepdim=True)
    ious = ious * torch.zeros_like(ious).scatter_(1, box_indices, 1)
    alignment = alignment * (ious > 0)
    max_alignment = alignment.amax(2, keepdim=True).clamp(min=1e-20)
    return box_indices[:, 0], (alignment / max_alignment * ious.amax(2, keepdim=True)).amax(1)


def _flatten_maps(maps: list[Tensor], strides: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return cell centers, edge distances (both in pixels) and class logits, with cells last."""
    centers, cell_strides = [], []
    for output, stride in zip(maps, strides, strict=True):
        y, x = (torch.arange(int(n), device=output.device) + 0.5 for n in output.shape[2:])
        centers.append(torch.stack(torch.meshgrid(x, y, indexing="xy")).flatten(1) * stride)
        cell_strides.append(torch.full_like(centers[-1][0], stride))
    raw = torch.cat([output.flatten(2) for output in maps], 2)
    prior_px = torch.cat(cell_strides) * DISTANCE_PRIOR_STRIDES
    distances = raw[:, :4].clamp(max=MAX_LOG_DISTANCE).exp() * prior_px
    return torch.cat(centers, 1), distances, raw[:, 4:]
