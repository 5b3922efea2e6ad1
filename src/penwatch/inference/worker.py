"""Run scan and confirmation jobs with one loaded model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from penwatch.clock import SAMPLE_PERIOD_US
from penwatch.inference.detector import Detector
from penwatch.inference.verifier import Verifier
from penwatch.schemas.boxes import Detections
from penwatch.schemas.detections import (
    MAX_DETECTIONS_PER_FRAME,
    MIN_STORED_SCORE,
    ConfirmationResult,
    Detection,
    ScanResult,
    Trigger,
)
from penwatch.schemas.model_card import VERIFIER_FILES
from penwatch.schemas.plan import ResolvedModel
from penwatch.schemas.recordings import Chunk
from penwatch.storage.layout import Output
from penwatch.storage.plans import get_scan_key, get_shard_key
from penwatch.tracking.tracker import MAX_TRACK_GAP_US, extend_tracks
from penwatch.tracking.triggers import ConfirmationJob
from penwatch.tracking.verification import verify_tracks
from penwatch.video.reader import FixedRateReader
from penwatch.video.shards import read_shard

CROP_CACHE_PIXELS = 40 * 2560 * 1440
"""Holds a whole mount, so that verifying it decodes nothing again."""


class InferenceWorker:
    """Loads `model` from `output` once. Each call runs one job and stores its result."""

    def __init__(self, archive_url: str, output: Output, model: ResolvedModel, device: str) -> None:
        self.archive_url, self.output, self.model = archive_url, output, model
        with self._download_files(set(model.files) - set(VERIFIER_FILES)) as directory:
            self.detector = Detector(directory, device=device, classes=model.classes)

    @cached_property
    def _verifier(self) -> Verifier:
        """Loaded at the first track, so that a worker that only scans does not hold it."""
        with self._download_files(VERIFIER_FILES) as directory:
            return Verifier(directory)

    @contextmanager
    def _download_files(self, names: Iterable[str]) -> Iterator[Path]:
        with TemporaryDirectory() as directory:
            for name in names:
                key = self.output.get_model_key(self.model.content_digest, name)
                Path(directory, name).write_bytes(self.output.store.read(key))
            yield Path(directory)

    def __call__(self, job: Chunk | tuple[str, ConfirmationJob]) -> None:
        if isinstance(job, Chunk):
            self.output.save(get_scan_key(self.output, job, self.model), self._scan_chunk(job))
        else:
            key, confirmation_job = job
            self.output.save(key, self._confirm_triggers(confirmation_job))

    def _scan_chunk(self, chunk: Chunk) -> ScanResult:
        result = ScanResult(parts=[[] for _ in chunk.parts])
        with closing(self.output.store.open(get_shard_key(self.output, chunk))) as file:
            for frames in read_shard(file, self.detector.batch_size):
                batch = self.detector.detect([frame.image for frame in frames], MIN_STORED_SCORE)
                for frame, detections in zip(frames, batch, strict=True):
                    result.parts[frame.part_index] += _to_stored_detections(
                        frame.offset_us, detections
                    )
        return result

    def _confirm_triggers(self, job: ConfirmationJob) -> ConfirmationResult:
        cache: dict[int, list[Detection]] = {}
        unread_us: list[int] = []
        repeated_us: set[int] = set()
        tracked: set[Detection] = set()

        def detect_at(at_us: int) -> list[Detection]:
            if at_us not in cache:
                cache[at_us] = []
                if frame := reader.get_timed_frame_at(at_us):
                    [detections] = self.detector.detect([frame.image], MIN_STORED_SCORE)
                    cache[at_us] = _to_stored_detections(at_us, detections)
                    if at_us - frame.pts_us >= SAMPLE_PERIOD_US:
                        repeated_us.add(at_us)
                elif any(segment.start_us <= at_us < segment.end_us for segment in job.segments):
                    unread_us.append(at_us)
            return cache[at_us]

        def score_crop(detection: Detection) -> float | None:
            crop = reader.get_crop_at(detection.at_us, detection.box, self._verifier.crop_px)
            return None if crop is None else self._verifier.score_crops([crop]).item()

        cache_pixels = CROP_CACHE_PIXELS if self.model.card.verifier else 0
        reader = FixedRateReader(self.archive_url, job.segments, job.sampling, cache_pixels)
        with closing(reader):
            for trigger in job.triggers:
                tracked |= _track_trigger(trigger, detect_at, job.search_radius_us)
            rescored = verify_tracks(tracked, score_crop) if self.model.card.verifier else None
        return ConfirmationResult(
            tracked_detections=sorted(tracked if rescored is None else rescored.values()),
            demoted_detections=sorted(
                old for old, new in (rescored or {}).items() if new.score < old.score
            ),
            untracked_detections=sorted(set(chain.from_iterable(cache.values())) - tracked),
            unread_us=sorted(unread_us),
            repeated_us=sorted(repeated_us & {detection.at_us for detection in tracked}),
        )


def _track_trigger(
    trigger: Trigger, detect_at: Callable[[int], list[Detection]], search_radius_us: int
) -> set[Detection]:
    """Track `trigger` backward, then forward, until `MAX_TRACK_GAP_US` passes without a match."""
    tracked: set[Detection] = set()
    origin_us = -(-trigger.detection.at_us // SAMPLE_PERIOD_US) * SAMPLE_PERIOD_US
    backward = range(origin_us - SAMPLE_PERIOD_US, origin_us - search_radius_us, -SAMPLE_PERIOD_US)
    forward = range(origin_us, origin_us + search_radius_us, SAMPLE_PERIOD_US)
    for times_us in backward, forward:
        track = [trigger.detection]
        for at_us in times_us:
            if abs(at_us - track[-1].at_us) > MAX_TRACK_GAP_US:
                break
            if detections := [item for item in detect_at(at_us) if item.score >= trigger.min_score]:
                extend_tracks([track], sorted(detections, reverse=True))
        tracked.update(track[1:])
    return tracked


def _to_stored_detections(at_us: int, detections: Detections) -> list[Detection]:
    """Round the best `detections`, so that their JSON is short and round-trips exactly."""
    boxes = detections.boxes[:MAX_DETECTIONS_PER_FRAME].astype(float).round(4).tolist()
    scores = detections.scores[:MAX_DETECTIONS_PER_FRAME].astype(float).round(4).tolist()
    return [Detection(at_us, score, tuple(box)) for score, box in zip(scores, boxes, strict=True)]
