"""Measure recall and false alarms on long simulated footage in which no frame repeats.

python -m benchmarks.false_alarms --camera-hours 12
python -m benchmarks.false_alarms --scene changed --against CHECKOUT
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.footage import MIDNIGHT, SENSOR_NOISE, Stream
from benchmarks.model import get_trained_model
from benchmarks.running import run_day, write_site
from penwatch.evaluation.events import get_event_span, score_published_events
from penwatch.evaluation.footage import label_groups
from penwatch.evaluation.matching import Span, match_truth
from penwatch.evaluation.rates import format_rates
from penwatch.evaluation.truth import read_truth
from penwatch.simulation import DEMO_DAY, Barn, Stretch, Truth, record
from penwatch.simulation.footage import build_truth
from penwatch.site import load_site
from penwatch.storage.plans import get_output
from penwatch.tables.parquet import Row, read_rows

SEGMENT_S, FPS = 600, 5
CAMERAS = ["barn-1", "barn-3"]
MOUNTS_PER_SEGMENT = {"heifers": 6}
NEGATIVE_PEN = "dry-cows"
FIRST_SEED = 100_000  # No dataset, test or other benchmark uses these episodes.
SCENES = {
    "usual": "the barn that the model was trained on",
    "changed": "another floor and herd, and a hay rack",
    "varied": "mounts from every angle, and a crowded pen in every other segment",
}


def record_segment(archive: Path, barn: Barn, is_varied: bool, index: int) -> Truth:
    started_at = MIDNIGHT + timedelta(seconds=index * SEGMENT_S)
    is_night = index // 3 % 2 == 0
    options = {"crowded": is_varied and index % 2 == 1, "any_heading": is_varied}
    segment = Stretch(started_at, SEGMENT_S, MOUNTS_PER_SEGMENT, is_night, ("barn-2",), **options)
    return record(archive, barn, [segment], seed=FIRST_SEED + index, fps=FPS)


def record_archive(archive: Path, scene: str, camera_hours: float) -> Truth:
    is_changed = scene == "changed"
    barn = Barn(Stream.look_seed + is_changed, noise=SENSOR_NOISE, hay_rack=is_changed)
    record_index = partial(record_segment, archive, barn, scene == "varied")
    segment_count = round(camera_hours * 3600 / SEGMENT_S / len(CAMERAS))
    with ProcessPoolExecutor() as pool:
        truths = pool.map(record_index, range(segment_count))
        return build_truth([event for truth in truths for event in truth.events], CAMERAS)


def format_uncounted(rows: list[Row], mounts: list[Span]) -> list[str]:
    """Return a line per rule: its uncounted `rows`, and how many of them match `mounts`."""
    lines = []
    for reason, count in Counter(row["reason"] for row in rows).most_common():
        spans = [get_event_span(row) for row in rows if row["reason"] == reason and row["pen"]]
        lines.append(
            f"  {reason}: {count} tracks, {len(match_truth(mounts, spans))} at a true mount"
        )
    return lines


def score_run(site_file: Path, truth_file: Path, **variables: str) -> str:
    """Run the site with the environment `variables`, and return its metrics as text."""
    measurement, _ = run_day(site_file, **variables)
    site = load_site(site_file)
    mounts = read_truth(truth_file, site)
    score = score_published_events(site, mounts, [DEMO_DAY])
    heats = read_rows(get_output(site), "heats", DEMO_DAY)
    false_heat_count = sum(heat["pen"] == NEGATIVE_PEN for heat in heats)
    summary = (
        f"{score.matched} of {score.true} mounts, {len(score.unwatched)} in unobserved time; "
        f"{len(score.false_alarms)} false events, {false_heat_count} false heats; "
        f"{score.camera_days * 24:.2f} observed camera-hours in {measurement.wall_s:.0f} s"
    )
    groups = {"overall": score.overall} | label_groups(score.by_camera, score.by_lighting)
    uncounted = format_uncounted(read_rows(get_output(site), "uncounted", DEMO_DAY), mounts)
    return "\n".join([summary, *format_rates(groups), "Not counted:", *uncounted])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--camera-hours", type=float, default=12, help="At most 48.")
    parser.add_argument("--model", type=Path, help="Default: one trained on the simulated barn.")
    parser.add_argument("--scene", choices=SCENES, default="usual", help=str(SCENES))
    parser.add_argument("--against", type=Path, help="Also run the build in this checkout.")
    args = parser.parse_args()
    model = args.model or get_trained_model()
    builds: dict[str, dict[str, str]] = {"This build": {}}
    if args.against:
        builds[str(args.against)] = {"PYTHONPATH": str(args.against.resolve() / "src")}
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        truth = record_archive(directory / "archive", args.scene, args.camera_hours)
        truth.write_csv(truth_file := directory / "truth.csv")
        for index, (label, variables) in enumerate(builds.items()):
            site_file = write_site(directory, model, truth, output=f"output-{index}")
            print(f"{label}: {score_run(site_file, truth_file, **variables)}", flush=True)


if __name__ == "__main__":
    main()
