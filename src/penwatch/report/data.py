"""Read the published tables that a day's report shows."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, partial

import pyarrow as pa

from penwatch.clock import to_datetime
from penwatch.site import Site
from penwatch.storage.layout import Output
from penwatch.storage.store import DamagedError, NotFoundError
from penwatch.tables.parquet import Row, read_rows
from penwatch.tables.reading import DayTables, read_day

HISTORY_DAYS = 21
ONE_DAY = dt.timedelta(days=1)


class ReportData:
    """A day's `tables`, and the `site` settings with which they were published.

    The tables cover `start` to `until`, which precedes `end` while the day is in progress. Mounts
    after `since` are recent: that is `start`, or 24 h before `until` for a day in progress.
    `history` has the rows of earlier days, by table and date. An unpublished day has no rows.
    """

    def __init__(self, date: dt.date, tables: DayTables) -> None:
        self.date, self.tables, self.run = date, tables, tables.rows("runs")[0]
        self.site = Site.model_validate_json(self.run["settings"])
        day = self.site.get_day(date)
        self.start, self.end = to_datetime(day.start_us), to_datetime(day.end_us)
        self.until: dt.datetime = min(self.end, self.run["planned_at"])
        self.since = min(self.start, self.until - ONE_DAY) if self.until < self.end else self.start
        self.history: dict[str, dict[dt.date, list[Row]]] = {}

    def get_rows_with_history(self, table: str) -> list[Row]:
        """Return the rows of `table`, oldest day first, with an added `date` column."""
        days = self.history[table] | {self.date: self.tables.rows(table)}
        return [row | {"date": date} for date, rows in sorted(days.items()) for row in rows]

    def get_pen_name(self, pen: str) -> str:
        return self._pen_names.get(pen, pen)

    @cached_property
    def _pen_names(self) -> dict[str, str]:
        return {row["pen"]: row["pen_name"] for row in self.get_rows_with_history("pen_days")}


def get_lookback_days(site: Site) -> int:
    """Return the number of earlier days that a report of `site` can show."""
    return max(HISTORY_DAYS, site.return_days[-1] + 1)


def read_report_data(output: Output, date: dt.date) -> ReportData:
    data = ReportData(date, read_day(output, date))
    day_counts = {"events": 1, "pen_days": HISTORY_DAYS, "heats": get_lookback_days(data.site)}
    for table, day_count in day_counts.items():
        dates = [date - days_ago * ONE_DAY for days_ago in range(1, day_count + 1)]
        rows = output.map_requests(partial(_read_history_rows, output, table, date), dates)
        data.history[table] = dict(zip(dates, rows, strict=True))
    return data


def group_rows(rows: Iterable[Row], column: str) -> defaultdict[str, list[Row]]:
    """Group `rows` by their value in `column`, preserving their order."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def _read_history_rows(
    output: Output, table: str, report_date: dt.date, date: dt.date
) -> list[Row]:
    try:
        return read_rows(output, table, date)
    except NotFoundError:
        return []
    except pa.ArrowInvalid:
        raise DamagedError(
            f"{output.url}/{output.get_table_key(table, date)} is damaged, and the report of "
            f"{report_date} depends on it. `penwatch run` with --date {date} rewrites it."
        ) from None
