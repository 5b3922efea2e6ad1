"""Limit a camera-day's confirmation work and clips to what `BUDGET_MOUNTS_PER_H` mounts need."""

from penwatch.clock import HOUR, SAMPLE_PERIOD_US
from penwatch.intervals import Interval
from penwatch.tracking.triggers import ConfirmationJob, TriggerConfig

BUDGET_MOUNTS_PER_H = 60


def compute_mount_budget(start_us: int, end_us: int) -> int:
    """Return the number of mounts that a camera's budget covers from `start_us` to `end_us`."""
    return BUDGET_MOUNTS_PER_H * (end_us - start_us) // HOUR


def get_job_interval(job: ConfirmationJob) -> Interval:
    """Return the time in which a mount can lie, given the scanned frames that triggered `job`."""
    first_us, last_us = job.triggers[0].detection.at_us, job.triggers[-1].detection.at_us
    return first_us - job.sampling.max_gap_us, last_us + job.sampling.max_gap_us


def split_jobs_by_budget(
    jobs: list[ConfirmationJob], window_us: Interval, config: TriggerConfig
) -> tuple[list[ConfirmationJob], list[ConfirmationJob]]:
    """Return the `jobs` of one camera-day that are within its budget, and the rest, in order.

    A job costs the duration of its interval, and ranks by its best trigger, then by time. Jobs are
    never divided, so their keys do not depend on the budget. A full pass has no budget.
    """
    if config.scan_period_us <= SAMPLE_PERIOD_US:
        return jobs, []
    remaining_us = compute_mount_budget(*window_us) * (config.max_mount_us + 2 * config.max_gap_us)
    scores = [max(trigger.detection.score for trigger in job.triggers) for job in jobs]
    intervals = list(map(get_job_interval, jobs))
    selected_indexes = set()
    for index in sorted(range(len(jobs)), key=lambda index: (-scores[index], intervals[index])):
        start_us, end_us = intervals[index]
        if (remaining_us := remaining_us - (end_us - start_us)) < 0:
            break
        selected_indexes.add(index)
    return (
        [job for index, job in enumerate(jobs) if index in selected_indexes],
        [job for index, job in enumerate(jobs) if index not in selected_indexes],
    )
