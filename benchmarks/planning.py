"""Time `discover_day` and `aggregate_day` on many camera-days of synthetic listings and detections.

python -m benchmarks.planning --cameras 100 --days 10
"""

import argparse
import random
import time
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.footage import CAMERA, MIDNIGHT
from benchmarks.model import get_trained_model
from benchmarks.running import write_site
from penwatch.camera_health.alignment import make_thumbnail
from penwatch.camera_health.frame_content import make_preview
from penwatch.clock import HOUR, MINUTE, SAMPLE_PERIOD_US
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.pipeline.discover import Planner
from penwatch.schemas.detections import CameraDayResult, Detection, RecordingCoverage
from penwatch.schemas.frame_stats import Thumbnail
from penwatch.schemas.plan import Plan
from penwatch.schemas.recordings import CoverageInterval
from penwatch.simulation import DEMO_DAY, Barn, Truth, plan_episode
from penwatch.simulation.scene import CAMERAS
from penwatch.site import load_site
from penwatch.storage.plans import get_camera_result_key, get_output

HOURLY_BYTES = 1_800_000_000
MOUNTS_PER_DAY, SAMPLES_PER_MOUNT, THUMBNAIL_INTERVAL_US = 96, 20, 4 * MINUTE


def write_listing(directory: Path, cameras: list[str], days: int) -> None:
    """Write hourly recordings as sparse files, which use no disk space."""
    for hour in range(24 * days):
        started_at = MIDNIGHT + timedelta(hours=hour)
        (day := directory / f"{started_at:%Y-%m-%d}").mkdir(parents=True, exist_ok=True)
        for camera in cameras:
            with (day / f"{camera}_{started_at:%Y%m%d%H%M%S}.mp4").open("wb") as file:
                file.truncate(HOURLY_BYTES)


def render_thumbnails() -> list[Thumbnail]:
    barn, episode = Barn(), plan_episode(0, CAMERAS[CAMERA].pen, 100, 0)
    images = [barn.render(episode, CAMERA, 5.0 * index, night=index < 8) for index in range(20)]
    return [make_thumbnail(0, make_preview(image), image) for image in images]


def write_camera_results(plan: Plan, thumbnails: list[Thumbnail], rng: random.Random) -> None:
    _, start_us, end_us = plan.day
    day_thumbnails = [
        thumbnails[index // 18 % len(thumbnails)].model_copy(
            update={"at_us": at_us, "since_us": at_us}
        )
        for index, at_us in enumerate(range(start_us, end_us, THUMBNAIL_INTERVAL_US))
    ]
    for name, camera in plan.cameras.items():
        recordings = sorted({part.recording for chunk in camera.chunks for part in chunk.parts})
        intervals = [
            CoverageInterval(recording.start_us, recording.start_us + HOUR, "observed")
            for recording in recordings
        ]
        starts = sorted(rng.sample(range(start_us, end_us, MINUTE), MOUNTS_PER_DAY))
        result = CameraDayResult(
            recordings=[
                RecordingCoverage(recording, interval.end_us, [interval], None)
                for recording, interval in zip(recordings, intervals, strict=True)
            ],
            tracked_detections=[
                Detection(at_us + sample_index * SAMPLE_PERIOD_US, 0.9, (0.4, 0.4, 0.6, 0.6))
                for at_us in starts
                for sample_index in range(SAMPLES_PER_MOUNT)
            ],
            thumbnails=day_thumbnails,
        )
        get_output(plan.site).save(get_camera_result_key(plan, name), result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=100)
    parser.add_argument("--days", type=int, default=10)
    args = parser.parse_args()
    names = [f"ch{index:03}" for index in range(args.cameras)]
    outline = CAMERAS[CAMERA].pens[CAMERAS[CAMERA].pen]
    files = {name: f"{{date:%Y-%m-%d}}/{name}_*" for name in names}
    truth = Truth([], {name: {f"pen-{name}": outline} for name in names}, files)
    with TemporaryDirectory() as temporary_directory:
        write_listing(Path(temporary_directory, "archive"), names, args.days)
        site = load_site(write_site(Path(temporary_directory), get_trained_model(), truth))
        started, planner = time.monotonic(), Planner(site)
        plans = [planner.discover_day(DEMO_DAY + timedelta(index)) for index in range(args.days)]
        planning_s, thumbnails, rng = (
            time.monotonic() - started,
            render_thumbnails(),
            random.Random(0),
        )
        for plan in plans:
            write_camera_results(plan, thumbnails, rng)
        started = time.monotonic()
        events = sum(aggregate_day(plan).events for plan in plans)
        aggregating_s = time.monotonic() - started
    print(
        f"{args.cameras * args.days} camera-days, {events} mounts: planned in {planning_s:.1f} s, "
        f"aggregated in {aggregating_s:.1f} s"
    )


if __name__ == "__main__":
    main()
