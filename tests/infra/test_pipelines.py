"""The compiled pipelines, through Kubeflow's local runner, on real S3, Ray and MLflow servers."""
# ruff: noqa: F811

import json
from datetime import timedelta

import pytest
from kfp import components, local

from penwatch import registry
from penwatch.kube.packages import load_package
from tests.infra.services import ray_address, s3  # noqa: F401
from tests.pipeline.test_cluster import download_prefix
from tests.support.color_detector import RIGHT_BOX, Mount
from tests.support.farm import DAY, Farm, make_camera, make_local_time
from tests.support.mlflow_server import mlflow_server  # noqa: F401
from tests.support.review_client import ReviewClient, run_nightly_stages

pytestmark = [
    pytest.mark.usefixtures("mlflow_server"),
    pytest.mark.filterwarnings("ignore:You may be attemping to run a task"),
    pytest.mark.filterwarnings("ignore:Task .* no effect in the current local runner"),
]
NEXT_DAY = DAY + timedelta(1)


class PipelineRunner:
    """Runs a pipeline as `penwatch schedule` uploads it, and reads its steps' artifacts."""

    def __init__(self, directory):
        self.directory = directory

    def run_pipeline(self, pipeline, **parameters):
        root = self.root = self.directory / f"run-{len(list(self.directory.glob('run-*')))}"
        local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(root))
        package = load_package(pipeline, "example.org/penwatch:1")
        components.load_component_from_text(package.text)(**parameters)

    def read_counts(self, step):
        [path] = self.root.glob(f"*/{step}/executor_output.json")
        return json.loads(path.read_text())["artifacts"]["counts"]["artifacts"][0]["metadata"]

    def read_summary(self, step):
        [path] = self.root.glob(f"*/{step}/summary*")
        return path.read_text()


@pytest.fixture
def runner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return PipelineRunner(tmp_path)


@pytest.fixture
def upload_directory(s3, bucket):
    def upload_files(directory, prefix):
        for path in filter(lambda path: path.is_file(), directory.rglob("*")):
            s3.upload_file(path, bucket, f"{prefix}/{path.relative_to(directory)}")
        return f"s3://{bucket}/{prefix}"

    return upload_files


def register_champion(farm, name):
    registry.import_model(farm.directory / "colours.onnx", name)
    registry.set_champion(name)
    return f"models:/{name}@champion"


def test_nightly_matches_cli_run_and_backfill_reports_empty_day(
    farm,
    tmp_path,
    monkeypatch,
    capfd,
    runner,
    upload_directory,
    s3,
    bucket,
    ray_address,
):
    farm.add_recording(
        make_local_time("08:00"), 40, [Mount(5, 8), Mount(30, 34)], container="hikvision"
    )
    farm.add_recording(
        make_local_time("08:00", day=NEXT_DAY),
        20,
        [Mount(12.4, 16, RIGHT_BOX)],
        channel=2,
        codec="hevc",
    )
    settings = {
        "cameras": {"barn": make_camera(1), "yard": make_camera(2)},
        "model": register_champion(farm, "colours"),
    }
    farm.update_site(**settings)
    cli_result = farm.run_cli("run", "--date", DAY, "--to", NEXT_DAY)
    assert cli_result.returncode == 0, cli_result.stderr

    remote = Farm(tmp_path / "remote")
    # A shell would split this URL and run part of it.
    output = "it's $(false) out"
    remote.update_site(
        archive=upload_directory(farm.archive, "nvr"), output=f"s3://{bucket}/{output}", **settings
    )
    remote.site_file.rename(remote.directory / "farm.yaml")
    remote.output = remote.directory / output
    monkeypatch.setenv("PENWATCH_SITES", str(remote.directory))

    # 00:30 on 3 March in Amsterdam, so 2 March is due, and 1 March was never run.
    runner.run_pipeline(
        "nightly", site="farm", scheduled_time="20250302233000", ray_address=ray_address
    )
    download_prefix(s3, bucket, f"{output}/tables/", remote.directory)
    assert remote.read_results() == farm.read_results()
    assert runner.read_counts("discover")["days"] == 2
    assert runner.read_counts("shard") == {"ray_jobs": 1, "chunks_decoded": 2}
    assert runner.read_counts("detect")["ray_jobs"] == 1
    assert runner.read_counts("aggregate")["events"] == len(remote.read_rows("events")) == 3
    assert "farm, 2025-03-01: 2 mounts (model colours/1)" in runner.read_summary("aggregate")
    assert runner.read_counts("report")["ray_jobs"] == 1
    assert f"{output}/reports/farm/2025-03-02/index.html" in runner.read_summary("report")
    for event in remote.read_rows("events"):
        s3.head_object(Bucket=bucket, Key=f"{output}/{event['clip']}")
    assert "penwatch nightly for farm succeeded" in capfd.readouterr().out

    previous_day = DAY - timedelta(1)
    with pytest.raises(RuntimeError, match="FAILURE"):
        runner.run_pipeline(
            "backfill",
            site="farm",
            first_date=str(previous_day),
            last_date=str(DAY),
            ray_address=ray_address,
        )
    log = capfd.readouterr().out
    assert "There is no readable footage for 2025-02-28." in log
    assert "penwatch backfill for farm ended as FAILED" in log
    assert runner.read_counts("shard")["ray_jobs"] == runner.read_counts("detect")["ray_jobs"] == 0
    assert runner.read_counts("report")["ray_jobs"] == 0
    download_prefix(s3, bucket, f"{output}/tables/", remote.directory)
    assert [status for status, *_ in remote.read_coverage(day=previous_day)] == ["missing"]
    assert len(remote.read_rows("events")) == 3


def test_retrain_uses_verdicts_and_keeps_better_champion(farm, runner, s3, bucket, monkeypatch):
    farm.add_recording(make_local_time("08:00"), 20, [Mount(4, 8), Mount(14, 18)])
    farm.add_recording(make_local_time("08:00", day=NEXT_DAY), 12, [Mount(4, 8, RIGHT_BOX)])
    farm.update_site(output=f"s3://{bucket}/output", model=register_champion(farm, "mounting"))
    monkeypatch.setenv("PENWATCH_SITES", str(farm.directory))
    for day in DAY, NEXT_DAY:
        run_nightly_stages(farm, day)
        client = ReviewClient(farm, day)
        for item in client.list_entries("event"):
            client.submit_verdict(item, "confirmed")

    training_options = {"width": 96, "epochs": 1, "pretrained": False, "gpus": 0}
    runner.run_pipeline("retrain", site="site", promote=True, **training_options)

    champion, challenger = registry.list_versions("mounting")
    assert (champion.aliases, challenger.aliases) == (["champion"], ["challenger"])
    assert challenger.tags["promotion"] == "refused"
    assert runner.read_counts("check-dataset")["boxes"] == 24
    assert runner.read_counts("train")["version"] == 2
    assert runner.read_counts("evaluate")["pictures"] == 8
    assert "mounting/2 is refused" in runner.read_summary("challenge")
