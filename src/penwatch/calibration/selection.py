"""Recommend a threshold for each camera, or give the reason why the data supports none."""

import datetime as dt
import io
import math
from typing import Literal

from pydantic import BaseModel
from ruamel.yaml import YAML

from penwatch.calibration.curves import Curve, CurvePoint, compute_curve
from penwatch.console import track_progress
from penwatch.errors import SettingsError
from penwatch.evaluation.events import list_truth_dates
from penwatch.evaluation.footage import label_groups
from penwatch.evaluation.matching import Span
from penwatch.evaluation.rates import Rates, estimate_rate, format_rates
from penwatch.formatting import format_count
from penwatch.schemas.plan import Plan
from penwatch.site import Site
from penwatch.storage.plans import get_output
from penwatch.tables.publishing import read_manifest
from penwatch.tables.verdict_store import list_reviewed_dates, read_plan_verdicts

MIN_MOUNT_COUNT = 20
MIN_RECALL = 0.5
"""Without this, a threshold that detects nothing would meet every false alarm limit."""
MAX_RECALL_LOSS = 0.05
"""The most recall to give up only because a lower threshold's false alarm interval is wide."""
MAX_UNREVIEWED_FRACTION = 0.1
"""Of the events at the current threshold. A higher threshold could discard them unnoticed."""
VERDICT_NOTE = (
    "Unreviewed and unsure events count as false alarms. Recall covers only the confirmed mounts, "
    "so it omits those that nobody saw."
)
Status = Literal[
    "recommended", "too_little_footage", "too_few_mounts", "too_many_unreviewed", "limit_not_met"
]


class CameraCalibration(BaseModel):
    status: Status
    message: str
    threshold: float | None = None
    current_threshold: float
    curve: list[CurvePoint]

    def format_table(self) -> list[str]:
        """Return every point, and the recommended or else the current one by lighting."""
        rows: dict[str, Rates] = {}
        for point in self.curve:
            notes = {
                "current": point.threshold == self.current_threshold,
                "recommended": point.threshold == self.threshold,
                f"{point.unreviewed_count} unreviewed": point.unreviewed_count > 0,
            }
            rows[", ".join([f"{point.threshold:.2f}", *filter(notes.get, notes)])] = point
            if point.threshold == (self.threshold or self.current_threshold):
                groups = label_groups({}, point.by_lighting)
                rows |= {f"  {label}": rates for label, rates in groups.items()}
        return format_rates(rows)


class Calibration(BaseModel):
    """The field names are the `--json` keys of `penwatch calibrate`."""

    model_version: str
    source: Literal["truth", "verdicts"]
    dates: list[dt.date]
    max_false_alarms: float
    cameras: dict[str, CameraCalibration]
    site_file_lines: list[str]
    notes: list[str]

    def __str__(self) -> str:
        period = f"{format_count(len(self.dates), 'day')}, {self.dates[0]} to {self.dates[-1]}"
        lines = [f"{self.model_version} against the {self.source} of {period}.", *self.notes]
        for name, camera in self.cameras.items():
            lines += ["", f"{name}: {camera.message}", *camera.format_table()]
        if self.site_file_lines:
            lines += ["", "Add each `threshold` to its camera in the site file:"]
        return "\n".join(lines + self.site_file_lines)


def calibrate_site(
    site: Site,
    max_false_alarms: float,
    truth: list[Span] | None = None,
    dates: list[dt.date] | None = None,
) -> Calibration:
    """Calibrate on the published `dates`, by default those of `truth` or those with verdicts."""
    if not 0 < max_false_alarms < math.inf:
        raise SettingsError(f"Expected a finite --max-false-alarms > 0, got {max_false_alarms}.")
    output = get_output(site)
    dates = dates or (
        list_reviewed_dates(output) if truth is None else list_truth_dates(site, truth)
    )
    if not dates:
        raise SettingsError(f"{site.site} has no verdicts. Run `penwatch review`, or pass --truth.")
    plans, notes = _read_plans(site, dates)
    verdicts = {plan.date: read_plan_verdicts(output, plan) for plan in plans if truth is None}
    names, cameras = sorted({name for plan in plans for name in plan.cameras} & {*site.cameras}), {}
    with track_progress("Calibrating", len(names)) as report_progress:
        for name in names:
            camera_plans = [plan for plan in plans if name in plan.cameras]
            curve = compute_curve(output, name, camera_plans, truth, verdicts)
            cameras[name] = select_threshold(curve, max_false_alarms)
            report_progress(len(cameras))
    if not cameras:
        raise SettingsError("The published days have none of the site file's cameras.")
    return Calibration(
        model_version=plans[-1].model.version,
        source="verdicts" if truth is None else "truth",
        dates=[plan.date for plan in plans],
        max_false_alarms=max_false_alarms,
        cameras=cameras,
        site_file_lines=_format_site_file_lines(cameras),
        notes=[*notes, VERDICT_NOTE] if truth is None else notes,
    )


def select_threshold(curve: Curve, max_false_alarms: float) -> CameraCalibration:
    """Maximize recall where the upper bound of the false alarm rate is within `max_false_alarms`.

    Ties go to the fewest false alarms, and then to the median threshold, which has most margin.
    """

    def build_result(
        status: Status, message: str, threshold: float | None = None
    ) -> CameraCalibration:
        return CameraCalibration(
            status=status,
            message=message if threshold else f"no threshold is recommended. {message}",
            threshold=threshold,
            current_threshold=curve.current_threshold,
            curve=curve.points,
        )

    limit = f"the limit of {max_false_alarms:g} per camera-day"
    current = min(curve.points, key=lambda point: abs(point.threshold - curve.current_threshold))
    zero_rate = estimate_rate(0, 1)
    assert zero_rate
    if current.camera_days < (required_days := zero_rate.high / max_false_alarms):
        return build_result(
            "too_little_footage",
            f"Even without a false alarm, {limit} needs {required_days:.3g} observed "
            f"camera-days. There are {current.camera_days:.3g}.",
        )
    if current.unreviewed_count > MAX_UNREVIEWED_FRACTION * current.detected_count:
        return build_result(
            "too_many_unreviewed",
            f"At the current threshold, {current.unreviewed_count} of {current.detected_count} "
            "events are unreviewed or unsure. Review them, or select reviewed days with --date.",
        )
    if current.true_count < MIN_MOUNT_COUNT:
        message = f"Recall needs {MIN_MOUNT_COUNT} true mounts. There are {current.true_count}."
        return build_result("too_few_mounts", message)
    candidates = [
        (point.recall.value, rate, point.threshold)
        for point in curve.points
        if point.recall and point.recall.value >= MIN_RECALL
        if (rate := point.false_alarms_per_camera_day) and rate.value <= max_false_alarms
    ]
    if not candidates:
        message = f"None is within {limit} with a recall of at least {MIN_RECALL}."
        return build_result("limit_not_met", message)
    ranks = {
        threshold: (recall, -rate.value)
        for recall, rate, threshold in candidates
        if rate.high <= max_false_alarms
    }
    best_recall, _, unproven = max(candidates, key=lambda candidate: (candidate[0], candidate[2]))
    if not ranks or round(best_recall - max(ranks.values())[0], 6) > MAX_RECALL_LOSS:
        return build_result(
            "too_little_footage",
            f"Threshold {unproven:g} has a recall of {best_recall:.2f} within {limit}, but the "
            "upper bound of its false alarm rate is above it. Add days, or raise the limit.",
        )
    best = [threshold for threshold, rank in ranks.items() if rank == max(ranks.values())]
    threshold = best[(len(best) - 1) // 2]
    message = f"threshold {threshold:g} has the highest recall within {limit}."
    return build_result("recommended", message, threshold)


def _read_plans(site: Site, dates: list[dt.date]) -> tuple[list[Plan], list[str]]:
    """Return the published plans of `dates` that share the last one's model, and any warnings."""
    output = get_output(site)
    manifests = output.map_requests(lambda date: read_manifest(output, date), dates)
    published = [manifest.plan for manifest in manifests if manifest and manifest.is_published]
    if not published:
        raise SettingsError(
            f"No day from {dates[0]} to {dates[-1]} is published. Run `penwatch run` on them first."
        )
    plans = [plan for plan in published if plan.model.key == published[-1].model.key]
    skipped_counts = {
        "not published": len(dates) - len(published),
        "run with another model, which `run --reprocess` replaces": len(published) - len(plans),
    }
    return plans, [
        f"Skipped {format_count(count, 'day')}: {reason}."
        for reason, count in skipped_counts.items()
        if count
    ]


def _format_site_file_lines(cameras: dict[str, CameraCalibration]) -> list[str]:
    entries = {
        name: {"threshold": item.threshold} for name, item in cameras.items() if item.threshold
    }
    if not entries:
        return []
    stream = io.StringIO()
    YAML().dump({"cameras": entries}, stream)
    return stream.getvalue().splitlines()
