"""Store a reviewer's verdict, and propagate it to the tables, the report and the stored frames."""

import datetime as dt
import logging
import queue
import threading
from collections.abc import Callable

from penwatch.clock import HOUR, SECOND
from penwatch.errors import PenwatchError, SettingsError
from penwatch.evaluation.truth import parse_time
from penwatch.execution.executor import LocalExecutor
from penwatch.labeling.frames import store_verdict_frames
from penwatch.labeling.review_day import ReviewDay
from penwatch.pipeline.discover import build_report_plan
from penwatch.pipeline.report import is_report_missing, report_day
from penwatch.schemas.detections import Detection
from penwatch.schemas.plan import generate_run_id
from penwatch.schemas.recordings import get_start_us
from penwatch.schemas.verdicts import Region, ReviewItem, Verdict, VerdictInput
from penwatch.site import Site
from penwatch.storage.plans import get_output
from penwatch.tables.reconcile import apply_verdicts
from penwatch.tables.verdict_store import list_reviewed_dates, save_verdict
from penwatch.timeline.events import build_camera_event

logger = logging.getLogger(__name__)
DEFAULT_MOUNT_US = 4 * SECOND
RETRY_DELAY_S = 60
RECOVERY_DAY_COUNT = 7  # Checked at startup for frames that a stopped server did not store.


def submit_verdict(day: ReviewDay, verdict_input: VerdictInput) -> Verdict:
    """Validate `verdict_input` against `day`, and store it durably before returning it."""
    camera, at_us = verdict_input.item.camera, verdict_input.region.at_us
    recordings = day.get_catalog(camera).find_recordings(at_us, at_us + 1)
    if not recordings and camera not in day.cameras:
        raise SettingsError(f"{day.site.site} has no camera {camera} on {day.date}.")
    start_us, end_us = day.get_window_us(camera)
    if not start_us - HOUR <= at_us < end_us + HOUR:
        raise SettingsError(f"That time is not on {day.date}.")
    recording = max(recordings, key=get_start_us, default=None)
    verdict = Verdict(
        **dict(verdict_input),
        id=generate_run_id(),
        date=day.date,
        recording=recording.path if recording else None,
        recording_start_us=recording.start_us if recording else None,
    )
    save_verdict(day.output, day.site, verdict)
    return verdict


def is_outside_pens(day: ReviewDay, verdict: Verdict) -> bool:
    """Return whether `verdict` confirms a mount whose box is in none of its camera's pens."""
    name, region = verdict.item.camera, verdict.region
    if verdict.answer != "confirmed" or name not in day.cameras or not region.box:
        return False
    detection = Detection(region.at_us, 0, region.box)
    return not build_camera_event([detection], name, day.cameras[name]).pen


def create_missed_mount_item(day: ReviewDay, camera: str, local_time: str) -> ReviewItem:
    """Return an item at `local_time` (HH:MM[:SS], site clock). Only its verdict stores it."""
    if camera not in day.cameras:
        raise SettingsError(f"{day.site.site} has no camera {camera} on {day.date}.")
    try:
        is_after_midnight = dt.time.fromisoformat(local_time[:8]) < day.site.day_starts_at
        date = day.date + dt.timedelta(days=1 if is_after_midnight else 0)
        site_time_us = parse_time(f"{date} {local_time}", day.site.timezone, None)
    except ValueError as error:
        raise SettingsError(f"{error}.") from None
    start_us = site_time_us - day.get_offset_us(camera)
    region = Region(start_us=start_us, end_us=start_us + DEFAULT_MOUNT_US, at_us=start_us + SECOND)
    if not day.get_segments(camera, region.start_us, region.end_us):
        raise SettingsError(f"No footage of {camera} has been read at {local_time} on {date}.")
    return ReviewItem(camera=camera, kind="added", region=region)


def propagate_verdicts(site: Site, dates: set[dt.date]) -> None:
    """Update the tables, reports and frames of `dates`. The next run or review resumes this."""
    output = get_output(site)
    stale_dates = {snapshot.manifest.plan.date for snapshot in apply_verdicts(output)}
    stale_dates |= {date for date in dates if is_report_missing(output, date)}
    for date in sorted(stale_dates):
        report_day(build_report_plan(site, date), LocalExecutor())
    for date in sorted(dates):
        store_verdict_frames(ReviewDay(site, date))


class VerdictWorker:
    """Propagates verdicts in a thread, so that each is acknowledged as soon as it is stored."""

    def __init__(self, get_site: Callable[[], Site]) -> None:
        self._get_site, self._queue = get_site, queue.Queue[set[dt.date]]()
        self.error_message = ""
        output = get_output(get_site())
        unapplied_dates = output.list_dates(output.get_unapplied_verdicts_prefix())
        self._queue.put({*unapplied_dates, *list_reviewed_dates(output)[-RECOVERY_DAY_COUNT:]})
        threading.Thread(target=self._process_queue, daemon=True).start()

    @property
    def is_busy(self) -> bool:
        return bool(self._queue.unfinished_tasks)

    def enqueue_date(self, date: dt.date) -> None:
        self._queue.put({date})

    def _process_queue(self) -> None:
        while True:
            batch = [self._queue.get()]
            batch += [self._queue.get() for _ in range(self._queue.qsize())]
            dates = set[dt.date]().union(*batch)
            try:
                propagate_verdicts(self._get_site(), dates)
                self.error_message = ""
            except Exception as error:
                self.error_message = f"Verdicts are stored, but the report lags them. {error}"
                logger.error(self.error_message, exc_info=not isinstance(error, PenwatchError))
                retry_timer = threading.Timer(RETRY_DELAY_S, self._queue.put, [dates])
                retry_timer.daemon = True
                retry_timer.start()
            for _ in batch:
                self._queue.task_done()
