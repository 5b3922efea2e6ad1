"""Select the scan detections to confirm, and group them into jobs."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from penwatch.clock import MINUTE, from_seconds
from penwatch.schemas.detections import Detection, Trigger
from penwatch.schemas.model_card import ModelCard
from penwatch.schemas.recordings import Sampling
from penwatch.site import Camera, Site
from penwatch.tracking.baseline import compute_score_levels
from penwatch.tracking.tracker import Track, link_detections
from penwatch.video.index import CameraIndex, VideoSegment

STATIC_TRACK_IOU = 0.6
JOB_BUCKET_US = 2 * MINUTE


class TriggerConfig(NamedTuple):
    """The settings that select triggers. Their order is part of each camera result's digest."""

    trigger_threshold: float
    threshold: float
    max_gap_us: int
    scan_period_us: int
    max_mount_us: int

    @classmethod
    def from_site(cls, site: Site, camera: Camera, card: ModelCard, sampling: Sampling) -> Self:
        """Build the configuration. A threshold in `camera` overrides `site`, then `card`."""
        threshold = camera.threshold or site.threshold or card.threshold
        trigger = min(site.trigger_threshold or card.trigger_threshold, threshold)
        max_mount_us = from_seconds(site.longest_mount_s)
        return cls(trigger, threshold, sampling.max_gap_us, sampling.spacing_us, max_mount_us)


class ConfirmationJob(NamedTuple):
    """Triggers that are close in time, and the video segments needed to track them."""

    triggers: list[Trigger]
    segments: list[VideoSegment]
    sampling: Sampling
    search_radius_us: int


def select_triggers(
    detections: Iterable[Detection], config: TriggerConfig
) -> tuple[list[Trigger], list[Track]]:
    """Return the triggers, and the static tracks that score as mounts but last far too long.

    Confirming a shadow all day would take hours. A static track therefore triggers only where its
    score rises well above its baseline, as it does during a real mount in the same region.
    """
    triggers: list[Trigger] = []
    static_detections: list[Detection] = []
    min_score = config.trigger_threshold
    for track in link_detections(detections, config.max_gap_us, STATIC_TRACK_IOU):
        if track[-1].at_us - track[0].at_us <= 2 * config.max_mount_us:
            triggers += [Trigger(item, min_score) for item in track if item.score >= min_score]
            continue
        radius = 2 * config.max_mount_us // config.scan_period_us
        for detection, levels in zip(track, compute_score_levels(track, radius), strict=True):
            if levels.baseline >= config.threshold:
                static_detections.append(detection)
            if detection.score >= max(min_score, levels.peak):
                triggers.append(Trigger(detection, max(min_score, levels.tracking)))
    return sorted(triggers), link_detections(static_detections, config.max_gap_us, STATIC_TRACK_IOU)


def plan_confirmation_jobs(
    triggers: list[Trigger], index: CameraIndex, sampling: Sampling, search_radius_us: int
) -> list[ConfirmationJob]:
    """Group sorted `triggers` into jobs, split every `JOB_BUCKET_US` to spread over workers."""
    groups: list[list[Trigger]] = []
    previous_us = 0
    for trigger in triggers:
        at_us = trigger.detection.at_us
        is_same_bucket = at_us // JOB_BUCKET_US == previous_us // JOB_BUCKET_US
        if not groups or not is_same_bucket or at_us - previous_us > 3 * sampling.max_gap_us:
            groups.append([])
        groups[-1].append(trigger)
        previous_us = at_us
    jobs = []
    for group in groups:
        first_us, last_us = group[0].detection.at_us, group[-1].detection.at_us
        segments = index.get_segments(first_us - search_radius_us, last_us + search_radius_us)
        jobs.append(ConfirmationJob(group, segments, sampling, search_radius_us))
    return jobs
