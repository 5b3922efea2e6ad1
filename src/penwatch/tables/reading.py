"""Read a consistent set of a day's tables."""

import datetime as dt
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from penwatch.errors import PenwatchError
from penwatch.schemas.tables import TABLES
from penwatch.storage.layout import Output
from penwatch.storage.store import NotFoundError
from penwatch.tables.parquet import Row, get_run_id, read_table

DEFAULT_WAIT_S = 10


class NotPublishedError(PenwatchError):
    """The day has no tables."""


class MixedTablesError(PenwatchError):
    """The day's tables are from different runs: a publication is in progress or was interrupted."""


class DayTables(NamedTuple):
    """The tables that run `run_id` published for one day, by name."""

    run_id: str
    tables: dict[str, pa.Table]

    def rows(self, name: str) -> list[Row]:
        return self.tables[name].to_pylist()


def read_day(
    output: Output, date: dt.date, names: Iterable[str] = TABLES, *, wait_s: float = DEFAULT_WAIT_S
) -> DayTables:
    """Read the tables `names`, all from one run. Wait up to `wait_s` for a publication to end."""
    return Retrying(
        retry=retry_if_exception_type(MixedTablesError),
        stop=stop_after_delay(wait_s),
        wait=wait_exponential(0.1, 2),
        reraise=True,
    )(_read_tables, output, date, list(names))


def _read_tables(output: Output, date: dt.date, names: list[str]) -> DayTables:
    def read_optional_table(name: str) -> pa.Table | None:
        try:
            return read_table(output, name, date)
        except NotFoundError:
            return None

    results = zip(names, output.map_requests(read_optional_table, names), strict=True)
    tables = {name: table for name, table in results if table is not None}
    command = f"`penwatch run` with --date {date}"
    if not tables:
        raise NotPublishedError(f"{output.site} has no tables for {date}. {command} creates them.")
    run_ids = {name: get_run_id(tables[name]) if name in tables else "no run" for name in names}
    if len(set(run_ids.values())) > 1:
        sources = "; ".join(
            f"{', '.join(name for name in names if run_ids[name] == run_id)} from {run_id}"
            for run_id in dict.fromkeys(run_ids.values())
        )
        raise MixedTablesError(
            f"The tables of {date} are not from one run ({sources}). A publication is in progress "
            f"or was interrupted. The next scheduled run, or {command}, completes it."
        )
    return DayTables(run_ids[names[0]], tables)
