"""Score each camera's stored tracks at every threshold that they support."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from penwatch.clock import from_seconds
from penwatch.evaluation.events import get_event_span, read_tables
from penwatch.evaluation.footage import CameraFootage, compute_rates_by_lighting, list_lighting
from penwatch.evaluation.matching import Span, match_spans, match_truth, subtract_spans
from penwatch.evaluation.rates import Rates
from penwatch.schemas.detections import CameraDayResult
from penwatch.schemas.plan import Plan
from penwatch.schemas.verdicts import Verdict
from penwatch.storage.layout import Output
from penwatch.storage.plans import get_camera_result_key
from penwatch.tables.parquet import Row
from penwatch.timeline.coverage import filter_by_status
from penwatch.timeline.day import DayTimeline, build_timeline
from penwatch.timeline.events import CameraEvent
from penwatch.timeline.verdicts import apply_verdicts_to_events, select_current_verdicts
from penwatch.tracking.triggers import TriggerConfig

THRESHOLD_GRID = [step / 20 for step in range(1, 20)]


class CurvePoint(Rates):
    """A camera's metrics at one `threshold`."""

    threshold: float
    unreviewed_count: int
    """The events without a definite verdict. They are included in `false_alarm_count`."""
    by_lighting: dict[str, Rates]


class Curve(NamedTuple):
    current_threshold: float
    points: list[CurvePoint]


class _Outcome(NamedTuple):
    """A true mount that is `found` or `missed`, or an event: `correct`, `false` or `unreviewed`."""

    span: Span
    kind: str


def compute_curve(
    output: Output,
    name: str,
    plans: list[Plan],
    truth: list[Span] | None,
    verdicts: dict[dt.date, list[Verdict]],
) -> Curve:
    """Score the camera `name` over `plans`, against `truth` or, if that is None, `verdicts`.

    Scores below a plan's trigger threshold were not tracked, so the curve starts at the highest.
    """
    configs = [_get_trigger_config(plan, name) for plan in plans]
    min_threshold = max(config.trigger_threshold for config in configs)
    current = configs[-1].threshold
    candidates = {*THRESHOLD_GRID, max(current, min_threshold)}
    thresholds = sorted(value for value in candidates if value >= min_threshold)
    footage = CameraFootage()
    detected: dict[float, list[Span]] = defaultdict(list)
    outcomes: dict[float, list[_Outcome]] = defaultdict(list)
    for plan in plans:
        result = output.load(get_camera_result_key(plan, name), CameraDayResult)
        timelines = {
            threshold: _build_camera_timeline(plan, name, result, threshold)
            for threshold in {*thresholds, current}
        }
        # Coverage depends slightly on the threshold, and every point needs the same denominator.
        observed = list(filter_by_status(timelines[current].coverage[name], "observed"))
        pens = plan.site.get_cameras(plan.date)[name].pens
        footage.add_day(observed, pens, list_lighting(plan, name, result))
        starts_us = {item.recording.path: item.recording.start_us for item in result.recordings}
        own_verdicts = (item for item in verdicts.get(plan.date, []) if item.item.camera == name)
        current_verdicts = select_current_verdicts(own_verdicts, starts_us)
        rows = read_tables(output, plan.date, ["events"])["events"] if truth is None else []
        shared_rows = [row for row in rows if name in row["cameras"] and name != row["camera"]]
        for threshold in thresholds:
            events = [event.primary for event in timelines[threshold].events]
            if truth is None:
                own = list(_match_verdicts(plan, name, events, current_verdicts))
                outcomes[threshold] += _apply_shared_verdicts(plan, own, shared_rows)
            else:
                detected[threshold] += map(_to_span, events)
    if truth is not None:
        observed_truth = set(filter(footage.is_observed, truth))
        for threshold in thresholds:
            outcomes[threshold] += _match_truth(truth, observed_truth, detected[threshold])
    return Curve(current, [_build_point(value, outcomes[value], footage) for value in thresholds])


def _get_trigger_config(plan: Plan, name: str) -> TriggerConfig:
    camera = plan.site.get_cameras(plan.date)[name]
    return TriggerConfig.from_site(plan.site, camera, plan.model.card, plan.cameras[name].sampling)


def _build_camera_timeline(
    plan: Plan, name: str, result: CameraDayResult, threshold: float
) -> DayTimeline:
    camera = plan.site.get_cameras(plan.date)[name].model_copy(update={"threshold": threshold})
    site = plan.site.model_copy(update={"cameras": {name: [camera]}})
    return build_timeline(site, plan.day, {name: result}, threshold)


def _match_truth(truth: list[Span], observed: set[Span], events: list[Span]) -> Iterator[_Outcome]:
    pairs = match_truth(truth, events)
    for mount, event in pairs:
        yield from (_Outcome(mount, "found"), _Outcome(event, "correct"))
    unmatched = subtract_spans(truth, (mount for mount, _ in pairs))
    yield from (_Outcome(mount, "missed") for mount in unmatched if mount in observed)
    for event in subtract_spans(events, (event for _, event in pairs)):
        yield _Outcome(event, "false")


def _match_verdicts(
    plan: Plan, name: str, events: list[CameraEvent], verdicts: list[Verdict]
) -> Iterator[_Outcome]:
    camera, day = plan.site.get_cameras(plan.date)[name], plan.day
    fragments, found = set(events), []
    for event in apply_verdicts_to_events(events, verdicts, name, camera):
        span = _to_span(event)
        if event.verdict != "confirmed":
            fragments.discard(event._replace(verdict=""))
            yield _Outcome(span, "false" if event.verdict == "rejected" else "unreviewed")
        elif event.confidence:
            found.append(span)
        elif event.pen and day.start_us <= event.start_us < day.end_us:
            yield _Outcome(span, "missed")
    # A verdict merges the fragments of its mount, but a run on new footage counts each of them.
    spans = [*map(_to_span, fragments)]
    yield from (_Outcome(span, kind) for span in found for kind in ("found", "correct"))
    surplus = subtract_spans(spans, (event for _, event in match_truth(found, spans)))
    yield from (_Outcome(span, "false") for span in surplus[: len(spans) - len(found)])


def _apply_shared_verdicts(plan: Plan, outcomes: list[_Outcome], rows: list[Row]) -> list[_Outcome]:
    """Apply to `outcomes` the verdicts of event `rows` that were reviewed in another camera."""
    answers = {get_event_span(row): row["verdict"] for row in rows}
    reviewed = [span for span, answer in answers.items() if answer in ("confirmed", "rejected")]
    candidates = (item.span for item in outcomes if item.kind != "correct")
    matches = dict(match_spans(reviewed, candidates, from_seconds(plan.site.clock_skew_s)))
    remaining, added = list(outcomes), []
    for span in reviewed:
        is_confirmed, match = answers[span] == "confirmed", matches.get(span)
        if match is None and is_confirmed:
            added.append(_Outcome(span, "missed"))
        elif match and _Outcome(match, "unreviewed") in remaining:
            remaining.remove(_Outcome(match, "unreviewed"))
            kinds = ["found", "correct"] if is_confirmed else ["false"]
            added += [_Outcome(match, kind) for kind in kinds]
    return remaining + added


def _to_span(event: CameraEvent) -> Span:
    return Span(event.start_us, event.end_us, event.pen or "")


def _build_point(threshold: float, outcomes: list[_Outcome], footage: CameraFootage) -> CurvePoint:
    mounts: list[tuple[str, bool]] = []
    events: list[tuple[str, bool]] = []
    for span, kind in outcomes:
        group = mounts if kind in ("found", "missed") else events
        group.append((footage.get_lighting(span), kind in ("found", "correct")))
    rates = Rates.from_outcomes(
        [is_found for _, is_found in mounts],
        [is_correct for _, is_correct in events],
        footage.sum_days(),
    )
    return CurvePoint(
        **dict(rates),
        threshold=threshold,
        unreviewed_count=[outcome.kind for outcome in outcomes].count("unreviewed"),
        by_lighting=compute_rates_by_lighting(mounts, events, [footage]),
    )
