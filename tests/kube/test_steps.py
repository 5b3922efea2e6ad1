import os
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest

from penwatch import registry
from penwatch.clock import get_current_time_us, to_us
from penwatch.errors import PenwatchError, SettingsError
from penwatch.execution.executor import LocalExecutor
from penwatch.kube import alerts, entrypoint, retraining, steps
from tests.cli.webhook import serve_webhook
from tests.support.color_detector import Mount
from tests.support.farm import DAY, make_local_time

RAY_SETTINGS = steps.RaySettings("pw:1")


@pytest.fixture(autouse=True)
def sites_directory(farm, monkeypatch):
    monkeypatch.setenv("PENWATCH_SITES", str(farm.directory))


@pytest.fixture
def ray_jobs(monkeypatch):
    """Run each job's command in this process instead of on a cluster, and collect the jobs."""
    submitted_jobs = []

    def run_in_process(job):
        submitted_jobs.append(job)
        assert entrypoint.main(job.entrypoint[3:]) == 0

    monkeypatch.setattr(entrypoint, "RayExecutor", lambda address: nullcontext(LocalExecutor()))
    monkeypatch.setattr(steps, "run_ray_job", run_in_process)
    return submitted_jobs


def run_nightly_steps(**options):
    plans = steps.discover_days("site", **options).value
    for stage in "shard", "detect":
        plans = steps.run_on_ray(stage, plans, RAY_SETTINGS).value
    published = steps.publish_days(plans)
    steps.run_on_ray("report", published.value, RAY_SETTINGS)
    return published


def test_only_pending_days_start_ray_jobs(farm, ray_jobs):
    farm.add_recording(make_local_time("08:00"), 12, [Mount(2, 6, score=0.7)])
    options = {"first_date": str(DAY - timedelta(1)), "last_date": str(DAY)}
    first_result = run_nightly_steps(**options)
    assert (first_result.counts["events"], first_result.value["empty_dates"]) == (1, ["2025-02-28"])
    assert [job.entrypoint[3] for job in ray_jobs] == ["shard", "detect", "report"]
    assert not any("2025-02-28" in " ".join(job.entrypoint) for job in ray_jobs)
    farm.update_site(threshold=0.85)
    assert run_nightly_steps(**options).counts["events"] == 0
    assert len(ray_jobs) == 3
    assert (farm.output / f"reports/farm/{DAY}/index.html").exists()


def test_failed_day_does_not_block_other_days(farm, ray_jobs):
    discover_date, shard_date, aggregate_date, valid_date = (
        DAY + timedelta(offset) for offset in (0, 3, 6, 7)
    )
    deleted_recording = farm.add_recording(make_local_time("08:00", day=shard_date), 4)
    farm.add_recording(make_local_time("08:00", day=valid_date), 4)

    def corrupt_manifest(date):
        manifest = farm.output / f"state/farm/days/{date}.json"
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text("{")

    corrupt_manifest(discover_date)
    plans = steps.discover_days(
        "site", first_date=str(discover_date), last_date=str(valid_date)
    ).value
    deleted_recording.unlink()
    for stage in "shard", "detect":
        plans = steps.run_on_ray(stage, plans, RAY_SETTINGS).value
    assert {str(discover_date), str(shard_date)} <= plans["failures"].keys()
    for path in farm.output.glob(f"work/farm/plans/{aggregate_date}/*/plan.json"):
        path.write_text("{")
    plans = steps.run_on_ray("report", steps.publish_days(plans).value, RAY_SETTINGS).value
    published = {row["date"] for row in farm.read_rows("runs")}
    assert valid_date in published and published.isdisjoint(
        {discover_date, shard_date, aggregate_date}
    )
    with pytest.raises(
        PenwatchError, match=f"of 8 days are done(.|\\n)*{aggregate_date}: .* damaged"
    ):
        steps.check_days(plans)


def test_page_is_written_when_the_ray_job_for_clips_fails(farm, ray_jobs, monkeypatch):
    farm.add_recording(make_local_time("08:00"), 8, [Mount(2, 6)])
    plans = steps.discover_days("site", first_date=str(DAY)).value
    for stage in "shard", "detect":
        plans = steps.run_on_ray(stage, plans, RAY_SETTINGS).value
    plans = steps.publish_days(plans).value
    monkeypatch.setattr(steps, "run_ray_job", lambda job: None)
    with pytest.raises(PenwatchError, match="did not finish"):
        steps.run_on_ray("report", plans, RAY_SETTINGS)
    assert (farm.output / f"reports/farm/{DAY}/index.html").exists()


def test_garbage_is_collected_after_report_and_not_in_aggregate(farm, ray_jobs):
    plans = steps.discover_days("site", first_date=str(DAY)).value
    for stage in "shard", "detect":
        plans = steps.run_on_ray(stage, plans, RAY_SETTINGS).value
    (expired := farm.output / "work/farm/expired").touch()
    os.utime(expired, (0, 0))
    plans = steps.publish_days(plans).value
    assert expired.exists()
    steps.run_on_ray("report", plans, RAY_SETTINGS)
    assert not expired.exists()


def test_today_includes_current_day_without_requiring_footage(farm, monkeypatch):
    just_after_midnight = to_us(datetime(2025, 3, 1, 23, 5, tzinfo=UTC))
    for module in "kube.steps", "pipeline.discover", "pipeline.run":
        monkeypatch.setattr(f"penwatch.{module}.get_current_time_us", lambda: just_after_midnight)
    plans = run_nightly_steps(today=True).value
    assert list(plans["run_ids"]) == ["2025-03-01", "2025-03-02"]
    steps.check_days(plans)
    with pytest.raises(PenwatchError, match="no readable footage for 2025-03-01"):
        steps.check_days(run_nightly_steps().value)


def test_retried_step_reuses_job_name_and_gpu_workers_use_cuda(farm, monkeypatch):
    submitted_jobs = []

    def fail_job(job):
        submitted_jobs.append(job)
        raise PenwatchError("lost")

    monkeypatch.setattr(steps, "run_ray_job", fail_job)
    farm.add_recording(make_local_time("08:00"), 4)
    plans, later_plans = (steps.discover_days("site", first_date=str(DAY)).value for _ in range(2))
    for batch in plans, plans, later_plans:
        with pytest.raises(PenwatchError, match="lost"):
            steps.run_on_ray("shard", batch, steps.RaySettings("pw:cuda", "gpu", 3, 0.5))
    assert submitted_jobs[0].name == submitted_jobs[1].name != submitted_jobs[2].name
    assert (
        submitted_jobs[0].workers,
        submitted_jobs[0].max_workers,
        submitted_jobs[0].timeout_s,
    ) == ("gpu", 3, 1800)
    assert "--device=cuda" in submitted_jobs[0].entrypoint


@pytest.mark.parametrize(
    ("time", "day"),
    [
        ("20250301225959", "2025-02-28"),
        ("20250301230000", "2025-03-01"),
        ("20250701220000", "2025-07-01"),
        ("2025-03-02T00:00+01:00", "2025-03-01"),
    ],
)
def test_discover_selects_last_finished_day_at_scheduled_time(time, day):
    assert list(steps.discover_days("site", time).value["run_ids"]) == [day]


def test_scheduled_time_defaults_to_now():
    for text in "", "[[ScheduledTime]]":
        assert to_us(datetime.now(UTC)) <= steps.parse_scheduled_time(text) <= get_current_time_us()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"site": "../farm/site"}, "Its sites are: site"),
        ({"scheduled_time": "2025-03-02T01:00"}, "not a time with a zone"),
        ({"first_date": "1 March"}, "is not a date"),
        ({"last_date": "2025-03-01"}, "needs first_date"),
        ({"first_date": "2023-01-01", "last_date": "2025-01-01"}, "at most 366 days"),
    ],
)
def test_discover_rejects_invalid_parameters(arguments, message):
    with pytest.raises(SettingsError, match=message):
        steps.discover_days(**{"site": "site"} | arguments)


def test_entrypoint_reports_missing_plan(farm, capsys):
    argv = ["shard", f"--output={farm.directory}", "--site=farm", "2025-03-01=gone"]
    assert entrypoint.main(argv) == 2
    assert "There is no plan gone for 2025-03-01" in capsys.readouterr().err


def test_check_dataset_rejects_local_path(tmp_path):
    with pytest.raises(SettingsError, match="s3:// URL"):
        retraining.check_dataset(str(tmp_path), "", [], "mounting", "")


def test_challenge_promotes_only_on_request_and_is_idempotent(farm, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    registry.import_model(farm.directory / "colours.onnx", "m")
    history = [
        (
            retraining.challenge_champion("m", 1, [], promote, 0).value,
            registry.get_version("m").aliases,
        )
        for promote in (False, True, True)
    ]
    assert history == [
        ("challenger", ["challenger"]),
        ("first", ["champion"]),
        ("unchanged", ["champion"]),
    ]


@pytest.mark.parametrize(
    ("pipeline", "subject", "message_count"),
    [("nightly", "site", 1), ("nightly", "unknown", 2), ("retrain", "mounting", 2)],
)
def test_exit_handler_sends_failure_and_deduplicates_per_site(
    monkeypatch, pipeline, subject, message_count
):
    with serve_webhook() as webhook:
        monkeypatch.setenv("PENWATCH_NOTIFY_URLS", webhook.get_url())
        alerts.report_outcome(pipeline, subject, "SUCCEEDED", "run-1", None)
        assert webhook.pop_messages() == []
        for _ in range(2):
            with pytest.raises(PenwatchError, match=f"{pipeline} for {subject} ended as FAILED"):
                alerts.report_outcome(pipeline, subject, "FAILED", "run-2", "Exit 1.")
    assert [message["message"][-14:] for message in webhook.pop_messages()] == [
        "run-2. Exit 1."
    ] * message_count
