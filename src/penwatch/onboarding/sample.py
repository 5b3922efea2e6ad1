"""Scan the start of a recording as a run would, and estimate the cost of a camera-day."""

import datetime as dt
import io
import math
import time
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import pyarrow.parquet as pq
from pydantic import BaseModel

from penwatch.camera_health.blind_intervals import mark_blind_intervals
from penwatch.clock import SECOND, to_us
from penwatch.execution.isolation import CrashError, call_isolated
from penwatch.onboarding.recording_finder import CameraDay
from penwatch.schemas.boxes import Image
from penwatch.schemas.detections import RecordingCoverage
from penwatch.schemas.recordings import Chunk, Part, Recording, Sampling, get_start_us
from penwatch.site import Outline, Site
from penwatch.storage import Store, open_store
from penwatch.video.demuxer import Demuxer, UnreadableError
from penwatch.video.index import CameraIndex
from penwatch.video.preprocessing import decode_jpeg
from penwatch.video.sampler import PartScanner
from penwatch.video.shards import write_shard

SAMPLE_US = 30 * SECOND
SNAPSHOT_WIDTH_PX = 1280
MAX_SAMPLE_ATTEMPTS = 3
CONTAINER_NAMES = {"mov": "MP4", "mpeg": "MPEG-PS", "mpegts": "MPEG-TS", "matroska": "Matroska"}
CODEC_NAMES = {"h264": "H.264", "hevc": "H.265"}
DAY_S = 86_400


class StreamFormat(BaseModel):
    recording: str
    sample_s: float
    container: str
    codec: str
    width: int
    height: int
    frames_per_s: float
    bits_per_s: int
    key_frames_s: tuple[float, float] | None
    """The minimum and maximum key frame interval. None if the sample has only one key frame."""


class RecordingSample(NamedTuple):
    format: StreamFormat
    image: Image  # Unmasked, for the snapshot.
    unobserved_reasons: list[str]
    frame_count: int  # Frames that the scan kept.
    scan_cpu_s: float
    key_scan_cpu_s: float  # Estimate of `scan_cpu_s` if every scanned frame were a key frame.


class Cost(BaseModel):
    """The cost of 24 hours like the sample, on one local core. It excludes confirmation."""

    archive_gb: float
    decode_cpu_s: int
    detect_cpu_s: int | None  # None without a model.
    key_frames_would_save_cpu_s: int


def sort_by_daylight(site: Site, day: CameraDay) -> list[Recording]:
    """Return the recordings to try for a sample, nearest to noon first for the best lighting."""
    noon_us = to_us(dt.datetime.combine(day.date, dt.time(12), site.timezone))
    recordings = [recording for recording in day.recordings if not recording.problem]
    recordings.sort(key=lambda recording: abs(get_start_us(recording) - noon_us))
    return recordings[:MAX_SAMPLE_ATTEMPTS]


def decode_first_frame(archive: Store, part: Part, ignore: list[Outline]) -> Image | None:
    """Return the first decodable frame of `part`, if any, with the `ignore` outlines masked."""
    scanner = PartScanner(archive, part, Sampling(SECOND, SNAPSHOT_WIDTH_PX, ignore))
    return next((decode_jpeg(frame.jpeg) for frame in scanner.iter_frames()), None)


def sample_recording(
    archive: Store, recording: Recording, sampling: Sampling
) -> RecordingSample | str:
    """Scan the first `SAMPLE_US` of `recording`. Return the reason if it is unreadable."""
    try:
        stream, part, demux_s = call_isolated(_probe_stream, archive.url, recording)
    except (UnreadableError, CrashError) as error:
        return str(error)
    image = decode_first_frame(archive, part, ignore=[])
    _time_scan(archive, part._replace(end_byte=1), sampling)  # Warm-up, to exclude imports.
    frame_count, scan_s, coverage = _time_scan(archive, part, sampling)
    reasons = sorted({interval.reason for interval in coverage.intervals if interval.reason})
    if image is None or not frame_count:
        return coverage.problem or next(iter(reasons), "no picture could be decoded")
    key_scan_s = scan_s
    max_gop_us = round(max(stream.key_frames_s or [stream.sample_s]) * SECOND)
    if max_gop_us > sampling.max_gap_us:
        key_count, keys_s, _ = _time_scan(archive, part, sampling._replace(spacing_us=max_gop_us))
        key_frame_s = max(0, keys_s - demux_s) / max(1, key_count)
        required_count = stream.sample_s * SECOND / sampling.spacing_us
        key_scan_s = min(scan_s, demux_s + key_frame_s * required_count)
    return RecordingSample(stream, image, reasons, frame_count, scan_s, key_scan_s)


def _time_scan(
    archive: Store, part: Part, sampling: Sampling
) -> tuple[int, float, RecordingCoverage]:
    """Shard `part` in memory, and return its frame count, CPU time and coverage."""
    chunk, shard, start_s = Chunk("", "", [part], sampling), io.BytesIO(), _get_cpu_time_s()
    index = write_shard(archive, chunk, shard)
    cpu_s = max(0, _get_cpu_time_s() - start_s)
    [coverage] = mark_blind_intervals(CameraIndex([(chunk, index)]).recordings, sampling.max_gap_us)
    return pq.read_metadata(shard).num_rows, cpu_s, coverage


def _get_cpu_time_s() -> float:
    """Sum this process and the decoder's. Unlike wall time, CPU time ignores other load."""
    return time.process_time() + call_isolated(time.process_time)


def _probe_stream(archive_url: str, recording: Recording) -> tuple[StreamFormat, Part, float]:
    """Demux the sample, and return its format, its byte range and the CPU time used.

    Rates are measured from packets, excluding timestamp gaps, because headers are often wrong.
    """
    frame_count = size_bytes = duration_us = 0
    key_times_us, end_byte, start_s = [], recording.size, time.process_time()
    with closing(Demuxer(open_store(archive_url), recording)) as demuxer:
        for gop in demuxer.iter_gops():
            if gop.position is not None:
                key_times_us.append(duration_us)
                if duration_us >= SAMPLE_US:
                    end_byte = gop.position
                    break
            if duration_us >= 2 * SAMPLE_US:  # No key frame ends the sample.
                end_byte = gop.packets[0].pos or end_byte
                break
            times_us = sorted([*(packet.pts or 0 for packet in gop.packets), gop.end_us])
            for earlier_us, later_us in pairwise(times_us):
                step_us = later_us - earlier_us
                duration_us += step_us if step_us <= 5 * SECOND else gop.frame_interval_us
            frame_count += len(gop.packets)
            size_bytes += sum(packet.size for packet in gop.packets)
        container = demuxer.stream.container.format.name.partition(",")[0]
        codec = demuxer.stream.cctx
        codec_name, width, height = codec.name, codec.width, codec.height
    if not duration_us:
        raise UnreadableError("it holds no pictures")
    sample_s = duration_us / SECOND
    gops_s = [round((later - earlier) / SECOND, 2) for earlier, later in pairwise(key_times_us)]
    tail_s = round((duration_us - key_times_us[-1]) / SECOND, 2) if key_times_us else 0
    stream = StreamFormat(
        recording=recording.path,
        sample_s=round(sample_s, 2),
        container=CONTAINER_NAMES.get(container, container.upper()),
        codec=CODEC_NAMES.get(codec_name, codec_name),
        width=width,
        height=height,
        frames_per_s=round(frame_count / sample_s, 1),
        bits_per_s=round(8 * size_bytes / sample_s),
        key_frames_s=(min(gops_s), max(*gops_s, tail_s)) if gops_s else None,
    )
    return stream, Part(recording, 0, end_byte), time.process_time() - start_s


def estimate_cost(sample: RecordingSample, frame_cpu_s: float | None) -> Cost:
    """Scale `sample` to a day. `frame_cpu_s` is the model's CPU time per frame, if known."""
    scale = DAY_S / sample.format.sample_s
    detect_cpu_s = None if frame_cpu_s is None else round(frame_cpu_s * sample.frame_count * scale)
    return Cost(
        archive_gb=round(sample.format.bits_per_s * DAY_S / 8e9, 2),
        decode_cpu_s=round(sample.scan_cpu_s * scale),
        detect_cpu_s=detect_cpu_s,
        key_frames_would_save_cpu_s=round((sample.scan_cpu_s - sample.key_scan_cpu_s) * scale),
    )


def format_key_frame_advice(sample: RecordingSample, sampling: Sampling, cost: Cost) -> str | None:
    """Recommend an I-frame interval if key frames are over `sampling.max_gap_us` apart."""
    stream = sample.format
    min_gop_s, max_gop_s = stream.key_frames_s or (stream.sample_s, stream.sample_s)
    if max_gop_s * SECOND <= sampling.max_gap_us:
        return None
    spacing_s = sampling.spacing_us / SECOND
    max_gop_size = math.floor(sampling.max_gap_us / SECOND * stream.frames_per_s)
    gop_size = max(1, min(round(spacing_s * stream.frames_per_s), max_gop_size))
    qualifier = "over" if not stream.key_frames_s else "up to" if min_gop_s < max_gop_s else "about"
    saved_fraction = cost.key_frames_would_save_cpu_s / max(1, cost.decode_cpu_s)
    saving = "On this sample that would save little."
    if saved_fraction >= 0.05:
        saved_time = format_cpu_time(cost.key_frames_would_save_cpu_s)
        saving = f"That would save about {saved_time} a day, {saved_fraction:.0%} of the decoding."
    return (
        f"Key frames are {qualifier} {max_gop_s:.3g} s apart and the scan needs a frame every "
        f"{spacing_s:g} s, so it decodes the frames between. On the recorder, set the I-frame "
        f"interval to {gop_size} frames and switch any smart codec (H.264+, H.265+) off. {saving}"
    )


def format_cpu_time(cpu_s: float) -> str:
    return f"{cpu_s / 60:.2g} core-minutes" if cpu_s < 3600 else f"{cpu_s / 3600:.1f} core-hours"
