"""Derive labeled frames from one day's verdicts."""

import datetime as dt
from typing import Literal, NamedTuple

from penwatch.clock import SAMPLE_PERIOD_US
from penwatch.labeling.frames import (
    NEGATIVE_MARGIN_US,
    StoredFrame,
    is_near_region,
    round_to_sample,
    store_verdict_frames,
)
from penwatch.labeling.review_day import ReviewDay
from penwatch.report.clip_specs import Mask
from penwatch.schemas.detections import Box
from penwatch.schemas.verdicts import Region, Verdict
from penwatch.tracking.tracker import is_same_object

FrameRole = Literal["mount", "beside", "rejected", "quiet"]


class Label(NamedTuple):
    box: Box
    source: Literal["person", "model"]
    """`person` only for a box that a reviewer drew or accepted, on the frame that they saw."""


class LabeledFrame(NamedTuple):
    date: dt.date
    camera: str
    at_us: int
    key: str
    mask: Mask
    labels: list[Label]
    role: FrameRole
    verdict: Verdict | None  # None for a background frame that nobody reviewed.

    @property
    def clip_start_us(self) -> int:
        return self.verdict.region.start_us if self.verdict else self.at_us


def list_labeled_frames(day: ReviewDay) -> tuple[list[LabeledFrame], int]:
    """Return the labeled frames of `day`, and the number of its verdicts without footage."""
    groups = store_verdict_frames(day)
    mounts = {name: _list_possible_mounts(day, name) for name in {group.camera for group in groups}}
    labeled: dict[tuple[str, int], LabeledFrame] = {}
    expired_count = 0
    for camera, verdict, frames in groups:
        if verdict and verdict.answer != "unsure" and not frames:
            expired_count += 1
        for frame in frames:
            if verdict and frame.box:
                labels = _build_labels(day, verdict, frame.at_us, frame.box)
            else:
                margin_us = 2 * SAMPLE_PERIOD_US if verdict else NEGATIVE_MARGIN_US
                labels = None if is_near_region(frame.at_us, mounts[camera], margin_us) else []
            if labels is not None and (camera, frame.at_us) not in labeled:
                mask, role = day.get_mask(camera), _get_role(verdict, frame)
                labeled[camera, frame.at_us] = LabeledFrame(
                    day.date, camera, frame.at_us, frame.key, mask, labels, role, verdict
                )
    return list(labeled.values()), expired_count


def _build_labels(day: ReviewDay, verdict: Verdict, at_us: int, box: Box) -> list[Label] | None:
    """Label `box` and the other mounts at `at_us`. Return None if any of those is unsure."""
    is_reviewed = verdict.box_accepted and at_us == round_to_sample(verdict.region.at_us)
    labels = [Label(box, "person" if is_reviewed else "model")]
    for neighbor in day.get_camera_verdicts(verdict.item.camera):
        region = neighbor.region
        if neighbor is verdict or not is_near_region(at_us, [region], 0):
            continue
        if neighbor.answer == "unsure":
            return None
        if neighbor.answer == "confirmed" and region.box and not is_same_object(region.box, box):
            labels.append(Label(region.box, "model"))
    return labels


def _get_role(verdict: Verdict | None, frame: StoredFrame) -> FrameRole:
    if verdict and verdict.answer == "confirmed":
        return "mount" if frame.box else "beside"
    return "rejected" if verdict and verdict.item.kind != "quiet" else "quiet"


def _list_possible_mounts(day: ReviewDay, camera: str) -> list[Region]:
    """Return the confirmed, unsure and unreviewed mounts on all cameras of the pens of `camera`."""
    pens = day.cameras[camera].pens.keys() if camera in day.cameras else set[str]()
    overlapping = {camera, *(name for name in day.cameras if pens & day.cameras[name].pens.keys())}
    verdicts = (verdict for verdict in day.nearby_verdicts if verdict.answer != "rejected")
    mounts = [(verdict.item.camera, verdict.region) for verdict in verdicts]
    mounts += [(item.camera, item.region) for item in day.events if not day.has_verdict(item)]
    return [
        region.shift_by(day.get_offset_us(name) - day.get_offset_us(camera))
        for name, region in mounts
        if name in overlapping
    ]
