"""`penwatch run`, its stages, `schedule` and `demo`."""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from penwatch.cli import options
from penwatch.cli.options import AsJson, Date, SiteFile, load_site, make_date_option, print_model
from penwatch.errors import SettingsError

if TYPE_CHECKING:
    from penwatch.pipeline.shadow import ShadowDay
    from penwatch.pipeline.summary import DaySummary
    from penwatch.schemas.plan import Plan

DEMO_PATH = Path("demo")
Reprocess = Annotated[
    bool, Option("--reprocess", description="Apply the current model to already published days.")
]
RunId = Annotated[str | None, Option(description="Plan to execute. Default: the day's latest.")]


def run_pipeline(
    site_file: SiteFile,
    date: Annotated[
        dt.date | None,
        make_date_option("Default: the last finished day, and changed days of the week before."),
    ] = None,
    to: Annotated[dt.date | None, make_date_option("Last day of a range from --date.")] = None,
    today: Annotated[
        bool, Option("--today", description="Run the due days and the current, incomplete day.")
    ] = False,
    reprocess: Reprocess = False,
    shadow: Annotated[
        str | None, Option(description="Dry run: list where MODEL disagrees.", metavar="MODEL")
    ] = None,
    full_pass: Annotated[
        bool, Option("--full-pass", description="Dry run: list what scanning at 5 fps changes.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run the nightly job: process the archive's recordings into tables and a report."""
    dates, is_shadow_run = options.expand_date_range(date, to), shadow is not None or full_pass
    if today and (dates or is_shadow_run):
        raise SettingsError("--today cannot be combined with --date, --shadow or --full-pass.")
    if not is_shadow_run:
        _run_and_notify(site_file, dates, today, reprocess, as_json)
    elif reprocess:
        raise SettingsError("--shadow and --full-pass publish nothing, so omit --reprocess.")
    else:
        from penwatch.pipeline.shadow import run_shadow

        site = load_site(site_file)
        model = site.model if shadow is None else shadow
        _print_and_check_days(run_shadow(site, model, dates, full_pass=full_pass), as_json)


def run_discover_stage(
    site_file: SiteFile, date: Date, reprocess: Reprocess = False, as_json: AsJson = False
) -> None:
    """List a day's recordings, resolve the model and write the plan."""
    from penwatch.pipeline.discover import Planner
    from penwatch.storage.plans import load_stage_results

    planner = Planner(load_site(site_file))
    planner.check_day_start([date])
    plan = planner.discover_day(date, reprocess=reprocess)
    print_model(load_stage_results(plan)["discover"], as_json)


def run_shard_stage(
    site_file: SiteFile, date: Date, run_id: RunId = None, as_json: AsJson = False
) -> None:
    """Decode the planned recordings into frame shards."""
    from penwatch.execution.executor import AutoExecutor
    from penwatch.pipeline import shard

    with AutoExecutor() as executor:
        result = shard.shard_recordings(_load_plan(site_file, date, run_id), executor)
    print_model(result, as_json)


def run_detect_stage(
    site_file: SiteFile, date: Date, run_id: RunId = None, as_json: AsJson = False
) -> None:
    """Scan the shards with the model, and confirm each trigger at a higher frame rate."""
    from penwatch.execution.executor import AutoExecutor
    from penwatch.pipeline import detect

    with AutoExecutor() as executor:
        result = detect.detect_mounts(_load_plan(site_file, date, run_id), executor)
    print_model(result, as_json)


def run_aggregate_stage(
    site_file: SiteFile, date: Date, run_id: RunId = None, as_json: AsJson = False
) -> None:
    """Apply the timeline rules and publish the day's tables."""
    from penwatch.pipeline.run import aggregate_stored_detections

    day = aggregate_stored_detections(_load_plan(site_file, date, run_id))
    _print_and_check_days([day], as_json)


def run_report_stage(site_file: SiteFile, date: Date, as_json: AsJson = False) -> None:
    """Encode a published day's clips and write its report page."""
    from penwatch.execution.executor import AutoExecutor
    from penwatch.pipeline import report
    from penwatch.pipeline.cleanup import collect_garbage
    from penwatch.pipeline.discover import build_report_plan
    from penwatch.pipeline.run import get_report_url

    plan = build_report_plan(load_site(site_file), date)
    with AutoExecutor() as executor:
        result, path = report.report_day(plan, executor), get_report_url(plan)
    collect_garbage(plan)
    text = f"{result}\nReport: {path}"
    options.print_result(result.model_dump() | {"report": path}, text, as_json)


def _run_and_notify(
    site_file: Path, dates: list[dt.date] | None, today: bool, reprocess: bool, as_json: bool
) -> None:
    from penwatch.alerts.notifier import notify_on_exit
    from penwatch.pipeline import run
    from penwatch.pipeline.summary import raise_on_empty_dates

    with notify_on_exit("run", lambda: load_site(site_file)) as site:
        try:
            days = run.run_days(site, dates, today=today, reprocess=reprocess)
        except run.DaysFailedError as error:
            _print_days(error.summaries, as_json)
            raise
        _print_days(days, as_json)
        raise_on_empty_dates(run.list_empty_dates(site, days, today=today))


def _load_plan(site_file: Path, date: dt.date, run_id: str | None) -> Plan:
    from penwatch.pipeline.discover import load_current_plan

    return load_current_plan(load_site(site_file), date, run_id)


def _print_and_check_days(days: Sequence[DaySummary | ShadowDay], as_json: bool) -> None:
    from penwatch.pipeline.summary import raise_on_empty_dates

    _print_days(days, as_json)
    raise_on_empty_dates([str(day.date) for day in days if not day.observed_s])


def _print_days(days: Sequence[DaySummary | ShadowDay], as_json: bool) -> None:
    results = {"days": [day.model_dump(mode="json") for day in days]}
    options.print_result(results, "\n\n".join(map(str, days)), as_json)


def schedule_runs(
    site_files: Annotated[list[Path], Argument(description="The site files.", metavar="SITE...")],
    host: Annotated[str, Option(metavar="URL", description="The Kubeflow Pipelines API.")],
    image: Annotated[str, Option(description="CPU container image.")],
    gpu_image: Annotated[
        str | None, Option(description="CUDA container image, for training and GPU detection.")
    ] = None,
    cron: Annotated[
        str | None,
        Option(description="'MINUTE HOUR * * *', site time. Default: 2 h after the day ends."),
    ] = None,
    today: Annotated[bool, Option("--today", description="Also schedule intraday runs.")] = False,
    today_cron: Annotated[
        str | None, Option(description="Intraday --cron. Implies --today. Default: every 3 h.")
    ] = None,
    detect_on: Annotated[str, Option(metavar="cpu|gpu", description="Detection workers.")] = "cpu",
    max_workers: Annotated[int, Option(description="Maximum Ray workers per site.", ge=1)] = 4,
    job_hours: Annotated[float, Option(description="Timeout of each Ray job.")] = 8,
    ray_address: Annotated[
        str, Option(metavar="URL", description="Jobs API of an existing Ray cluster.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Upload the Kubeflow pipelines, and create or update each site's recurring runs."""
    options.require_extra("kubeflow", "kfp")
    from penwatch.kube import schedules
    from penwatch.kube.steps import RaySettings

    ray = RaySettings(image, detect_on, max_workers, job_hours, ray_address)
    if ray.worker_type == "gpu" and not (gpu_image or ray_address):
        raise SettingsError("--detect-on gpu needs --gpu-image.")
    sites = [load_site(file) for file in site_files]
    today = today or today_cron is not None
    deployment = schedules.schedule_sites(
        sites, host, image, gpu_image, cron, ray.to_parameters(), today=today, today_cron=today_cron
    )
    print_model(deployment, as_json)


def run_demo(
    directory: Annotated[Path, Argument(description="Destination.", metavar="[DIR]")] = DEMO_PATH,
    seed: Annotated[int, Option(description="Seed of the barn, footage and model.", ge=0)] = 0,
    as_json: AsJson = False,
) -> None:
    """Simulate a farm, train and promote a detector, run a day and write its report."""
    options.require_extra("torch", "torch", "timm")
    from penwatch import demo

    print_model(demo.run_demo(directory, seed), as_json)
