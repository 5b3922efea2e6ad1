from dataclasses import replace

import cv2
import numpy as np
import pytest

from penwatch.datasets import Dataset, Example
from penwatch.training.loop import compute_learning_rate
from penwatch.training.recipes import RECIPES, choose_recipe
from penwatch.training.request import TrainingRequest
from penwatch.training.setup import prepare_training, split_for_recipe


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    paths = [directory / f"{index}.png" for index in range(110)]
    for path in paths:
        cv2.imwrite(str(path), rng.integers(256, size=(16, 16, 3), dtype=np.uint8))
    return [Example(path, np.array([[0.1, 0.1, 0.5, 0.5]]), np.zeros(1, int)) for path in paths]


def get_split_sizes(split):
    return len(split.train), len(split.val), len(split.test)


def test_split_for_recipe_uses_7_2_1_for_ewe_yolov3(examples):
    split = split_for_recipe(RECIPES["ewe-yolov3"], Dataset(["a"], examples[:100], []))
    assert get_split_sizes(split) == (70, 20, 10)


def test_split_for_recipe_uses_val_as_test_if_test_is_missing(examples):
    dataset = Dataset(["a"], examples[:100], examples[100:])
    split = split_for_recipe(RECIPES["compact"], dataset)
    assert (get_split_sizes(split), split.test) == ((90, 10, 10), dataset.val)


def test_split_for_recipe_keeps_val_if_requested_or_test_exists_or_train_is_small(examples):
    dataset, recipe = Dataset(["a"], examples[:100], examples[100:105]), RECIPES["compact"]
    given_split_recipe = choose_recipe("compact", {"split": "given"})
    assert split_for_recipe(given_split_recipe, dataset).val == dataset.val
    assert split_for_recipe(recipe, replace(dataset, test=examples[105:])).val == dataset.val
    assert split_for_recipe(recipe, replace(dataset, train=examples[:10])).val == dataset.val


@pytest.mark.parametrize(
    ("name", "expected"), [("ewe-yolov3", [0.001] * 2), ("cebd-yolo", [0.0055, 0.001])]
)
def test_compute_learning_rate_at_midpoint_and_end(name, expected):
    rates = [compute_learning_rate(RECIPES[name], progress) for progress in (0.5, 1)]
    assert rates == pytest.approx(expected)


@pytest.mark.parametrize(
    ("architecture", "shape"), [("ewe-yolov3", (10, 3, 416, 416)), ("cebd-yolo", (40, 3, 640, 640))]
)
def test_default_batch_shape_matches_paper(dataset, architecture, shape):
    request = TrainingRequest(architecture=architecture, options=["size=n"])
    images, _ = prepare_training(dataset, request).batches.get_batch(0)
    assert images.shape == shape


def test_backbone_uses_full_learning_rate_without_pretrained_weights(dataset):
    request = TrainingRequest(
        architecture="cebd-yolo", options=["size=n"], recipe="compact", width=96
    )
    recipe = prepare_training(dataset, request).recipe
    assert (recipe.optimiser, recipe.backbone_rate_share) == ("adamw", 1)
