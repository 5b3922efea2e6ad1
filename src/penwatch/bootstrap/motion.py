"""Decode a day until a deadline, and order its scan frames by local motion."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import Field

from penwatch.errors import PenwatchError
from penwatch.execution.executor import Executor
from penwatch.inference.dispatch import are_chunks_long
from penwatch.labeling.review_day import ReviewDay
from penwatch.pipeline.shard import shard_chunk
from penwatch.schemas.detections import Box
from penwatch.schemas.recordings import Chunk, Recording
from penwatch.schemas.stored import StoredModel
from penwatch.storage.layout import Output
from penwatch.storage.plans import get_index_key, get_shard_key
from penwatch.video.index import filter_indexed_chunks, load_camera_index
from penwatch.video.shards import read_shard_rows

THUMBNAIL_SIZE_PX = 160, 90
KERNEL_PX = 21  # About two animals in a thumbnail. It averages out noise and on-screen clocks.
BRIGHTNESS_EPSILON = 8  # Keeps normalization from amplifying the noise of a black frame.


class DeadlineExceeded(PenwatchError):
    """Cancels the remaining jobs. Results that are already stored stay valid."""


class FrameMotion(NamedTuple):
    part: int
    offset_us: int
    magnitude: float
    box: Box


class ChunkMotion(StoredModel):
    frames: list[FrameMotion] = Field(alias="pictures")


class ScanFrame(NamedTuple):
    at_us: int
    chunk: Chunk
    motion: FrameMotion


def get_motion_key(output: Output, chunk: Chunk) -> str:
    return get_shard_key(output, chunk).removesuffix(".parquet") + ".motion.json"


def decode_until_deadline(
    archive: str, output: Output, chunks: Sequence[Chunk], executor: Executor, deadline_s: float
) -> None:
    """Shard `chunks` and measure their motion, starting no job after the Unix time `deadline_s`.

    A part's times depend on the parts before it, so jobs go round-robin over the recordings.
    """
    finished = _find_finished(output, chunks, get_index_key, get_shard_key, get_motion_key)
    chunk_counts: Counter[Recording] = Counter()
    positions = {}
    for chunk in chunks:
        positions[chunk.key] = chunk_counts[chunk.parts[0].recording]
        chunk_counts[chunk.parts[0].recording] += 1
    jobs = [chunk for chunk in chunks if chunk.key not in finished]
    jobs.sort(key=lambda chunk: (positions[chunk.key], chunk.key))
    decode_chunk = partial(_decode_chunk, archive, output, deadline_s)
    with suppress(DeadlineExceeded):
        executor.run_tasks("Decoding", decode_chunk, jobs, is_long=are_chunks_long(jobs))


def _find_finished(
    output: Output, chunks: Sequence[Chunk], *key_getters: Callable[[Output, Chunk], str]
) -> set[str]:
    """Return the `Chunk.key` of the `chunks` that have an object for each of `key_getters`."""
    required = {chunk.key: {get_key(output, chunk) for get_key in key_getters} for chunk in chunks}
    existing = output.filter_existing(key for keys in required.values() for key in keys)
    return {chunk_key for chunk_key, keys in required.items() if keys <= existing}


def _decode_chunk(archive: str, output: Output, deadline_s: float, chunk: Chunk) -> None:
    if time.time() > deadline_s:
        raise DeadlineExceeded
    shard_key = get_shard_key(output, chunk)
    if not all(map(output.store.get_version, (get_index_key(output, chunk), shard_key))):
        shard_chunk(archive, output, chunk)
    with closing(output.store.open(shard_key)) as file:
        rows = [
            (part, offset_us, _decode_thumbnail(jpeg))
            for part, offset_us, jpeg in read_shard_rows(file)
        ]
    # The first frame has no predecessor, so it is compared with the second.
    padded_rows = [rows[min(1, len(rows) - 1)], *rows] if rows else []
    frames = [
        FrameMotion(part, offset_us, *_measure_motion(previous, thumbnail))
        for (_, _, previous), (part, offset_us, thumbnail) in pairwise(padded_rows)
    ]
    output.save(get_motion_key(output, chunk), ChunkMotion(frames=frames))


def _decode_thumbnail(jpeg: bytes) -> np.ndarray:
    gray = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_4)
    return cv2.resize(np.asarray(gray), THUMBNAIL_SIZE_PX, interpolation=cv2.INTER_AREA)


def _measure_motion(before: np.ndarray, after: np.ndarray) -> tuple[float, Box]:
    """Return the largest local change and its box. Global changes of lighting score low."""
    before, after = (image / (np.median(image) + BRIGHTNESS_EPSILON) for image in (before, after))
    difference = np.abs(before - after).astype(np.float32)
    # A reflected border would count a corner, with its on-screen clock, four times.
    local_mean = cv2.blur(difference, (KERNEL_PX, KERNEL_PX), borderType=cv2.BORDER_CONSTANT)
    _, peak, _, position = cv2.minMaxLoc(local_mean)
    box_px = np.tile(position, 2) + KERNEL_PX * np.array([-0.75, -0.75, 0.75, 0.75])
    left, top, right, bottom = (box_px / (THUMBNAIL_SIZE_PX * 2)).clip(0, 1).round(4).tolist()
    return round(peak - float(np.median(local_mean)), 4), (left, top, right, bottom)


def list_frames_by_motion(day: ReviewDay, camera: str, chunks: list[Chunk]) -> list[ScanFrame]:
    """Return the decoded frames of `chunks` that are within `day`, by descending motion."""
    output, chunks = day.output, filter_indexed_chunks(day.output, chunks)
    origins_us = load_camera_index(output, chunks).origins_us
    finished = _find_finished(output, chunks, get_motion_key, get_shard_key)
    chunks = [chunk for chunk in chunks if chunk.key in finished]
    keys = [get_motion_key(output, chunk) for chunk in chunks]
    results = output.map_requests(lambda key: output.load(key, ChunkMotion), keys)
    start_us, end_us = day.get_window_us(camera)
    all_frames = (
        ScanFrame(origins_us[chunk.parts[motion.part]] + motion.offset_us, chunk, motion)
        for chunk, result in zip(chunks, results, strict=True)
        for motion in result.frames
        if chunk.parts[motion.part] in origins_us
    )
    frames = {frame.at_us: frame for frame in all_frames if start_us <= frame.at_us < end_us}
    return sorted(frames.values(), key=lambda frame: (-frame.motion.magnitude, frame.at_us))
