"""Decode the fewest frames that show every mount, and compute the time that they cover."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import av
import numpy as np

from penwatch.camera_health.frame_content import make_preview
from penwatch.execution.isolation import CrashError, IsolatedObject
from penwatch.schemas.boxes import Image
from penwatch.schemas.recordings import CoverageInterval, Part, PartIndex, Sampling, append_interval
from penwatch.storage import Store, open_store
from penwatch.video.decoder import Decoder
from penwatch.video.demuxer import Demuxer, Gop, UnreadableError
from penwatch.video.preprocessing import FramePreprocessor, encode_jpeg

NO_FRAME_REASON = "no picture could be decoded"
MAX_CRASHES = 3


class GopSummary(NamedTuple):
    """A GOP that has been demuxed and is decoded next."""

    start_us: int
    position: int | None
    end_us: int
    recorded_intervals: list[CoverageInterval]


class SampledFrame(NamedTuple):
    """A frame compressed in the isolated process. Sending its pixels would double the cost."""

    at_us: int
    jpeg: bytes
    preview: np.ndarray
    color_samples: Image


class PartScanner:
    """Samples `part` in the isolated process. `index` is complete once `iter_frames` ends."""

    def __init__(self, archive: Store, part: Part, sampling: Sampling) -> None:
        self.archive, self.part, self.sampling = archive, part, sampling
        self.index = PartIndex(problem=part.recording.problem)
        self._recorded_intervals: list[CoverageInterval] = []
        self._frame_times_us: list[int] = []
        self._gop_count = 0
        self._crashes: list[tuple[int, str]] = []
        """The end of each GOP that crashed the decoder, and the reason."""

    def iter_frames(self) -> Iterator[SampledFrame]:
        """Yield the sampled frames. A crash loses one GOP; after `MAX_CRASHES`, only demux."""
        while not self.index.problem:
            previous_gop_count = self._gop_count
            try:
                yield from self._resume_scan()
                break
            except UnreadableError as error:
                self.index.problem = str(error)
            except CrashError as error:
                if self._gop_count == previous_gop_count or len(self._crashes) > MAX_CRASHES:
                    self.index.problem = str(error)  # Demuxing itself crashes.
                self._crashes.append((self.index.length_us, str(error)))
        times_us = sorted(self._frame_times_us)
        intervals = compute_coverage(self._recorded_intervals, times_us, self.sampling.max_gap_us)
        self.index.intervals = [self._add_crash_reason(interval) for interval in intervals]

    def _resume_scan(self) -> Iterator[SampledFrame]:
        should_decode = len(self._crashes) < MAX_CRASHES
        arguments = self.archive.url, self.part, self.sampling, self._gop_count, should_decode
        with closing(IsolatedObject(sample_frames, *arguments)) as items, suppress(StopIteration):
            while True:
                item = items.call("__next__")
                if isinstance(item, SampledFrame):
                    self._frame_times_us.append(item.at_us)
                    yield item
                    continue
                self._gop_count += 1
                self.index.length_us = item.end_us
                if item.position is not None:
                    self.index.key_frames.append((item.start_us, item.position))
                for interval in item.recorded_intervals:
                    append_interval(self._recorded_intervals, interval)

    def _add_crash_reason(self, interval: CoverageInterval) -> CoverageInterval:
        for crash_us, reason in self._crashes:
            if interval.status == "unreadable" and interval.start_us < crash_us <= interval.end_us:
                return interval._replace(reason=reason)
        return interval


def sample_frames(
    archive_url: str, part: Part, sampling: Sampling, first_gop: int, should_decode: bool
) -> Generator[GopSummary | SampledFrame]:
    """Yield each GOP's summary and then its frames. `first_gop` resumes a scan after a crash."""
    open_demuxer = partial(Demuxer, open_store(archive_url), part.recording)
    with closing(open_demuxer(sampling.max_gap_us)) as demuxer:
        sampler = _GopSampler(demuxer, sampling, open_demuxer)
        gops = demuxer.iter_gops(part.first_byte, end_byte=part.end_byte)
        for gop in islice(gops, first_gop, None):
            yield from sampler.sample_gop(gop, should_decode)


class _GopSampler:
    def __init__(self, demuxer: Demuxer, sampling: Sampling, reopen: Callable[[], Demuxer]) -> None:
        self._reopen, self._sampling = reopen, sampling
        self._preprocess, self._decoder = FramePreprocessor(sampling), Decoder(demuxer)
        # Deblocking is a tenth of a key frame's cost, and downscaling smooths the same edges.
        is_downscaled = demuxer.stream.cctx.width >= 2 * sampling.width
        self._key_frame_decoder = Decoder(demuxer, deblock=not is_downscaled)
        self._last_frame_us: int | None = None
        self._recorded_end_us: int | None = None
        self._pending_times_us: set[int] = set()

    def sample_gop(self, gop: Gop, should_decode: bool) -> Iterator[GopSummary | SampledFrame]:
        times_us = sorted(packet.pts or 0 for packet in gop.packets)
        intervals = self._find_recorded_intervals(gop, times_us)
        self._pending_times_us.update(self._select_times(intervals, times_us))
        self._recorded_end_us = intervals[-1].end_us if intervals else None
        yield GopSummary(gop.start_us, gop.position, gop.end_us, intervals)
        for frame in self._decode_gop(gop) if should_decode else ():
            if frame.pts in self._pending_times_us:
                self._last_frame_us, image = frame.pts, self._preprocess(frame)
                jpeg, preview = encode_jpeg(image), make_preview(image)
                yield SampledFrame(frame.pts, jpeg, preview, image[::16, ::16].copy())
        if not gop.is_referenced_by_next:
            self._pending_times_us.clear()

    def _find_recorded_intervals(self, gop: Gop, times_us: list[int]) -> list[CoverageInterval]:
        """Return the time that the packets of `gop` cover, split at gaps over `max_gap_us`."""
        intervals: list[CoverageInterval] = []
        gop_times_us = [at_us for at_us in times_us if gop.start_us <= at_us < gop.end_us]
        start_us = gop.start_us
        for at_us, next_us in pairwise([*gop_times_us, gop.end_us]):
            if next_us - at_us > self._sampling.max_gap_us:
                end_us = min(at_us + gop.frame_interval_us, next_us)
                append_interval(intervals, CoverageInterval(start_us, end_us, "observed"))
                start_us = next_us
        append_interval(intervals, CoverageInterval(start_us, gop.end_us, "observed"))
        return intervals

    def _select_times(self, intervals: list[CoverageInterval], times_us: list[int]) -> list[int]:
        """Select the earliest `times_us` that cover `intervals`: decoding stops at the last."""
        selected_us: list[int] = []
        spacing_us, max_gap_us = self._sampling.spacing_us, self._sampling.max_gap_us
        for start_us, end_us, *_ in intervals:
            is_contiguous = self._last_frame_us is not None and self._recorded_end_us == start_us
            if is_contiguous and end_us - (self._last_frame_us or 0) <= max_gap_us:
                continue
            selected_us.append(start_us)
            while end_us - selected_us[-1] > max_gap_us:
                next_index = bisect_right(times_us, selected_us[-1])
                if next_index == len(times_us):
                    break
                target_us = min(selected_us[-1] + spacing_us, end_us - spacing_us)
                selected_us.append(times_us[max(next_index, bisect_right(times_us, target_us) - 1)])
        return selected_us

    def _decode_gop(self, gop: Gop) -> Iterator[av.VideoFrame]:
        if gop.is_referenced_by_next:
            yield from self._decoder.decode_packets(self._load_packets(gop, len(gop.packets)))
            return
        pending_us = self._pending_times_us
        indexes = (index for index, packet in enumerate(gop.packets) if packet.pts in pending_us)
        packets = self._load_packets(gop, max(indexes, default=-1) + 1)
        is_key_frame_only = len(packets) == 1 and gop.is_random_access_point
        decoder = self._key_frame_decoder if is_key_frame_only else self._decoder
        yield from decoder.decode_packets(packets)
        yield from decoder.flush()

    def _load_packets(self, gop: Gop, count: int) -> list[av.Packet]:
        """Return the first `count` packets of `gop`. Reread them in the rare case of a skip."""
        if all(packet.size for packet in gop.packets[:count]):
            return gop.packets[:count]
        with closing(self._reopen()) as demuxer:
            full_gop = next(demuxer.iter_gops(gop.position or 0, gop.start_us), None)
        return full_gop.packets[:count] if full_gop else []


def compute_coverage(
    recorded_intervals: list[CoverageInterval], frame_times_us: list[int], max_gap_us: int
) -> list[CoverageInterval]:
    """Split `recorded_intervals` into observed and unreadable intervals.

    Each decoded frame in `frame_times_us` (sorted) covers the next `max_gap_us`.
    """
    intervals: list[CoverageInterval] = []
    make_unreadable = partial(CoverageInterval, status="unreadable", reason=NO_FRAME_REASON)
    for start_us, end_us, *_ in recorded_intervals:
        covered_us = start_us
        first, end = bisect_left(frame_times_us, start_us), bisect_left(frame_times_us, end_us)
        for at_us in frame_times_us[first:end]:
            append_interval(intervals, make_unreadable(covered_us, at_us))
            covered_us = min(at_us + max_gap_us, end_us)
            append_interval(intervals, CoverageInterval(at_us, covered_us, "observed"))
        append_interval(intervals, make_unreadable(covered_us, end_us))
    return intervals
