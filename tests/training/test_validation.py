import numpy as np

from penwatch.training.validation import THRESHOLDS, compute_curves


def test_select_threshold_index_returns_middle_of_f1_plateau():
    scores, is_match = np.array([0.9, 0.805, 0.295]), np.array([True, True, False])
    curves = compute_curves(scores, is_match, true_box_count=2)
    assert (curves.f1[0], curves.f1.max()) == (0.8, 1)
    assert THRESHOLDS[curves.select_threshold_index()] == 0.55


def test_select_threshold_index_ignores_match_below_min_threshold():
    curves = compute_curves(np.array([0.405, 0.06]), np.array([True, True]), true_box_count=2)
    assert THRESHOLDS[curves.select_threshold_index()] == 0.3
