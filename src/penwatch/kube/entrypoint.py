"""The entry point of a Ray job: one stage over stored plans, without the site file or MLflow.

python -m penwatch.kube.entrypoint shard --output=s3://reports --site=farm 2025-03-01=RUN_ID
"""

import argparse
import datetime as dt
import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from penwatch.console import configure_logging
from penwatch.errors import PenwatchError
from penwatch.execution.executor import Executor, RayExecutor
from penwatch.kube.batch import PlanBatch
from penwatch.pipeline import detect, report, shard
from penwatch.schemas.plan import Plan
from penwatch.storage.plans import StageResult

logger = logging.getLogger(__name__)


class Stage(NamedTuple):
    run: Callable[[Plan, Executor], StageResult]
    list_pending_jobs: Callable[[Plan], Sequence[object]]


STAGES = {
    "shard": Stage(shard.shard_recordings, shard.list_pending_jobs),
    "detect": Stage(detect.detect_mounts, detect.list_pending_jobs),
    "report": Stage(report.report_day, report.list_pending_jobs),
}


def build_command(
    stage: str, batch: PlanBatch, device: str = "cpu", *, keep_going: bool = False
) -> list[str]:
    """Return the unquoted argv that runs `stage` on `batch`."""
    return [
        *("python", "-m", "penwatch.kube.entrypoint", stage),
        *(f"--output={batch.output}", f"--site={batch.site}", f"--device={device}"),
        *(["--keep-going"] if keep_going else []),
        *(f"{date}={run_id}" for date, run_id in batch.run_ids.items()),
    ]


def run_stage(stage: str, batch: PlanBatch, device: str, keep_going: bool) -> None:
    """Run `stage` on `device`, which is explicit as a cluster scaled to zero reports no GPU."""

    def run_plan(plan: Plan) -> None:
        site = plan.site.model_copy(update={"device": device})
        logger.info("%s", STAGES[stage].run(plan.model_copy(update={"site": site}), executor))

    with RayExecutor(os.environ.get("RAY_ADDRESS") or "auto") as executor:
        results = batch.map_plans(run_plan)
    if not keep_going:
        batch.apply_results(results).raise_on_failures()
    elif len(batch.run_ids) == 1:  # With several days, map_days logs each failure.
        for date, error in results.failures.items():
            logger.error("%s failed: %s", date, error)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m penwatch.kube.entrypoint")
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("--output", required=True, help="The site's output URL.")
    parser.add_argument("--site", required=True, help="The site's name.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--keep-going", action="store_true", help="Exit with 0 even if days fail.")
    parser.add_argument("plans", nargs="+", type=_parse_plan_reference, metavar="DATE=RUN_ID")
    args = parser.parse_args(argv)
    configure_logging()
    batch = PlanBatch(output=args.output, site=args.site, run_ids=dict(args.plans))
    try:
        run_stage(args.stage, batch, args.device, args.keep_going)
    except PenwatchError as error:
        logger.error("penwatch: %s", error)
        return error.exit_code
    return 0


def _parse_plan_reference(text: str) -> tuple[dt.date, str]:
    date, _, run_id = text.partition("=")
    with suppress(ValueError):
        if run_id:
            return dt.date.fromisoformat(date), run_id
    raise argparse.ArgumentTypeError(f"{text!r} is not DATE=RUN_ID")


if __name__ == "__main__":
    sys.exit(main())
