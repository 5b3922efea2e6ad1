"""Time the whole `penwatch run` against the tuned peer and the key-frame baseline.

python -m benchmarks.nightly                      # the headline case, on four hours
python -m benchmarks.nightly all --hours 1
python -m benchmarks.nightly usual s3 one-worker
python -m benchmarks.nightly --hours 24 --device auto cuda cpu --alone
"""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.baselines import PEER_PYTHON, measure_key_frame_baseline, measure_peer_speed
from benchmarks.footage import CACHE_DIRECTORY, Stream, make_archive, make_long_archive
from benchmarks.model import get_trained_model
from benchmarks.running import run_day, write_site
from penwatch.clock import to_us
from penwatch.evaluation.events import get_event_span
from penwatch.evaluation.matching import Span, match_truth
from penwatch.registry.model_files import copy_model
from penwatch.schemas.model_card import VERIFIER_FILES, ModelCard
from penwatch.simulation import DEMO_DAY, Truth
from penwatch.site import load_site
from penwatch.storage.plans import get_output
from penwatch.tables.parquet import read_rows
from tests.infra.services import serve_seaweedfs

Run = Callable[[], tuple[float, str]]
BASELINE_HOURS = 1 / 6

_latest_baselines: dict[Stream, tuple[float, float]] = {}
"""A machine's speed drifts, so the baselines are measured before and after each run."""


class Case(NamedTuple):
    stream: Stream = Stream()
    archive: dict[str, Any] = {}  # noqa: RUF012
    site: dict[str, Any] = {}  # noqa: RUF012


CASES = {
    "usual": Case(),
    "s3": Case(site={"archive": "s3://bench/archive", "output": "s3://bench/output"}),
    "one-worker": Case(),
    "h264": Case(Stream(codec="h264")),
    "2688x1520": Case(Stream(size=(2688, 1520))),
    "program-stream": Case(archive={"container": "hikvision"}),
    "ten-second-files": Case(archive={"file_s": 10}),
    "key-frames-10s": Case(Stream(key_every_s=10)),
    "sheep": Case(site={"shortest_mount_s": 1}),
    "60-mounts": Case(archive={"mounts_per_hour": 60}),
    "false-hit": Case(Stream(has_decoy=True)),
}


def measure_baselines(stream: Stream, peer_python: Path) -> tuple[float, float]:
    """Return the peer's and the key-frame baseline's speed on their best case: one long MP4."""
    with TemporaryDirectory() as temporary_directory:
        make_archive(Path(temporary_directory), hours=BASELINE_HOURS, stream=stream)
        os.sync()
        video_path = next(Path(temporary_directory).iterdir())
        return measure_peer_speed(video_path, stream, peer_python), measure_key_frame_baseline(
            video_path, stream
        )


@contextmanager
def prepare_environment(name: str, directory: Path) -> Iterator[dict[str, str]]:
    """Set up the case `name`, and yield the run's environment variables."""
    if name == "s3":
        (directory / "s3").mkdir()
        with serve_seaweedfs(directory / "s3") as client:
            client.create_bucket(Bucket="bench")
            for path in (directory / "archive").iterdir():
                client.upload_file(str(path), "bench", f"archive/{path.name}")
                path.unlink()
            yield {key: value for key, value in os.environ.items() if key.startswith("AWS_")}
    elif name == "one-worker":
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(cores)])
        try:
            yield {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
        finally:
            os.sched_setaffinity(0, cores)
    else:
        yield {}


def count_matches(site_file: Path, truth: Truth) -> int:
    rows = read_rows(get_output(load_site(site_file)), "events", DEMO_DAY)
    detected = map(get_event_span, rows)
    expected = [
        Span(to_us(started_at.replace(tzinfo=UTC)), to_us(ended_at.replace(tzinfo=UTC)), pen)
        for pen, started_at, ended_at, _ in truth.events
    ]
    return len(match_truth(expected, detected))


def time_run(
    name: str, hours: float, model: Path, device: str, **extra_variables: str
) -> tuple[float, str]:
    """Return the run's speed as a multiple of real time, and a one-line summary."""
    case = CASES[name]
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        truth = make_long_archive(directory / "archive", hours, stream=case.stream, **case.archive)
        site = write_site(directory, model, truth, device=device, **case.site)
        with prepare_environment(name, directory) as variables:
            measurement, day = run_day(site, **variables, **extra_variables)
            match_count = count_matches(site, truth)
    speed = hours * 3600 / measurement.wall_s
    return speed, (
        f"{name}, {hours:g} h, device {device}: {measurement.wall_s:.1f} s, "
        f"{measurement.cpu_s:.0f} s of CPU, {measurement.peak_mb:.0f} MB; "
        f"{match_count} of {len(truth.events)} mounts, {day['events'] - match_count} false, "
        f"{day['too_long']} too long; {speed:.1f} times real time"
    )


def compare_with_baselines(run: Run, stream: Stream, peer_python: Path) -> str:
    before = _latest_baselines.get(stream) or measure_baselines(stream, peer_python)
    speed, summary = run()
    _latest_baselines.clear()
    _latest_baselines[stream] = after = measure_baselines(stream, peer_python)
    peer_speed, baseline_speed = map(fmean, zip(before, after, strict=True))
    return (
        f"{summary}; {speed / peer_speed:.1f} times the peer "
        f"({before[0]:.1f} before, {after[0]:.1f} after); "
        f"{baseline_speed / speed:.2f} times the key-frame baseline's time ({baseline_speed:.0f})"
    )


def compare_runs(run: Run, run_baseline: Run, baseline_label: str) -> str:
    """Time `run` and `run_baseline` in ABBA order, which cancels linear drift."""
    results = run(), run_baseline(), run_baseline(), run()
    labels = "this build", baseline_label, baseline_label, "this build"
    lines = [f"{label}: {summary}" for label, (_, summary) in zip(labels, results, strict=True)]
    first, second, third, fourth = (1 / speed for speed, _ in results)
    ratio = (first + fourth) / (second + third)
    return "\n".join([*lines, f"This build takes {ratio:.2f} times the time of {baseline_label}."])


def copy_without_verifier(model: Path) -> Path:
    directory = CACHE_DIRECTORY / "model-without-verifier"
    copy_model(model, directory)
    ModelCard.read(model).model_copy(update={"verifier": None}).write(directory)
    for name in VERIFIER_FILES:
        (directory / name).unlink()
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default="usual", choices=[*CASES, "all"])
    parser.add_argument("--hours", type=float, nargs="+", default=[4])
    parser.add_argument("--model", type=Path, help="Default: one trained on the simulated barn.")
    parser.add_argument("--peer", type=Path, default=PEER_PYTHON, help="The peer's Python.")
    parser.add_argument("--device", nargs="+", default=["auto"], choices=["auto", "cpu", "cuda"])
    parser.add_argument("--alone", action="store_true", help="Skip both baselines.")
    parser.add_argument("--against", type=Path, help="Compare with another checkout instead.")
    parser.add_argument("--verifier-cost", action="store_true", help="Compare with no verifier.")
    args = parser.parse_args()
    names = [args.cases] if isinstance(args.cases, str) else args.cases
    model = args.model or get_trained_model()
    for name, hours, device in product(CASES if "all" in names else names, args.hours, args.device):
        run = partial(time_run, name, hours, model, device)
        if args.against:
            run_checkout = partial(run, PYTHONPATH=str(args.against.resolve() / "src"))
            summary = compare_runs(run, run_checkout, str(args.against))
        elif args.verifier_cost:
            run_detector = partial(time_run, name, hours, copy_without_verifier(model), device)
            summary = compare_runs(run, run_detector, "the detector alone")
        elif args.alone:
            _, summary = run()
        else:
            summary = compare_with_baselines(run, CASES[name].stream, args.peer)
        print(summary, flush=True)


if __name__ == "__main__":
    main()
