"""Compare a challenger with the champion, promote or roll back, and record the decision."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from penwatch.errors import PenwatchError, SettingsError
from penwatch.evaluation.events import EventScore, list_truth_dates, score_events
from penwatch.evaluation.footage import label_groups
from penwatch.evaluation.images import Evaluation, evaluate_models
from penwatch.evaluation.matching import Span
from penwatch.evaluation.metrics import Metrics
from penwatch.evaluation.rates import Estimate, Rates, estimate_proportion, format_table
from penwatch.execution.executor import AutoExecutor
from penwatch.pipeline.shadow import compute_shadow_tables
from penwatch.registry import RegisteredVersion, get_version, set_champion
from penwatch.registry.aliases import check_eligible, get_champion, roll_back_champion
from penwatch.registry.versions import DATASET_TAG, read_validation_recall, tag_version
from penwatch.site import Site

Outcome = Literal["first", "accepted", "refused", "forced", "unchanged", "rolled_back"]
OUTCOME_MESSAGES: dict[Outcome, str] = {
    "first": "{version} is now {alias}. The first champion needs no comparison.",
    "accepted": "{version} is now {alias}, in place of {champion}.",
    "forced": "{version} is now {alias}, in place of {champion}, by --force.",
    "refused": "{version} is refused. {champion} remains {alias}.",
    "unchanged": "{version} is already {alias}.",
    "rolled_back": "{champion} is {alias} again.",
}
NO_CHAMPION_MESSAGES: dict[Outcome, str] = {
    "forced": "{version} is now {alias}, by --force.",
    "refused": "{version} is refused. There is still no {alias}.",
}
GATING_METRICS = ("recall", "f1", "map50", "event_recall")
"""A missed mount costs more than F1 reflects, and timing a mount needs no tight box."""
FALSE_ALARM_METRIC = "false_alarms_per_camera_day"
EPSILON = 1e-9


class MetricComparison(BaseModel):
    name: str
    champion: float
    challenger: float
    is_regression: bool = False
    champion_estimate: Estimate | None = None
    challenger_estimate: Estimate | None = None
    """The values with their 95% intervals. None for a metric without an exact interval."""

    def format_cells(self, prefix: str = "") -> list[str]:
        return [
            prefix + self.name,
            str(self.champion_estimate or f"{self.champion:.3f}"),
            str(self.challenger_estimate or f"{self.challenger:.3f}"),
            "worse" if self.is_regression else "",
        ]


class Comparison(BaseModel):
    basis: str
    figures: list[MetricComparison]
    notes: list[str] = []
    by_camera: dict[str, list[MetricComparison]] = {}
    by_lighting: dict[str, list[MetricComparison]] = {}
    """Like `by_camera`, this is informational: only `figures` can refuse a promotion."""

    def __str__(self) -> str:
        rows = [["95% intervals", "champion", "challenger", ""]]
        rows += [metric.format_cells() for metric in self.figures]
        for label, metrics in label_groups(self.by_camera, self.by_lighting).items():
            rows += [[label, "", "", ""], *(metric.format_cells("  ") for metric in metrics)]
        return "\n".join([f"On {self.basis}:", *format_table(rows), *self.notes])


class VersionComparison(BaseModel):
    """The field names are the `--json` keys of `penwatch models compare`."""

    name: str
    version: int
    champion: int
    has_regression: bool
    comparisons: list[Comparison]

    def __str__(self) -> str:
        result = "regresses" if self.has_regression else "does not regress"
        summary = f"{self.name}/{self.version} {result} against {self.name}/{self.champion}."
        return "\n".join([*map(str, self.comparisons), f"{summary} The registry is unchanged."])


class Decision(BaseModel):
    """The result of a promotion or rollback. Its fields are `--json` keys, and stored in a tag."""

    outcome: Outcome
    name: str
    version: int | None
    """The version that was evaluated or rolled back."""
    champion: int | None
    """The version that it was compared with, or that a rollback restored."""
    comparisons: list[Comparison] = []
    notes: list[str] = []
    decided_at: dt.datetime = Field(default_factory=lambda: dt.datetime.now(dt.UTC))

    @property
    def regressions(self) -> list[MetricComparison]:
        return _list_regressions(self.comparisons)

    def to_tags(self) -> dict[str, str]:
        """Return the latest outcome, and a timestamped record that is never overwritten."""
        key = f"promotion.{self.decided_at:%Y%m%dT%H%M%S.%fZ}"
        # A site with many cameras would exceed MLflow's limit on the length of a tag.
        record = self.model_dump_json(exclude={"comparisons": {"__all__": {"by_camera"}}})
        return {"promotion": self.outcome, key: record}

    def __str__(self) -> str:
        messages = OUTCOME_MESSAGES if self.champion else OUTCOME_MESSAGES | NO_CHAMPION_MESSAGES
        message = messages[self.outcome].format(
            version=f"{self.name}/{self.version}",
            champion=f"{self.name}/{self.champion}",
            alias=f"models:/{self.name}@champion",
        )
        return "\n".join([*map(str, self.comparisons), *self.notes, message])


@dataclass(frozen=True)
class ComparisonOptions:
    """The evaluation data and the tolerated regressions. `dataset` defaults to the challenger's."""

    dataset: str | None = None
    classes: list[str] | None = None
    site: Site | None = None
    truth: list[Span] | None = None
    dates: list[dt.date] | None = None
    tolerance: float = 0
    false_alarm_tolerance: float = 0

    def __post_init__(self) -> None:
        if (self.site is None) != (self.truth is None):
            raise SettingsError("--site and --truth must be passed together.")
        if self.dates and not self.site:
            raise SettingsError("--date requires --site and --truth.")
        if not (0 <= self.tolerance < 1 and self.false_alarm_tolerance >= 0):
            raise SettingsError(
                f"Expected 0 <= --tolerance < 1 and --false-alarm-tolerance >= 0, "
                f"got {self.tolerance} and {self.false_alarm_tolerance}."
            )

    def compare_metric(self, name: str, old: float, new: float) -> MetricComparison:
        if name == FALSE_ALARM_METRIC:
            is_worse = new - old > self.false_alarm_tolerance + EPSILON
        else:
            is_worse = name in GATING_METRICS and old - new > self.tolerance + EPSILON
        return MetricComparison(name=name, champion=old, challenger=new, is_regression=is_worse)


def promote_version(
    name: str,
    version: int | str | None = None,
    options: ComparisonOptions | None = None,
    *,
    force: bool = False,
    allow_simulated: bool = False,
    tracking_uri: str | None = None,
) -> Decision:
    """Make `version` (a number, `@alias` or None for the latest) the champion unless it regresses.

    A refusal is returned, not raised. `force` overrides a regression, a failed comparison, or
    a validation recall of 0 in the first champion.
    """
    options = options or ComparisonOptions()
    challenger = get_version(name, version, tracking_uri=tracking_uri)
    champion = get_champion(name, tracking_uri=tracking_uri)
    number = challenger.version
    if champion and champion.version == number:
        return Decision(outcome="unchanged", name=name, version=number, champion=number)
    check_eligible(challenger, allow_simulated=allow_simulated, tracking_uri=tracking_uri)
    _check_species(challenger, options)
    decision = Decision(outcome="first", name=name, version=number, champion=None)
    if champion:
        decision = Decision(outcome="forced", name=name, version=number, champion=champion.version)
        try:
            decision.comparisons = _compare_versions(challenger, champion, options, tracking_uri)
        except PenwatchError as error:
            if not force:
                raise
            decision.notes.append(f"Not compared: {error}")
        if decision.comparisons and not decision.regressions:
            decision.outcome = "accepted"
        elif not force:
            decision.outcome = "refused"
        current = get_champion(name, tracking_uri=tracking_uri)
        if current is None or current.version != champion.version:
            raise PenwatchError(f"{champion} is no longer the champion. Promote again.")
    elif read_validation_recall(challenger, tracking_uri=tracking_uri) == 0:
        decision.outcome = "forced" if force else "refused"
        decision.notes.append(
            f"{challenger} found no mount in its own validation, so every pen would read as quiet."
        )
    if challenger.simulated:
        decision.notes.append(f"{challenger} was trained on simulated footage.")
    tag_version(challenger, decision.to_tags(), tracking_uri=tracking_uri)
    if decision.outcome != "refused":
        set_champion(name, number, allow_simulated=allow_simulated, tracking_uri=tracking_uri)
    return decision


def compare_with_champion(
    name: str,
    version: int | str | None,
    options: ComparisonOptions,
    *,
    tracking_uri: str | None = None,
) -> VersionComparison:
    """Compute the comparisons of `promote_version`, without writing to the registry."""
    challenger = get_version(name, version, tracking_uri=tracking_uri)
    champion = get_version(name, "@champion", tracking_uri=tracking_uri)
    if champion.version == challenger.version:
        raise SettingsError(f"{challenger} is the champion. Pass another version to compare.")
    _check_species(challenger, options)
    comparisons = _compare_versions(challenger, champion, options, tracking_uri)
    return VersionComparison(
        name=name,
        version=challenger.version,
        champion=champion.version,
        has_regression=bool(_list_regressions(comparisons)),
        comparisons=comparisons,
    )


def roll_back_promotion(name: str, *, tracking_uri: str | None = None) -> Decision:
    """Restore the previous champion of the model `name`. Each call goes one step further back."""
    champion, reverted, was_manual = roll_back_champion(name, tracking_uri=tracking_uri)
    decision = Decision(
        outcome="rolled_back",
        name=name,
        version=reverted.version if reverted else None,
        champion=champion.version,
        notes=["This reverts an alias change that was made in MLflow."] if was_manual else [],
    )
    if reverted:
        tag_version(reverted, decision.to_tags(), tracking_uri=tracking_uri)
    return decision


def _check_species(challenger: RegisteredVersion, options: ComparisonOptions) -> None:
    species = challenger.tags.get("species")
    if options.site and species not in (None, options.site.species):
        raise SettingsError(f"The model {challenger} is for {species}, not {options.site.species}.")


def _list_regressions(comparisons: list[Comparison]) -> list[MetricComparison]:
    metrics = (metric for comparison in comparisons for metric in comparison.figures)
    return [metric for metric in metrics if metric.is_regression]


def _compare_versions(
    challenger: RegisteredVersion,
    champion: RegisteredVersion,
    options: ComparisonOptions,
    tracking_uri: str | None,
) -> list[Comparison]:
    references, comparisons = [challenger.reference, champion.reference], []
    if dataset := options.dataset or challenger.tags.get(DATASET_TAG):
        comparisons.append(_compare_on_images(references, dataset, options, tracking_uri))
    if options.site:
        comparisons.append(_compare_on_events(references, options.site, options, tracking_uri))
    if not comparisons:
        raise SettingsError(
            f"There is no data on which to compare {challenger} with the champion, {champion}. "
            "Give --dataset, or --site and --truth, or promote with --force."
        )
    return comparisons


def _compare_on_images(
    references: list[str], dataset: str, options: ComparisonOptions, tracking_uri: str | None
) -> Comparison:
    new, old = evaluate_models(references, dataset, options.classes, tracking_uri=tracking_uri)
    if not new.held_out:
        raise SettingsError(
            f"{dataset} has no labeled image that is new to both {new.model_version} and "
            f"{old.model_version}. Give a --dataset from other clips, or promote with --force."
        )
    metrics = [
        options.compare_metric(name, getattr(old, name), getattr(new, name))
        for name in Metrics._fields
    ]
    old_estimates, new_estimates = _estimate_box_metrics(old), _estimate_box_metrics(new)
    for metric in metrics:
        metric.champion_estimate = old_estimates.get(metric.name)
        metric.challenger_estimate = new_estimates.get(metric.name)
    notes = list(dict.fromkeys(new.notes + old.notes))
    return Comparison(basis=new.basis, figures=metrics, notes=notes)


def _estimate_box_metrics(evaluation: Evaluation) -> dict[str, Estimate | None]:
    match_count = round(evaluation.recall * evaluation.boxes)
    predicted_count = round(match_count / evaluation.precision) if match_count else 0
    return {
        "recall": estimate_proportion(match_count, evaluation.boxes),
        "precision": estimate_proportion(match_count, predicted_count),
    }


def _compare_on_events(
    references: list[str], site: Site, options: ComparisonOptions, tracking_uri: str | None
) -> Comparison:
    truth = options.truth or []
    dates = options.dates or list_truth_dates(site, truth)
    scores: list[EventScore] = []
    with AutoExecutor() as executor:
        for reference in references:
            tables = compute_shadow_tables(
                site, reference, dates, tracking_uri=tracking_uri, executor=executor
            )
            scores.append(score_events(site, truth, tables))
    new, old = scores
    notes = [f"True mounts in unwatched time, not counted: {len(new.unwatched)}."]
    return Comparison(
        basis=new.basis,
        figures=_compare_rates(old.overall, new.overall, options),
        notes=notes if new.unwatched else [],
        by_camera=_compare_groups(old.by_camera, new.by_camera, options),
        by_lighting=_compare_groups(old.by_lighting, new.by_lighting, options),
    )


def _compare_groups(
    old: dict[str, Rates], new: dict[str, Rates], options: ComparisonOptions
) -> dict[str, list[MetricComparison]]:
    return {name: _compare_rates(old[name], new[name], options) for name in new if name in old}


def _compare_rates(old: Rates, new: Rates, options: ComparisonOptions) -> list[MetricComparison]:
    """Compare each rate that is defined for either model. An undefined one counts as 0."""
    metrics = []
    for name, *estimates in (
        ("event_recall", old.recall, new.recall),
        (FALSE_ALARM_METRIC, old.false_alarms_per_camera_day, new.false_alarms_per_camera_day),
        ("event_precision", old.precision, new.precision),
    ):
        if any(estimates):
            old_value, new_value = (estimate.value if estimate else 0 for estimate in estimates)
            metric = options.compare_metric(name, old_value, new_value)
            metric.champion_estimate, metric.challenger_estimate = estimates
            metrics.append(metric)
    return metrics
