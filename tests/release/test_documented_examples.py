"""Run the Python examples of README.md and docs/ against the stored output."""

import re
from datetime import datetime
from pathlib import Path

import mlflow
import numpy as np
import pytest

from penwatch import simulation
from penwatch.inference.detector import Detector
from penwatch.registry import set_challenger
from penwatch.simulation import record, write_dataset
from tests.release.stored_output import (
    OUTPUT_PREFIX,
    get_stored_objects,
    put_objects,
    restore_objects,
)

REPOSITORY_ROOT = Path(__file__).parents[2]
BOX = 0.1, 0.25, 0.35, 0.75


def find_examples():
    """tests/query/test_documented.py runs the examples that have the `OUTPUT` placeholder."""
    for page in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]:
        blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
        for index, code in enumerate(blocks):
            if '"OUTPUT' not in code:
                yield pytest.param(code, id=f"{page.stem}-{index}")


def draw_mount():
    image = np.full((96, 160, 3), 100, np.uint8)
    image[24:72, 16:56] = 240, 10, 10
    return image


@pytest.fixture(scope="module")
def example_buckets(s3):
    restore_objects(
        s3, get_stored_objects("mlflow/") | get_stored_objects(f"{OUTPUT_PREFIX}tables/")
    )
    s3.create_bucket(Bucket="labels")
    dataset = get_stored_objects(f"{OUTPUT_PREFIX}datasets/")
    put_objects(
        s3, {re.sub(r".*/0001-\w+", "labels/barn", path): dataset[path] for path in dataset}
    )


def test_released_examples_are_still_documented():
    code = "".join(example.values[0] for example in find_examples())
    for call in "read_day(", "split_dataset(", "write_dataset(", "pyfunc.load_model(":
        assert call in code


@pytest.mark.parametrize("code", list(find_examples()))
def test_example_runs(code, example_buckets, workspace, monkeypatch):
    # The simulator's default sizes take minutes.
    stretches = [simulation.Stretch(datetime(2025, 3, 12, 9), 1, offline=("barn-2", "barn-3"))]

    def record_one_second(*arguments, seed):
        return record(*arguments, stretches, seed=seed)

    def write_two_images(*arguments, seed):
        return write_dataset(*arguments, seed=seed, image_count=2)

    monkeypatch.setattr(simulation, "record", record_one_second)
    monkeypatch.setattr(simulation, "write_dataset", write_two_images)
    exec(code, {"mlflow": mlflow, "picture": draw_mount(), "image": draw_mount()})


def test_registered_model_loads_as_pyfunc_and_predicts(example_buckets, workspace):
    [[detection]] = mlflow.pyfunc.load_model("models:/mounting/1").predict([draw_mount()])
    assert detection["class"] == "mounting"
    assert detection["score"] == pytest.approx(0.9, abs=0.02)
    assert detection["box"] == pytest.approx(BOX, abs=0.02)


def test_names_documented_in_prose(example_buckets, workspace):
    directory = Path(mlflow.artifacts.download_artifacts("models:/mounting/1", dst_path="model"))
    assert Detector(directory).precision in ("bfloat16", "float16", "float32")
    set_challenger("mounting", 1)
    assert mlflow.MlflowClient().get_model_version_by_alias("mounting", "challenger")
