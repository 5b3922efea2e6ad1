"""Collect frame statistics and thumbnails while a chunk's shard is written."""

import zlib
from collections import defaultdict
from itertools import pairwise

import numpy as np

from penwatch.camera_health.alignment import make_thumbnail
from penwatch.camera_health.frame_content import ContentClassifier
from penwatch.camera_health.frame_stats import (
    FRAME_STATS_DTYPE,
    compare_pixel_samples,
    pack_frame_stats,
    select_thumbnail_indexes,
)
from penwatch.clock import SECOND
from penwatch.schemas.boxes import Image
from penwatch.schemas.frame_stats import FrameStats
from penwatch.schemas.recordings import Chunk, PartIndex, get_start_us

FRAMES_PER_EVICTION = 512


class FrameStatsCollector:
    """Call `add_frame` with each frame of `chunk` in order, then `attach_stats`."""

    def __init__(self, chunk: Chunk) -> None:
        self._classifier = ContentClassifier(chunk.sampling.ignore)
        # Only whole recordings share a chunk. For a single part, any origin works.
        self._origins_us = [get_start_us(part.recording) for part in chunk.parts]
        self._rows: list[tuple[int, int, int, int, int]] = []
        self._row_indexes: dict[int, list[int]] = defaultdict(list)
        self._previews: dict[int, tuple[int, np.ndarray, Image]] = {}
        self._stats = [FrameStats() for _ in chunk.parts]
        self._last_samples = b""

    def add_frame(self, part: int, offset_us: int, preview: np.ndarray, colors: Image) -> None:
        """Record the frame at `offset_us` from the start of the part with index `part`."""
        samples = self._classifier.sample_pixels(preview)
        content = self._classifier.classify_frame(preview)
        change, difference = compare_pixel_samples(self._last_samples, samples)
        at_us, checksum = self._origins_us[part] + offset_us, zlib.crc32(samples) & 0xFFFF
        self._previews[len(self._rows)] = offset_us, preview, colors
        self._row_indexes[part].append(len(self._rows))
        self._rows.append((at_us, content, change, difference, checksum))
        stats = self._stats[part]
        stats.first_samples = stats.first_samples or samples
        stats.last_samples = self._last_samples = samples
        if len(self._rows) % FRAMES_PER_EVICTION == 0:
            self._evict_previews()

    def attach_stats(self, indexes: list[PartIndex]) -> list[PartIndex]:
        """Return copies of `indexes`, one per part, with `frame_stats` set."""
        self._evict_previews()
        for part, row_indexes in self._row_indexes.items():
            rows = np.array(self._rows[row_indexes[0] : row_indexes[-1] + 1], FRAME_STATS_DTYPE)
            rows["at_us"] -= self._origins_us[part]
            self._stats[part].packed = pack_frame_stats(rows)
            previews = (self._previews[index] for index in row_indexes if index in self._previews)
            self._stats[part].thumbnails = [make_thumbnail(*preview) for preview in previews]
        for part, next_part in pairwise(self._row_indexes):
            gap_us = self._origins_us[next_part] - self._origins_us[part] - indexes[part].length_us
            if abs(gap_us) <= 2 * SECOND:  # No other chunk fits between, so the change is final.
                self._stats[part].last_samples = self._stats[next_part].first_samples = b""
        return [
            index.model_copy(update={"frame_stats": stats})
            for index, stats in zip(indexes, self._stats, strict=True)
        ]

    def _evict_previews(self) -> None:
        """Keep only the previews that can still become thumbnails."""
        kept = select_thumbnail_indexes(np.array(self._rows, FRAME_STATS_DTYPE))
        self._previews = {index: self._previews[index] for index in kept if index in self._previews}
