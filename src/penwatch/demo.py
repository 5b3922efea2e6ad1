"""An end-to-end run on a simulated farm, with a private model registry and a local executor."""

import datetime as dt
import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel
from ruamel.yaml import YAML

from penwatch import simulation
from penwatch.clock import to_us
from penwatch.console import track_progress
from penwatch.errors import SettingsError
from penwatch.evaluation.events import get_event_span
from penwatch.evaluation.matching import match_truth
from penwatch.evaluation.truth import read_truth
from penwatch.execution.executor import AutoExecutor
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.pipeline.detect import detect_mounts
from penwatch.pipeline.discover import Planner
from penwatch.pipeline.report import report_day
from penwatch.pipeline.shard import shard_recordings
from penwatch.pipeline.summary import DaySummary
from penwatch.registry import set_champion
from penwatch.simulation import DEMO_DAY, Barn, Stretch, Truth
from penwatch.simulation.footage import find_first_occurrence
from penwatch.site import Site, load_site
from penwatch.storage.plans import get_output
from penwatch.tables.parquet import Row, read_rows
from penwatch.training import DEMO_TRAINING, train

logger = logging.getLogger(__name__)

IMAGE_COUNT = 1000
MARKER_FILE = ".penwatch-demo"
GENERATED_DIRECTORIES = "archive", "dataset", "output", "mlruns"
EARLIER_DAY = DEMO_DAY - dt.timedelta(days=21)
"""One oestrous cycle earlier, so that the report has a history and a return to heat."""
MORNING_MINUTES = 30
DAY_STARTS_AT, MORNING_RUN_AT = dt.time(5), dt.time(5, MORNING_MINUTES)
PEN_NAMES = {"heifers": "Heifers", "dry-cows": "Dry cows"}


class PenResult(BaseModel):
    pen: str
    true: int
    found: int
    matched: int


class DemoResult(BaseModel):
    pens: list[PenResult]
    recall: float
    precision: float
    site_file: Path
    truth_file: Path
    day: DaySummary
    report: Path

    def __str__(self) -> str:
        rows = [f"  {row.pen:<10}{row.true:>6}{row.found:>7}{row.matched:>9}" for row in self.pens]
        lines = [
            "On simulated footage that training never saw, with looped footage counted once:",
            f"  {'pen':<10}{'true':>6}{'found':>7}{'matched':>9}",
            *rows,
            f"  recall {self.recall:.0%}, precision {self.precision:.0%}",
            f"Site file: {self.site_file}\nTruth table: {self.truth_file}",
            f"Tables: {self.day.tables}\nReport: {self.report}",
        ]
        return "\n".join(lines)


def run_demo(directory: Path, seed: int = 0) -> DemoResult:
    """Generate a dataset, train a model and process two days, all under `directory`."""
    directory = directory.resolve()
    _reset_directory(directory)
    barn, tracking_uri = Barn(look_seed=seed), f"sqlite:///{directory / 'mlflow.db'}"
    logger.info("Rendering labelled images of a simulated barn ...")
    simulation.write_dataset(directory / "dataset", barn, seed=seed, image_count=IMAGE_COUNT)
    result = train(directory / "dataset", seed=seed, tracking_uri=tracking_uri, **DEMO_TRAINING)
    champion = set_champion(
        result.name, result.version, allow_simulated=True, tracking_uri=tracking_uri
    )
    logger.info("%s is the champion of the demo's own registry.", champion)
    return _record_and_process(directory, barn, seed, tracking_uri)


def _record_and_process(directory: Path, barn: Barn, seed: int, tracking_uri: str) -> DemoResult:
    archive, day_start = directory / "archive", dt.datetime.combine(DEMO_DAY, DAY_STARTS_AT)
    segments = simulation.plan_demo(EARLIER_DAY) + simulation.plan_morning(
        day_start, MORNING_MINUTES
    )
    with track_progress("Recording the barn", 1) as on_progress:
        truth = simulation.record(archive, barn, segments, seed=seed, on_progress=on_progress)
    site_file, truth_file = _write_site_file(directory, truth), directory / "truth.csv"
    truth.write_csv(truth_file)
    site = load_site(site_file)
    *_, day = _run_morning_pipeline(site, tracking_uri)
    pens = _count_pen_events(site, truth_file, segments)
    matched = sum(pen.matched for pen in pens)
    return DemoResult(
        pens=pens,
        recall=matched / len(truth.events),
        precision=matched / max(1, sum(pen.found for pen in pens)),
        site_file=site_file,
        truth_file=truth_file,
        day=day,
        report=Path(site.output) / get_output(site).get_report_key(DEMO_DAY),
    )


def _run_morning_pipeline(site: Site, tracking_uri: str) -> Iterator[DaySummary]:
    """Run as of `MORNING_RUN_AT`, so that the rest of the day does not count as missing."""
    planned_us = to_us(dt.datetime.combine(DEMO_DAY, MORNING_RUN_AT, site.timezone))
    planner = Planner(site, tracking_uri)
    with AutoExecutor("local") as executor:
        for date in EARLIER_DAY, DEMO_DAY:
            plan = planner.discover_day(date).model_copy(update={"planned_us": planned_us})
            shard_recordings(plan, executor)
            detect_mounts(plan, executor)
            yield aggregate_day(plan)
            report_day(plan, executor)


def _reset_directory(directory: Path) -> None:
    """Delete the output of an earlier demo. Reject a non-empty `directory` without its marker."""
    if directory.is_file() or (any(directory.glob("*")) and not (directory / MARKER_FILE).exists()):
        raise SettingsError(f"{directory} is not empty. Choose a new directory for the demo.")
    for name in GENERATED_DIRECTORIES:
        shutil.rmtree(directory / name, ignore_errors=True)
    (directory / "mlflow.db").unlink(missing_ok=True)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / MARKER_FILE).touch()


def _write_site_file(directory: Path, truth: Truth) -> Path:
    cameras = {}
    for camera, outlines in truth.pens.items():
        pens = {pen: {"name": PEN_NAMES[pen], "outline": outlines[pen]} for pen in outlines}
        cameras[camera] = {"files": truth.files[camera], "pens": pens}
    settings = {
        "site": "demo-farm",
        "timezone": "Europe/Amsterdam",
        "species": "cattle",
        "archive": "archive",
        "output": "output",
        "model": "models:/mounting@champion",
        "day_starts_at": f"{DAY_STARTS_AT:%H:%M}",
        "cameras": cameras,
    }
    yaml = YAML()
    yaml.default_flow_style, yaml.representer.ignore_aliases = None, lambda _: True
    yaml.dump(settings, directory / "site.yaml")
    return directory / "site.yaml"


def drop_repeated_events(rows: Sequence[Row], segments: Sequence[Stretch]) -> Iterator[Row]:
    """Yield the `events` in `rows`, except those that repeat an earlier one in a looped segment."""
    first_starts: dict[tuple[str, dt.datetime], dt.datetime] = {}
    for row in sorted(rows, key=lambda row: row["started_local"]):
        key = row["pen"], find_first_occurrence(segments, row["started_local"])
        if first_starts.setdefault(key, row["started_local"]) == row["started_local"]:
            yield row


def _count_pen_events(site: Site, truth_file: Path, segments: Sequence[Stretch]) -> list[PenResult]:
    expected, output = read_truth(truth_file, site), get_output(site)
    rows = [row for date in (EARLIER_DAY, DEMO_DAY) for row in read_rows(output, "events", date)]
    detected = [get_event_span(row) for row in drop_repeated_events(rows, segments)]
    true_counts = Counter(span.location for span in expected)
    found_counts = Counter(span.location for span in detected)
    matches = Counter(span.location for span, _ in match_truth(expected, detected))
    return [
        PenResult(pen=pen, true=true_counts[pen], found=found_counts[pen], matched=matches[pen])
        for pen in sorted(true_counts | found_counts)
    ]
