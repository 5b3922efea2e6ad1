"""DuckDB, pandas, Polars, PyArrow and `ask` read the same rows from the published files."""

from datetime import UTC, date, datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from penwatch.schemas import tables
from tests.query.table_fixture import SPECIAL_NAMES, TableFixture, days_ago

SAMPLE_VALUES = {
    tables.COUNT: 3,
    tables.NUMBER: 2.5,
    tables.FLAG: False,
    tables.DATE: date(2025, 3, 31),
    tables.UTC: datetime(2025, 3, 30, 1, 0, 0, 200_001, UTC),
    tables.LOCAL: datetime(2025, 3, 30, 3, 0, 0, 200_001),
    pa.list_(tables.NUMBER): [0.0, 0.5],
    pa.list_(tables.TEXT): SPECIAL_NAMES,
}


def build_rows_by_date(table):
    """Return rows by date: an empty day, a day of nulls, and a day of sample values."""
    columns = [column for column in table.columns if column.name != "run_id"]
    sample_rows = [
        {column.name: SAMPLE_VALUES.get(column.type, text) for column in columns}
        for text in SPECIAL_NAMES
    ]
    return {
        days_ago(2): [],
        days_ago(1): [{column.name: None for column in columns}],
        days_ago(0): sample_rows,
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = TableFixture(tmp_path_factory.mktemp("readers"), site="Höfe-01")
    for name, table in tables.TABLES.items():
        for day, rows in build_rows_by_date(table).items():
            site.publish(day, table_names=[name], **{name: rows})
    return site


def read_with_duckdb(directory):
    with duckdb.connect() as database:
        relation = database.read_parquet(f"{directory}/*/*/*.parquet", hive_partitioning=True)
        return relation.to_arrow_table().to_pylist()


def read_with_pandas(directory):
    def to_python(value):
        if hasattr(value, "tolist"):
            return value.tolist()
        return None if pd.isna(value) else value

    rows = pd.read_parquet(directory).to_dict("records")
    return [{name: to_python(value) for name, value in row.items()} for row in rows]


def read_with_polars(directory):
    return pl.read_parquet(directory, hive_partitioning=True).to_dicts()


def read_with_pyarrow(directory):
    return ds.dataset(directory, partitioning="hive").to_table().to_pylist()


@pytest.mark.parametrize(
    "read_table", [read_with_duckdb, read_with_pandas, read_with_polars, read_with_pyarrow, "query"]
)
def test_reader_returns_written_rows(site, read_table):
    for name, table in tables.TABLES.items():
        if read_table == "query":
            columns = ["site", "date", *table.schema.names]
            rows = [dict(zip(columns, row, strict=True)) for row in site.query_rows(f"from {name}")]
        else:
            rows = read_table(f"{site.output.url}/tables/{name}")
        assert [row | {"date": str(row["date"])} for row in rows] == [
            row | {"site": "Höfe-01", "date": str(day), "run_id": "first"}
            for day, day_rows in build_rows_by_date(table).items()
            for row in day_rows
        ], name
