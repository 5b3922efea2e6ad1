"""Serialize and read the Parquet file of one table and day."""

import datetime as dt
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from penwatch.schemas.tables import FORMAT_VERSION, TABLES
from penwatch.storage.layout import Output

Row = dict[str, Any]
TableRows = dict[str, list[Row]]
RUN_ID_KEY = "penwatch.run_id"


def is_counted(event: Row) -> bool:
    """Return False for a rejected `event`, which keeps its row but is in no count or heat."""
    return event["verdict"] != "rejected"


def filter_detected(events: list[Row]) -> list[Row]:
    """Return the model's `events`, with any verdict, and drop those that reviewers added."""
    return [event for event in events if event["confidence"] is not None]


def to_parquet(name: str, rows: list[Row], run_id: str) -> bytes:
    """Serialize the `rows` of table `name`. `run_id` is also in the metadata, for empty tables."""
    metadata = {"penwatch.format_version": str(FORMAT_VERSION), RUN_ID_KEY: run_id}
    schema = TABLES[name].schema.with_metadata(metadata)
    table = pa.Table.from_pylist([row | {"run_id": run_id} for row in rows], schema)
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def read_table(output: Output, name: str, date: dt.date) -> pa.Table:
    """Read table `name`. For several tables use `read_day`, which checks their run ids."""
    data = output.store.read(output.get_table_key(name, date))
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


def read_rows(output: Output, name: str, date: dt.date) -> list[Row]:
    """Return the result of `read_table` as dictionaries."""
    return read_table(output, name, date).to_pylist()


def get_run_id(table: pa.Table) -> str:
    return table.schema.metadata[RUN_ID_KEY.encode()].decode()


def normalize_rows(name: str, rows: list[Row]) -> list[Row]:
    """Round-trip `rows` through table `name`: add null columns, and make UTC times datetimes."""
    return pa.Table.from_pylist(rows, TABLES[name].schema).to_pylist()
