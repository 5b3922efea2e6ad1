"""Per-camera model metrics: the precision that reviewers confirm, and score drift."""

import datetime as dt
import logging
from collections import defaultdict
from contextlib import suppress
from itertools import chain
from statistics import fmean

import pyarrow as pa
from pydantic import BaseModel

from penwatch.errors import PenwatchError
from penwatch.schemas.plan import Plan
from penwatch.schemas.stored import compute_digest
from penwatch.storage.plans import get_output
from penwatch.storage.store import NotFoundError
from penwatch.tables.parquet import Row, read_rows

logger = logging.getLogger(__name__)
HISTORY_DAYS = 14


class CameraMetrics(BaseModel):
    camera: str
    reviewed: int
    """The number of the model's events in `HISTORY_DAYS` that were confirmed or rejected."""
    confirmed_precision: float | None
    mean_score: float | None
    score_drift: float | None
    """The day's mean score minus the mean of the same model's earlier days."""

    def __str__(self) -> str:
        parts = []
        if (precision := self.confirmed_precision) is not None:
            parts.append(f"{precision:.0%} of {self.reviewed} reviewed are confirmed")
        if self.score_drift is not None:
            parts.append(f"mean score {self.mean_score:.2f} ({self.score_drift:+.2f})")
        return f"{self.camera}: {', '.join(parts)}" if parts else ""


def compute_camera_metrics(plan: Plan, tracking_uri: str | None = None) -> list[CameraMetrics]:
    """Return each camera's metrics. For a registered model, also try to log them to MLflow."""
    output = get_output(plan.site)

    def read_camera_days(date: dt.date) -> list[Row]:
        with suppress(NotFoundError, pa.ArrowInvalid):
            # Another model's scores and errors are not comparable.
            if read_rows(output, "runs", date)[0]["model_version"] == plan.model.version:
                return read_rows(output, "camera_days", date)
        return []

    dates = [plan.date - dt.timedelta(offset) for offset in range(HISTORY_DAYS + 1)]
    current_rows, *earlier_days = output.map_requests(read_camera_days, dates)
    history = defaultdict(list)
    for row in chain.from_iterable(earlier_days):
        history[row["camera"]].append(row)
    metrics = [_build_metrics(row, history[row["camera"]]) for row in current_rows]
    if plan.model.reference.startswith("models:/"):
        try:
            _log_metrics(plan, metrics, tracking_uri)
        except PenwatchError as error:
            logger.warning("The camera metrics of %s were not logged. %s", plan.date, error)
    return metrics


def _build_metrics(current: Row, history: list[Row]) -> CameraMetrics:
    confirmed = sum(row.get("confirmed") or 0 for row in (current, *history))
    rejected = sum(row.get("rejected") or 0 for row in (current, *history))
    score = current.get("mean_score")
    past_scores = [row["mean_score"] for row in history if row.get("mean_score")]
    return CameraMetrics(
        camera=current["camera"],
        reviewed=confirmed + rejected,
        confirmed_precision=confirmed / (confirmed + rejected) if confirmed or rejected else None,
        mean_score=score,
        score_drift=round(score - fmean(past_scores), 4) if score and past_scores else None,
    )


def _log_metrics(plan: Plan, camera_metrics: list[CameraMetrics], tracking_uri: str | None) -> None:
    values = {
        (name, metrics.camera): value
        for metrics in camera_metrics
        for name, value in (
            ("reviewed", metrics.reviewed or None),
            ("confirmed_precision", metrics.confirmed_precision),
            ("mean_score", metrics.mean_score),
            ("score_drift", metrics.score_drift),
        )
        if value is not None
    }
    markers = get_output(plan.site).get_logged_metrics_markers(plan.date)
    digest = compute_digest(plan.model.version, [*values.items()])
    if values and digest not in markers:
        from penwatch.registry.runs import log_nightly_metrics

        log_nightly_metrics(plan.site.site, plan.model.version, plan.date, values, tracking_uri)
        markers.add(digest)
