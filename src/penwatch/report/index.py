"""Keep a site's report pages and their index consistent with its tables.

Each write is conditional on a version that was read before the tables. If two runs race, the
slower one reads again, so it cannot overwrite a newer page with an older one.
"""

import datetime as dt
from collections import defaultdict
from contextlib import suppress
from typing import Self
from zoneinfo import ZoneInfo

import pyarrow as pa
from pydantic import BaseModel, Field

from penwatch.report.charts import classify_day_coverage
from penwatch.report.data import ONE_DAY, ReportData, get_lookback_days
from penwatch.report.page import render_day
from penwatch.report.rendering import make_relative_link_builder, render_template
from penwatch.schemas.stored import StoredModel, compute_digest
from penwatch.site import Site
from penwatch.storage.layout import Output
from penwatch.storage.store import DamagedError, NotFoundError
from penwatch.tables.parquet import is_counted
from penwatch.tables.reading import DayTables, MixedTablesError, NotPublishedError, read_day

HISTORY_TABLES = "events", "heats", "pen_days"
"""The tables that later days' pages also show."""
INDEX_TABLES = (*HISTORY_TABLES, "runs")
UNREADABLE_DAY_ERRORS = MixedTablesError, NotPublishedError, DamagedError, pa.ArrowInvalid
"""Another day that is being published, or is corrupt, is skipped until a later run."""


class IndexEntry(StoredModel):
    versions_digest: str = Field(alias="versions")
    """Covers the versions of the day's table files, as listed before they were read."""
    history_digest: str = Field(alias="shared")
    """Covers the content of `HISTORY_TABLES`, without `run_id`."""
    page_digest: str = Field(alias="page_basis")
    """Covers the inputs of the stored page. Empty if the day has no page."""
    is_complete: bool = Field(alias="complete")
    until: dt.datetime
    mount_count: int = Field(alias="mounts")
    heat_count: int = Field(alias="heats")
    quiet_pen_count: int = Field(alias="quiet")
    unwatched_pen_count: int = Field(alias="unwatched")
    partly_watched_pen_count: int = Field(alias="partly")

    @classmethod
    def from_tables(
        cls, date: dt.date, day: DayTables, versions_digest: str, page_digest: str
    ) -> Self:
        pen_days = day.rows("pen_days")
        coverage_levels = [classify_day_coverage(row) for row in pen_days]
        history = [day.tables[table].drop_columns("run_id").to_pydict() for table in HISTORY_TABLES]
        return cls(
            versions_digest=versions_digest,
            history_digest=compute_digest(history),
            page_digest=page_digest,
            is_complete=day.rows("runs")[0]["complete"],
            until=ReportData(date, day).until,
            mount_count=len(list(filter(is_counted, day.rows("events")))),
            heat_count=len(day.tables["heats"]),
            quiet_pen_count=[row["status"] for row in pen_days].count("quiet"),
            unwatched_pen_count=coverage_levels.count("unwatched"),
            partly_watched_pen_count=coverage_levels.count("partly"),
        )


class ReportIndex(BaseModel):
    days: dict[dt.date, IndexEntry] = {}


def refresh_reports(output: Output, site: Site, date: dt.date) -> int:
    """Write the page of `date`, any stale pages, and the index. Return the page count."""
    html_key, json_key = output.get_report_index_key(), output.get_report_index_state_key()
    written_digests: dict[dt.date, str] = {}

    def modify() -> tuple[int, dict[str, bytes]]:
        index = _load_current_index(output)
        if not written_digests:
            _write_page(output, date)
            written_digests[date] = _compute_page_digest(index, site, date)
        _write_stale_pages(output, site, index, written_digests)
        html = render_index(output, index, site.timezone).encode()
        return len(written_digests), {html_key: html, json_key: index.model_dump_json().encode()}

    return output.store.read_modify_write([html_key, json_key], modify)


def render_index(output: Output, index: ReportIndex, timezone: ZoneInfo) -> str:
    """Render the list of reports, newest first, with the date ranges that have no report."""
    build_link = make_relative_link_builder(output.get_report_index_key())
    dates = sorted((date for date, entry in index.days.items() if entry.page_digest), reverse=True)
    rows = [
        {
            "date": date,
            "entry": index.days[date],
            "url": build_link(output.get_report_key(date)),
            "missing_range": (previous_date + ONE_DAY, date - ONE_DAY),
        }
        for date, previous_date in zip(dates, [*dates[1:], *dates[-1:]], strict=True)
    ]
    return render_template("index.html", timezone, site=output.site, rows=rows)


def _write_stale_pages(
    output: Output, site: Site, index: ReportIndex, written_digests: dict[dt.date, str]
) -> None:
    """Rewrite existing pages only. The run that encodes a day's clips writes its first page."""
    for date, entry in index.days.items():
        digest = _compute_page_digest(index, site, date)
        if digest != entry.page_digest and output.store.get_version(output.get_report_key(date)):
            with suppress(*UNREADABLE_DAY_ERRORS):
                if digest != written_digests.get(date):
                    _write_page(output, date)
                entry.page_digest = written_digests[date] = digest


def _write_page(output: Output, date: dt.date) -> None:
    key = output.get_report_key(date)
    output.store.read_modify_write([key], lambda: (None, {key: render_day(output, date).encode()}))


def _compute_page_digest(index: ReportIndex, site: Site, date: dt.date) -> str:
    dates = (date - days_ago * ONE_DAY for days_ago in range(get_lookback_days(site) + 1))
    day_entry, *earlier_entries = map(index.days.get, dates)
    history_digests = [entry and entry.history_digest for entry in earlier_entries]
    return compute_digest(day_entry and day_entry.versions_digest, history_digests)


def _load_current_index(output: Output) -> ReportIndex:
    """Load and update the stored index. Read only the days whose table files have changed."""
    stored_entries, entries = {}, {}
    with suppress(NotFoundError, DamagedError):
        stored_entries = output.load(output.get_report_index_state_key(), ReportIndex).days
    for date, digest in _compute_versions_digests(output).items():
        entry = stored_entries.get(date)
        if not entry or entry.versions_digest != digest:
            with suppress(*UNREADABLE_DAY_ERRORS):
                day = read_day(output, date, INDEX_TABLES, wait_s=0)
                entry = IndexEntry.from_tables(
                    date, day, digest, entry.page_digest if entry else ""
                )
        if entry:
            entries[date] = entry
    return ReportIndex(days=entries)


def _compute_versions_digests(output: Output) -> dict[dt.date, str]:
    versions_by_date = defaultdict(list)
    for table in INDEX_TABLES:
        prefix = output.get_table_prefix(table)
        for entry in output.store.list_objects(prefix):
            with suppress(ValueError):  # The key is not one of penwatch's.
                date = dt.date.fromisoformat(entry.key.removeprefix(prefix).partition("/")[0])
                if entry.key == output.get_table_key(table, date):
                    versions_by_date[date].append(entry.version)
    return {date: compute_digest(versions) for date, versions in sorted(versions_by_date.items())}
