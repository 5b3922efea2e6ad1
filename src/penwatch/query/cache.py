"""Copy the table files that a query scans into the only directory that DuckDB can access.

The query then cannot modify the tables, a concurrent run cannot replace a file that it is
reading, and S3 needs no DuckDB extension.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, product
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection

from penwatch.errors import StorageError
from penwatch.query.sources import SiteDate, Source, TableFile, list_table_files
from penwatch.query.views import build_parquet_glob, quote_literal
from penwatch.schemas.tables import TABLES
from penwatch.tables.parquet import RUN_ID_KEY

TableScans = dict[str, list[list[str]]]
"""By table name, the SQL predicates of each scan of that table."""


def extract_table_scans(database: Connection, sql: str) -> TableScans:
    """Return the table scans in the query plan of `sql`."""
    # The first optimizer removes scans of empty tables, and the second adds unfiltered scans.
    database.execute("set disabled_optimizers = 'statistics_propagation, late_materialization'")
    [(_, plan_json)] = database.execute(f"explain (format json) {sql}").fetchall()
    database.execute("reset disabled_optimizers")
    scans: TableScans = defaultdict(list)
    for node_info in _iter_node_info(json.loads(plan_json)):
        table = node_info.get("Table", "").rpartition(".")[2].strip('"')
        if table in TABLES:
            filters = node_info.get("Filters", [])
            predicates = [filters] if isinstance(filters, str) else filters
            scans[table].append([predicate.removeprefix("optional: ") for predicate in predicates])
    return scans


def infer_table_scans(sql: str) -> TableScans:
    """Return a full scan of each table that `sql` names, for a query without a static plan."""
    identifiers = set(re.findall(r"\w+", sql.lower().replace("pen_activity", "pen_days")))
    return {table: [[]] for table in TABLES if table in identifiers}


def _iter_node_info(nodes: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for node in nodes:
        yield node.get("extra_info", {})
        yield from _iter_node_info(node.get("children", []))


def _prune_days(database: Connection, days: set[SiteDate], predicates: list[str]) -> set[SiteDate]:
    for predicate in predicates:
        if days and re.search(r"\b(site|date)\b", predicate):
            rows = ", ".join(f"({quote_literal(site)}, date '{date}')" for site, date in days)
            # A predicate that also references other columns fails to bind, and prunes nothing.
            with suppress(duckdb.Error), database.cursor() as cursor:
                sql = f"from (values {rows}) as days(site, date) where {predicate}"
                days = set(cursor.execute(sql).fetchall())
    return days


class TableCache:
    def __init__(self, directory: Path, sources: dict[str, Source]) -> None:
        self.directory = directory
        self._outputs = {site: source.output for site, source in sources.items()}
        self._files_by_table: dict[str, list[TableFile]] = {}
        self._scanned_files: list[TableFile] = []
        self._files_by_path: dict[str, TableFile] = {}
        # Requests are concurrent if any output is on S3.
        slowest_output = max(
            self._outputs.values(), key=lambda output: output.url.startswith("s3://")
        )
        self._map_requests = slowest_output.map_requests

    def fetch_files(self, database: Connection, scans: TableScans) -> set[str]:
        """Copy the files that `scans` can read, and return the names of their tables."""
        self._list_files([*scans, "runs"] if scans else [])
        for table, table_scans in scans.items():
            days = {file.day for file in self._files_by_table[table]}
            days = set().union(*(_prune_days(database, days, scan) for scan in table_scans))
            self._scanned_files += [
                file for file in self._files_by_table[table] if file.day in days
            ]
        files = {*self._scanned_files, *self._iter_stale_run_files()}
        paths = self._map_requests(self._copy_file, files)
        self._files_by_path = dict(zip(paths, files, strict=True))
        return {file.table for file in self._scanned_files}

    def find_mixed_days(self, database: Connection) -> list[SiteDate]:
        """Return the scanned days whose tables are incomplete or come from different runs."""
        run_ids = defaultdict(set)
        if len({file.table for file in self._files_by_path.values()}) > 1:
            footers = f"parquet_kv_metadata({build_parquet_glob(self.directory)})"
            sql = f"select file_name, value from {footers} where key = '{RUN_ID_KEY}'"
            for path, run_id in database.execute(sql).fetchall():
                run_ids[self._files_by_path[path].day].add(run_id)
        days_by_table = [{file.day for file in files} for files in self._files_by_table.values()]
        return sorted(
            day
            for day in {file.day for file in self._scanned_files}
            if len(run_ids[day]) > 1 or not all(day in days for days in days_by_table)
        )

    def find_origin(self, message: str) -> tuple[str, str] | None:
        """Return the cached path that `message` contains, if any, and the URL of its original."""
        for path, file in self._files_by_path.items():
            if path in message:
                return path, f"{self._outputs[file.site].url}/{file.key}"
        return None

    def _list_files(self, tables: list[str]) -> None:
        self._files_by_table = {table: [] for table in tables}
        requests = product(self._outputs.values(), self._files_by_table)
        listings = self._map_requests(lambda request: list_table_files(*request), requests)
        for file in chain.from_iterable(listings):
            self._files_by_table[file.table].append(file)

    def _iter_stale_run_files(self) -> Iterator[TableFile]:
        """Yield the `runs` files that predate a scanned file. A publication writes `runs` last."""
        run_files = {file.day: file for file in self._files_by_table.get("runs", [])}
        for file in self._scanned_files:
            if (run_file := run_files.get(file.day)) and run_file.modified_s < file.modified_s:
                yield run_file

    def _copy_file(self, file: TableFile) -> str:
        data = self._outputs[file.site].store.read(file.key)
        path = self.directory / file.key.removeprefix("tables/")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        except OSError as error:
            raise StorageError(
                f"Cannot copy the tables to {self.directory}: {error.strerror}. "
                "Set TMPDIR to a directory with enough free space."
            ) from None
        return str(path)
