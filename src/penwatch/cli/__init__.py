"""The command line. Commands import their dependencies lazily, so that `--help` is instant."""

import sys
from collections.abc import Callable

import typer

from penwatch.cli import labeling, models, onboarding, pipeline, results, training
from penwatch.errors import PenwatchError

app = typer.Typer(
    description="Per-pen timelines of mounting, from a farm recorder's nightly archive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": pipeline.run_demo,
    "init": onboarding.init_site,
    "check": onboarding.check_site,
    "run": pipeline.run_pipeline,
    "discover": pipeline.run_discover_stage,
    "shard": pipeline.run_shard_stage,
    "detect": pipeline.run_detect_stage,
    "aggregate": pipeline.run_aggregate_stage,
    "report": pipeline.run_report_stage,
    "query": results.run_query,
    "schedule": pipeline.schedule_runs,
    "bootstrap": labeling.bootstrap_site,
    "review": labeling.review_site,
    "dataset": labeling.create_dataset,
    "frames": training.export_frames,
    "train": training.train_model,
    "evaluate": training.evaluate_model,
    "score": training.score_events,
    "calibrate": training.calibrate_thresholds,
    "open": results.open_report,
}
for name, command in COMMANDS.items():
    app.command(name)(command)
app.add_typer(models.app, name="models")


@app.callback()
def _start_command() -> None:
    from penwatch.console import configure_logging  # `--help` does not import rich.

    configure_logging()


def main() -> None:
    try:
        app()
    except PenwatchError as error:
        print(f"penwatch: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
