"""Per-frame statistics, which join to the same result however the work was split."""

import zlib
from collections.abc import Iterable

import numpy as np

from penwatch.clock import MINUTE
from penwatch.schemas.frame_stats import FrameChange, FrameContent, FrameStats, Thumbnail

FRAME_STATS_DTYPE = np.dtype(
    [("at_us", "<i8"), ("content", "u1"), ("change", "u1"), ("difference", "u1"), ("hash", "<u2")]
)
"""`change` and `difference` are relative to the previous frame. The field order is stored."""
THUMBNAIL_RADIUS_US = 2 * MINUTE
MAX_ENCODER_NOISE_LEVELS = 4
MAX_IDENTICAL_FRACTION, MAX_NOISE_FRACTION = 0.03, 0.42


def pack_frame_stats(stats: np.ndarray) -> bytes:
    delta_encoded = stats.copy()
    delta_encoded["at_us"] = np.diff(stats["at_us"], prepend=0)
    return zlib.compress(delta_encoded.tobytes())


def unpack_frame_stats(packed: bytes, origin_us: int) -> np.ndarray:
    stats = np.frombuffer(zlib.decompress(packed) if packed else b"", FRAME_STATS_DTYPE).copy()
    stats["at_us"] = origin_us + stats["at_us"].cumsum()
    return stats


def compare_pixel_samples(previous: bytes, current: bytes) -> tuple[FrameChange, int]:
    """Return the kind of change and the mean absolute difference between two frames' samples."""
    if not previous or len(previous) != len(current):
        return FrameChange.CHANGED, 0
    levels = np.frombuffer(previous, np.uint8).astype(np.int16)
    differences = np.abs(levels - np.frombuffer(current, np.uint8))
    mean = int(differences.sum()) // len(differences)
    if differences.max() > MAX_ENCODER_NOISE_LEVELS:
        return FrameChange.CHANGED, mean
    # Saturated pixels, 0 or 255, show no noise.
    fraction = int(np.count_nonzero(differences)) / max(1, int(np.count_nonzero(levels % 255)))
    if fraction <= MAX_IDENTICAL_FRACTION:
        return FrameChange.IDENTICAL, mean
    return FrameChange.NOISE if fraction <= MAX_NOISE_FRACTION else FrameChange.CHANGED, mean


def select_thumbnail_indexes(stats: np.ndarray) -> list[int]:
    """Return the indexes of the frames in `stats` that become thumbnails, in time order.

    They have the lowest hash within `THUMBNAIL_RADIUS_US`, or border a gap in the footage. A part
    does not know its absolute time, so it cannot select by the clock. With this rule, a frame
    selected from all frames is also selected from any part that contains it.
    """
    indexes = np.flatnonzero(stats["content"] == FrameContent.SCENE)
    indexes = indexes[np.argsort(stats["at_us"][indexes], kind="stable")]
    times_us = stats["at_us"][indexes]
    ranks = stats["hash"][indexes].astype(np.int64) * len(indexes) + np.arange(len(indexes))
    is_minimum = _find_trailing_minima(times_us, ranks)
    is_minimum &= _find_trailing_minima(-times_us[::-1], ranks[::-1])[::-1]
    is_gap = np.diff(times_us, prepend=-np.inf, append=np.inf) > THUMBNAIL_RADIUS_US
    return [int(index) for index in indexes[is_minimum | is_gap[:-1] | is_gap[1:]]]


def _find_trailing_minima(times_us: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Mask the `ranks` that are the lowest in the preceding `THUMBNAIL_RADIUS_US`."""
    stack: list[tuple[int, int]] = []
    is_minimum = []
    for at_us, rank in zip(times_us.tolist(), ranks.tolist(), strict=True):
        while stack and stack[-1][1] > rank:
            stack.pop()
        is_minimum.append(not stack or at_us - stack[-1][0] > THUMBNAIL_RADIUS_US)
        stack.append((at_us, rank))
    return np.array(is_minimum, bool)


def join_frame_stats(
    parts: Iterable[tuple[int, FrameStats]],
) -> tuple[list[np.ndarray], list[Thumbnail]]:
    """Join `(origin_us, stats)` pairs into one array per part and thumbnails, in camera time."""
    arrays: list[np.ndarray] = []
    candidates: dict[tuple[int, int], Thumbnail] = {}
    last_samples = b""
    for part_index, (origin_us, part) in enumerate(parts):
        stats = unpack_frame_stats(part.packed, origin_us)
        if len(stats):
            if part.first_samples:
                comparison = compare_pixel_samples(last_samples, part.first_samples)
                stats["change"][0], stats["difference"][0] = comparison
            last_samples = part.last_samples
        for thumbnail in part.thumbnails:
            candidates[part_index, origin_us + thumbnail.at_us] = thumbnail
        arrays.append(stats)
    return arrays, _select_thumbnails(arrays, candidates) if candidates else []


def _select_thumbnails(
    arrays: list[np.ndarray], candidates: dict[tuple[int, int], Thumbnail]
) -> list[Thumbnail]:
    stats = np.concatenate(arrays)
    part_indexes = np.repeat(np.arange(len(arrays)), [len(array) for array in arrays])
    thumbnails, previous_index = [], -1
    for index in select_thumbnail_indexes(stats):
        at_us = int(stats["at_us"][index])
        if thumbnail := candidates.get((part_indexes[index], at_us)):
            window = stats[min(previous_index + 1, index) : index + 1]
            since_us = min(at_us, int(window["at_us"][window["difference"].argmax()]))
            thumbnails.append(thumbnail.model_copy(update={"at_us": at_us, "since_us": since_us}))
            previous_index = index
    return thumbnails
