"""Recall, precision and false alarm rates, with exact 95% confidence intervals."""

from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import BaseModel

TAIL_PROBABILITY = 0.025
RATE_NAMES = ("recall", "precision", "false_alarms_per_camera_day")


class Estimate(BaseModel):
    """A measured `value`, and its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if self.high >= 100:
            return f"{self.value:.0f} ({self.low:.0f} to {int(self.high)})"
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def estimate_proportion(success_count: int, trial_count: int) -> Estimate | None:
    """Return the proportion with its Clopper-Pearson interval, or None if `trial_count` is 0."""
    from scipy.special import betaincinv  # scipy.stats is much slower to import.

    def compute_lower_bound(count: int) -> float:
        return betaincinv(count, trial_count - count + 1, TAIL_PROBABILITY) if count else 0

    if not trial_count:
        return None
    low, high = map(compute_lower_bound, (success_count, trial_count - success_count))
    return Estimate(value=success_count / trial_count, low=low, high=1 - high)


def estimate_rate(count: int, camera_days: float) -> Estimate | None:
    """Return `count` per camera-day with its Garwood interval, or None if `camera_days` is 0."""
    from scipy.special import gammaincinv

    if not camera_days:
        return None
    low = gammaincinv(count, TAIL_PROBABILITY) if count else 0
    high = gammaincinv(count + 1, 1 - TAIL_PROBABILITY)
    return Estimate(value=count / camera_days, low=low / camera_days, high=high / camera_days)


class Rates(BaseModel):
    """The metrics of some footage. The field names are `--json` keys."""

    recall: Estimate | None
    precision: Estimate | None
    false_alarms_per_camera_day: Estimate | None
    camera_days: float
    true_count: int
    missed_count: int
    detected_count: int
    false_alarm_count: int

    @classmethod
    def from_outcomes(
        cls, is_found: Sequence[bool], is_correct: Sequence[bool], camera_days: float
    ) -> Self:
        """`is_found` has one item per true mount or heat, and `is_correct` one per detected one."""
        return cls(
            recall=estimate_proportion(is_found.count(True), len(is_found)),
            precision=estimate_proportion(is_correct.count(True), len(is_correct)),
            false_alarms_per_camera_day=estimate_rate(is_correct.count(False), camera_days),
            camera_days=camera_days,
            true_count=len(is_found),
            missed_count=is_found.count(False),
            detected_count=len(is_correct),
            false_alarm_count=is_correct.count(False),
        )


def format_rates(rates_by_label: Mapping[str, Rates]) -> list[str]:
    """Return a table with one line for each item of `rates_by_label`, below a header."""
    rows = [["95% intervals", "true", "camera-days", *RATE_NAMES]]
    for label, rates in rates_by_label.items():
        estimates = (str(getattr(rates, name) or "undefined") for name in RATE_NAMES)
        rows.append([label, str(rates.true_count), f"{rates.camera_days:.4g}", *estimates])
    return format_table(rows)


def format_table(rows: list[list[str]]) -> list[str]:
    """Return `rows` as indented lines with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths, strict=True))).rstrip() for row in rows]
