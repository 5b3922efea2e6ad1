"""The components of the `nightly` and `backfill` pipelines."""

from kfp.dsl import Markdown, Metrics, Output

from components.base import component


@component
def discover(
    site: str,
    counts: Output[Metrics],
    summary: Output[Markdown],
    scheduled_time: str = "",
    first_date: str = "",
    last_date: str = "",
    reprocess: bool = False,
    today: bool = False,
) -> dict:
    """List the archive, resolve the model and write a plan for each day."""
    from penwatch.kube import step_result, steps

    with step_result.exit_on_error():
        result = steps.discover_days(site, scheduled_time, first_date, last_date, reprocess, today)
        return result.write_artifacts(counts, summary)


@component
def shard(
    plans: dict,
    max_workers: int,
    job_hours: float,
    ray_address: str,
    image: str,
    counts: Output[Metrics],
    summary: Output[Markdown],
) -> dict:
    """Decode the planned recordings into frame shards, on Ray's CPU workers."""
    from penwatch.kube import step_result, steps

    with step_result.exit_on_error():
        ray = steps.RaySettings(image, "cpu", max_workers, job_hours, ray_address)
        return steps.run_on_ray("shard", plans, ray).write_artifacts(counts, summary)


@component
def detect(
    plans: dict,
    detect_on: str,
    max_workers: int,
    job_hours: float,
    ray_address: str,
    image: str,
    gpu_image: str,
    counts: Output[Metrics],
    summary: Output[Markdown],
) -> dict:
    """Scan the shards and confirm each trigger, on Ray's CPU or GPU workers."""
    from penwatch.kube import step_result, steps

    with step_result.exit_on_error():
        worker_image = gpu_image if detect_on == "gpu" else image
        ray = steps.RaySettings(worker_image, detect_on, max_workers, job_hours, ray_address)
        return steps.run_on_ray("detect", plans, ray).write_artifacts(counts, summary)


@component
def aggregate(plans: dict, counts: Output[Metrics], summary: Output[Markdown]) -> dict:
    """Publish each day's tables, and record the days without readable footage."""
    from penwatch.kube import step_result, steps

    with step_result.exit_on_error():
        return steps.publish_days(plans).write_artifacts(counts, summary)


@component
def report(
    plans: dict,
    max_workers: int,
    job_hours: float,
    ray_address: str,
    image: str,
    counts: Output[Metrics],
    summary: Output[Markdown],
) -> dict:
    """Write each day's page, and encode pending clips on Ray's CPU workers."""
    from penwatch.kube import step_result, steps

    with step_result.exit_on_error():
        ray = steps.RaySettings(image, "cpu", max_workers, job_hours, ray_address)
        return steps.run_on_ray("report", plans, ray).write_artifacts(counts, summary)


@component
def check_footage(plans: dict) -> None:
    """Fail the run if a day failed, or had no readable footage."""
    from penwatch.kube import step_result, steps

    with step_result.exit_on_error():
        steps.check_days(plans)
