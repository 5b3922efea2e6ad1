"""Train a small variant of each paper's network by its recipe, then run the pipeline with it."""

import json

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from penwatch.cli import app
from penwatch.training import train
from tests.support.color_detector import LEFT_BOX, RIGHT_BOX, Mount, render_frame
from tests.support.farm import DAY, assert_times, make_local_time

SETTINGS = {"batch_size": 8, "learning_rate": 0.02, "schedule": "cosine", "split": "given"}


def write_image(path, mounts, time_s=0):
    cv2.imwrite(str(path), render_frame(time_s, mounts)[..., ::-1])
    return path


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("rectangles"), np.random.default_rng(0)
    (directory / "data.yaml").write_text("names: [mounting]")
    for index in range(16):
        x, y = rng.uniform((0.13, 0.3), (0.87, 0.7))
        mounts = [Mount(0, 99, (x - 0.125, y - 0.2, x + 0.125, y + 0.2))] if index % 8 else []
        write_image(directory / f"{index}.png", mounts, index)
        (directory / f"{index}.txt").write_text(f"0 {x} {y} 0.25 0.4" if mounts else "")
    return directory


@pytest.fixture(scope="module")
def tracking_uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture(scope="module", params=["ewe-yolov3", "cebd-yolo"])
def model_directory(request, dataset, tracking_uri, tmp_path_factory):
    return train(
        dataset,
        architecture=request.param,
        options={"width": 0.125, "depth": 0.1},
        settings=SETTINGS,
        width=96,
        epochs=20,
        verifier=False,
        out=tmp_path_factory.mktemp("trained") / "model",
        tracking_uri=tracking_uri,
    ).folder


def test_run_command_detects_mounts_with_trained_model(model_directory, farm):
    farm.update_site(model=str(model_directory))
    farm.add_recording(
        make_local_time("08:00"), 16, [Mount(2, 5, LEFT_BOX), Mount(9, 13, RIGHT_BOX)]
    )
    CliRunner().invoke(app, ["run", str(farm.site_file), f"--date={DAY}"], catch_exceptions=False)
    for pen, start_s, end_s in ("west", 2, 5), ("east", 9, 13):
        events = farm.read_rows("events", f"pen = '{pen}'")
        assert_times(events, [(make_local_time("08:00", start_s), make_local_time("08:00", end_s))])


def test_activation_command_overlays_heatmap_on_image(model_directory, tmp_path):
    input_path = write_image(tmp_path / "input.png", [Mount(0, 1, LEFT_BOX)])
    output_path = tmp_path / "overlay.png"
    arguments = ["models", "activation", str(model_directory), str(input_path)]
    arguments += [f"--out={output_path}", "--json"]
    result = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert result["score"] > 0.3
    overlay, original = (cv2.imread(str(path)).astype(int) for path in (output_path, input_path))
    assert overlay.shape == original.shape
    column, row = (np.array(result["peak"]) * original.shape[1::-1]).astype(int)
    blue, _, red = (2 * overlay - original)[row, column]
    assert red > blue + 100
