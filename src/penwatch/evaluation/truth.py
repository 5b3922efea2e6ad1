"""Read ground-truth mounts from a CSV file. Ambiguous times are rejected."""

import csv
import datetime as dt
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from dateutil import parser, tz

from penwatch.clock import HOUR, from_seconds, to_local, to_us
from penwatch.datasets.files import normalize_text, read_lines
from penwatch.errors import SettingsError
from penwatch.evaluation.matching import Span
from penwatch.intervals import Interval
from penwatch.site import Day, Site

EXAMPLE_TIME = "2025-03-01 08:15:04"
YEAR_LAST_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./-])(\d\d?)\2\d\d(?:\d\d)?(?!\d)")
ISO_DATETIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?")
TIME_ONLY = re.compile(r"\d\d?:[\d:.,]+\s*([ap]m)?", re.IGNORECASE)
CLOCK_TIME = re.compile(r"\d(:\d|T\d|\s*[ap]m)", re.IGNORECASE)
TIME_WITH_SECONDS = re.compile(r"\d:\d\d:\d\d|[T\d]\d{6}")
SENTINEL_DEFAULTS = dt.datetime(2004, 1, 1, 0), dt.datetime(2008, 3, 3, 1)
"""A string that parses differently with these two defaults lacks a field."""
HEADER_PATTERNS = {
    "pen": r"pen(name|id)?",
    "camera": r"cam(era)?(name|id)?",
    "start": r"(start|started|starts|begin)(at|time|local)?|time|at",
    "end": r"(end|ended|ends|stop)(at|time|local)?",
    "duration": r"duration(s|seconds)?",
    "date": r"date|day",
}
EXAMPLE_HEADERS = {"pen": "pen, started_at, ended_at", "camera": "camera, time"}
HEAT_HEADER_PATTERNS = {
    "pen": HEADER_PATTERNS["pen"],
    "start": rf"{HEADER_PATTERNS['start']}|(heat|onset|inseminat(ed|ion))(at|time|local)?",
    "date": r"(heat|insemination)?date|day",
}
MAX_MOUNT_DURATION_US = HOUR
CsvRow = dict[str, str]


def read_truth(file: Path, site: Site) -> list[Span]:
    """Read sorted spans from `file`: `pen`, `started_at`, optional `ended_at` or `duration_s`."""
    rows = read_times(file, site, "pen")
    if rows and not any(TIME_WITH_SECONDS.search(text) for _, text in rows):
        raise SettingsError(
            f"{file}: the times have no seconds, which spreadsheets drop unless the cell format "
            f"shows them. Write them as {EXAMPLE_TIME}."
        )
    return sorted(span for span, _ in rows)


def read_heat_times(file: Path, site: Site) -> list[Span]:
    """Read sorted spans from `file`: `pen`, and a time or a date, which spans its calendar day."""
    rows = _read_rows(file, "pen", HEAT_HEADER_PATTERNS, ("start", "date"))
    return sorted(_parse_rows(file, rows, site, "pen", partial(_parse_time_or_date, site)))


def read_times(
    file: Path, site: Site, column: Literal["pen", "camera"], date: dt.date | None = None
) -> list[tuple[Span, str]]:
    """Return each row's span, located by `column`, and raw start time. `date` is the default."""
    rows = _read_rows(file, column, HEADER_PATTERNS, ("start",))

    def parse_row(row: CsvRow, day_first: bool | None) -> Interval:
        return _parse_interval(row, row.get("date") or str(date or ""), site, day_first)

    spans = _parse_rows(file, rows, site, column, parse_row)
    return [(span, row["start"]) for span, row in zip(spans, rows.values(), strict=True)]


def _parse_rows(
    file: Path,
    rows: dict[int, CsvRow],
    site: Site,
    column: str,
    parse_row: Callable[[CsvRow, bool | None], Interval],
) -> list[Span]:
    day_first = _infer_day_first(text for row in rows.values() for text in row.values())
    spans, aliases = [], _list_aliases(site, column)
    for line_number, row in rows.items():
        try:
            spans.append(
                Span(*parse_row(row, day_first), _resolve_key(row[column], aliases, column))
            )
        except ValueError as error:
            raise SettingsError(f"{file}, line {line_number}: {error}.") from None
    return spans


def _parse_time_or_date(site: Site, row: CsvRow, day_first: bool | None) -> Interval:
    date, time = row.get("date", ""), row.get("start", "")
    text = f"{date} {time}".strip() if TIME_ONLY.fullmatch(time) else time or date
    if CLOCK_TIME.search(text):
        at_us = parse_time(text, site.timezone, day_first)
        if to_local(at_us, site.timezone).time() != dt.time():  # Spreadsheets add 00:00 to dates.
            return at_us, at_us
    else:
        at_us = parse_time(f"{text} 12:00", site.timezone, day_first)
    day = Day.from_date(to_local(at_us, site.timezone).date(), dt.time(), site.timezone)
    return day.start_us, day.end_us


def parse_time(text: str, zone: ZoneInfo, day_first: bool | None) -> int:
    """Return `text` in epoch microseconds, in `zone` unless it has an offset, or raise ValueError.

    `day_first` is the order of a date such as 01/03/2025, or None if it is unknown.
    """
    match = YEAR_LAST_DATE.search(text)
    if match and day_first is None and int(match[1]) != int(match[3]):
        raise ValueError(f"{text!r} could be day-first or month-first. Write it as {EXAMPLE_TIME}")
    parsed = _parse_datetime(text, zone, bool(match and day_first))
    if parsed.tzinfo:
        return to_us(parsed)
    if not tz.datetime_exists(parsed, zone):
        raise ValueError(f"{text!r} does not exist in {zone}: the clocks went forward. Correct it")
    if tz.datetime_ambiguous(parsed, zone):
        raise ValueError(
            f"{text!r} is ambiguous in {zone}: the clocks went back. "
            f"Add its UTC offset, as in {parsed.replace(tzinfo=zone).isoformat(' ')}"
        )
    return to_us(parsed.replace(tzinfo=zone))


def _infer_day_first(texts: Iterable[str]) -> bool | None:
    """Return whether the dates in `texts` are day-first, or None if that is undetermined."""
    matches = [match for text in texts if (match := YEAR_LAST_DATE.search(text))]
    day_first = any(int(match[1]) > 12 or match[2] == "." for match in matches)
    month_first = any(int(match[3]) > 12 for match in matches)
    return None if day_first == month_first else day_first


def _parse_datetime(text: str, zone: ZoneInfo, day_first: bool) -> dt.datetime:
    def resolve_zone(name: str | None, offset_s: int | None) -> dt.tzinfo | None:
        if offset_s is not None:
            return dt.timezone(dt.timedelta(seconds=offset_s))
        samples = (dt.datetime.now(zone).replace(month=month, day=1) for month in (1, 7))
        offsets = {sample.tzname(): sample.utcoffset() for sample in samples}
        return dt.timezone(offsets[name] or dt.timedelta()) if name else None

    with suppress(ValueError):
        if ISO_DATETIME.fullmatch(text):  # Fast path: dateutil would dominate `penwatch score`.
            return dt.datetime.fromisoformat(text)
    # dateutil inverts the sign of "UTC+1", as POSIX does.
    normalized = re.sub(r"(UTC|GMT)(?=[+-])", "", text)
    with suppress(ValueError, OverflowError, KeyError):
        first, second = (
            parser.parse(normalized, default=default, dayfirst=day_first, tzinfos=resolve_zone)
            for default in SENTINEL_DEFAULTS
        )
        if first == second:
            return first
    raise ValueError(f"{text!r} is not a date and time. Write it as {EXAMPLE_TIME}")


def _read_rows(
    file: Path, column: str, patterns: dict[str, str], time_fields: tuple[str, ...]
) -> dict[int, CsvRow]:
    """Return rows by line number. The header is the first line with `column` and a time field."""
    lines = [line + "\n" for line in read_lines(file)]
    try:
        for index, delimiter in product(range(len(lines)), ",;\t|"):
            columns = _parse_header(next(csv.reader([lines[index]], delimiter=delimiter)), patterns)
            if column in columns and not columns.keys().isdisjoint(time_fields):
                return _parse_body(lines, index + 1, delimiter, columns, patterns)
    except csv.Error as error:
        raise SettingsError(f"{file} is not a CSV file: {error}.") from None
    example = "pen, and time or date" if "date" in time_fields else EXAMPLE_HEADERS[column]
    raise SettingsError(f"{file} needs a header line with the columns {example}.")


def _parse_header(cells: list[str], patterns: dict[str, str]) -> dict[str, int]:
    """Map fields to column indexes. Of synonyms, like `started_at` and `time`, the first wins."""
    names = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
    return {
        field: index
        for index, name in reversed(list(enumerate(names)))
        for field, pattern in patterns.items()
        if re.fullmatch(pattern, name)
    }


def _parse_body(
    lines: list[str], start: int, delimiter: str, columns: dict[str, int], patterns: dict[str, str]
) -> dict[int, CsvRow]:
    reader, rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True), {}
    for cells in reader:
        values = dict(enumerate(cells))
        row = {field: normalize_text(values.get(index, "")) for field, index in columns.items()}
        is_comment = not row.get("start", row.get("date")) and "".join(cells).startswith("#")
        if any(row.values()) and not is_comment and _parse_header(cells, patterns) != columns:
            rows[start + reader.line_num] = row
    return rows


def _parse_interval(row: CsvRow, date: str, site: Site, day_first: bool | None) -> tuple[int, int]:
    def parse_cell(text: str) -> int:
        dated_text = f"{date} {text}".strip() if TIME_ONLY.fullmatch(text) else text
        return parse_time(dated_text, site.timezone, day_first)

    start_us, end = parse_cell(row["start"]), row.get("end", "")
    end_us = parse_cell(end) if end else start_us + _parse_duration_us(row.get("duration") or "0")
    if end_us < start_us and TIME_ONLY.fullmatch(end):
        end_us += 24 * HOUR  # The mount crosses midnight.
    if not 0 <= end_us - start_us <= MAX_MOUNT_DURATION_US:
        raise ValueError("a mount must end after it starts, and within an hour. Correct the times")
    return start_us, end_us


def _parse_duration_us(text: str) -> int:
    try:
        return from_seconds(float(text.replace(",", ".")))
    except ValueError, OverflowError:
        raise ValueError(f"the duration {text!r} is not a number of seconds") from None


def _list_aliases(site: Site, column: str) -> set[tuple[str, str]]:
    """Return the (key, accepted name) pairs of the site's cameras or pens."""
    if column == "camera":
        return {(key, key) for key in site.cameras}
    periods = (period for periods in site.cameras.values() for period in periods)
    pens = (entry for period in periods for entry in period.pens.items())
    return {(key, name) for key, pen in pens for name in (key, pen.name or key)}


def _resolve_key(text: str, aliases: set[tuple[str, str]], column: str) -> str:
    """Match `text` to a key exactly, or else to an alias, ignoring case and leading zeros."""
    keys, folded_text = {key for key, _ in aliases}, _fold_name(text)
    matches = {text} & keys or {key for key, name in aliases if _fold_name(name) == folded_text}
    if len(matches) != 1:
        known = ", ".join(sorted(keys))
        raise ValueError(f"{text!r} must name exactly one {column}. The {column}s are {known}")
    return matches.pop()


def _fold_name(name: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", " ".join(name.casefold().split()))
