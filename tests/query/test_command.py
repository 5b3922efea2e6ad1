"""The output formats and error messages of `penwatch query`."""

import csv
import json
import subprocess
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from penwatch.query import formats
from tests.query.table_fixture import DAY, SPECIAL_NAMES, TableFixture, build_pen_day_row, to_utc

PENS_SQL = "select pen, mounts from pen_days"


@pytest.fixture
def site(site):
    pens = [build_pen_day_row(name, None if name == "01" else 0) for name in SPECIAL_NAMES]
    event = {"started_at": to_utc(DAY, 5, 30), "cameras": ["Süd", "b"], "duration_s": -2.5}
    return site.publish(pen_days=pens, events=[event])


def test_text_table_preserves_names_and_prints_null(site):
    result = subprocess.run(["penwatch", "query", site.site_file, PENS_SQL], capture_output=True)
    lines = [line.rsplit(maxsplit=1) for line in result.stdout.decode().splitlines()]
    assert lines[2:-1] == [[name, "NULL" if name == "01" else "0"] for name in SPECIAL_NAMES]
    assert (result.returncode, result.stderr) == (0, b"")


def test_text_table_escapes_control_characters_and_keeps_small_floats(site, run_query):
    result = run_query(site.site_file, "select chr(27) || '[2J' || chr(10) as a, 1e-9 as b")
    assert result.stdout.splitlines()[2] == r"\x1b[2J\n  1e-09"


def test_text_table_reports_truncation(site, run_query):
    assert "Only the first 1,000 rows" in run_query(site.site_file, "from range(1001)").stdout
    assert run_query(site.site_file, "from range(1000)").stdout.endswith("999\n1,000 rows\n")


def test_json_preserves_types_and_deduplicates_columns(site, run_query):
    pens = json.loads(run_query(site.site_file, PENS_SQL, "--json").stdout)
    assert pens == [{"pen": name, "mounts": None if name == "01" else 0} for name in SPECIAL_NAMES]
    sql = "select date, started_at, cameras, 1.5 as a, 0 / 0 as a from events"
    assert json.loads(run_query(site.site_file, sql, "--json").stdout) == [
        {
            "date": "2025-03-10",
            "started_at": "2025-03-10T06:30:00+01:00",
            "cameras": ["Süd", "b"],
            "a": 1.5,
            "a_1": None,
        }
    ]


def test_csv_has_bom_and_escapes_formulas_and_lossy_numbers(site, run_query, tmp_path):
    export_path = tmp_path / "it's [ä]*.CSV"
    sql = "select pen as \"@pen\", mounts, -1 as n, '12' as t from pen_days"
    assert run_query(site.site_file, sql, "--out", export_path).exit_code == 0
    assert export_path.read_bytes().startswith(b"\xef\xbb\xbf'@pen,mounts,n,t\r\n")
    escaped_names = {"=1+1": "'=1+1", "01": "'01", "1-2": "'1-2"}
    assert list(csv.reader(export_path.read_text("utf-8").splitlines()))[1:] == [
        [escaped_names.get(name, name), "" if name == "01" else "0", "-1", "12"]
        for name in SPECIAL_NAMES
    ]


def test_excel_preserves_text_and_date_types(site, run_query, tmp_path):
    export_path = tmp_path / "it's [ä]*.xlsx"
    run_query(site.site_file, PENS_SQL, "--out", export_path)
    rows = list(openpyxl.load_workbook(export_path).active.rows)[1:]
    assert [(pen.value, pen.data_type, mounts.value) for pen, mounts in rows] == [
        (name, "s", None if name == "01" else 0) for name in SPECIAL_NAMES
    ]
    sql = 'select date, started_at, duration_s, cameras, true, 1 / 0 as "=1" from events'
    run_query(site.site_file, sql, "--out", export_path)
    header, row = openpyxl.load_workbook(export_path).active.rows
    assert (header[-1].value, header[-1].data_type) == ("=1", "s")
    times = [datetime(2025, 3, 10), datetime(2025, 3, 10, 6, 30)]
    assert [cell.value for cell in row] == [*times, -2.5, '["Süd", "b"]', True, "inf"]


LATE_FAILURE_SQL = "select if(range < 500000, range, error('late')) from range(500001)"


@pytest.mark.parametrize(
    ("name", "sql", "expected_error"),
    [
        ("a.csv", LATE_FAILURE_SQL, "late"),
        ("a.xlsx", "select nothing", "nothing"),
        ("a.xlsx", "from range(4)", "Excel holds 3 rows"),
        ("a.xlsx", "select repeat('a', 40000)", "32,767 characters"),
        ("a.xls", "select 1", "must end in .csv or .xlsx"),
    ],
)
def test_failed_export_keeps_existing_file(
    site, run_query, tmp_path, monkeypatch, name, sql, expected_error
):
    monkeypatch.setattr(formats, "EXCEL_MAX_ROWS", 3)
    export_path = tmp_path / "exports" / name
    export_path.parent.mkdir()
    export_path.write_text("old")
    result = run_query(site.site_file, sql, "--out", export_path)
    assert result.exit_code == 2
    assert expected_error in result.stderr
    assert (list(export_path.parent.iterdir()), export_path.read_text()) == ([export_path], "old")


@pytest.mark.parametrize(
    ("sql", "expected_error"),
    [
        ("selec 1", "syntax error"),
        ("select pens from events", '"pens"'),
        ("from event", '"events"'),
        ("select pen::int from pen_days", "Could not convert"),
        ("", "Give one query"),
        ("select 1; select 2", "Give one query"),
        ("delete from events", "read-only"),
        ("install httpfs", "read-only"),
        ("copy (select 1) to 'FILE'", "read-only"),
        ("copy (pivot pen_days on pen) to 'FILE'", "only the tables"),
        ("from 'FILE'", "only the tables"),
    ],
)
def test_invalid_sql_reports_cause_and_modifies_nothing(site, run_query, sql, expected_error):
    table_path = Path(site.output.url, site.output.get_table_key("events", DAY))
    original_content = table_path.read_bytes()
    result = run_query(site.site_file, sql.replace("FILE", str(table_path)))
    assert (result.exit_code, result.stdout, table_path.read_bytes()) == (2, "", original_content)
    assert expected_error in result.stderr
    assert "explain" not in result.stderr


@pytest.mark.parametrize("sql", ["from events", "from events, pen_days"])
@pytest.mark.parametrize("truncated_size", [0, 100])
def test_corrupt_table_error_names_the_file(site, run_query, sql, truncated_size):
    table_path = Path(site.output.url, site.output.get_table_key("events", DAY))
    table_path.write_bytes(table_path.read_bytes()[:truncated_size])
    result = run_query(site.site_file, sql)
    assert result.exit_code == 1
    assert f"{table_path} is damaged" in result.stderr


def test_invalid_location_reports_cause(site, run_query, tmp_path):
    duplicate_site = TableFixture(tmp_path / "twin")
    for locations, expected_error in [
        ([tmp_path / "none.yaml"], "Cannot read the site file"),
        ([tmp_path], "has no published day"),
        (["gs://bucket"], "must be a site file"),
        ([site.site_file, duplicate_site.site_file], "farm is in both"),
    ]:
        result = run_query(*locations, "select 1")
        assert result.exit_code == 2
        assert expected_error in result.stderr
