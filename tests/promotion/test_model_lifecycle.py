"""End to end from training to rollback, against an MLflow server with its artifacts on S3."""

import json
import sys
from datetime import timedelta

import pytest
from mlflow import MlflowClient

from penwatch.cli import main
from tests.datasets.files import write_color_dataset
from tests.support.color_detector import RIGHT_BOX, Mount
from tests.support.farm import DAY, make_local_time
from tests.support.mlflow_server import mlflow_server  # noqa: F401


@pytest.fixture
def run_cli(monkeypatch, capsys):
    def run_command(*arguments, exit_code=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["penwatch", *map(str, arguments), "--json"])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        assert exit_info.value.code == exit_code, captured.err
        return json.loads(captured.out)

    return run_command


def get_regressions(decision):
    return {
        metric["name"]: (metric["champion"], metric["challenger"])
        for comparison in decision["comparisons"]
        for metric in comparison["figures"]
        if metric["is_regression"]
    }


def test_model_lifecycle_from_training_to_rollback(mlflow_server, s3, farm, run_cli):  # noqa: F811
    from penwatch.training import train

    def run_day(day_offset):
        """Record and process a day, and return the model version of each event."""
        day = DAY + timedelta(day_offset)
        mounts = [Mount(2, 6), Mount(12, 16, RIGHT_BOX, 1, 0.6)]
        farm.add_recording(make_local_time("08:00", day=day), 20, mounts)
        run_cli("run", farm.site_file, "--date", day)
        return [row["model_version"] for row in farm.read_rows("events", f"date = '{day}'")]

    dataset, graph, client = farm.directory / "set", farm.directory / "colours.onnx", MlflowClient()
    write_color_dataset(dataset, "train", [0.9] * 4, seed=1)
    write_color_dataset(dataset, "val", [0.9, 0.6, 0.9], seed=2)
    farm.update_site(model="models:/mounting@champion")
    run_cli("models", "import", graph, "--threshold", 0.8, "--species", "cattle")
    assert run_cli("models", "promote")["outcome"] == "first"

    assert train(dataset, width=96, epochs=1, pretrained=False).version == 2
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket=mlflow_server.bucket)["Contents"]]
    assert {"weights.safetensors", "MLmodel"} <= {key.rpartition("/")[2] for key in keys}
    champion_f1, _ = get_regressions(run_cli("models", "promote", exit_code=1))["f1"]
    assert champion_f1 == 0.8
    assert client.get_model_version("mounting", "2").tags["promotion"] == "refused"
    assert client.get_model_version_by_alias("mounting", "champion").version == "1"

    run_cli("models", "import", graph)
    assert run_cli("models", "promote", "mounting/3", "--dataset", dataset)["outcome"] == "accepted"
    assert run_day(0) == ["mounting/3"] * 2

    truth = farm.directory / "truth.csv"
    truth.write_text(f"pen,start\nwest,{DAY} 08:00:03\neast,{DAY} 08:00:13\neast,{DAY} 09:00:00")
    score = run_cli("score", farm.site_file, truth)
    assert (score["recall"], score["precision"], len(score["unwatched"])) == (1, 1, 1)
    event_flags = "--site", farm.site_file, "--truth", truth
    decision = run_cli("models", "promote", "mounting", 1, *event_flags, exit_code=1)
    assert get_regressions(decision) == {"event_recall": (1, 0.5)}
    [comparison] = decision["comparisons"]
    assert comparison["by_camera"]["barn"] == comparison["figures"]
    # The recorded floor is grayscale.
    assert comparison["by_lighting"].keys() == score["by_lighting"].keys() == {"night"}

    client.set_registered_model_alias("mounting", "champion", "1")
    assert run_day(1) == ["mounting/1"]
    truth.write_text(f"pen,start\nwest,{DAY} 08:00:03")
    decision = run_cli("models", "promote", "mounting", 3, *event_flags, exit_code=1)
    expected_rate = pytest.approx(86_400 / 20, rel=0.1)
    assert get_regressions(decision) == {"false_alarms_per_camera_day": (0, expected_rate)}

    assert run_cli("models", "rollback")["champion"] == 3
    assert run_day(2) == ["mounting/3"] * 2
    assert run_cli("models", "rollback")["champion"] == 1
