"""Render a site's report page for one day."""

import datetime as dt
from collections.abc import Iterable

from penwatch.report import sections
from penwatch.report.charts import TimeAxis
from penwatch.report.data import read_report_data
from penwatch.report.rendering import LinkBuilder, make_relative_link_builder, render_template
from penwatch.report.sections import PenCheck, PenDay
from penwatch.storage.layout import Output
from penwatch.tables.parquet import Row


def render_day(output: Output, date: dt.date, build_link: LinkBuilder | None = None) -> str:
    """Return the page's HTML. `build_link` maps a key to a URL, by default a relative one."""
    build_link = build_link or make_relative_link_builder(output.get_report_key(date))
    data = read_report_data(output, date)
    axis, checks = TimeAxis(data), sections.list_pens_to_check(data)
    pens = sections.build_pen_days(data, axis)
    events = [event for pen in pens.values() for event in pen.events]
    events += [event for check in checks for event in check.latest_events]
    event_urls = _build_event_urls(output, events, build_link)
    return render_template(
        "day.html",
        data.site.timezone,
        media_urls=[url for urls in event_urls.values() for url in urls if url],
        data=data,
        axis=axis,
        overview=_group_pens_by_status(pens, checks),
        checks=checks,
        returns=sections.list_due_returns(data),
        pens=pens,
        faults=sections.list_camera_faults(data),
        event_urls=event_urls,
        index_url=build_link(output.get_report_index_key()),
    )


def _group_pens_by_status(
    pens: dict[str, PenDay], checks: list[PenCheck]
) -> dict[str, list[PenDay]]:
    has_heat = {check.pen: bool(check.heats) for check in checks if check.pen in pens}
    return {
        "heat": [pens[key] for key in has_heat if has_heat[key]],
        "mounts": [pens[key] for key in has_heat if not has_heat[key]],
        "unwatched": [pen for pen in pens.values() if pen.coverage_level == "unwatched"],
        "partly": [pen for pen in pens.values() if pen.coverage_level == "partly"],
        "quiet": [pen for key, pen in pens.items() if pen.is_quiet and key not in has_heat],
    }


def _build_event_urls(
    output: Output, events: Iterable[Row], build_link: LinkBuilder
) -> dict[str, list[str | None]]:
    """Return each event's still URL and clip URL by `event_id`. A missing file has None."""
    keys_by_event = {
        event_id: (output.get_still_key(date, event_id), output.get_clip_key(date, event_id))
        for date, event_id in ((event["date"], event["event_id"]) for event in events)
    }
    existing_keys = output.filter_existing(key for keys in keys_by_event.values() for key in keys)
    return {
        event_id: [build_link(key) if key in existing_keys else None for key in keys]
        for event_id, keys in keys_by_event.items()
    }
