import cv2
import numpy as np
import pytest

from penwatch.training.batches import compute_min_scale
from penwatch.training.geometric_augmentation import Sample, build_mosaic, random_crop, zoom_out
from penwatch.training.photometric_augmentation import (
    apply_photometric_augmentation,
    fill_blank_regions,
)
from penwatch.training.recipes import Augmentation

ALL_GEOMETRIC_TRANSFORMS = Augmentation(
    most_zoom=1.5,
    most_stretch=1.3,
    most_shift=0.05,
    flip_share=0.5,
    vertical_flip_share=0.5,
    quarter_turn_share=0.5,
    tilt_share=0.7,
    most_turn_deg=40,
    most_perspective=0.2,
)


@pytest.fixture
def sample():
    """A white ellipse on black, with its bounding box."""
    image = np.zeros((90, 160, 3), np.uint8)
    cv2.ellipse(image, (110, 35), (24, 12), 0, 0, 360, (255, 255, 255), -1)
    return Sample(image, np.array([[86.0, 23, 135, 48]]), np.array([3]))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def find_object_boxes(image):
    _, _, stats, _ = cv2.connectedComponentsWithStats((image[..., 0] > 140).astype(np.uint8))
    return sorted([x, y, x + width, y + height] for x, y, width, height, _ in stats[1:])


@pytest.mark.parametrize("seed", range(12))
def test_random_crop_keeps_box_aligned_with_object(sample, seed):
    crop = random_crop(sample, (352, 352), ALL_GEOMETRIC_TRANSFORMS, np.random.default_rng(seed))
    np.testing.assert_allclose(crop.boxes_px, find_object_boxes(crop.image), atol=2)


@pytest.mark.parametrize(
    ("setting", "expected_box"),
    [("flip_share", [25, 23, 74, 48]), ("vertical_flip_share", [86, 42, 135, 67])],
)
def test_random_crop_flips_image_and_box(sample, rng, setting, expected_box):
    crop = random_crop(sample, (160, 90), Augmentation(**{setting: 1}), rng)
    np.testing.assert_allclose(crop.boxes_px, [expected_box], atol=1e-6)
    assert find_object_boxes(crop.image) == [expected_box]


def test_build_mosaic_returns_boxes_of_all_four_tiles(sample, rng):
    def build_tile(size):
        return random_crop(sample, size, Augmentation(), rng)

    mosaic = build_mosaic(build_tile, (704, 704), rng)
    assert mosaic.classes.tolist() == [3] * 4
    expected_boxes = find_object_boxes(mosaic.image)
    np.testing.assert_allclose(sorted(mosaic.boxes_px.tolist()), expected_boxes, atol=1.5)


@pytest.mark.parametrize("seed", range(3))
def test_zoom_out_keeps_box_aligned_with_object(sample, seed):
    zoomed = zoom_out(sample, 0.25, np.random.default_rng(seed))
    assert 40 <= zoomed.image.shape[1] < 160
    np.testing.assert_allclose(zoomed.boxes_px, find_object_boxes(zoomed.image), atol=1)


@pytest.mark.parametrize(("height_px", "expected"), [(288, 0.2), (100, 1)])
def test_compute_min_scale_shrinks_only_close_ups(height_px, expected):
    assert compute_min_scale(np.array([[200, height_px]]), (640, 384)) == pytest.approx(expected)


def test_photometric_augmentation_applies_only_enabled_transforms(rng):
    image = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
    assert np.array_equal(apply_photometric_augmentation(image, Augmentation(), rng), image)
    config = Augmentation(infrared_share=1, noise_share=1, jpeg_share=1)
    infrared = apply_photometric_augmentation(image, config, rng)
    assert infrared.shape == image.shape
    assert np.ptp(infrared, axis=2).max() == 0


def test_fill_blank_regions_replaces_mask_but_not_object(sample, rng):
    filled = fill_blank_regions(sample.image, rng)
    assert (filled[30:40, 95:125] == 255).all()
    assert filled[:, :60].std() > 1
