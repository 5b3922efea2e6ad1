"""`penwatch bootstrap`: fill a day's review queues from examples, reported times or clips."""

import datetime as dt
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from penwatch.bootstrap.motion import ScanFrame, decode_until_deadline, list_frames_by_motion
from penwatch.bootstrap.ranking import list_ranked_items
from penwatch.bootstrap.reported_times import (
    MAX_ITEMS,
    ReportedTime,
    find_chunks_near,
    find_clips,
    import_clips,
    read_reported_times,
    select_by_motion,
)
from penwatch.bootstrap.search import extract_candidates, group_frames_by_shard, read_shard_images
from penwatch.clock import to_datetime
from penwatch.errors import PenwatchError, SettingsError
from penwatch.execution.executor import AutoExecutor, Executor
from penwatch.formatting import format_count
from penwatch.labeling.review_day import ReviewDay
from penwatch.pipeline.discover import Planner
from penwatch.schemas.boxes import Image
from penwatch.schemas.detections import Box
from penwatch.schemas.recordings import Chunk
from penwatch.schemas.verdicts import LIKELY_QUEUE, NOTED_QUEUE, ReviewItem, ReviewQueue
from penwatch.site import Site
from penwatch.video.index import RecordingCatalog, filter_indexed_chunks

if TYPE_CHECKING:
    from penwatch.bootstrap.probe import ProbeExample

logger = logging.getLogger(__name__)

DEFAULT_MINUTES_PER_CAMERA_HOUR, MAX_DEFAULT_MINUTES = 4, 30  # The budget without `--minutes`.
DECODING_FRACTION = 0.55
MIN_DECODING_S, SHUTDOWN_MARGIN_S = 15, 5
MAX_UNLABELED_CAMERAS, MAX_UNLABELED_FRAMES = 4, 8
MAX_QUEUED_PER_CAMERA = 50


@dataclass(frozen=True)
class BootstrapOptions:
    """The options of `penwatch bootstrap`."""

    examples: str | None = None
    classes: list[str] | None = None
    times: Path | None = None
    clips: Sequence[Path] = ()
    cameras: Sequence[str] = ()
    minutes: float | None = None
    top: int = 10

    def __post_init__(self) -> None:
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise SettingsError(f"--minutes must be a finite number above 0, not {self.minutes}.")
        if self.classes and not self.examples:
            raise SettingsError("--classes needs --examples.")


class Candidate(BaseModel):
    camera: str
    at: dt.datetime
    score: float | None  # None for an item from a reported time or a clip.
    box: Box | None

    def __str__(self) -> str:
        score = "noted" if self.score is None else f"{self.score:.3f}"
        box = " ".join(f"{coordinate:.2f}" for coordinate in self.box or ())
        return f"{self.at:%Y-%m-%d %H:%M:%S}  {score}  {box}  {self.camera}"


class BootstrapResult(BaseModel):
    candidates: list[Candidate]
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([f"{'at':<21}score  {'box':<21}camera", *map(str, self.candidates)])


def run_bootstrap(site: Site, date: dt.date, options: BootstrapOptions) -> BootstrapResult:
    """Queue likely mounts of `date` for review, and return them grouped by camera.

    If `options` has no examples, times or clips, the site's confirmed mounts are the examples.
    """
    job = _BootstrapJob(site, date, options)
    times = read_reported_times(options.times, site, date) if options.times else []
    clips = find_clips(options.clips)
    examples = job.load_examples() if options.examples or not (options.times or clips) else []
    with AutoExecutor() as executor:
        items = job.queue_reported_times(times, executor) + job.queue_clips(clips, executor)
        if examples:
            items += job.queue_ranked_items(examples, executor)
    if not items:
        raise PenwatchError(" ".join(["There is nothing to review.", *job.messages]))
    cameras = list(dict.fromkeys(item.camera for item in items))
    items.sort(key=lambda item: cameras.index(item.camera))
    candidates = [_to_candidate(site, item) for item in items]
    return BootstrapResult(candidates=candidates, notes=[*job.messages, "Next: `penwatch review`."])


class _BootstrapJob:
    def __init__(self, site: Site, date: dt.date, options: BootstrapOptions) -> None:
        self.site, self.options, self.day = site, options, ReviewDay(site, date)
        self.start_s = time.time()
        self.deadline_s = self.start_s + 60 * (options.minutes or MAX_DEFAULT_MINUTES)
        self.planner, self.messages = Planner(site), list[str]()
        if unknown := sorted(set(options.cameras) - self.day.cameras.keys()):
            known = ", ".join(self.day.cameras)
            raise SettingsError(f"There is no camera {unknown[0]} on {date}. There are: {known}.")

    def load_examples(self) -> list[ProbeExample]:
        if not find_spec("timm"):
            raise SettingsError("Ranking needs the torch extra. Install penwatch[torch].")
        from penwatch.bootstrap.probe import load_dataset_examples, load_verdict_examples

        source = self.options.examples
        examples = load_dataset_examples(source, self.options.classes) if source else []
        examples += load_verdict_examples(self.site)
        if not any(len(example.boxes) for example in examples):
            raise SettingsError("No mount is confirmed yet. Give --examples, --times or --clips.")
        return examples

    def queue_reported_times(
        self, times: list[ReportedTime], executor: Executor
    ) -> list[ReviewItem]:
        """Queue items on the day of each of `times`, decoding only the recordings near them."""
        site, items = self.site, []
        for date, group in groupby(sorted(times, key=self._get_date), key=self._get_date):
            day, day_times, day_items = ReviewDay(site, date), list(group), []
            catalogs = self._build_catalogs(day, {reported.camera for reported in day_times})
            chunks = find_chunks_near(day, day_times, catalogs)
            frames = _decode_frames(day, site.archive, chunks, executor, self.deadline_s)
            for reported in day_times:
                selected = reported.select_items(day, frames.get(reported.camera, []))
                day_items += selected
                if not selected:
                    at = to_datetime(reported.at_us).astimezone(site.timezone)
                    message = f"No footage of {reported.camera} was read near {at:%F %T}."
                    self.messages.append(message)
            items += _append_to_queue(day, day_items)
        return items

    def queue_clips(self, clips: list[Path], executor: Executor) -> list[ReviewItem]:
        day, items = self.day, []
        catalogs = dict(import_clips(day, clips))
        chunks = {name: catalog.chunks for name, catalog in catalogs.items()}
        frames = _decode_frames(day, self.site.output, chunks, executor, math.inf)
        for name, catalog in catalogs.items():
            catalog.save(day.output, day.date, name)
            items += select_by_motion(name, frames[name], MAX_ITEMS)
            if not frames[name]:
                self.messages.append(f"The {name} has no decodable frames.")
        return _append_to_queue(day, items)

    def queue_ranked_items(
        self, examples: list[ProbeExample], executor: AutoExecutor
    ) -> list[ReviewItem]:
        from penwatch.bootstrap.backbone import Backbone
        from penwatch.bootstrap.probe import train_probe

        day, output, backbone = self.day, self.day.output, Backbone("cpu")
        catalogs = self._build_catalogs(day, set(self.options.cameras or day.cameras))
        chunks = {name: catalog.chunks for name, catalog in catalogs.items()}
        executor.start_ray()  # Its startup does not count as decoding time.
        decoding_s = max(MIN_DECODING_S, DECODING_FRACTION * (self.deadline_s - time.time()))
        frames = _decode_frames(day, self.site.archive, chunks, executor, time.time() + decoding_s)
        frames = {name: camera_frames for name, camera_frames in frames.items() if camera_frames}
        if not frames:
            all_chunks = list(chain(*chunks.values()))
            timed_out = len(filter_indexed_chunks(output, all_chunks)) < len(all_chunks)
            advice = "Increase --minutes." if timed_out else "Check --date or run `penwatch check`."
            raise PenwatchError(f"No footage of {day.date} has been read. {advice}")
        logger.info("Training the probe on %s ...", format_count(len(examples), "image"))
        unlabeled = map(self._sample_images, list(frames.values())[:MAX_UNLABELED_CAMERAS])
        probe = train_probe(backbone, examples, list(unlabeled))
        deadline_s = self._compute_search_deadline_s(sum(map(len, frames.values())))
        candidates = extract_candidates(output, frames, probe, executor, deadline_s)
        for name in catalogs:
            scored_count = len(candidates[name].scored_us) if name in candidates else 0
            self._report_progress(name, chunks[name], scored_count, len(frames.get(name, [])))
            if name in candidates:
                key = output.get_candidates_key(day.date, name)
                output.store.write(key, candidates[name].to_bytes())
        queue = ReviewQueue(items=list_ranked_items(day, MAX_QUEUED_PER_CAMERA))
        output.save(output.get_queue_key(day.date, LIKELY_QUEUE), queue)
        top_items = list_ranked_items(day, self.options.top)
        return [item for item in top_items if item.camera in candidates]

    def _get_date(self, reported: ReportedTime) -> dt.date:
        return self.site.get_day_at(reported.at_us).date

    def _build_catalogs(self, day: ReviewDay, cameras: set[str]) -> dict[str, RecordingCatalog]:
        chunks, catalogs = self.planner.list_chunks(day.date), {}
        for name in sorted(cameras & chunks.keys()):
            catalogs[name] = RecordingCatalog(chunks=chunks[name])
            # A run's catalog may have another frame width. Keep it unless it has fewer chunks.
            indexed_chunks = filter_indexed_chunks(day.output, day.get_catalog(name).chunks)
            if len(indexed_chunks) < len(chunks[name]):
                catalogs[name].save(day.output, day.date, name)
        return catalogs

    def _sample_images(self, frames: list[ScanFrame]) -> list[Image]:
        output, stride = self.day.output, math.ceil(len(frames) / MAX_UNLABELED_FRAMES)
        sample = group_frames_by_shard(output, frames[::stride])
        return [image for _, image in read_shard_images(output, sample)]

    def _compute_search_deadline_s(self, frame_count: int) -> float:
        camera_hours = max(1, frame_count * self.site.shortest_mount_s / 3600)
        default_minutes = min(MAX_DEFAULT_MINUTES, DEFAULT_MINUTES_PER_CAMERA_HOUR * camera_hours)
        return self.start_s + 60 * (self.options.minutes or default_minutes) - SHUTDOWN_MARGIN_S

    def _report_progress(
        self, camera: str, chunks: list[Chunk], scored_count: int, frame_count: int
    ) -> None:
        message = f"{camera}: scored {scored_count:,} of {frame_count:,} frames, most motion first."
        if not chunks:
            message = f"{camera} has no recordings on {self.day.date}."
        elif (decoded_count := len(filter_indexed_chunks(self.day.output, chunks))) < len(chunks):
            percent = 100 * decoded_count // len(chunks)
            message += f" Timed out with {percent}% decoded: run again to resume."
        self.messages.append(message)


def _decode_frames(
    day: ReviewDay, url: str, chunks: dict[str, list[Chunk]], executor: Executor, deadline_s: float
) -> dict[str, list[ScanFrame]]:
    """Decode each camera's `chunks` from the store at `url`, and sort its frames by motion."""
    decode_until_deadline(url, day.output, list(chain(*chunks.values())), executor, deadline_s)
    return {camera: list_frames_by_motion(day, camera, chunks[camera]) for camera in chunks}


def _append_to_queue(day: ReviewDay, items: list[ReviewItem]) -> list[ReviewItem]:
    if items:
        queue = ReviewQueue(items=list(dict.fromkeys(day.read_queue(NOTED_QUEUE) + items)))
        day.output.save(day.output.get_queue_key(day.date, NOTED_QUEUE), queue)
    return items


def _to_candidate(site: Site, item: ReviewItem) -> Candidate:
    day = ReviewDay(site, site.get_day_at(item.region.at_us).date)
    at = to_datetime(item.region.at_us + day.get_offset_us(item.camera)).astimezone(site.timezone)
    return Candidate(camera=item.camera, at=at, score=item.score, box=item.region.box)
