"""SQL definitions of the tables and views that a query can read."""

import glob
from pathlib import Path

import pyarrow as pa

from penwatch.schemas.tables import TABLES

BASELINE_DAYS = 7
MIN_OBSERVED_H = 1
MIN_BASELINE_OBSERVED_H = 12

_SQL_TYPES = {
    pa.string(): "VARCHAR",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.bool_(): "BOOLEAN",
    pa.date32(): "DATE",
    pa.timestamp("us", "UTC"): "TIMESTAMPTZ",
    pa.timestamp("us"): "TIMESTAMP",
}

PEN_ACTIVITY_SQL = f"""
create view pen_activity as
with days as (
    select
        site, date, pen, pen_name, status, mounts,
        observed_s / 3600 as watched_h,
        fully_observed_s / 3600 as fully_watched_h,
        case when observed_s >= {MIN_OBSERVED_H} * 3600 then mounts / watched_h end
            as mounts_per_h,
        coalesce(sum(observed_s) over recent, 0) / 3600 as recent_watched_h,
        case when recent_watched_h >= {MIN_BASELINE_OBSERVED_H}
            then sum(mounts) over recent / recent_watched_h end as usual_per_h
    from pen_days
    window recent as (
        partition by site, pen order by date
        range between interval {BASELINE_DAYS} days preceding and interval 1 day preceding
    )
)
select
    *,
    mounts_per_h / nullif(usual_per_h, 0) as times_usual,
    (mounts_per_h - usual_per_h) * watched_h as extra_mounts
from days
"""


def quote_literal(value: object) -> str:
    """Return `value` as a SQL string literal. A bound parameter would make DuckDB import pandas."""
    return "'" + str(value).replace("'", "''") + "'"


def build_parquet_glob(directory: Path, table: str = "*") -> str:
    """Return a quoted glob for the files of `table`. `directory` has the layout of `tables/`."""
    return quote_literal(f"{glob.escape(str(directory))}/{table}/*/*/*.parquet")


def build_empty_table_sql(table: str) -> str:
    columns = ", ".join(f'"{name}" {sql_type}' for name, sql_type in _list_columns(table))
    return f"create table empty.{table} (site VARCHAR, date DATE, {columns})"


def build_parquet_view_sql(table: str, directory: Path) -> str:
    """Return a view of the files of `table` in `directory`.

    With an explicit schema, a missing column reads as null, and no footer is read in advance.
    Hive partitioning is off, because it would also parse a `date=` in a parent of `directory`.
    """
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{sql_type}', default_value: NULL}}"
        for name, sql_type in _list_columns(table)
    )
    pattern = build_parquet_glob(directory, table)
    return f"""
        create or replace view {table} as
        select
            regexp_extract(filename, '.*site=(.+).date=', 1) as site,
            regexp_extract(filename, '.*date=(.{{10}})', 1)::date as date,
            *
        from read_parquet({pattern}, schema = map {{{schema}}}, hive_partitioning = false)
    """


def _list_columns(table: str) -> list[tuple[str, str]]:
    return [(column.name, _to_sql_type(column.type)) for column in TABLES[table].columns]


def _to_sql_type(dtype: pa.DataType) -> str:
    return f"{_to_sql_type(dtype.value_type)}[]" if pa.types.is_list(dtype) else _SQL_TYPES[dtype]
