"""Measure the default run's recall, relative to a full pass at 5 frames per second.

python -m benchmarks.recall --mounts 300
"""

import argparse
import math
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.footage import MIDNIGHT, SENSOR_NOISE, Stream
from benchmarks.model import get_trained_model
from benchmarks.nightly import count_matches
from benchmarks.running import run_day, write_site
from penwatch.simulation import Barn, Stretch, record

STRETCH_S, MOUNTS = 100, {"heifers": 9, "dry-cows": 9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mounts", type=int, default=300)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--model", type=Path, help="Default: one trained on the simulated barn.")
    args = parser.parse_args()
    stretches = [
        Stretch(MIDNIGHT + timedelta(hours=hour), STRETCH_S, MOUNTS, hour % 2 == 1, ("barn-2",))
        for hour in range(math.ceil(args.mounts / sum(MOUNTS.values())))
    ]
    model, barn = args.model or get_trained_model(), Barn(Stream.look_seed, noise=SENSOR_NOISE)
    with TemporaryDirectory() as temporary_directory:
        truth = record(Path(temporary_directory, "archive"), barn, stretches, seed=args.seed)
        site = write_site(Path(temporary_directory), model, truth)
        _, day = run_day(site)
        match_count = count_matches(site, truth)
        _, full = run_day(site, "--full-pass")
    full_count = full["agreed"] + len(full["only_challenger"])
    false_count, agreed_count = day["events"] - match_count, full["agreed"]
    print(f"Default run: {match_count} of {len(truth.events)} mounts, {false_count} false.")
    recall = agreed_count / full_count
    print(f"It finds {agreed_count} of the full pass's {full_count}: {recall:.1%}")
    for event in full["only_challenger"]:
        print(
            f"  Missed: {event['duration_s']} s at {event['started_local']}, {event['confidence']}"
        )


if __name__ == "__main__":
    main()
