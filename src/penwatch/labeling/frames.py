"""Store the frames that each verdict refers to, because recordings expire before verdicts do."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from typing import Literal, NamedTuple
from urllib.parse import quote

import cv2
import numpy as np
from pydantic import BaseModel

from penwatch.clock import SAMPLE_PERIOD_US, SECOND
from penwatch.intervals import Interval
from penwatch.labeling.review_day import ReviewDay
from penwatch.schemas.boxes import Image
from penwatch.schemas.detections import Box
from penwatch.schemas.recordings import Sampling
from penwatch.schemas.verdicts import Region, Verdict
from penwatch.storage.store import ChangedError, NotFoundError
from penwatch.video.preprocessing import encode_jpeg
from penwatch.video.reader import FixedRateReader

FRAME_WIDTH_PX = 1280
MAX_MOUNT_FRAMES, MAX_REJECTED_FRAMES, MAX_BACKGROUND_FRAMES = 8, 6, 12
NEGATIVE_MARGIN_US = 6 * SECOND
MAX_TRACKING_US = 6 * SECOND  # In each direction from the frame of the verdict's box.
UNSET_END_MARGIN_US = SECOND  # Until a reviewer sets an end, it is only as exact as the scan.
HARD_NEGATIVE_OFFSETS_US = 4 * SAMPLE_PERIOD_US, 8 * SAMPLE_PERIOD_US  # Outside an end that is set.
TEMPLATE_SIZE_PX = 48  # The box's longer side, after downscaling for template matching.
SEARCH_RADIUS_PX = round(0.2 * TEMPLATE_SIZE_PX)  # The maximum shift between consecutive frames.
MIN_CORRELATION = 0.5

DecodedFrames = Iterator[tuple[int, Image | None, Box | None]]


class StoredFrame(BaseModel):
    at_us: int
    box: Box | None
    key: str


class StoredFrameIndex(BaseModel):
    """The index, written after its frames. It is under `verdicts/`, so changes need a migration."""

    format_version: Literal[1] = 1
    frames: list[StoredFrame]


class FrameGroup(NamedTuple):
    camera: str
    verdict: Verdict | None  # None for the camera's background frames.
    frames: list[StoredFrame]  # Empty if `verdict` is unsure or the footage expired first.


def store_verdict_frames(day: ReviewDay) -> list[FrameGroup]:
    """Return the frames of `day`, confirmed mounts first. Decode and store any that are missing."""
    groups = []
    for verdict in sorted(day.verdicts, key=lambda verdict: verdict.answer != "confirmed"):
        decode = _decode_mount if verdict.answer == "confirmed" else _decode_rejected
        is_unsure = verdict.answer == "unsure"
        frames = [] if is_unsure else _load_or_store(day, verdict.id, decode(day, verdict))
        groups.append(FrameGroup(verdict.item.camera, verdict, frames))
    for camera in sorted({group.camera for group in groups} & day.cameras.keys()):
        name = f"quiet-{quote(camera, safe='')}"
        frames = _load_or_store(day, name, _decode_background(day, camera))
        groups.append(FrameGroup(camera, None, frames))
    return groups


def _load_or_store(day: ReviewDay, name: str, decoded: DecodedFrames) -> list[StoredFrame]:
    """Return the frames stored under `name`. Consume `decoded` only if there are none yet."""
    output, prefix = day.output, day.output.get_verdict_frames_prefix(day.date, name)
    if index := output.load_optional(f"{prefix}frames.json", StoredFrameIndex):
        return index.frames
    frames = []
    with suppress(NotFoundError, ChangedError):  # The recording has expired or been replaced.
        for at_us, image, box in decoded:
            if image is not None:
                frames.append(StoredFrame(at_us=at_us, box=box, key=f"{prefix}{at_us}.jpg"))
                output.store.write(frames[-1].key, encode_jpeg(image))
    if frames:
        output.save(f"{prefix}frames.json", StoredFrameIndex(frames=frames))
    return frames


def _open_reader(day: ReviewDay, camera: str, window_us: Interval) -> closing[FixedRateReader]:
    segments = day.get_segments(camera, *window_us)
    sampling = Sampling(SECOND, FRAME_WIDTH_PX, day.get_mask(camera))
    return closing(FixedRateReader(day.get_archive_url(camera), segments, sampling))


def _decode_mount(day: ReviewDay, verdict: Verdict) -> DecodedFrames:
    """Yield frames with the tracked box, then hard negatives outside the ends that are set."""
    region, (is_start_set, is_end_set) = verdict.region, verdict.ends_set
    assert region.box
    start_margin_us, end_margin_us = (
        SAMPLE_PERIOD_US if is_set or verdict.item.kind == "event" else UNSET_END_MARGIN_US
        for is_set in verdict.ends_set
    )
    anchor_us = round_to_sample(region.at_us)
    first_us = max(region.start_us + start_margin_us, anchor_us - MAX_TRACKING_US)
    last_us = min(region.end_us - end_margin_us, anchor_us + MAX_TRACKING_US)
    offsets_us, negatives_us = HARD_NEGATIVE_OFFSETS_US, []
    if is_start_set:
        negatives_us += [round_to_sample(region.start_us) - offset for offset in offsets_us[::-1]]
    if is_end_set:
        negatives_us += [round_to_sample(region.end_us) + offset for offset in offsets_us]
    window_us = region.start_us - 2 * SECOND, region.end_us + 2 * SECOND
    with _open_reader(day, verdict.item.camera, window_us) as reader:
        get_frame = cache(reader.get_frame_at)
        if (anchor := get_frame(anchor_us)) is None:
            return
        boxes: dict[int, Box] = {}
        backward_us = range(anchor_us - SAMPLE_PERIOD_US, first_us - 1, -SAMPLE_PERIOD_US)
        forward_us = range(anchor_us + SAMPLE_PERIOD_US, last_us + 1, SAMPLE_PERIOD_US)
        for times_us in backward_us, forward_us:
            tracked_boxes = propagate_box(anchor, region.box, map(get_frame, times_us))
            boxes |= zip(times_us, tracked_boxes, strict=False)
        positives_us = sorted(boxes.keys() & {*backward_us[1::2], *forward_us[1::2]})
        yield anchor_us, anchor, region.box
        for at_us in _sample_evenly(positives_us, MAX_MOUNT_FRAMES - 1) + negatives_us:
            yield at_us, get_frame(at_us), boxes.get(at_us)


def _decode_rejected(day: ReviewDay, verdict: Verdict) -> DecodedFrames:
    region = verdict.item.region
    end_us = min(region.end_us, region.at_us + MAX_TRACKING_US)
    grid_us = range(round_to_sample(region.start_us), end_us, 3 * SAMPLE_PERIOD_US)
    times_us = {round_to_sample(region.at_us), *_sample_evenly(grid_us, MAX_REJECTED_FRAMES - 1)}
    window_us = region.start_us - SAMPLE_PERIOD_US, region.end_us + SAMPLE_PERIOD_US
    with _open_reader(day, verdict.item.camera, window_us) as reader:
        for at_us in sorted(times_us):
            yield at_us, reader.get_frame_at(at_us), None


def _decode_background(day: ReviewDay, camera: str) -> DecodedFrames:
    """Yield key frames, the cheapest to decode, from day and night, away from possible mounts."""
    regions = [item.region for item in (*day.events, *day.candidate_items)]
    window_us = day.get_window_us(camera)
    key_times_us = [
        -(-at_us // SAMPLE_PERIOD_US) * SAMPLE_PERIOD_US
        for segment in day.get_segments(camera, *window_us)
        for at_us, _ in segment.key_frames
        if segment.start_us <= at_us < segment.end_us
    ]
    pool_us = _sample_evenly(key_times_us, 20 * MAX_BACKGROUND_FRAMES)
    pool_us = [at_us for at_us in pool_us if not is_near_region(at_us, regions, NEGATIVE_MARGIN_US)]
    with _open_reader(day, camera, window_us) as reader:
        for at_us in _sample_evenly(pool_us, MAX_BACKGROUND_FRAMES):
            yield at_us, reader.get_frame_at(at_us), None


def propagate_box(image: Image, box: Box, next_frames: Iterable[Image | None]) -> Iterator[Box]:
    """Track `box` from `image` through `next_frames` by template matching, until it is lost."""
    height, width = image.shape[:2]
    box_size_px = max((box[2] - box[0]) * width, (box[3] - box[1]) * height)
    scale = TEMPLATE_SIZE_PX / max(box_size_px, TEMPLATE_SIZE_PX)
    size = round(width * scale), round(height * scale)
    downscale = partial(cv2.resize, dsize=size, interpolation=cv2.INTER_AREA)
    top_left, bottom_right = (np.reshape(box, (2, 2)) * size).round().astype(int)
    template = downscale(image)[top_left[1] : bottom_right[1], top_left[0] : bottom_right[0]]
    shift = np.zeros(2, int)
    for frame in next_frames:
        if frame is None or min(template.shape[:2]) < 2:
            return
        low = (top_left + shift - SEARCH_RADIUS_PX).clip(0)
        high = bottom_right + shift + SEARCH_RADIUS_PX
        window = downscale(frame)[low[1] : high[1], low[0] : high[0]]
        correlations = cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED)
        _, correlation, _, position = cv2.minMaxLoc(correlations)
        if correlation < MIN_CORRELATION:
            return
        shift = low + position - top_left
        left, top, right, bottom = (box + np.tile(shift / size, 2)).clip(0, 1).round(4).tolist()
        yield left, top, right, bottom


def is_near_region(at_us: int, regions: Sequence[Region], margin_us: int) -> bool:
    return any(
        region.start_us - margin_us <= at_us <= region.end_us + margin_us for region in regions
    )


def round_to_sample(at_us: int) -> int:
    return (at_us + SAMPLE_PERIOD_US // 2) // SAMPLE_PERIOD_US * SAMPLE_PERIOD_US


def _sample_evenly(times_us: Sequence[int], max_count: int) -> list[int]:
    indices = np.linspace(0, len(times_us) - 1, min(max_count, len(times_us))).round()
    return [times_us[int(index)] for index in indices]
