"""Time `penwatch bootstrap` on an hour of default footage, with examples from another barn.

python -m benchmarks.bootstrap [--hours 4 --minutes 5]
"""

import argparse
import datetime as dt
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.first_detector import EXAMPLE_IMAGE_COUNT
from benchmarks.footage import make_long_archive
from benchmarks.measure import measure_command
from benchmarks.running import PENWATCH_PATH, write_site
from penwatch.simulation import DEMO_DAY, Barn, write_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=1)
    args, options = parser.parse_known_args()
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        truth = make_long_archive(directory / "archive", args.hours)
        examples = write_dataset(directory / "examples", Barn(100), image_count=EXAMPLE_IMAGE_COUNT)
        site = write_site(directory, directory / "no-model", truth)
        command = [PENWATCH_PATH, "bootstrap", site, "--date", DEMO_DAY, "--examples", examples]
        measurement = measure_command([*command, "--json", *options])
    candidates = json.loads(measurement.stdout)
    times = [dt.datetime.fromisoformat(item["at"]).replace(tzinfo=None) for item in candidates]
    recalled_count = sum(
        any(event.started_at <= time <= event.ended_at for time in times) for event in truth.events
    )
    print(
        f"{args.hours:g} h: {measurement.wall_s:.0f} s, {measurement.peak_mb:.0f} MB; "
        f"{recalled_count} of {len(truth.events)} mounts among its {len(times)} candidates"
    )


if __name__ == "__main__":
    main()
