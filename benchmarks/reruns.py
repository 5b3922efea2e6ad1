"""Time a day's first run, an unchanged rerun, and one late file beside that file alone.

python -m benchmarks.reruns --hours 1
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.footage import make_archive
from benchmarks.model import get_trained_model
from benchmarks.running import run_day, write_site
from penwatch.simulation import Truth

TARGET_RERUN_FRACTION, TARGET_RERUN_S = 0.05, 5


def time_run(directory: Path, model: Path, truth: Truth, **settings: str) -> tuple[float, int]:
    """Return the wall time of `penwatch run`, and its event count."""
    measurement, day = run_day(write_site(directory, model, truth, **settings))
    return measurement.wall_s, day["events"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=1)
    parser.add_argument("--file-s", type=int, default=600, help="The length of each recording.")
    parser.add_argument("--model", type=Path, help="Default: one trained on the simulated barn.")
    args = parser.parse_args()
    if args.hours * 3600 < 2 * args.file_s:
        parser.error("--hours must cover at least two recordings of --file-s.")
    model = args.model or get_trained_model()
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        truth = make_archive(directory / "archive", hours=args.hours, file_s=args.file_s)
        recordings = sorted((directory / "archive").rglob("*.mp4"))
        late_path = recordings[len(recordings) // 2]
        withheld_path = directory / "withheld" / late_path.relative_to(directory / "archive")
        withheld_path.parent.mkdir(parents=True)
        late_path.rename(withheld_path)
        first_s, first_count = time_run(directory, model, truth)
        rerun_s, rerun_count = time_run(directory, model, truth)
        alone_s, alone_count = time_run(directory, model, truth, archive="withheld", output="alone")
        withheld_path.rename(late_path)
        late_s, final_count = time_run(directory, model, truth)
    target_s = max(TARGET_RERUN_S, TARGET_RERUN_FRACTION * first_s)
    print(f"First run, {len(recordings) - 1} files: {first_s:.1f} s, {first_count} mounts")
    print(
        f"Unchanged rerun: {rerun_s:.1f} s, {rerun_count} mounts; "
        f"{rerun_s / first_s:.1%} of the first, against a target of under {target_s:.1f} s"
    )
    print(f"The late file alone: {alone_s:.1f} s, {alone_count} mounts")
    print(
        f"The day with it: {late_s:.1f} s, {final_count} mounts; "
        f"{late_s / alone_s:.2f} times as long"
    )
    print(f"The simulated footage has {len(truth.events)} mounts.")


if __name__ == "__main__":
    main()
