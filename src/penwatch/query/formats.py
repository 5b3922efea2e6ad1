"""Write a query result as a text table, JSON, CSV or an Excel workbook."""

import csv
import datetime as dt
import json
import math
import re
from decimal import Decimal
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.cells import cell_len

from penwatch.errors import SettingsError, StorageError
from penwatch.formatting import format_count
from penwatch.query.asking import QueryResult

MAX_PRINTED_ROWS = 1000
EXCEL_MAX_ROWS = 1_048_575
EXCEL_MAX_TEXT_LENGTH = 32_767
EXCEL_EXACT_INTEGER_LIMIT = 10**15
EXCEL_MIN_YEAR = 1900
EXCEL_MAX_COLUMN_WIDTH = 50
EXCEL_TIME_FORMATS = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FORMULA_PREFIX = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_NUMBER_OR_DATE = re.compile(r"[\s(]*\.?\d[\d\s.,:/%)-]*([eE][+-]?\d+)?")
_LOSSLESS_NUMBER_OR_DATE = re.compile(r"0|[1-9]\d{0,10}|\d{4}-\d\d-\d\d")


def to_records(result: QueryResult) -> list[dict[str, Any]]:
    """Return each row of `result` as a JSON-serializable dictionary."""
    return [dict(zip(result.columns, _to_json_value(row), strict=True)) for row in result.rows]


def format_table(result: QueryResult) -> str:
    """Return the first `MAX_PRINTED_ROWS` rows of `result` as aligned text, with a row count."""
    rows = list(islice(result.rows, MAX_PRINTED_ROWS + 1))
    columns = [
        _format_column(name, [row[index] for row in rows[:MAX_PRINTED_ROWS]])
        for index, name in enumerate(result.columns)
    ]
    footer = format_count(len(rows), "row", thousands_separator=",")
    if len(rows) > MAX_PRINTED_ROWS:
        footer = f"Only the first {MAX_PRINTED_ROWS:,} rows are shown. --out or --json gives all."
    return "\n".join([*("  ".join(cells).rstrip() for cells in zip(*columns, strict=True)), footer])


def check_export_path(path: Path) -> None:
    """Raise `SettingsError` unless `path` can be a .csv or .xlsx file in an existing directory."""
    if path.suffix.lower() not in _WRITERS:
        raise SettingsError(f"--out {path}: the name must end in {' or '.join(_WRITERS)}.")
    if path.is_dir():
        raise SettingsError(f"--out {path} is a directory.")
    if not path.parent.is_dir():
        raise SettingsError(f"--out {path}: the directory {path.parent} does not exist.")


def export_result(result: QueryResult, path: Path) -> int:
    """Write `result` to `path` atomically, in the format of its suffix. Return the row count."""
    check_export_path(path)
    target_path = path.resolve()
    try:
        with TemporaryDirectory(prefix=".penwatch-", dir=target_path.parent) as temp_directory:
            temp_path = Path(temp_directory, "export")
            row_count = _WRITERS[path.suffix.lower()](result, temp_path)
            if target_path.exists():
                temp_path.chmod(target_path.stat().st_mode)
            temp_path.replace(target_path)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None
    return row_count


def _to_json_value(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None  # JSON has no NaN or infinity.
        case dt.date() | dt.time():
            return value.isoformat()
        case list() | tuple():
            return [_to_json_value(item) for item in value]
        case dict():
            return {str(key): _to_json_value(item) for key, item in value.items()}
    return str(value)


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple | dict | bool):
        return json.dumps(_to_json_value(value), ensure_ascii=False)
    return str(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _format_column(name: str, values: list[Any]) -> list[str]:
    cells = [_format_text_cell(value) for value in (name, *values)]
    width = max(map(cell_len, cells))
    cells.insert(1, "-" * width)
    if any(map(_is_number, values)):
        return [" " * (width - cell_len(cell)) + cell for cell in cells]
    return [cell + " " * (width - cell_len(cell)) for cell in cells]


def _format_text_cell(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, float):
        return f"{value:.4g}" if 0 < abs(value) < 1 else str(round(value, 3))
    if isinstance(value, dt.datetime):
        return value.isoformat(" ", "seconds")
    # A line break or an escape sequence in a value must not move the terminal's cursor.
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], _format_value(value))


def _write_csv(result: QueryResult, path: Path) -> int:
    row_count = 0
    # Without a byte order mark, Excel decodes the file with the system code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_format_csv_cell, result.columns))
        for row in result.rows:
            writer.writerow(map(_format_csv_cell, row))
            row_count += 1
    return row_count


def _format_csv_cell(value: Any) -> str | None:
    """Prefix an apostrophe to text that Excel would evaluate (`=1+1`) or convert (`01`)."""
    if isinstance(value, str):
        is_lossy = _NUMBER_OR_DATE.fullmatch(value) and not _LOSSLESS_NUMBER_OR_DATE.fullmatch(
            value
        )
        return f"'{value}" if is_lossy or _FORMULA_PREFIX.match(value) else value
    return None if value is None else _format_value(value)


def _write_excel(result: QueryResult, path: Path) -> int:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    options = {"constant_memory": True, "remove_timezone": True, "tmpdir": str(path.parent)}
    try:
        with Workbook(str(path), options) as workbook:
            return _write_worksheet(workbook, result)
    except FileCreateError as error:
        raise error.args[0] from None


def _write_worksheet(workbook: Any, result: QueryResult) -> int:
    sheet, header_format = workbook.add_worksheet("penwatch"), workbook.add_format({"bold": True})
    formats = {
        time_type: workbook.add_format({"num_format": pattern})
        for time_type, pattern in EXCEL_TIME_FORMATS.items()
    }
    widths, row_count = [len(name) for name in result.columns], 0
    for column, name in enumerate(result.columns):
        _write_text(sheet, 0, column, name, header_format)
    for row_count, row in enumerate(result.rows, 1):
        if row_count > EXCEL_MAX_ROWS:
            raise SettingsError(f"Excel holds {EXCEL_MAX_ROWS:,} rows. Add a LIMIT, or write CSV.")
        for column, value in enumerate(row):
            if value is not None:
                _write_cell(sheet, row_count, column, value, formats)
                width = len(EXCEL_TIME_FORMATS.get(type(value), str(value)))
                widths[column] = max(widths[column], width)
    for column, width in enumerate(widths):
        sheet.set_column(column, column, min(width + 3, EXCEL_MAX_COLUMN_WIDTH))
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, row_count, len(widths) - 1)
    return row_count


def _write_cell(sheet: Any, row: int, column: int, value: Any, formats: dict[type, Any]) -> None:
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif _is_number(value) and _is_excel_number(value):
        sheet.write_number(row, column, float(value))
    elif type(value) in formats and _is_excel_time(value):
        sheet.write_datetime(row, column, value, formats[type(value)])
    else:
        _write_text(sheet, row, column, _format_value(value))


def _is_excel_number(value: Any) -> bool:
    return (
        abs(value) < EXCEL_EXACT_INTEGER_LIMIT if isinstance(value, int) else math.isfinite(value)
    )


def _is_excel_time(value: Any) -> bool:
    if isinstance(value, dt.timedelta):
        return value >= dt.timedelta()
    return not isinstance(value, dt.date) or value.year >= EXCEL_MIN_YEAR


def _write_text(sheet: Any, row: int, column: int, text: str, *cell_format: Any) -> None:
    if len(text) > EXCEL_MAX_TEXT_LENGTH:
        raise SettingsError(
            f"Row {row} has a value longer than Excel's {EXCEL_MAX_TEXT_LENGTH:,} characters. "
            "Omit its column, or write CSV."
        )
    if text.startswith("<r>"):  # XlsxWriter treats this as rich-text XML, unless it is split.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], *cell_format)
    else:
        sheet.write_string(row, column, text, *cell_format)


_WRITERS = {".csv": _write_csv, ".xlsx": _write_excel}
