"""Record the simulated barn into an archive of video files, with its ground truth."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple

from penwatch.simulation import recorder
from penwatch.simulation.barn import Barn, Episode, plan_episode
from penwatch.simulation.scene import CAMERAS, PENS, Outlines

DEMO_DAY = date(2025, 3, 12)

_KEY_FRAME_INTERVAL_S = 2.0
_LOOP_DURATION_S, _LOOP_FPS = 4, 1
_RNG_STREAM = 0  # Datasets use other streams.
_FORMATS: tuple[tuple[recorder.Container, recorder.Codec], ...] = (
    ("hikvision", "h264"),
    ("mp4", "h264"),
    ("hikvision", "hevc"),
    ("mp4", "h264"),
    ("hikvision", "h264"),
    ("mp4", "hevc"),
)


@dataclass(frozen=True)
class Stretch:
    """A recording segment. `started_at` is a whole second of the recorder's local time.

    `mounts` gives the count per pen, by default 0. A camera in `offline` writes no file. A `looped`
    segment repeats a few seconds without mounts at a low frame rate, so that hours are cheap.
    `crowded` and `any_heading` are as in `Herd`.
    """

    started_at: datetime
    duration_s: float
    mounts: Mapping[str, int] = field(default_factory=dict)
    night: bool = False
    offline: tuple[str, ...] = ()
    looped: bool = False
    crowded: bool = False
    any_heading: bool = False


class TrueEvent(NamedTuple):
    """A mount, in the recorder's local time, and the cameras that recorded it."""

    pen: str
    started_at: datetime
    ended_at: datetime
    cameras: tuple[str, ...]


class Truth(NamedTuple):
    """An archive's ground truth: events in time order, and each camera's outlines and file glob."""

    events: list[TrueEvent]
    pens: dict[str, Outlines]
    files: dict[str, str]

    def describe_cameras(self) -> dict[str, dict[str, str | Outlines]]:
        """Return the `cameras` section of a site file."""
        return {name: {"files": self.files[name], "pens": self.pens[name]} for name in self.pens}

    def write_csv(self, path: Path) -> None:
        """Write the events to `path`, as the truth table of `penwatch score`."""
        rows = [f"{pen},{start},{end}\n" for pen, start, end, _ in self.events]
        path.write_text("".join(["pen,started_at,ended_at\n", *rows]))


class _RenderJob(NamedTuple):
    segment: Stretch
    episode: Episode
    camera: str
    container: recorder.Container
    codec: recorder.Codec


def plan_demo(day: date = DEMO_DAY) -> list[Stretch]:
    """Plan 40 mounts on `day`. The last segment has an offline camera and a pen without mounts."""
    night, morning, afternoon = (datetime.combine(day, time(hour, 20)) for hour in (5, 9, 15))
    return [
        Stretch(night, 100, {"heifers": 9, "dry-cows": 9}, night=True),
        Stretch(morning, 100, {"heifers": 9, "dry-cows": 9}),
        Stretch(afternoon, 44, {"heifers": 4}, offline=("barn-2",)),
    ]


def plan_morning(started_at: datetime, minutes: int = 120) -> list[Stretch]:
    """Plan `minutes` from `started_at`, with six mounts among the heifers and none elsewhere.

    Both of the heifers' cameras go offline after 1/4 of the time. One is back after 5/8.
    """
    both_offline, one_offline = ("barn-1", "barn-2"), ("barn-2",)
    schedule: list[tuple[int, int, tuple[str, ...]]] = [
        (1200, 0, ()),
        (20, 2, ()),
        (580, 0, ()),
        (2700, 0, both_offline),
        (600, 0, one_offline),
        (32, 3, one_offline),
        (1288, 0, one_offline),
        (12, 1, one_offline),
        (768, 0, one_offline),
    ]
    segments, ended_at = [], started_at + timedelta(minutes=minutes)
    for index, (duration_s, mount_count, offline) in enumerate(schedule, 1):
        mounts, looped = {"heifers": mount_count}, mount_count == 0
        if index == len(schedule):
            duration_s = (ended_at - started_at).seconds
        elif looped:
            duration_s = duration_s * minutes // 120 // _LOOP_DURATION_S * _LOOP_DURATION_S
        segments.append(Stretch(started_at, duration_s, mounts, offline=offline, looped=looped))
        started_at += timedelta(seconds=duration_s)
    return segments


def record(
    directory: Path,
    barn: Barn | None = None,
    segments: Sequence[Stretch] | None = None,
    *,
    seed: int = 0,
    fps: float = 10,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Truth:
    """Write one file per segment and camera to `directory`. `segments` defaults to `plan_demo()`.

    Files alternate between MP4 and program streams, and H.264 and H.265. `on_progress` receives
    the completed fraction. The result omits mounts that no camera recorded.
    """
    barn, formats = barn or Barn(), cycle(_FORMATS)
    jobs: list[_RenderJob] = []
    events: list[TrueEvent] = []
    for index, segment in enumerate(plan_demo() if segments is None else segments):
        _check_segment(segment)
        online = [name for name in CAMERAS if name not in segment.offline]
        for pen in PENS:
            episode = plan_segment_episode(segment, index, pen, seed)
            cameras = [name for name in online if CAMERAS[name].pen == pen]
            jobs += [_RenderJob(segment, episode, camera, *next(formats)) for camera in cameras]
            events += list_events(episode, segment.started_at, cameras) if cameras else []
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        futures = [pool.submit(_write_recording, directory, barn, job, fps) for job in jobs]
        for done_count, future in enumerate(futures, 1):
            future.result()
            on_progress(done_count / len(futures))
    return build_truth(events, list(CAMERAS))


def find_first_occurrence(segments: Sequence[Stretch], at: datetime) -> datetime:
    """Return when the frame at local time `at` first appears, which is earlier in a loop."""
    for segment in segments:
        elapsed = at - segment.started_at
        if segment.looped and 0 <= elapsed.total_seconds() < segment.duration_s:
            return segment.started_at + elapsed % timedelta(seconds=_LOOP_DURATION_S)
    return at


def plan_segment_episode(segment: Stretch, index: int, pen: str, seed: int) -> Episode:
    """Return the episode that `record` renders for `pen` in `segment`, at `index` in its plan."""
    duration_s = _LOOP_DURATION_S if segment.looped else segment.duration_s
    episode_seed, mount_count = [_RNG_STREAM, seed, index], segment.mounts.get(pen, 0)
    options = {"crowded": segment.crowded, "any_heading": segment.any_heading}
    return plan_episode(episode_seed, pen, duration_s, mount_count, **options)


def list_events(episode: Episode, started_at: datetime, cameras: Sequence[str]) -> list[TrueEvent]:
    """Return the mounts of `episode` as events, given that it begins at `started_at`."""
    events = []
    for mount in episode.herd.mounts:
        start, end = timedelta(seconds=mount.started_s), timedelta(seconds=mount.ended_s)
        events.append(TrueEvent(episode.pen, started_at + start, started_at + end, tuple(cameras)))
    return events


def build_truth(events: Sequence[TrueEvent], cameras: Sequence[str]) -> Truth:
    """Combine `events` with the site-file settings of `cameras`."""
    return Truth(
        events=sorted(events, key=lambda event: event.started_at),
        pens={name: CAMERAS[name].pens for name in cameras},
        files={name: CAMERAS[name].files for name in cameras},
    )


def _check_segment(segment: Stretch) -> None:
    if unknown := (set(segment.mounts) - set(PENS)) | (set(segment.offline) - set(CAMERAS)):
        raise ValueError(f"The barn has no pen or camera named {', '.join(sorted(unknown))}")
    if segment.looped and (any(segment.mounts.values()) or segment.duration_s % _LOOP_DURATION_S):
        raise ValueError(f"looped=True requires no mounts and a multiple of {_LOOP_DURATION_S} s")
    if segment.started_at.microsecond:
        raise ValueError(f"started_at={segment.started_at} must be a whole second, for file names")


def _write_recording(directory: Path, barn: Barn, job: _RenderJob, fps: float) -> None:
    segment, episode, camera, container, codec = job
    path = directory / recorder.format_recording_name(CAMERAS[camera].channel, segment.started_at)
    fps = _LOOP_FPS if segment.looped else fps
    times_s = (index / fps for index in range(round(episode.duration_s * fps)))
    images = (barn.render(episode, camera, at_s, night=segment.night) for at_s in times_s)
    gop_size = max(1, round(_KEY_FRAME_INTERVAL_S * fps))
    frames = recorder.encode(images, fps=fps, codec=codec, key_every=gop_size)
    if segment.looped:
        repeats = product(range(0, round(segment.duration_s), _LOOP_DURATION_S), frames)
        frames = (frame.shift_by(offset_s * recorder.TICKS_PER_S) for offset_s, frame in repeats)
    if container == "mp4":
        recorder.write_mp4(path, frames, codec=codec, width=barn.size[0], height=barn.size[1])
    else:
        recorder.write_hikvision(path, frames, codec=codec, started_at=segment.started_at)
