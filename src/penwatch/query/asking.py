"""Execute one read-only SQL query over the published tables, with DuckDB."""

import datetime as dt
import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import duckdb
from duckdb import DuckDBPyConnection as Connection

from penwatch.errors import PenwatchError, SettingsError
from penwatch.query import views
from penwatch.query.cache import TableCache, extract_table_scans, infer_table_scans
from penwatch.query.sources import SiteDate, Source, find_sources
from penwatch.schemas.tables import TABLES
from penwatch.storage.store import DamagedError

FETCH_BATCH_SIZE = 2048
MAX_DAYS_IN_WARNING = 5


class QueryResult(NamedTuple):
    columns: list[str]
    """Unique names: a duplicate gets a numeric suffix."""
    rows: Iterator[list[Any]]
    warnings: list[str]


@contextmanager
def ask(locations: Iterable[str], sql: str) -> Iterator[QueryResult]:
    """Execute `sql` over `locations`, which are site files, output directories or s3:// URLs.

    The result's rows can be iterated once, inside the `with` block:

        with ask(["site.yaml"], "select pen, mounts from pen_days") as result:
            print(result.columns, list(result.rows))
    """
    sources = find_sources(locations)
    timezones = {source.timezone for source in sources.values()}
    timezone = timezones.pop() if len(timezones) == 1 else ZoneInfo("UTC")
    with TemporaryDirectory(prefix="penwatch-query-") as temp_directory:
        cache = TableCache(Path(temp_directory).resolve() / "tables", sources)
        with _translate_errors(cache), _open_database(cache.directory, timezone) as database:
            _load_tables(database, sql, cache)
            mixed_days = cache.find_mixed_days(database)
            warnings = [_format_mixed_days_warning(mixed_days)] if mixed_days else []
            database.execute(sql)
            columns = _deduplicate_names([name for name, *_ in database.description])
            yield QueryResult(columns, _iter_rows(database, columns, sources, timezone), warnings)


def _open_database(directory: Path, timezone: ZoneInfo) -> Connection:
    """Open an in-memory database with empty tables. It can access only `directory`."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(directory.with_name("spill")),
        }
    )
    # DuckDB checks both the glob pattern and the paths that it matches.
    allowed_paths = ", ".join(map(views.quote_literal, [directory, glob.escape(str(directory))]))
    for statement in (
        f"set global TimeZone = {views.quote_literal(timezone.key)}",
        "set enable_progress_bar = false",
        f"set allowed_directories = [{allowed_paths}]",
        "set enable_external_access = false",
        "create schema empty",
        *map(views.build_empty_table_sql, TABLES),
        *(f"create view {table} as from empty.{table}" for table in TABLES),
        views.PEN_ACTIVITY_SQL,
        "begin",  # Keeps `current_date` constant between partition pruning and execution.
    ):
        database.execute(statement)
    return database


def _load_tables(database: Connection, sql: str, cache: TableCache) -> None:
    match [statement.type for statement in database.extract_statements(sql)]:
        case [duckdb.StatementType.SELECT]:
            database.sql(sql)  # Bind first, so that an error quotes `sql` without EXPLAIN.
            scans = extract_table_scans(database, sql)
        case [duckdb.StatementType.MULTI]:  # A PIVOT, whose columns depend on the data.
            scans = infer_table_scans(sql)
        case _:
            raise SettingsError(
                "Give one query, such as SELECT, DESCRIBE or SHOW TABLES. The tables are read-only."
            )
    for table in cache.fetch_files(database, scans):
        database.execute(views.build_parquet_view_sql(table, cache.directory))


@contextmanager
def _translate_errors(cache: TableCache) -> Iterator[None]:
    try:
        yield
    except duckdb.PermissionException:
        raise SettingsError("A query reads only the tables. SHOW TABLES lists them.") from None
    except (duckdb.OutOfMemoryException, duckdb.InternalException) as error:
        raise PenwatchError(f"The query failed. {error}") from None
    except duckdb.Error as error:
        if origin := cache.find_origin(str(error)):
            cached_path, url = origin
            reason = str(error).splitlines()[0].replace(cached_path, url)
            raise DamagedError(f"{url} is damaged. Run its day again. {reason}") from None
        raise SettingsError(str(error)) from None


def _format_mixed_days_warning(days: list[SiteDate]) -> str:
    day_list = ", ".join(f"{site} {date}" for site, date in days[-MAX_DAYS_IN_WARNING:])
    if len(days) > MAX_DAYS_IN_WARNING:
        day_list += f" and {len(days) - MAX_DAYS_IN_WARNING} more"
    return (
        f"The tables of {day_list} are not from one run. Their publication is in progress or was "
        "interrupted. The next scheduled run, or `penwatch run` with --date, completes it."
    )


def _deduplicate_names(names: list[str]) -> list[str]:
    unique_names: list[str] = []
    for name in names:
        candidate, suffix = name, 1
        while candidate in unique_names or (candidate != name and candidate in names):
            candidate, suffix = f"{name}_{suffix}", suffix + 1
        unique_names.append(candidate)
    return unique_names


def _iter_rows(
    database: Connection, columns: list[str], sources: dict[str, Source], timezone: ZoneInfo
) -> Iterator[list[Any]]:
    """Yield rows with timestamps in the time zone of their `site` column, or else in `timezone`."""
    site_index = columns.index("site") if "site" in columns else None
    while rows := database.fetchmany(FETCH_BATCH_SIZE):
        for row in rows:
            source = None if site_index is None else sources.get(str(row[site_index]))
            yield [_to_timezone(value, source.timezone if source else timezone) for value in row]


def _to_timezone(value: Any, timezone: ZoneInfo) -> Any:
    return value.astimezone(timezone) if isinstance(value, dt.datetime) and value.tzinfo else value
