"""The verifier from fitting to a run. A red rectangle is a mount, and a green one is not.

The color detector scores both alike, so only the verifier can separate them.
"""

import subprocess
import sys
from datetime import timedelta

import numpy as np
import pytest

from penwatch.datasets import Example
from penwatch.errors import SettingsError
from penwatch.evaluation.images import evaluate_models
from penwatch.inference.verifier import VerifierWeights
from penwatch.pipeline import report
from penwatch.pipeline.shadow import run_shadow
from penwatch.registry import fetch_model, get_version
from penwatch.schemas.boxes import format_yolo_row
from penwatch.schemas.model_card import ENCODER_FILE, VERIFIER_FILE, ModelCard
from penwatch.training import train
from penwatch.verification import encoding, fitting
from penwatch.verification.negatives import list_unlabeled_frames
from penwatch.verification.refit import refit_verifier
from tests.datasets.files import write_files
from tests.release.snapshot import run_cli
from tests.support.color_detector import RIGHT_BOX, Mount, render_frame, write_detector
from tests.support.farm import DAY, assert_times, make_local_time
from tests.support.review_client import ReviewClient, run_nightly_stages

RED, GREEN, BLUE = range(3)


@pytest.fixture(scope="module", autouse=True)
def use_small_crops():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "LARGE_CROP_PX", 56)
        patch.setattr(encoding, "MAX_VIEWS", 1)
        yield


def write_images(root, split, channels, seed=0):
    """Write one rectangle per entry of `channels`, and label the red ones."""
    rng, files = np.random.default_rng(seed), {"data.yaml": "names: [mounting]"}
    for index, channel in enumerate(channels):
        corner = rng.uniform(0, [0.65, 0.35])
        box = (*corner, *(corner + rng.uniform([0.2, 0.3], [0.3, 0.45])))
        mount = Mount(0, 1e9, box, channel, rng.uniform(0.7, 0.95))
        files[f"images/{split}/{seed}-{index}.png"] = render_frame(rng.uniform(0, 99), [mount])
        files[f"labels/{split}/{seed}-{index}.txt"] = format_yolo_row(box) if channel == RED else ""
    return write_files(root, files)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("verifier")
    write_detector(directory / "colours.onnx")
    write_images(directory / "dataset", "train", [RED] * 16)
    write_images(directory / "dataset", "test", [RED, GREEN] * 4, seed=1)
    write_images(directory / "unlabeled", "train", [GREEN] * 30 + [RED] + [GREEN] * 29, seed=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{directory}/mlflow.db")
        patch.chdir(directory)
        yield directory


@pytest.fixture(scope="module")
def added(workspace):
    """The result of adding a verifier to the imported graph."""
    arguments = "colours.onnx", "--dataset", "dataset", "--negatives", "unlabeled"
    return run_cli("models", "refit", *arguments)


@pytest.fixture(scope="module")
def model(added, workspace):
    return fetch_model(f"models:/mounting/{added['version']}", workspace / "model").directory


def test_mount_among_negatives_is_excluded_and_named(added):
    [suspect] = added["verifier"]["suspected_mounts"]
    assert suspect.endswith("2-30.png")
    summary = added["verifier"]
    assert (summary["recall"], summary["false_boxes_before"], summary["false_boxes_after"]) == (
        1,
        59,
        0,
    )
    assert get_version("mounting", added["version"]).tags["verifier"] == "true"


def test_evaluate_applies_verifier(model):
    before, after = evaluate_models(["colours.onnx", str(model)], "dataset")
    assert (before.precision, before.recall, after.precision, after.recall) == (0.5, 1, 1, 1)


def test_run_rejects_false_track_without_torch(farm, model):
    farm.add_recording(make_local_time("08:00"), 20, [Mount(3, 6), Mount(12, 15, channel=GREEN)])
    farm.update_site(model=str(model))
    script = f"""
import sys
sys.modules["torch"] = None
from penwatch.execution import executor
executor.MAX_LOCAL_JOBS = sys.maxsize
sys.argv = ["penwatch", "run", {str(farm.site_file)!r}, "--date", "{DAY}"]
from penwatch.cli import main
main()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert_times(
        farm.read_rows("events"), [(make_local_time("08:00:03"), make_local_time("08:00:06"))]
    )
    [row] = farm.read_rows("uncounted")
    assert (row["reason"], row["started_local"]) == ("verifier", make_local_time("08:00:12"))
    assert row["confidence"] == pytest.approx(0.9, abs=0.05)


def test_rejected_track_is_reviewed_and_survives_expiry(farm, model, monkeypatch):
    monkeypatch.setattr(report, "MAX_NEAR_MISSES", 0)
    recording = farm.add_recording(make_local_time("08:00"), 10, [Mount(3, 6, channel=GREEN)])
    farm.update_site(model=str(model))
    run_nightly_stages(farm)
    recording.unlink()
    farm.add_recording(make_local_time("09:00"), 4)
    run_nightly_stages(farm)
    assert [row["reason"] for row in farm.read_rows("uncounted")] == ["verifier"]
    client = ReviewClient(farm)
    [item] = client.list_entries("uncertain")
    client.submit_verdict(item, "confirmed")
    assert (len(farm.read_rows("events")), farm.read_rows("uncounted")) == (1, [])


def test_shadow_run_applies_verifier(farm, model):
    farm.add_recording(make_local_time("08:00"), 20, [Mount(3, 6), Mount(12, 15, channel=GREEN)])
    [day] = run_shadow(farm.site, str(model), [DAY])
    assert (day.agreed, len(day.only_model), day.only_challenger) == (1, 1, [])


def test_refit_from_verdicts_learns_new_false_alarm(farm, model, workspace):
    """Until reviewers reject it, a dark red rectangle is a mount."""
    true_mounts = [Mount(start_s, start_s + 4) for start_s in range(2, 48, 8)]
    false_mounts = [
        Mount(start_s, start_s + 4, RIGHT_BOX, score=0.6) for start_s in range(50, 96, 8)
    ]
    farm.add_recording(make_local_time("08:00"), 98, true_mounts + false_mounts, fps=5)
    farm.update_site(model=str(model))
    run_nightly_stages(farm)
    client = ReviewClient(farm)
    items = client.list_entries("event")
    for item, answer in zip(items, ["confirmed"] * 6 + ["rejected"] * 6, strict=True):
        client.submit_verdict(item, answer)

    result = run_cli("models", "refit", model, "--site", farm.site_file)

    next_day = DAY + timedelta(1)
    mounts = [Mount(2, 5), Mount(9, 12, RIGHT_BOX, score=0.6)]
    farm.add_recording(make_local_time("08:00", day=next_day), 14, mounts)
    [day] = run_shadow(farm.site, f"models:/mounting/{result['version']}", [next_day])
    assert (day.agreed, [event.offset_s for event in day.only_model]) == (1, [9])


def test_site_negatives_exclude_events_and_held_out_days(farm, tmp_path):
    mounts = [Mount(3, 6), Mount(0, 60, RIGHT_BOX, GREEN, score=0.2)]
    recording = farm.add_recording(make_local_time("08:00"), 30, mounts, size=(320, 192))
    farm.run()
    frames = list_unlabeled_frames(farm.site_file, [])
    assert [frame.name.rpartition(" at ")[2] for frame in frames] == [
        f"{at_s} s" for at_s in range(16, 30, 2)
    ]
    assert frames[0].read_image().shape == (192, 320, 3)
    assert frames[0].read_crop(np.array(RIGHT_BOX), 56)[28, 28].argmax() == GREEN
    assert list_unlabeled_frames(farm.site_file, [Example(tmp_path / f"{DAY}.jpg")]) == []
    recording.unlink()
    assert frames[0].read_crop(np.array(RIGHT_BOX), 56) is None


def test_train_fits_verifier_and_fine_tuning_without_one_removes_it(workspace):
    write_images(workspace / "both", "train", [RED, GREEN] * 12, seed=3)
    options = {"width": 96, "epochs": 1, "int8": False, "name": "trained", "out": "trained"}
    result = train("both", negatives="unlabeled", **options)
    assert (result.verifier.mount_boxes, result.verifier.unlabelled_frames) == (12, 60)
    assert ModelCard.read(workspace / "trained").verifier
    assert not VerifierWeights.read(workspace / "trained").examples.is_from_refit.any()

    result = train("both", start_from="trained", verifier=False, **options)
    assert (result.verifier, ModelCard.read(workspace / "trained").verifier) == (None, None)
    assert not (workspace / "trained" / ENCODER_FILE).exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs 10 mounts and as many false boxes, but there are 16 and 0"),
        ({"negatives": "absent"}, "absent is neither a directory nor a site file"),
        ({"negatives": "dataset/labels"}, "labels has no images"),
    ],
)
def test_refit_names_unusable_input(workspace, arguments, message):
    with pytest.raises(SettingsError, match=message):
        refit_verifier("colours.onnx", "dataset", **arguments)


def test_model_without_its_verifier_file_is_refused(model, tmp_path):
    copy = fetch_model(str(model), tmp_path / "copy").directory
    (copy / VERIFIER_FILE).unlink()
    with pytest.raises(SettingsError, match=f"it has no {VERIFIER_FILE}"):
        fetch_model(str(copy), tmp_path / "second")
