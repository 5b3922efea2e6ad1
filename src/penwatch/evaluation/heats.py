"""Score a site's published heats against known heat or insemination times."""

import datetime as dt
from typing import Literal

import portion
from pydantic import BaseModel

from penwatch.clock import HOUR, list_dates, to_us
from penwatch.evaluation.events import Mount, format_sections, list_truth_dates, read_tables
from penwatch.evaluation.footage import CameraFootage, build_footage, sum_duration_us
from penwatch.evaluation.matching import Span
from penwatch.evaluation.rates import Rates, format_rates
from penwatch.site import Site
from penwatch.storage.plans import get_output

RecordKind = Literal["heats", "inseminations"]
SEARCH_WINDOWS_US = {"heats": (12 * HOUR, 12 * HOUR), "inseminations": (24 * HOUR, 0)}
"""How long before and after a known time its heat can have mounts."""
MIN_OBSERVED_FRACTION = 0.5
LOOKBACK, LOOKAHEAD = dt.timedelta(days=5), dt.timedelta(days=2)
"""These cover a search window, and the onset of the longest heat that reaches into it."""
INSEMINATION_NOTE = "A real heat without an insemination counts as a false alarm."


class HeatScore(BaseModel):
    """The field names are the `--json` keys of `penwatch score --heats` and `--inseminations`."""

    kind: RecordKind
    dates: list[dt.date]
    overall: Rates
    by_pen: dict[str, Rates]
    missed: list[Mount]
    false_alarms: list[Mount]
    unwatched: list[Mount]

    def __str__(self) -> str:
        pens = {f"pen {pen}": rates for pen, rates in self.by_pen.items()}
        lines = [
            f"Heats against known {self.kind}, {self.dates[0]} to {self.dates[-1]}:",
            *format_rates({"overall": self.overall} | pens),
            *format_sections(self.missed, self.false_alarms, self.unwatched, f"Known {self.kind}"),
        ]
        return "\n".join([*lines, INSEMINATION_NOTE] if self.kind == "inseminations" else lines)


def score_published_heats(
    site: Site, known: list[Span], kind: RecordKind, dates: list[dt.date] | None = None
) -> HeatScore:
    """Match each of the `known` times on `dates` to the closest published heat in its pen.

    Several times can match one heat, because a heat belongs to a pen and not to an animal.
    """
    midpoints = [span._replace(start_us=span.midpoint_us) for span in known]
    output, dates = get_output(site), dates or list_truth_dates(site, midpoints)
    days = {
        date: read_tables(output, date, ["heats", "coverage"])
        for date in list_dates(dates[0] - LOOKBACK, dates[-1] + LOOKAHEAD)
    }
    footage = build_footage(site, {date: days[date] for date in dates})
    extended_footage = list(build_footage(site, days).values())
    heats = [
        Span(to_us(row["onset_at"]), to_us(row["last_mount_at"]), row["pen"])
        for tables in days.values()
        for row in tables["heats"]
    ]
    before_us, after_us = SEARCH_WINDOWS_US[kind]
    matched, records, unwatched = set(), [], []
    for span in known:
        window = Span(span.start_us - before_us, span.end_us + after_us, span.location)
        if heat := _find_closest_heat(window, heats):
            matched.add(heat)
        if site.get_day_at(span.midpoint_us).date not in dates:
            continue
        if heat or _is_mostly_observed(window, extended_footage):
            records.append((span, heat is not None))
        else:
            unwatched.append(span)
    detected = [heat for heat in heats if site.get_day_at(heat.start_us).date in dates]

    def compute_rates(pen: str | None) -> Rates:
        cameras = footage.values()
        unions = (camera.observed_by_pen[pen] if pen else camera.observed for camera in cameras)
        return Rates.from_outcomes(
            [is_found for span, is_found in records if pen in (None, span.location)],
            [heat in matched for heat in detected if pen in (None, heat.location)],
            sum(map(sum_duration_us, unions)) / (24 * HOUR),
        )

    cameras = (camera for date in dates for camera in site.get_cameras(date).values())
    pens = sorted({pen for camera in cameras for pen in camera.pens})
    return HeatScore(
        kind=kind,
        dates=dates,
        overall=compute_rates(None),
        by_pen={pen: compute_rates(pen) for pen in pens},
        missed=[Mount.from_span(span, site) for span, is_found in records if not is_found],
        false_alarms=[Mount.from_span(heat, site) for heat in detected if heat not in matched],
        unwatched=[Mount.from_span(span, site) for span in unwatched],
    )


def _find_closest_heat(window: Span, heats: list[Span]) -> Span | None:
    same_pen = (heat for heat in heats if heat.location == window.location)
    candidates = (heat for heat in same_pen if heat.compute_overlap_us(window) >= 0)
    return min(
        candidates, key=lambda heat: abs(heat.midpoint_us - window.midpoint_us), default=None
    )


def _is_mostly_observed(window: Span, cameras: list[CameraFootage]) -> bool:
    observed = portion.Interval(*(camera.observed_by_pen[window.location] for camera in cameras))
    observed_us = sum_duration_us(observed & portion.closedopen(window.start_us, window.end_us))
    return observed_us >= MIN_OBSERVED_FRACTION * window.duration_us
