"""The verifier's regression, its boundary, and the selection of its negatives."""

import numpy as np
import pytest

from penwatch.inference.verifier import compute_kernel
from penwatch.verification.mining import Proposal, select_negatives
from penwatch.verification.regression import RIDGE, TARGET_LOGIT, fit_kernel, select_boundary
from penwatch.video.crops import crop_box


def test_held_out_logits_equal_a_fit_without_the_fold():
    rng = np.random.default_rng(0)
    features, is_mount, folds = rng.normal(size=(40, 6)), rng.random(40) < 0.5, np.arange(40) // 10
    fit = fit_kernel(features, [4, 2], is_mount, folds)
    scaled, targets = features * fit.feature_scales, np.where(is_mount, TARGET_LOGIT, -TARGET_LOGIT)
    kernel = compute_kernel(scaled[10:], scaled[10:]) + RIDGE * np.eye(30)
    expected = compute_kernel(scaled[:10], scaled[10:]) @ np.linalg.solve(kernel, targets[10:])
    np.testing.assert_allclose(fit.held_out_logits[:10], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("negatives", "cost", "expected"),
    [
        pytest.param([-1, 0], 0.1, 0.5, id="halfway to the first mount"),
        pytest.param([-9, -8], 0.1, -7, id="at most the margin above a negative"),
        pytest.param([0, 2.5], 0.1, 0.5, id="a cheap false box is accepted"),
        pytest.param([0, 2.5], 0.9, 2.75, id="a costly false box is not"),
        pytest.param([0, 9], 5, 0.5, id="never above every mount"),
    ],
)
def test_select_boundary_minimizes_cost(negatives, cost, expected):
    boundary = select_boundary(np.array([1.0, 2, 3, 4]), np.array(negatives), np.full(2, cost), 1)
    assert boundary == pytest.approx(expected)


def test_select_negatives_limits_static_box_and_keeps_rejected():
    def make_proposal(left, score, kind="unlabeled"):
        return Proposal(None, 0, 0, np.array([left, 0, left + 0.1, 0.1]), score, kind)

    static = [make_proposal(0, 0.9)] * 100
    moving = [make_proposal(left / 20, 0.3) for left in range(1, 18)] * 2
    labeled = [make_proposal(0.5, 0.01, "rejected"), make_proposal(0.5, 1, "mount")]
    scores = [proposal.score for proposal in select_negatives(static + moving + labeled, 20)]
    assert scores == [0.01, 0.9, *[0.3] * 17]


@pytest.mark.parametrize("box", [(0, 0, 1, 1), (0.9, 0.9, 1, 1), (0.5, 0.5, 0.5, 0.5)])
def test_crop_box_adds_no_padding(box):
    crop = crop_box(np.full((90, 160, 3), 200, np.uint8), box, 56)
    assert (crop.shape, crop.min(), crop.max()) == ((56, 56, 3), 200, 200)
