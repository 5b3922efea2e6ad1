"""Split a camera's recordings into chunks of work, independently of the planned day."""

import math
from collections.abc import Iterator
from itertools import groupby, pairwise

from penwatch.clock import MINUTE
from penwatch.schemas.recordings import Chunk, Part, Recording, Sampling, get_start_us
from penwatch.schemas.stored import compute_digest

CHUNK_BUCKET_US = 10 * MINUTE
SPLIT_UNIT_BYTES = 4_000_000
MAX_BYTES_AFTER_DAY = 64_000_000


def split_recording(recording: Recording, chunk_mb: float | None) -> list[Part]:
    """Split `recording` into parts of `chunk_mb`, or by default by the square root of its size.

    A small file of many hours then still spreads over workers, and a huge one is seldom opened.
    A deflated member is not split, because each part would inflate all bytes before it.
    """
    if recording.problem or (recording.member and recording.member.is_deflated):
        part_count = 1
    elif chunk_mb:
        part_count = math.ceil(recording.size / (chunk_mb * 1e6))
    else:
        part_count = max(1, math.isqrt(recording.size // SPLIT_UNIT_BYTES))
    offsets = [recording.size * index // part_count for index in range(part_count + 1)]
    return [Part(recording, first_byte, end_byte) for first_byte, end_byte in pairwise(offsets)]


def plan_chunks(
    camera: str,
    recordings: list[Recording],
    required: set[Recording],
    sampling: Sampling,
    chunk_mb: float | None,
) -> Iterator[Chunk]:
    """Yield the chunks of `recordings` (sorted) that contain any of `required`.

    Unsplit recordings that start in the same `CHUNK_BUCKET_US` share one chunk.
    """
    for _, group in groupby(recordings, lambda file: get_start_us(file) // CHUNK_BUCKET_US):
        bucket = list(group)
        if required.isdisjoint(bucket):
            continue
        splits = [split_recording(recording, chunk_mb) for recording in bucket]
        unsplit_parts = [parts[0] for parts in splits if len(parts) == 1]
        single_parts = [[part] for parts in splits if len(parts) > 1 for part in parts]
        for parts in [unsplit_parts, *single_parts]:
            if any(part.recording in required for part in parts):
                yield Chunk(compute_digest(parts, sampling), camera, parts, sampling)


def drop_parts_after_day(chunks: Iterator[Chunk], day_end_us: int) -> list[Chunk]:
    """Keep only the first `MAX_BYTES_AFTER_DAY` of recordings that start from `day_end_us` on."""
    return [
        chunk
        for chunk in chunks
        if chunk.parts[0].first_byte < MAX_BYTES_AFTER_DAY
        or get_start_us(chunk.parts[0].recording) < day_end_us
    ]


def select_overlapping_recordings(
    recordings: list[Recording], start_us: int, end_us: int
) -> set[Recording]:
    """Return the `recordings` that may overlap `[start_us, end_us)`, given only their starts.

    An earlier recording may overlap if it is the last one, or is larger than all that follow it.
    """
    selected = {file for file in recordings if start_us <= get_start_us(file) < end_us}
    max_size = -1
    earlier = (file for file in recordings if get_start_us(file) < start_us)
    for file in sorted(earlier, key=lambda file: (get_start_us(file), file.path), reverse=True):
        if file.size > 1.5 * max_size:
            selected.add(file)
        max_size = max(max_size, file.size)
    return selected
