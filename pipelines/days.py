"""The `nightly` and `backfill` pipelines, which differ only in how they select their days."""

from typing import Any

from kfp import dsl

from components.stages import aggregate, check_footage, detect, discover, report, shard
from penwatch.kube.packages import CPU_IMAGE, GPU_IMAGE
from pipelines.pods import (
    configure_ray_step,
    configure_step,
    mount_site_files,
    report_on_exit,
    restrict_pod,
)


def run_stages(
    discover_task: dsl.PipelineTask, detect_on: str, gpu_image: str, **ray_parameters: Any
) -> None:
    """Chain the stages after `discover_task`. Every Ray step receives `ray_parameters`."""
    discovered = configure_step(mount_site_files(discover_task), hours=2)
    sharded = configure_ray_step(shard(plans=discovered.outputs["Output"], **ray_parameters))
    detected = configure_ray_step(
        detect(
            plans=sharded.outputs["Output"],
            detect_on=detect_on,
            gpu_image=gpu_image,
            **ray_parameters,
        )
    )
    published = configure_step(
        aggregate(plans=detected.outputs["Output"]), hours=6, cpu="1", memory="4Gi"
    )
    reported = configure_ray_step(report(plans=published.outputs["Output"], **ray_parameters))
    # Last and never retried, so that a failed day does not block the others.
    restrict_pod(check_footage(plans=reported.outputs["Output"]), hours=0.25)


@dsl.pipeline(name="penwatch-nightly")
def nightly(
    site: str,
    scheduled_time: str = "",
    today: bool = False,
    detect_on: str = "cpu",
    max_workers: int = 4,
    job_hours: float = 8.0,
    ray_address: str = "",
    image: str = CPU_IMAGE,
    gpu_image: str = GPU_IMAGE,
) -> None:
    """Publish a site's last finished day, changed days of the week before, and today if asked."""
    with report_on_exit("nightly", site):
        run_stages(
            discover(site=site, scheduled_time=scheduled_time, today=today),
            detect_on=detect_on,
            max_workers=max_workers,
            job_hours=job_hours,
            ray_address=ray_address,
            image=image,
            gpu_image=gpu_image,
        )


@dsl.pipeline(name="penwatch-backfill")
def backfill(
    site: str,
    first_date: str,
    last_date: str = "",
    reprocess: bool = False,
    detect_on: str = "cpu",
    max_workers: int = 4,
    job_hours: float = 24.0,
    ray_address: str = "",
    image: str = CPU_IMAGE,
    gpu_image: str = GPU_IMAGE,
) -> None:
    """Publish a site's days from one date to another."""
    with report_on_exit("backfill", site):
        run_stages(
            discover(site=site, first_date=first_date, last_date=last_date, reprocess=reprocess),
            detect_on=detect_on,
            max_workers=max_workers,
            job_hours=job_hours,
            ray_address=ray_address,
            image=image,
            gpu_image=gpu_image,
        )
