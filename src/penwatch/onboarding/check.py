"""`penwatch check`: test everything that a run depends on, and report all problems."""

import datetime as dt
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from penwatch.clock import get_current_time_us, to_local
from penwatch.errors import PenwatchError, SettingsError, StorageError
from penwatch.formatting import format_count
from penwatch.onboarding.check_report import CameraReport, CheckReport, Problem, group_by_reason
from penwatch.onboarding.clock_skew import (
    EventSkew,
    estimate_clock_offsets,
    estimate_event_skews,
    estimate_upload_lag_s,
    format_clock_advice,
)
from penwatch.onboarding.recording_finder import CameraDay, RecordingFinder
from penwatch.onboarding.sample import (
    RecordingSample,
    estimate_cost,
    format_key_frame_advice,
    sample_recording,
    sort_by_daylight,
)
from penwatch.onboarding.snapshot import draw_snapshot
from penwatch.pipeline.discover import build_sampling
from penwatch.pipeline.preflight import resolve_model
from penwatch.schemas.plan import ResolvedModel
from penwatch.schemas.recordings import Recording, Sampling, get_start_us
from penwatch.site import Camera, Site
from penwatch.storage import open_store
from penwatch.storage.plans import get_output
from penwatch.video.letterbox import PADDING_GRAY
from penwatch.video.preprocessing import encode_jpeg

TIMED_BATCH_COUNT = 3
logger = logging.getLogger(__name__)


class ModelCheck(NamedTuple):
    resolved: ResolvedModel
    frame_cpu_s: float

    def __str__(self) -> str:
        card = self.resolved.card
        simulated = ", trained on simulated footage" if card.simulated else ""
        return (
            f"{self.resolved.version}, finds {' and '.join(self.resolved.classes)} at "
            f"{card.input_width}x{card.input_height}{simulated}"
        )


def check_site(
    site: Site, date: dt.date | None = None, snapshot_directory: Path | None = None
) -> CheckReport:
    """Check the archive, output, model and cameras of `site`.

    `date` defaults to the last finished day or, for a camera with no recordings on it, to that
    camera's latest day. Without `snapshot_directory`, snapshots go to the output store.
    """
    return _SiteChecker(site, date, snapshot_directory).run()


def check_output_store(site: Site) -> None:
    output = get_output(site)
    store, key = output.store, output.get_access_probe_key(secrets.token_hex(8))
    store.check_access(create=True)
    store.write(key, b"")
    try:
        if site.output.startswith("s3://") and store.put_if_match(key, b"again", None):
            raise StorageError(
                f"{site.output} ignores conditional writes, which keep two runs from mixing "
                "their results. Use a store that supports If-None-Match and If-Match."
            )
    finally:
        store.delete([key])


def check_model(site: Site) -> ModelCheck:
    """Load the model of `site` into a temporary directory, and measure its CPU time per frame."""
    from penwatch.inference.detector import Detector

    with TemporaryDirectory() as scratch_directory:
        scratch_site = site.model_copy(update={"output": scratch_directory})
        model = resolve_model(scratch_site)
        model_prefix = get_output(scratch_site).get_model_key(model.content_digest, "")
        detector = Detector(Path(scratch_directory, model_prefix), classes=model.classes)
        shape = model.card.input_height, model.card.input_width, 3
        batch = [np.full(shape, PADDING_GRAY, np.uint8)] * detector.batch_size
        detector.detect(batch, model.card.threshold)  # Warm-up.
        start_s = time.process_time()
        for _ in range(TIMED_BATCH_COUNT):
            detector.detect(batch, model.card.threshold)
        return ModelCheck(model, (time.process_time() - start_s) / TIMED_BATCH_COUNT / len(batch))


class _SiteChecker:
    def __init__(self, site: Site, date: dt.date | None, snapshot_directory: Path | None) -> None:
        self.site, self.snapshot_directory = site, snapshot_directory
        self.is_date_explicit = date is not None
        self.date = date or site.get_last_finished_date(get_current_time_us())
        self.finder, self.report = RecordingFinder(site), CheckReport(site=site.site)
        self.model: ModelCheck | None = None

    def run(self) -> CheckReport:
        site, passed = self.site, self.report.passed
        with self._record_errors("archive"):
            self.finder.archive.check_access()
            passed["archive"] = site.archive
        with self._record_errors("output"):
            check_output_store(site)
            passed["output"] = f"{site.output}, writable"
        with self._record_errors("model"):
            self.model = check_model(site)
            passed["model"] = str(self.model)
        if not site.get_cameras(self.date):
            message = f"none has settings for {self.date}. Check `from` and `until`."
            self.report.problems.append(Problem(about="cameras", message=message, kind="settings"))
        if "archive" in passed:
            self._check_cameras()
        return self.report

    @contextmanager
    def _record_errors(self, subject: str) -> Iterator[None]:
        try:
            yield
        except PenwatchError as error:
            problem = Problem(about=subject, message=str(error))
            problem.kind = "settings" if isinstance(error, SettingsError) else "work"
            self.report.problems.append(problem)

    def _check_cameras(self) -> None:
        paths_by_camera = {}
        for name, camera in self.site.get_cameras(self.date).items():
            logger.info("Checking %s ...", name)
            with self._record_errors(name):
                day = self.finder.find_day(camera, self.date)
                if not day.recordings and not self.is_date_explicit:
                    day = self.finder.find_latest_day(camera, self.date) or day
                paths_by_camera[name] = {recording.path for recording in day.recordings}
                self._check_camera(name, camera, day)
        self._check_glob_overlap(paths_by_camera)
        self._check_clocks()

    def _check_camera(self, name: str, camera: Camera, day: CameraDay) -> None:
        recordings = day.recordings
        report = CameraReport(
            camera=name,
            date=day.date,
            recordings=len(recordings),
            size_bytes=sum(recording.size for recording in recordings),
            untimed=group_by_reason({file.path: file.problem or "" for file in day.untimed}),
            skipped=group_by_reason({file.path: file.problem or "" for file in day.skipped}),
        )
        self.report.cameras.append(report)
        if not recordings:
            date_suffix = f" on {day.date}" if self.is_date_explicit else ""
            advice = "Check `files`, and `name_format` if its files are untimed."
            raise PenwatchError(f"{camera.files} matches no recording{date_suffix}. {advice}")
        if day.date < self.date:
            report.advice.append(f"Nothing has arrived for {self.date}. Check the upload.")
        clock = report.clock
        clock.sources = sorted({recording.clock for recording in recordings if recording.clock})
        clock.upload_lag_s = estimate_upload_lag_s(self.finder.archive, recordings)
        clock.stream_minus_name_s = self.finder.measure_stream_clock_offset_s(camera, recordings)
        width_px = self.model.resolved.card.input_width if self.model else 0
        sampling = build_sampling(self.site, camera, width_px)
        recording, sample = self._sample_day(day, sampling, report)
        report.format = sample.format
        report.cost = estimate_cost(sample, self.model.frame_cpu_s if self.model else None)
        for reason in sample.unobserved_reasons:
            report.advice.append(f"The sample is not all observed: {reason}.")
        if key_frame_advice := format_key_frame_advice(sample, sampling, report.cost):
            report.advice.append(key_frame_advice)
        start_time = to_local(get_start_us(recording) + camera.offset_us, self.site.timezone)
        caption = f"{name}      taken to be {start_time:%Y-%m-%d %H:%M:%S}      {recording.path}"
        jpeg = encode_jpeg(draw_snapshot(sample.image, camera, caption))
        report.snapshot = self._save_snapshot(name, jpeg)

    def _sample_day(
        self, day: CameraDay, sampling: Sampling, report: CameraReport
    ) -> tuple[Recording, RecordingSample]:
        """Sample the first readable recording of `day`, and add the unreadable ones to `report`."""
        problems = {file.path: file.problem for file in day.recordings if file.problem}
        try:
            for recording in sort_by_daylight(self.site, day):
                sample = sample_recording(self.finder.archive, recording, sampling)
                if isinstance(sample, RecordingSample):
                    return recording, sample
                problems[recording.path] = sample
        finally:
            report.unreadable = group_by_reason(problems)
        raise PenwatchError(f"no recording that was tried can be read: {report.unreadable[0]}.")

    def _save_snapshot(self, camera: str, jpeg: bytes) -> str | None:
        """Return the snapshot's path or URL, or None if the output store is not writable."""
        stem = "".join(char if char.isalnum() else quote(char, safe=" ") for char in camera)
        if self.snapshot_directory:
            path = self.snapshot_directory / f"{stem}.jpg"
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(jpeg)
            except OSError as error:
                raise StorageError(f"Cannot write {error.filename}: {error.strerror}.") from None
            return str(path)
        if "output" not in self.report.passed:
            return None
        key = get_output(self.site).get_snapshot_key(stem)
        open_store(self.site.output).write(key, jpeg)
        return f"{self.site.output}/{key}"

    def _check_glob_overlap(self, paths_by_camera: dict[str, set[str]]) -> None:
        for first, second in combinations(self.report.cameras, 2):
            if paths := paths_by_camera[first.camera] & paths_by_camera[second.camera]:
                first.shared_with[second.camera] = second.shared_with[first.camera] = len(paths)
                names = f"{first.camera} and {second.camera}"
                matches = f"{format_count(len(paths), 'recording')}, such as {min(paths)}"
                message = f"both match {matches}. Narrow their `files`."
                self.report.problems.append(Problem(about=names, message=message, kind="settings"))

    def _check_clocks(self) -> None:
        reports = [report for report in self.report.cameras if report.recordings]
        skews: dict[str, EventSkew] = {}
        if reports and "output" in self.report.passed:
            with self._record_errors("published days"):
                skews = estimate_event_skews(self.site, max(report.date for report in reports))
        clocks = {report.camera: report.clock for report in reports}
        estimate_clock_offsets(self.site, self.date, clocks, skews)
        for report in reports:
            if advice := format_clock_advice(report.clock):
                report.advice.append(advice)
