"""Specify each event's clip and still, and group the clips that share a decoding pass."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from penwatch.clock import SECOND, to_us
from penwatch.tables.parquet import Row

LEAD_IN_US = 3 * SECOND
LEAD_OUT_US = SECOND
MAX_CLIPS_PER_PASS = 6
Mask = list[list[tuple[float, float]]]


class ClipSpec(NamedTuple):
    """Times are on the camera's clock."""

    camera: str
    start_us: int
    end_us: int
    still_us: int
    box: tuple[float, ...]
    mask: Mask


class ClipMedia(NamedTuple):
    mp4: bytes
    jpeg: bytes


def build_clip_spec(event: Row, offset_us: int, mask: Mask) -> ClipSpec:
    start_us = to_us(event["started_at"]) - offset_us - LEAD_IN_US
    end_us = to_us(event["ended_at"]) - offset_us + LEAD_OUT_US
    still_us = to_us(event["box_at"]) - offset_us
    return ClipSpec(event["camera"], start_us, end_us, still_us, tuple(event["box"]), mask)


def get_time_range(specs: Collection[ClipSpec]) -> tuple[int, int]:
    return min(spec.start_us for spec in specs), max(spec.end_us for spec in specs)


def group_overlapping_clips(specs: dict[str, ClipSpec]) -> Iterator[dict[str, ClipSpec]]:
    """Group one camera's overlapping `specs`, so that their frames are decoded once."""
    group: dict[str, ClipSpec] = {}
    for key in sorted(specs, key=lambda key: specs[key].start_us):
        is_disjoint = all(specs[key].start_us > spec.end_us for spec in group.values())
        if group and (is_disjoint or len(group) == MAX_CLIPS_PER_PASS):
            yield group
            group = {}
        group[key] = specs[key]
    if group:
        yield group
