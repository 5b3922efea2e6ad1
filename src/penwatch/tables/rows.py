"""Build each table's rows from a day's timeline and heats."""

import datetime as dt
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import fmean

from penwatch.clock import MINUTE, SECOND, to_local, to_us
from penwatch.intervals import Interval, compute_overlap_us
from penwatch.schemas.detections import CameraDayResult, RecordingCoverage
from penwatch.schemas.heats import Heat, HeatRules
from penwatch.schemas.plan import Manifest, Plan
from penwatch.schemas.recordings import Recording
from penwatch.schemas.stored import compute_digest
from penwatch.schemas.verdicts import ItemKind, Region, ReviewItem
from penwatch.site import Site
from penwatch.storage.layout import Output
from penwatch.tables.parquet import Row, TableRows, is_counted
from penwatch.timeline.coverage import (
    STATUS_PRECEDENCE,
    PenCounts,
    filter_by_status,
    get_recording_problem,
)
from penwatch.timeline.day import DayTimeline
from penwatch.timeline.events import CameraEvent
from penwatch.tracking.budget import compute_mount_budget

TIMELINE_BIN_US = 15 * MINUTE


class DayRows:
    """Builds a day's rows. UTC times stay integer microseconds, which Arrow accepts directly."""

    def __init__(
        self, plan: Plan, results: dict[str, CameraDayResult], timeline: DayTimeline
    ) -> None:
        self.plan, self.results, self.timeline = plan, results, timeline
        self.site, self.day, self.cameras = plan.site, plan.day, plan.site.get_cameras(plan.date)

    def build_tables(self) -> TableRows:
        """Return the rows of every table but `heats` and `runs`, which depend on the manifest."""
        return {
            "events": list(self._iter_event_rows()),
            "uncounted": [
                self._build_event_columns(event) | {"reason": reason}
                for event, reason in self.timeline.uncounted
            ],
            "timeline": list(self._iter_timeline_rows()),
            "pen_days": list(self._iter_pen_day_rows()),
            "coverage": list(self._iter_coverage_rows()),
            "camera_days": list(self._iter_camera_day_rows()),
            "recordings": list(self._iter_recording_rows()),
        }

    def _iter_event_rows(self) -> Iterator[Row]:
        for primary, cameras, confidence, verdict in self.timeline.events:
            # The quantized box distinguishes two mounts with the same start.
            box = [round(coordinate * 20) for coordinate in primary.box]
            digest = compute_digest(self.site.site, primary.camera, primary.start_us, box)
            yield self._build_event_columns(primary) | {
                "event_id": digest[:16],
                "confidence": confidence or None,
                "verdict": verdict or None,
                "cameras": cameras,
                "model_version": self.plan.model.version,
            }

    def _iter_timeline_rows(self) -> Iterator[Row]:
        starts_us = range(self.day.start_us, self.day.end_us, TIMELINE_BIN_US)
        bins = {at_us: _build_time_columns(self.site, "starts", at_us) for at_us in starts_us}
        for pen, coverage in self.timeline.pens.items():
            for at_us, time_columns in bins.items():
                counts = coverage.count_mounts(at_us, min(at_us + TIMELINE_BIN_US, self.day.end_us))
                yield {"pen": pen} | time_columns | _build_count_columns(counts)

    def _iter_pen_day_rows(self) -> Iterator[Row]:
        pens = [entry for camera in self.cameras.values() for entry in camera.pens.items()]
        names = {key: pen.name for key, pen in pens if pen.name}
        _, start_us, end_us = self.day
        for pen, coverage in self.timeline.pens.items():
            mounts_us = coverage.list_mount_starts_us(start_us, end_us)
            yield {
                "pen": pen,
                "pen_name": names.get(pen, pen),
                **_build_count_columns(coverage.count_mounts(start_us, end_us)),
                "day_s": (end_us - start_us) / SECOND,
                **_build_time_columns(self.site, "first_mount", min(mounts_us, default=None)),
                **_build_time_columns(self.site, "last_mount", max(mounts_us, default=None)),
            }

    def _iter_coverage_rows(self) -> Iterator[Row]:
        for camera, intervals in self.timeline.coverage.items():
            for start_us, end_us, status, reason in intervals:
                columns = self._build_interval_columns(start_us, end_us)
                yield columns | {"camera": camera, "status": status, "reason": reason}

    def _iter_camera_day_rows(self) -> Iterator[Row]:
        detected = (event for event in self.timeline.events if event.confidence)
        verdict_counts = Counter((event.primary.camera, event.verdict) for event in detected)
        for camera, intervals in self.timeline.coverage.items():
            shifts = self.timeline.shifts[camera]
            scores = [detection.score for detection in self.results[camera].tracked_detections]
            yield {
                "camera": camera,
                **{
                    f"{status}_s": self._sum_seconds(filter_by_status(intervals, status))
                    for status in STATUS_PRECEDENCE
                },
                "turned_s": self._sum_seconds((shift.start_us, shift.end_us) for shift in shifts),
                **_build_time_columns(self.site, "turned", shifts[0].start_us if shifts else None),
                "turned_by": max((shift.displacement for shift in shifts), default=None),
                "still_turned": bool(shifts) and shifts[-1].end_us == self.day.end_us,
                "confirmed": verdict_counts[camera, "confirmed"],
                "rejected": verdict_counts[camera, "rejected"],
                "mean_score": round(fmean(scores), 4) if scores else None,
            }

    def _iter_recording_rows(self) -> Iterator[Row]:
        for name, camera in self.cameras.items():
            planned = self.plan.cameras[name]
            expired_paths = set(planned.expired)
            for coverage in self.results[name].recordings:
                start_us = (coverage.recording.start_us or 0) + camera.offset_us
                end_us = coverage.end_us + camera.offset_us
                if start_us < self.day.end_us and self.day.start_us < max(end_us, start_us + 1):
                    ended_us = end_us if coverage.intervals else None
                    yield _build_file_columns(name, coverage.recording) | {
                        **_build_time_columns(self.site, "started", start_us),
                        **_build_time_columns(self.site, "ended", ended_us),
                        "status": _get_recording_status(coverage),
                        "reason": get_recording_problem(coverage),
                        "expired": coverage.recording.path in expired_paths,
                    }
            for status, recordings in ("untimed", planned.untimed), ("skipped", planned.skipped):
                for recording in recordings:
                    columns = {"status": status, "reason": recording.problem, "expired": False}
                    yield _build_file_columns(name, recording) | columns

    def _build_event_columns(self, event: CameraEvent) -> Row:
        at_us = event.start_us - self.cameras[event.camera].offset_us
        recording = _find_recording(self.results[event.camera].recordings, at_us)
        return self._build_interval_columns(event.start_us, event.end_us) | {
            "pen": event.pen,
            "confidence": event.confidence or None,
            "camera": event.camera,
            "box": list(event.box),
            "box_at": event.box_at_us,
            "recording": recording and recording.path,
            "offset_s": recording and (at_us - (recording.start_us or 0)) / SECOND,
        }

    def _build_interval_columns(self, start_us: int, end_us: int) -> Row:
        row = _build_time_columns(self.site, "started", start_us)
        row |= _build_time_columns(self.site, "ended", end_us)
        return row | {"duration_s": (end_us - start_us) / SECOND}

    def _sum_seconds(self, intervals: Iterable[Interval]) -> float:
        return compute_overlap_us(intervals, self.day.start_us, self.day.end_us) / SECOND


def _build_time_columns(site: Site, prefix: str, at_us: int | None) -> Row:
    local_time = None if at_us is None else to_local(at_us, site.timezone)
    return {f"{prefix}_at": at_us, f"{prefix}_local": local_time}


def _build_count_columns(counts: PenCounts) -> Row:
    return {
        "mounts": counts.mounts,
        "mounting_s": counts.mounting_s,
        "observed_s": counts.observed_s,
        "fully_observed_s": counts.fully_observed_s,
        "status": counts.status,
    }


def _build_file_columns(camera: str, file: Recording) -> Row:
    return {"path": file.path, "camera": camera, "size_bytes": file.size, "clock": file.clock}


def _get_recording_status(coverage: RecordingCoverage) -> str:
    is_readable = [interval.status != "unreadable" for interval in coverage.intervals]
    if not any(is_readable):
        return "unreadable"
    return "read" if all(is_readable) and not coverage.problem else "partly_read"


def _find_recording(recordings: list[RecordingCoverage], at_us: int) -> Recording | None:
    """Return the latest recording that shows `at_us`. A verdict can outlive all `recordings`."""
    started_count = bisect_right(recordings, at_us, key=lambda item: item.recording.start_us or 0)
    for index in reversed(range(started_count)):
        for start_us, end_us, status, _ in recordings[index].intervals:
            if start_us <= at_us < end_us and status != "unreadable":
                return recordings[index].recording
    return recordings[max(0, started_count - 1)].recording if recordings else None


def link_events(output: Output, manifest: Manifest, events: list[Row]) -> None:
    """Set `heat_id` and `clip` in `events`. Shadow tables skip this, and revisions repeat it."""
    heat_ids = {
        (pen, start_us): _compute_heat_id(manifest.plan.site, pen, onset_us)
        for pen, heats in manifest.heats.items()
        for start_us, onset_us in zip(
            manifest.activity.pens[pen].mounts_us, heats.onsets_us, strict=True
        )
        if onset_us is not None
    }
    for event in events:
        heat_id = heat_ids.get((event["pen"], event["started_at"]))
        event["heat_id"] = heat_id if is_counted(event) else None
    date, clip_counts = manifest.plan.date, Counter[str]()
    _, start_us, end_us = manifest.plan.site.get_day(date)
    for event in sorted(events, key=_get_clip_priority):
        clip_counts[event["camera"]] += 1
        has_clip = clip_counts[event["camera"]] <= compute_mount_budget(start_us, end_us)
        event["clip"] = output.get_clip_key(date, event["event_id"]) if has_clip else None


def _get_clip_priority(event: Row) -> tuple[bool, float, int, str]:
    """Return a sort key: confirmed events first, then by descending score, then by time."""
    score = event["confidence"] or 0
    return event["verdict"] != "confirmed", -score, event["started_at"], event["event_id"]


def build_heat_rows(manifest: Manifest) -> list[Row]:
    """Return a row for each heat whose onset is in the day of `manifest`."""
    rows = [
        _build_heat_row(manifest.plan.site, pen, heat)
        for pen, heats in manifest.heats.items()
        for heat in heats.started
    ]
    return sorted(rows, key=lambda row: (row["onset_at"], row["pen"]))


def _build_heat_row(site: Site, pen: str, heat: Heat) -> Row:
    rules = HeatRules.from_site(site)
    from_us = heat.onset_us + rules.inseminate_from_us
    until_us = heat.onset_us + rules.inseminate_until_us
    onset_date = to_local(heat.onset_us, site.timezone).date()
    expected, earliest, latest = (onset_date + dt.timedelta(days) for days in site.return_days)
    return {
        "heat_id": _compute_heat_id(site, pen, heat.onset_us),
        "pen": pen,
        **_build_time_columns(site, "onset", heat.onset_us),
        **_build_time_columns(site, "last_mount", heat.last_mount_us),
        "mounts": heat.mounts,
        "inseminate_from": from_us,
        "inseminate_from_local": to_local(from_us, site.timezone),
        "inseminate_until": until_us,
        "inseminate_until_local": to_local(until_us, site.timezone),
        "return_expected_on": expected,
        "return_from": earliest,
        "return_until": latest,
        "onset_uncertain": heat.onset_uncertain,
        "several_animals": heat.several_animals,
    }


def _compute_heat_id(site: Site, pen: str, onset_us: int) -> str:
    return compute_digest(site.site, pen, onset_us)[:16]


def build_review_item(event: Row, kind: ItemKind, offset_us: int) -> ReviewItem:
    """Convert a published row of `events` or `uncounted`. `offset_us` is that of its camera."""
    columns = "started_at", "ended_at", "box_at"
    start_us, end_us, at_us = (to_us(event[column]) - offset_us for column in columns)
    left, top, right, bottom = event["box"]
    box = (left, top, right, bottom) if left < right and top < bottom else None
    region = Region.model_construct(start_us=start_us, end_us=end_us, at_us=at_us, box=box)
    score = min(1, event["confidence"])
    return ReviewItem(camera=event["camera"], kind=kind, region=region, score=score)
