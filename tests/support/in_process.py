"""Publish a day without starting Ray."""

from penwatch.execution.executor import LocalExecutor
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.pipeline.detect import detect_mounts
from penwatch.pipeline.discover import Planner
from penwatch.pipeline.shard import shard_recordings
from tests.support.farm import DAY


class CountingExecutor(LocalExecutor):
    """A `LocalExecutor` that counts its jobs."""

    job_count = 0

    def run_tasks(self, label, function, jobs, **options):
        self.job_count += len(jobs)
        super().run_tasks(label, function, jobs, **options)


def publish_day(farm):
    plan = Planner(farm.site).discover_day(DAY)
    shard_recordings(plan, CountingExecutor())
    detect_mounts(plan, CountingExecutor())
    aggregate_day(plan)
    return plan
