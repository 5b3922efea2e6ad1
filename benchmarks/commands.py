"""Time the commands that have no benchmark of their own, on a small and a large input.

python -m benchmarks.commands
"""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.request import urlopen

from benchmarks import queries
from benchmarks.footage import MIDNIGHT, make_archive
from benchmarks.model import get_trained_model
from benchmarks.running import PENWATCH_PATH, write_site
from penwatch.labeling.review_day import ReviewDay
from penwatch.labeling.verdicts import submit_verdict
from penwatch.pipeline.discover import Planner
from penwatch.schemas.verdicts import VerdictInput
from penwatch.simulation import DEMO_DAY, Truth, write_dataset
from penwatch.site import load_site
from penwatch.storage.plans import get_output
from penwatch.tables.parquet import read_rows
from tests.kube.fake_kubeflow import serve_kubeflow


class InputSize(NamedTuple):
    camera_count: int
    day_count: int
    pen_count: int
    image_count: int
    clip_s: int
    mount_count: int


SIZES = InputSize(1, 1, 2, 50, 10, 1), InputSize(4, 365, 100, 500, 60, 20)


def write_archive(directory: Path, size: InputSize) -> Truth:
    """Write hourly recordings that are all hard links to ten seconds of 2560x1440."""
    truth = make_archive(directory / "one", hours=10 / 3600, mounts_per_hour=0)
    clip = next((directory / "one").iterdir())
    names = [f"ch{index:02}" for index in range(size.camera_count)]
    for hour in range(24 * size.day_count):
        started_at = MIDNIGHT + timedelta(hours=23 - hour)
        (day := directory / "archive" / f"{started_at:%Y-%m-%d}").mkdir(parents=True, exist_ok=True)
        for name in names:
            (day / f"{name}_{started_at:%Y%m%d%H%M%S}.mp4").hardlink_to(clip)
    (pens,) = truth.pens.values()
    files = {name: f"{{date:%Y-%m-%d}}/{name}_*" for name in names}
    return Truth([], dict.fromkeys(names, pens), files)


def write_truth(site_file: Path, days: int) -> Path:
    """Write a ground-truth CSV of every event in the latest `days` published days."""
    output, lines = get_output(load_site(site_file)), ["pen,started_at,ended_at"]
    for directory in sorted(Path(output.url).glob("tables/events/*/*"))[-days:]:
        day = date.fromisoformat(directory.name.removeprefix("date="))
        for row in read_rows(output, "events", day):
            lines.append(f"{row['pen']},{row['started_at']},{row['ended_at']}")
    (path := site_file.with_name("truth.csv")).write_text("\n".join(lines))
    return path


def iter_standalone_commands(
    directory: Path, size: InputSize
) -> Iterator[tuple[str, list[object]]]:
    model = get_trained_model().resolve()
    site = write_site(directory, model, write_archive(directory, size))
    dataset = write_dataset(
        directory / "dataset", image_count=size.image_count, val_fraction=0.8
    ).parent
    make_archive(directory / "clip", hours=size.clip_s / 3600, mounts_per_hour=0)
    (directory / "year").mkdir()
    history_site = queries.write_site(directory / "year", min(size.day_count, 30), size.pen_count)
    yield "--help", []
    yield "init", [directory / "archive", "--timezone", "UTC", "--out", directory / "new.yaml"]
    yield "check", [site, "--date", DEMO_DAY]
    yield "discover", [site, "--date", DEMO_DAY]
    yield "score", [history_site, write_truth(history_site, 30)]
    yield "frames", [*(directory / "clip").iterdir(), "--out", directory / "frames"]
    yield "evaluate", [model, dataset]
    yield "models import", [model, "--name", "mounting"]
    yield "models list", []
    yield "models promote", ["mounting", "--allow-simulated"]
    yield "models describe", ["compact" if size.day_count == 1 else "ewe-yolov3"]
    yield "models activation", [model, next(dataset.glob("images/train/*"))]
    unsplit_dataset = write_dataset(
        directory / "all", image_count=size.image_count, val_fraction=0
    ).parent
    yield "models anchors", [unsplit_dataset]
    yield "models similarity", [unsplit_dataset]
    with serve_kubeflow() as kubeflow:
        connection_options = "--host", kubeflow.url, "--image", "example.org/penwatch:1"
        yield "schedule", [*write_sites(directory, size.pen_count // 2), *connection_options]


def iter_day_commands(directory: Path, size: InputSize) -> Iterator[tuple[str, list[object]]]:
    """Yield commands that each depend on the output of the previous ones."""
    truth = make_archive(directory / "archive", hours=size.mount_count / 120, mounts_per_hour=120)
    site = write_site(directory, get_trained_model(), truth)
    Planner(load_site(site)).discover_day(DEMO_DAY)
    for stage in "shard", "detect", "aggregate", "report":
        yield stage, [site, "--date", DEMO_DAY]
    yield "open", [site, "--no-browser"]
    yield "review", [site, "--no-browser"]
    day = ReviewDay(load_site(site), DEMO_DAY)
    for item in day.events:
        submit_verdict(day, VerdictInput(item=item, answer="confirmed", region=item.region))
    yield "dataset", [site]


def write_sites(directory: Path, count: int) -> Iterator[Path]:
    locations = {"archive": "s3://nvr", "output": "s3://out", "model": "models:/mounting@champion"}
    settings = json.loads((directory / "site.yaml").read_text()) | locations
    for index in range(count):
        settings["site"] = f"farm{index}"
        (path := directory / f"farm{index}.yaml").write_text(json.dumps(settings))
        yield path


def time_command(name: str, arguments: list[object], directory: Path) -> float:
    """Return the command's wall time; for a server, the time to its first response."""
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{directory}/mlflow.db"}
    command, started = [PENWATCH_PATH, *name.split(), *map(str, arguments)], time.monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=directory, env=environment, text=True, **pipes) as process:
        if "--no-browser" in arguments:
            url = process.stdout.readline().strip()
            urlopen(f"{url}api/days/{DEMO_DAY}" if name == "review" else url).read()
            process.kill()
        elif (stderr := process.communicate()[1]) and process.returncode:
            raise SystemExit(f"{name} failed: {stderr}")
    return time.monotonic() - started


def main() -> None:
    durations: dict[str, list[str]] = {}
    for size, iter_commands in product(SIZES, (iter_standalone_commands, iter_day_commands)):
        with TemporaryDirectory() as temporary_directory:
            for name, arguments in iter_commands(Path(temporary_directory), size):
                duration_s = time_command(name, arguments, Path(temporary_directory))
                durations.setdefault(name, []).append(f"{duration_s:.2f} s")
    for name, times in durations.items():
        print(f"| `{name}` | {' | '.join(times)} |")


if __name__ == "__main__":
    main()
