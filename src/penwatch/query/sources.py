"""Resolve the locations of a query to sites, and list the sites' table files."""

import datetime as dt
import json
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from penwatch.errors import SettingsError
from penwatch.storage.layout import Output
from penwatch.storage.store import DamagedError

_TABLE_KEY = re.compile(r"tables/\w+/site=([\w.-]+)/date=(\d{4}-\d\d-\d\d)/[^/._][^/]*\.parquet")
SiteDate = tuple[str, dt.date]


class Source(NamedTuple):
    output: Output
    timezone: ZoneInfo


class TableFile(NamedTuple):
    table: str
    site: str
    date: dt.date
    key: str
    modified_s: float

    @property
    def day(self) -> SiteDate:
        return self.site, self.date


def find_sources(locations: Iterable[str]) -> dict[str, Source]:
    """Return the sources by site name. A directory or s3:// URL selects every site in it."""
    sources: dict[str, Source] = {}
    for source in chain.from_iterable(map(_resolve_location, locations)):
        site, url = source.output.site, source.output.url
        if (first_url := sources.setdefault(site, source).output.url) != url:
            raise SettingsError(f"The site {site} is in both {first_url} and {url}. Pass only one.")
    return sources


def list_table_files(output: Output, table: str) -> list[TableFile]:
    """List the files of `table` for `output.site`, or for every site if that is empty."""
    prefix = output.get_table_prefix(table).removesuffix("date=").removesuffix("site=/")
    return [
        TableFile(table, match[1], dt.date.fromisoformat(match[2]), entry.key, entry.modified_s)
        for entry in output.store.list_objects(prefix)
        if (match := _TABLE_KEY.fullmatch(entry.key))
    ]


def _resolve_location(location: str) -> list[Source]:
    if location.startswith("s3://"):
        if "@" in location.split("/")[2]:
            raise SettingsError("The s3:// URL contains credentials. Use the AWS variables.")
        return _discover_sites(location.rstrip("/"))
    if "://" in location:
        raise SettingsError("SITE must be a site file, an output directory or an s3:// URL.")
    if Path(location).is_dir():
        return _discover_sites(str(Path(location).resolve()))
    from penwatch.site import load_site

    site = load_site(Path(location))
    output = Output(site.output, site.site)
    if output.url.startswith("s3://"):
        output.store.check_access()
    return [Source(output, site.timezone)]


def _discover_sites(url: str) -> list[Source]:
    output = Output(url, "")
    output.store.check_access()
    latest_run_files = {file.site: file for file in sorted(list_table_files(output, "runs"))}
    if not latest_run_files:
        raise SettingsError(
            f"{url} has no published day. Pass a site file, or the parent of `tables/`."
        )
    return output.map_requests(lambda file: _read_source(url, file), latest_run_files.values())


def _read_source(url: str, run_file: TableFile) -> Source:
    import pyarrow as pa
    import pyarrow.parquet as pq

    output = Output(url, run_file.site)
    data = output.store.read(run_file.key)
    try:
        runs = pq.ParquetFile(pa.BufferReader(data)).read(["settings"], use_threads=False)
        return Source(output, ZoneInfo(json.loads(runs["settings"][0].as_py())["timezone"]))
    except pa.ArrowException, OSError, LookupError, TypeError, ValueError:
        raise DamagedError(
            f"Cannot read `timezone` from {url}/{run_file.key}. Pass the site file instead."
        ) from None
