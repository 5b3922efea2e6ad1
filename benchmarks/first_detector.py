"""Follow the guide to a first detector on a simulated farm, then retrain after its scene changes.

python -m benchmarks.first_detector DIRECTORY
"""

import argparse
import datetime as dt
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.measure import measure_command
from benchmarks.reviewer import Day, Reviewer
from benchmarks.running import PENWATCH_PATH
from penwatch.clock import to_datetime
from penwatch.simulation import Barn, write_dataset
from penwatch.simulation.scene import PENS
from penwatch.site import load_site
from penwatch.storage.plans import get_output
from penwatch.tables.parquet import read_rows

EXAMPLE_IMAGE_COUNT = 60
TRAINING_OPTIONS = "--recipe", "same-cameras", "--minutes", 5
ARCHIVE = Path("recorder")


class SimulatedFarm:
    """A site in the working directory, driven through the command line."""

    site = Path("site.yaml")

    def __init__(self, first_days: list[Day]) -> None:
        for day in first_days:
            day.write_recordings(ARCHIVE)
        self.run_cli("init", ARCHIVE, "--timezone", "UTC")
        self.reviewer = Reviewer(self.site.resolve())
        self.reviewer.draw_pens()

    def run_cli(self, *arguments: object) -> Any:
        measurement = measure_command([PENWATCH_PATH, *arguments, "--json"])
        print(f"  penwatch {arguments[0]}: {measurement.wall_s:.0f} s", flush=True)
        return json.loads(measurement.stdout)

    def run_on_day(self, day: Day, command: str, *options: object) -> Any:
        day.write_recordings(ARCHIVE)
        return self.run_cli(command, self.site, "--date", day.date, *options)

    def review_day(self, day: Day, max_items: int, *, add_missed: bool = False) -> None:
        answers = self.reviewer.review_day(day, max_items, add_missed=add_missed)
        confirmed_count = answers[:30].count("confirmed")
        print(
            f"{day.date}: {dict(Counter(answers))}; {confirmed_count} of the first 30 confirmed",
            flush=True,
        )

    def train_and_promote(self, *options: object) -> None:
        version = self.run_cli("dataset", self.site, "--simulated")
        self.run_cli("train", version["dataset"], *TRAINING_OPTIONS, *options)
        decision = self.run_cli("models", "promote", "--allow-simulated")
        print(
            f"Dataset {version['version']}: {version['sides']}\nPromotion: {decision}", flush=True
        )

    def score_day(self, day: Day, title: str) -> None:
        """Score `day`, which is never used for review, training or model selection."""
        self.run_on_day(day, "run", "--reprocess")
        rows = [
            f"{pen},{to_datetime(mount.start_us)},{to_datetime(mount.end_us)}\n"
            for pen in PENS
            for mount in day.iter_mounts(pen)
        ]
        (truth := Path("truth.csv")).write_text("pen,started_at,ended_at\n" + "".join(rows))
        score = self.run_cli("score", self.site, truth)
        metrics = {
            key: len(value) if isinstance(value, list) else value for key, value in score.items()
        }
        events = read_rows(get_output(load_site(self.site)), "events", day.date)
        metrics["matched_with_a_box_on_the_pair"] = sum(
            any(day.is_box_on_mount(pen, mount, event) for event in events)
            for pen in PENS
            for mount in day.iter_mounts(pen)
        )
        print(f"{title}: {metrics}", flush=True)


def plan_days(barn: Barn, first_date: dt.date, mounts: int) -> list[Day]:
    """Return a training day, a short day that becomes test data, and an unseen day."""
    plans = (300, mounts), (100, 3), (300, 20)
    return [Day(first_date + dt.timedelta(days), barn, *plan) for days, plan in enumerate(plans)]


def run_first_round(barn: Barn, first_date: dt.date, examples: list[object]) -> SimulatedFarm:
    train_day, test_day, unseen_day = plan_days(barn, first_date, mounts=12)
    farm = SimulatedFarm([train_day, test_day])
    farm.run_on_day(train_day, "bootstrap", *examples)
    farm.review_day(train_day, 125)
    farm.run_on_day(test_day, "bootstrap")
    farm.review_day(test_day, 25)
    farm.train_and_promote()
    farm.score_day(unseen_day, "The first champion, on an unseen day")
    return farm


def run_second_round(farm: SimulatedFarm, barn: Barn, first_date: dt.date) -> None:
    train_day, test_day, unseen_day = plan_days(barn, first_date, mounts=20)
    farm.score_day(unseen_day, "The first champion, on an unseen day of the changed scene")
    for day, max_items in (train_day, 200), (test_day, 50):
        farm.run_on_day(day, "run")
        farm.review_day(day, max_items, add_missed=True)
    farm.train_and_promote("--from", "models:/mounting@champion", "--negatives", farm.site)
    farm.score_day(unseen_day, "The second champion, on the same day")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="A new working directory.")
    parser.add_argument("--seed", type=int, default=0, help="Seed of the barn and the dates.")
    args = parser.parse_args()
    args.directory.mkdir()
    os.chdir(args.directory)
    look_seed, first_date = 100 + 10 * args.seed, dt.date(2025, 3, 1) + dt.timedelta(10 * args.seed)
    write_dataset(Path("photos"), Barn(look_seed), image_count=EXAMPLE_IMAGE_COUNT)
    farm = run_first_round(
        Barn(look_seed + 1), first_date, ["--examples", "photos", "--classes", "mounting"]
    )
    run_second_round(farm, Barn(look_seed + 2, hay_rack=True), first_date + dt.timedelta(30))


if __name__ == "__main__":
    main()
