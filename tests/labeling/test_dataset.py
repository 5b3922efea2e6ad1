import csv
import json
import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO

from penwatch.datasets import read_dataset, read_image
from penwatch.datasets.coco import read_coco
from penwatch.datasets.dataset import filter_positives
from penwatch.errors import SettingsError
from penwatch.labeling.dataset import build_dataset
from penwatch.labeling.frames import propagate_box
from penwatch.labeling.splits import VerdictCounts, assign_splits
from penwatch.schemas.boxes import compute_pairwise_iou
from penwatch.training.batches import BatchSource
from penwatch.training.recipes import SAME_CAMERAS
from tests.support import color_detector
from tests.support.color_detector import LEFT_BOX, RIGHT_BOX, Mount
from tests.support.farm import DAY, make_camera, make_local_time
from tests.support.review_client import ReviewClient, run_nightly_stages

NEXT_DAY = DAY + timedelta(1)
RED, BLUE = 0, 2
VERDICT_COUNTS = st.builds(
    lambda rejected, mounts: VerdictCounts(rejected + mounts, mounts),
    st.integers(0, 60),
    st.integers(0, 20),
)


@pytest.fixture
def review(farm):
    """Review a day in which red rectangles are mounts and a blue one is a false positive."""
    mounts = [Mount(4, 8), Mount(14, 18), Mount(24, 27, RIGHT_BOX, channel=BLUE), Mount(40, 43)]
    farm.add_recording(make_local_time("03:00"), 20)
    farm.add_recording(make_local_time("13:00"), 60, mounts)
    run_nightly_stages(farm)
    client = ReviewClient(farm)
    first, second, false_positive, unsure = client.list_entries("event")
    client.submit_verdict(first, "confirmed", box_accepted=True, ends_set=[True, True])
    client.submit_verdict(second, "confirmed")
    client.submit_verdict(false_positive, "rejected")
    client.submit_verdict(unsure, "unsure")
    return client


def has_rectangle(example, channel):
    image = read_image(example.path).astype(int)
    return (image[..., channel] - np.delete(image, channel, 2).max(2) > 100).mean() > 0.05


def read_origins(directory):
    return list(csv.DictReader((directory / "origins.csv").read_text().splitlines()))


def measure_blue_image_fraction(batches):
    pixels = np.concatenate([batches.get_batch(step)[0].numpy() for step in range(100)]).astype(int)
    return ((pixels[:, BLUE] - pixels[:, RED] > 60).mean((1, 2)) > 0.02).mean()


def test_dataset_labels_every_mount_after_recordings_expire(farm, review):
    shutil.rmtree(farm.archive)
    directory = Path(build_dataset(farm.site).dataset)
    examples = read_dataset(directory).examples
    for example in examples:
        assert len(example.boxes) == (1 if has_rectangle(example, RED) else 0)
    boxes = np.concatenate([example.boxes for example in examples])
    assert len(boxes) == 16 and compute_pairwise_iou(boxes, np.array([LEFT_BOX])).min() > 0.85
    lookalikes = [example.hard_negatives for example in examples if has_rectangle(example, BLUE)]
    assert len(lookalikes) >= 3
    assert compute_pairwise_iou(np.concatenate(lookalikes), np.array([RIGHT_BOX])).min() > 0.85
    rows = read_origins(directory)
    assert [row["role"] for row in rows].count("beside") == 4
    quiet_hours = {row["picture"].split("T")[1][:2] for row in rows if row["role"] == "quiet"}
    assert quiet_hours == {"02", "12"}


def test_training_oversamples_rejected_regions_without_labeling_them(farm, review):
    examples = read_dataset(build_dataset(farm.site).dataset).train
    mount = replace(filter_positives(examples)[0], boxes=np.array([[0.2, 0.4, 0.25, 0.5]]))
    rejected = next(example for example in examples if len(example.hard_negatives))
    recipe = SAME_CAMERAS.model_copy(update={"on_box_share": 1, "batch_size": 2})
    batches = BatchSource([mount, rejected], (320, 192), recipe, seed=0)
    box_counts = {int((batches.get_batch(step)[1].classes >= 0).sum()) for step in range(20)}
    assert box_counts == {1}
    unmarked = replace(rejected, hard_negatives=np.zeros((0, 4)))
    baseline = BatchSource([mount, unmarked], (320, 192), recipe, seed=0)
    assert measure_blue_image_fraction(batches) > 1.2 * measure_blue_image_fraction(baseline)


def test_export_attributes_only_accepted_box_to_person(farm, review):
    result = json.loads(farm.run_cli("dataset", "--out", "export", "--json").stdout)
    assert (result["boxes_by_person"], result["boxes_by_model"]) == (1, 15)
    directory = farm.directory / "export"
    annotations = COCO(directory / "annotations/train.json").anns.values()
    sources = sorted(annotation["attributes"]["labelled_by"] for annotation in annotations)
    assert sources == sorted(
        filter(None, (row["box_labelled_by"] for row in read_origins(directory)))
    )
    assert sources == ["model"] * 15 + ["person"]
    for coco, yolo in zip(read_coco(directory).train, read_dataset(directory).train, strict=True):
        assert coco.path == yolo.path and coco.boxes == pytest.approx(yolo.boxes, abs=1e-3)
    assert "not empty" in farm.run_cli("dataset", "--out", "export").stderr


def test_new_verdict_creates_new_version_with_same_test_split(farm, review):
    farm.add_recording(make_local_time("13:00", day=NEXT_DAY), 12, [Mount(4, 8)])
    run_nightly_stages(farm, NEXT_DAY)
    next_review = ReviewClient(farm, NEXT_DAY)
    next_review.submit_verdict(next_review.list_entries("event")[0], "confirmed")
    first, rebuilt = build_dataset(farm.site), build_dataset(farm.site)
    assert (first.is_new, rebuilt.is_new, rebuilt.version) == (True, False, first.version)
    assert (first.sides["train"].days, first.sides["test"].days) == ([DAY], [NEXT_DAY])
    fingerprint = read_dataset(first.dataset).compute_fingerprint()
    review.submit_verdict(review.list_entries("event")[1], "rejected")
    second = build_dataset(farm.site)
    assert (second.version[:4], second.sides["train"].mounts) == ("0002", 1)
    assert second.sides["test"] == first.sides["test"]
    assert read_dataset(first.dataset).compute_fingerprint() == fingerprint


def test_dataset_masks_area_ignored_after_review(farm, review):
    right_half = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
    farm.update_site(cameras={"barn": make_camera(1, ignore=[right_half])})
    for example in read_dataset(build_dataset(farm.site).dataset).examples:
        assert np.abs(read_image(example.path)[:, 96:].astype(int) - 128).max() < 6


def test_dataset_requires_confirmed_mount(farm):
    farm.output.mkdir()
    with pytest.raises(SettingsError, match="no confirmed mount"):
        build_dataset(farm.site)


def test_propagate_box_tracks_object_until_it_disappears():
    pixels = np.random.default_rng(0).integers(0, 255, (4, 4, 3), np.uint8)
    texture = pixels.repeat(8, 0).repeat(8, 1)

    def render_object(left_px):
        image = color_detector.render_frame(0, [])
        image[32:64, left_px : left_px + 32] = texture
        return image

    frames = [
        render_object(44),
        render_object(48),
        color_detector.render_frame(0, []),
        render_object(52),
    ]
    boxes = propagate_box(render_object(40), (0.25, 1 / 3, 0.45, 2 / 3), frames)
    assert [left * color_detector.WIDTH for left, *_ in boxes] == pytest.approx([44, 48], abs=1)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.lists(VERDICT_COUNTS, min_size=1, max_size=4), min_size=1, max_size=6))
def test_assign_splits_is_stable_and_leaves_mounts_for_training(batches):
    splits, counts = {}, {}
    for batch in batches:
        counts |= {DAY + timedelta(days): count for days, count in enumerate(batch, len(counts))}
        previous, splits = splits, assign_splits(splits, counts)
        assert splits.items() >= previous.items() and splits.keys() == counts.keys()
        splits_with_mounts = {splits[date] for date, count in counts.items() if count.mounts}
        assert not splits_with_mounts or "train" in splits_with_mounts


def test_assign_splits_converges_to_target_fractions():
    splits, counts = {}, {}
    for days in range(60):
        counts[DAY + timedelta(days)] = VerdictCounts(10, 5)
        splits = assign_splits(splits, counts)
    assert [list(splits.values()).count(split) for split in ("train", "val", "test")] == [45, 6, 9]
