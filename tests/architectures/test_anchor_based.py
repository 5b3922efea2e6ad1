import math

import numpy as np
import pytest
import torch

from penwatch.architectures.anchor_based import AnchorHead, compute_box_loss
from penwatch.architectures.anchors import cluster_anchors, compute_mean_iou
from penwatch.architectures.network import Targets

ANCHORS = ((2, 2), (10, 12), (100, 100))


def build_head_and_maps(class_count=1):
    """Return a head with one layer at stride 8, and a zero map of two rows and three columns."""
    maps = [torch.zeros(1, 3 * (5 + class_count), 2, 3)]
    return AnchorHead([4], [8], ANCHORS, class_count), maps


def build_targets(*corners, class_id=0):
    return Targets(torch.tensor([[corners]], dtype=torch.float32), torch.tensor([[class_id]]))


def test_decode_offsets_and_scales_anchor():
    head, maps = build_head_and_maps(class_count=2)
    maps[0][0, [7, 9, 13], 1, 2] = math.log(3)  # The logit of 0.75.
    # Anchor 1 in the cell centered at (20, 12) moves 4 px right, and widens by 4 * 0.75 ** 2.
    expected = [24, 12, 22.5, 12, 0.5 * 0.5, 0.5 * 0.75]
    assert head.decode(maps)[0, :, 6 + 5].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("corners", "expected"),
    [
        ((5, 0, 15, 12), [6, 7, 10]),  # The center is in the lower left of its cell.
        ((-3, -4, 7, 8), [6]),  # Both neighbor cells are outside the image.
        ((-490, -494, 510, 506), [12, 13, 16]),  # Too large for any anchor: use the closest.
    ],
)
def test_assign_targets_selects_matching_anchors_in_nearest_cells(corners, expected):
    head, maps = build_head_and_maps()
    _, _, prediction_indices = head.assign_targets(maps, build_targets(*corners))
    assert sorted(prediction_indices.tolist()) == expected


def test_compute_losses_without_boxes_has_only_object_loss():
    head, maps = build_head_and_maps(class_count=2)
    losses = head.compute_losses(maps, build_targets(-1, -1, -1, -1, class_id=-1))
    assert losses == {
        "box_loss": 0,
        "class_loss": 0,
        "object_loss": pytest.approx(18 * math.log(2)),
    }


def test_class_loss_gradient_favors_true_class():
    head, maps = build_head_and_maps(class_count=2)
    maps[0].requires_grad_()
    head.compute_losses(maps, build_targets(5, 0, 15, 12, class_id=1))["class_loss"].backward()
    assert maps[0].grad[0, 12:14, 0, 1].sign().tolist() == [1, -1]


ASPECT_PENALTY = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2


@pytest.mark.parametrize(
    ("loss_name", "expected"),
    [
        ("giou", 10 / 11 + 4 / 15),
        ("diou", 10 / 11 + 5 / 34),
        ("ciou", 10 / 11 + 5 / 34 + ASPECT_PENALTY**2 / (10 / 11 + ASPECT_PENALTY)),
        ("alpha-iou", 1 - 1 / 11**3),
    ],
)
def test_compute_box_loss_matches_formula(loss_name, expected):
    # The IoU is 1/11, the enclosing box is 5x3, and the centers are (2, 1) apart.
    boxes, true_boxes = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 1, 5, 3]])
    assert compute_box_loss(boxes, true_boxes, loss_name).item() == pytest.approx(
        expected, rel=1e-5
    )


def test_cluster_anchors_uses_iou_distance():
    # Euclidean distance would separate the two large sizes and merge the small ones.
    sizes_px = np.array([[4, 8], [8, 4], [200, 200], [200, 200], [220, 220]] * 10)
    assert sorted(cluster_anchors(sizes_px, 3, seed=0)) == [(4, 8), (8, 4), (200, 200)]


def test_compute_mean_iou_uses_closest_anchor_per_box():
    assert compute_mean_iou(np.array([[10.0, 10], [20, 40]]), ((10, 10), (20, 20))) == 0.75
