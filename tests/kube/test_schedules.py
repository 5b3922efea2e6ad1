import json
import sys
from datetime import date

import pytest
import yaml

from penwatch.cli import main
from penwatch.kube.schedules import to_utc_cron
from penwatch.site import load_site
from tests.kube.fake_kubeflow import serve_kubeflow
from tests.support.farm import make_camera
from tests.support.fixtures import find_free_port


@pytest.fixture
def kubeflow():
    with serve_kubeflow() as server:
        yield server


@pytest.fixture
def write_site(tmp_path):
    def write_site_file(name="north", timezone="Europe/Amsterdam", **settings):
        locations = {"archive": "s3://nvr", "output": "s3://out", "model": "models:/m@champion"}
        settings = (
            {"site": name, "timezone": timezone, "cameras": {"barn": make_camera(1)}}
            | locations
            | settings
        )
        (tmp_path / f"{name}.yaml").write_text(json.dumps(settings))
        return tmp_path / f"{name}.yaml"

    return write_site_file


@pytest.fixture
def run_schedule(kubeflow, monkeypatch, capsys):
    def run_command(*arguments, exit_code=0):
        options = ["schedule", "--host", kubeflow.url, "--image", "example.org/pw:1", "--json"]
        monkeypatch.setattr(sys, "argv", ["penwatch", *options, *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        assert exit_info.value.code == exit_code, captured.err
        return (
            captured.err
            if exit_code
            else [run["change"] for run in json.loads(captured.out)["sites"]]
        )

    return run_command


def get_runs_by_site(kubeflow):
    recurring_runs = kubeflow.resources["recurringruns"]
    by_site = {run["runtime_config"]["parameters"]["site"]: run for run in recurring_runs}
    assert len(by_site) == len(recurring_runs)
    return by_site


def get_pipeline_spec(kubeflow, run):
    version_id = run["pipeline_version_reference"]["pipeline_version_id"]
    [version] = (
        candidate
        for candidate in kubeflow.resources["versions"]
        if candidate["pipeline_version_id"] == version_id
    )
    return next(yaml.safe_load_all(version["text"]))


@pytest.mark.parametrize("multi_user", [False, True])
def test_schedule_creates_one_run_per_site_and_is_idempotent(
    kubeflow, run_schedule, write_site, multi_user
):
    kubeflow.multi_user = multi_user
    sites = write_site(), write_site("south", "America/Sao_Paulo")
    assert run_schedule(*sites) == ["created", "created"]
    assert len(kubeflow.resources["pipelines"]) == len(kubeflow.resources["versions"]) == 3
    north, south = get_runs_by_site(kubeflow).values()
    assert north["trigger"]["cron_schedule"]["cron"] == "0 0 1 * * *"
    assert south["trigger"]["cron_schedule"]["cron"] == "0 0 5 * * *"
    assert (north["no_catchup"], north["max_concurrency"], north["status"]) == (
        True,
        "1",
        "ENABLED",
    )
    assert north["service_account"] == "penwatch-pipeline"
    assert north.get("namespace") == ("penwatch" if multi_user else None)
    parameters, spec = north["runtime_config"]["parameters"], get_pipeline_spec(kubeflow, north)
    assert parameters["scheduled_time"] == "[[ScheduledTime]]"
    assert spec["pipelineInfo"]["name"] == "penwatch-nightly"
    assert parameters.keys() <= spec["root"]["inputDefinitions"]["parameters"].keys()
    write_count = kubeflow.write_count
    assert run_schedule(*sites) == ["unchanged", "unchanged"]
    assert kubeflow.write_count == write_count


@pytest.mark.parametrize(
    "change", [("--cron", "5 4 * * *"), ("--max-workers", 9), ("--image", "b:2")]
)
def test_schedule_replaces_only_changed_run_and_keeps_it_paused(
    kubeflow, run_schedule, write_site, change
):
    run_schedule(write_site(), write_site("south"))
    before = get_runs_by_site(kubeflow)
    before["north"]["status"] = "DISABLED"
    assert run_schedule(write_site(), *change) == ["updated"]
    after = get_runs_by_site(kubeflow)
    assert after["south"] == before["south"]
    assert after["north"]["recurring_run_id"] != before["north"]["recurring_run_id"]
    assert after["north"]["status"] == "DISABLED"
    assert len(kubeflow.resources["versions"]) == (6 if change[0] == "--image" else 3)


def test_schedule_adds_updates_and_removes_intraday_run(kubeflow, run_schedule, write_site):
    def get_schedules():
        return {
            run["display_name"]: (
                run["runtime_config"]["parameters"]["today"],
                run["trigger"]["cron_schedule"]["cron"],
            )
            for run in kubeflow.resources["recurringruns"]
        }

    north = write_site(day_starts_at="04:30")
    nightly = {"penwatch-nightly-north": (False, "0 30 5 * * *")}
    assert run_schedule(north, "--today") == ["created", "created"]
    today = True, "0 30 0,3,6,9,12,15,18,21 * * *"
    assert get_schedules() == nightly | {"penwatch-today-north": today}
    assert run_schedule(north, "--today-cron", "0 */12 * * *") == ["unchanged", "updated"]
    assert get_schedules()["penwatch-today-north"] == (True, "0 0 11,23 * * *")
    assert run_schedule(north) == ["unchanged", "removed"]
    assert get_schedules() == nightly


def test_failed_update_keeps_previous_run(kubeflow, run_schedule, write_site):
    run_schedule(write_site())
    before, kubeflow.failing_request = get_runs_by_site(kubeflow), ("POST", "recurringruns")
    assert "the database is down" in run_schedule(write_site(), "--max-workers", 9, exit_code=1)
    assert get_runs_by_site(kubeflow) == before


def test_schedule_reads_token_from_environment(kubeflow, run_schedule, write_site, monkeypatch):
    kubeflow.token = "opensesame"
    assert "Set KF_PIPELINES_TOKEN" in run_schedule(write_site(), exit_code=1)
    monkeypatch.setenv("KF_PIPELINES_TOKEN", "opensesame")
    assert run_schedule(write_site()) == ["created"]


def test_schedule_reports_unreachable_host(run_schedule, write_site):
    message = run_schedule(
        write_site(), "--host", f"http://127.0.0.1:{find_free_port()}", exit_code=1
    )
    assert message.endswith("does not answer. Check --host.\n")


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, ["--cron", "0 2 * * 1"], "is not a daily time"),
        ({}, ["--cron", "0 24 * * *"], "is not a daily time"),
        ({}, ["--today-cron", "0 */0 * * *"], "is not a daily time"),
        ({}, ["--image", "two words"], "is not an image"),
        ({}, ["--host", "kubeflow"], "--host must be a URL"),
        ({}, ["--detect-on", "tpu"], "must be cpu or gpu"),
        ({}, ["--detect-on", "gpu"], "needs --gpu-image"),
        ({}, ["--job-hours", "25"], "job_hours=25.0 is not in the range (0, 24]"),
        ({}, ["--ray-address", "ray://head:10001"], "must be a Jobs API"),
        ({"output": "directory"}, [], "output must be an s3:// URL"),
        ({"model": "model.onnx"}, [], "model must start with models:/"),
    ],
)
def test_schedule_rejects_invalid_input_before_upload(
    kubeflow, run_schedule, write_site, settings, options, message
):
    assert message in run_schedule(write_site(**settings), *options, exit_code=2)
    assert kubeflow.write_count == 0


def test_schedule_rejects_duplicate_site(run_schedule, write_site):
    assert "Give each site once" in run_schedule(write_site(), write_site(), exit_code=2)


@pytest.mark.parametrize(
    ("settings", "cron", "expected"),
    [
        ({}, "30 0 * * *", "0 30 23 * * *"),
        ({"day_starts_at": "23:15"}, None, "0 15 0 * * *"),
        ({"timezone": "Asia/Kolkata"}, "0 2,14 * * *", "0 30 8,20 * * *"),
        ({"timezone": "Pacific/Auckland"}, None, "0 0 14 * * *"),
        ({"timezone": "Europe/Dublin"}, None, "0 0 2 * * *"),
    ],
)
def test_to_utc_cron_uses_winter_offset_in_any_season(write_site, settings, cron, expected):
    for today in date(2025, 1, 1), date(2025, 7, 1):
        assert to_utc_cron(load_site(write_site(**settings)), cron, today) == expected
