"""Make an archive of any length for benchmarks, by repeating a few encoded segments.

python -m benchmarks.footage /tmp/archive --hours 24 --file-s 86400
"""

import argparse
import hashlib
import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from penwatch.console import track_progress
from penwatch.schemas.boxes import Image
from penwatch.simulation import DEMO_DAY, Barn, Episode, Truth, plan_episode
from penwatch.simulation.footage import build_truth, list_events
from penwatch.simulation.recorder import (
    TICKS_PER_S,
    Codec,
    Container,
    EncodedFrame,
    encode,
    format_recording_name,
    write_hikvision,
    write_mp4,
)
from penwatch.simulation.scene import CAMERAS

CACHE_DIRECTORY = Path(__file__).parent / "cache"
CAMERA = "barn-1"
MIDNIGHT = datetime.combine(DEMO_DAY, time())
MAX_WRITTEN_HOURS = 4

_SEGMENT_S = 10.0
_DISTINCT_MOUNT_COUNT = 3
_RANDOM_STREAM = 3  # the demo's footage and datasets use other random streams
SENSOR_NOISE = 2.0
_KEY_FRAME_QUALITY = 1.1  # with this noise, the default stream's key frames are about 200 kB


@dataclass(frozen=True)
class Stream:
    """A camera's encoder settings. The bit rate is that of 2560x1440, and scales with the area."""

    codec: Codec = "hevc"
    size: tuple[int, int] = (2560, 1440)
    fps: int = 25
    key_every_s: float = 2.0
    full_size_bit_rate: int = 4_000_000
    look_seed: int = 0
    has_decoy: bool = field(default=False, repr=False)
    """Whether a static image of a mount is overlaid on one corner of every frame."""

    @property
    def key_every(self) -> int:
        return max(1, round(self.key_every_s * self.fps))

    @property
    def segment_s(self) -> float:
        """A whole number of GOPs, so that segments can be concatenated in any order."""
        return math.ceil(_SEGMENT_S * self.fps / self.key_every) * self.key_every / self.fps

    @property
    def bit_rate(self) -> int:
        return round(self.full_size_bit_rate * math.prod(self.size) / (2560 * 1440))


class _Segment(NamedTuple):
    episode: Episode
    frames: list[EncodedFrame]


def make_archive(
    directory: Path,
    *,
    hours: float = 1.0,
    file_s: float = 3600.0,
    container: Container = "mp4",
    stream: Stream | None = None,
    mounts_per_hour: float = 4.0,
    started_at: datetime = MIDNIGHT,
    cache: Path = CACHE_DIRECTORY,
) -> Truth:
    """Write one camera's recordings into `directory`, and return its true events and pen outlines.

    The length is rounded up to whole segments of about 10 s. A file begins at a key frame on a
    whole second, since its name has no fractions, so `file_s` is exact only if one falls there.
    """
    stream = stream or Stream()
    slot_count = math.ceil(round(hours * 3600 / stream.segment_s, 6))
    mount_count = round(hours * mounts_per_hour)
    if slot_count < 1 or file_s < 1 or not 0 <= mount_count <= slot_count:
        raise ValueError(
            f"Expected {hours=} > 0, {file_s=} >= 1, "
            f"and {mounts_per_hour=} from 0 to {3600 / stream.segment_s:.0f} mounts an hour"
        )
    quiet_segment, *mount_segments = (
        _load_segment(stream, index, cache)
        for index in range(1 + min(mount_count, _DISTINCT_MOUNT_COUNT))
    )
    segments, events = [quiet_segment] * slot_count, []
    for index in range(mount_count):
        slot = int((index + 0.5) * slot_count / mount_count)
        segments[slot] = mount_segments[index % len(mount_segments)]
        slot_at = started_at + timedelta(seconds=slot * stream.segment_s)
        events += list_events(segments[slot].episode, slot_at, [CAMERA])
    for offset, frames in _split_into_files(_concatenate_segments(segments, stream), file_s):
        file_at = started_at + timedelta(seconds=offset / TICKS_PER_S)
        _write_file(directory, frames, file_at, container, stream)
    return build_truth(events, [CAMERA])


def make_long_archive(directory: Path, hours: float, **options: Any) -> Truth:
    """Call `make_archive`. Above `MAX_WRITTEN_HOURS`, hard-link one hour to save disk space."""
    if hours <= MAX_WRITTEN_HOURS:
        return make_archive(directory, hours=hours, **options)
    if hours % 1 or options.get("file_s", 3600) != 3600:
        raise ValueError(f"Above {MAX_WRITTEN_HOURS}, {hours=} must be whole and file_s 3600")
    truth = make_archive(directory, hours=1, **options)
    first_file, shifts = (
        next(directory.iterdir()),
        [timedelta(hours=hour) for hour in range(int(hours))],
    )
    for shift in shifts[1:]:
        (directory / format_recording_name(CAMERAS[CAMERA].channel, MIDNIGHT + shift)).hardlink_to(
            first_file
        )
    events = [
        event._replace(started_at=event.started_at + shift, ended_at=event.ended_at + shift)
        for shift in shifts
        for event in truth.events
    ]
    return truth._replace(events=events)


def _concatenate_segments(segments: list[_Segment], stream: Stream) -> Iterator[EncodedFrame]:
    for slot, segment in enumerate(segments):
        offset = round(slot * stream.segment_s * TICKS_PER_S)
        yield from (frame.shift_by(offset) for frame in segment.frames)


def _split_into_files(
    frames: Iterator[EncodedFrame], file_s: float
) -> Iterator[tuple[int, Iterator[EncodedFrame]]]:
    """Yield each file's offset in ticks, and its frames from `pts` 0."""
    offset, length = 0, round(file_s * TICKS_PER_S)

    def find_offset(frame: EncodedFrame) -> int:
        nonlocal offset
        can_start_file = frame.is_key and frame.pts % TICKS_PER_S == 0
        if can_start_file and frame.pts // length > offset // length:
            offset = frame.pts
        return offset

    for file_offset, file_frames in groupby(frames, find_offset):
        yield file_offset, (frame.shift_by(-file_offset) for frame in file_frames)


def _write_file(
    directory: Path,
    frames: Iterator[EncodedFrame],
    started_at: datetime,
    container: Container,
    stream: Stream,
) -> None:
    path = directory / format_recording_name(CAMERAS[CAMERA].channel, started_at)
    if container == "mp4":
        write_mp4(path, frames, codec=stream.codec, width=stream.size[0], height=stream.size[1])
    else:
        write_hikvision(path, frames, codec=stream.codec, started_at=started_at)


def _load_segment(stream: Stream, index: int, cache: Path) -> _Segment:
    """Return segment `index`, encoding it unless it is cached. Segment 0 has no mount."""
    seed = [_RANDOM_STREAM, index]
    episode = plan_episode(seed, CAMERAS[CAMERA].pen, stream.segment_s, mounts=min(index, 1))
    path = cache / f"{_compute_cache_key(stream, episode)}.npz"
    if not path.exists():
        _save_frames(path, _encode_episode(stream, episode))
    with np.load(path) as saved:
        data, rows = saved["data"].tobytes(), saved["rows"].tolist()
    frames = [
        EncodedFrame(data[start:end], pts, dts, bool(is_key))
        for start, end, pts, dts, is_key in rows
    ]
    return _Segment(episode, frames)


def _compute_cache_key(stream: Stream, episode: Episode) -> str:
    """Hash every input of the encoding, so that a changed simulation invalidates the cache."""
    thumbnail = Barn(stream.look_seed, (160, 90)).render(episode, CAMERA, episode.duration_s / 2)
    times_s = [(mount.started_s, mount.ended_s) for mount in episode.herd.mounts]
    inputs = (stream, times_s, SENSOR_NOISE, _list_encoder_params(stream))
    decoy = b"decoy" * stream.has_decoy
    return hashlib.sha256(repr(inputs).encode() + thumbnail.tobytes() + decoy).hexdigest()[:16]


def _list_encoder_params(stream: Stream) -> dict[str, float]:
    kilobits = max(1, stream.bit_rate // 1000)
    return {"vbv-maxrate": kilobits, "vbv-bufsize": 2 * kilobits, "ipratio": _KEY_FRAME_QUALITY}


def _encode_episode(stream: Stream, episode: Episode) -> list[EncodedFrame]:
    """Encode `episode` after a discarded lead-in, as rate control degrades the first frames."""
    lead_in = round(stream.key_every / stream.fps * TICKS_PER_S)
    frames = []
    with track_progress("Encoding a segment", episode.duration_s * stream.fps) as report_progress:
        for frame in encode(
            _render_frames(stream, episode),
            fps=stream.fps,
            codec=stream.codec,
            key_every=stream.key_every,
            bit_rate=stream.bit_rate,
            params=_list_encoder_params(stream),
        ):
            if frame.pts >= lead_in:
                frames.append(frame.shift_by(-lead_in))
            report_progress(len(frames))
    return frames


def _render_frames(stream: Stream, episode: Episode) -> Iterator[Image]:
    barn = Barn(stream.look_seed, stream.size, SENSOR_NOISE)
    decoy = _crop_mount(barn) if stream.has_decoy else np.empty((0, 0, 3), np.uint8)
    for index in range(-stream.key_every, round(episode.duration_s * stream.fps)):
        image = barn.render(episode, CAMERA, index / stream.fps)
        image[image.shape[0] - decoy.shape[0] :, : decoy.shape[1]] = decoy
        yield image


def _crop_mount(barn: Barn) -> Image:
    episode = plan_episode([_RANDOM_STREAM, 99], CAMERAS[CAMERA].pen, _SEGMENT_S, mounts=1)
    at_s = (episode.herd.mounts[0].started_s + episode.herd.mounts[0].ended_s) / 2
    box = barn.find_boxes(episode, CAMERA, at_s)[0] + (-0.03, -0.03, 0.03, 0.03)
    left, top, right, bottom = (box.clip(0, 1) * (barn.size * 2)).astype(int)
    return barn.render(episode, CAMERA, at_s)[top:bottom, left:right]


def _save_frames(path: Path, frames: list[EncodedFrame]) -> None:
    ends = np.cumsum([len(frame.data) for frame in frames])
    rows = [
        (end - len(frame.data), end, frame.pts, frame.dts, frame.is_key)
        for frame, end in zip(frames, ends, strict=True)
    ]
    data = np.frombuffer(b"".join(frame.data for frame in frames), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}.npz")
    np.savez(temporary_path, data=data, rows=rows)
    temporary_path.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Make an archive; print its truth as JSON.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--hours", type=float, default=1.0)
    parser.add_argument("--file-s", type=float, default=3600.0)
    parser.add_argument("--container", choices=get_args(Container), default="mp4")
    parser.add_argument("--codec", choices=get_args(Codec), default=Stream.codec)
    parser.add_argument("--size", type=int, nargs=2, default=Stream.size, metavar=("W", "H"))
    parser.add_argument("--key-every-s", type=float, default=Stream.key_every_s)
    parser.add_argument("--mounts-per-hour", type=float, default=4.0)
    args = parser.parse_args()
    try:
        truth = make_archive(
            args.directory,
            hours=args.hours,
            file_s=args.file_s,
            container=args.container,
            stream=Stream(args.codec, tuple(args.size), key_every_s=args.key_every_s),
            mounts_per_hour=args.mounts_per_hour,
        )
    except ValueError as error:
        parser.error(str(error))
    events = [event._asdict() for event in truth.events]
    print(json.dumps({"cameras": truth.describe_cameras(), "events": events}, default=str))


if __name__ == "__main__":
    main()
