"""The tables and views that a query sees, their time zones, and its warnings."""

from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from penwatch.schemas.tables import TABLES
from tests.query.table_fixture import (
    DAY,
    TableFixture,
    build_pen_day_row,
    days_ago,
    fetch_rows,
    to_utc,
)


@pytest.mark.parametrize("name", TABLES)
def test_table_without_files_is_empty_with_same_schema(site, name):
    empty_schema = site.query_rows(f"describe {name}")
    assert [row[0] for row in empty_schema] == ["site", "date", *TABLES[name].schema.names]
    assert site.query_rows(f"select count(*) from {name}") == [(0,)]
    site.publish(table_names=[name])
    published_schema = site.query_rows(f"select column_name, column_type from (summarize {name})")
    assert published_schema == [(column, sql_type) for column, sql_type, *_ in empty_schema]


def test_show_tables_lists_views(site):
    assert site.query_rows("show tables") == [(name,) for name in sorted([*TABLES, "pen_activity"])]


def test_missing_column_reads_as_null(site):
    site.publish(days_ago(1)).publish(pen_days=[build_pen_day_row("new", 2)])
    old_path = Path(site.output.url, site.output.get_table_key("pen_days", days_ago(1)))
    pq.write_table(pa.table({"pen": ["old"]}), old_path)
    assert site.query_rows("select pen, mounts from pen_days order by date") == [
        ("old", None),
        ("new", 2),
    ]
    assert site.query_rows(f"select mounts from pen_days where date = '{days_ago(1)}'") == [(None,)]


def test_special_characters_in_paths_are_escaped(tmp_path, monkeypatch):
    directory = tmp_path / 'it\'s [a]* "Färsen" {b}?' / "date=1999-01-01"
    site = TableFixture(directory, site="Höfe_1.x").publish(pen_days=[build_pen_day_row("a", 1)])
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    sql = "select site, date, mounts from pen_days join runs using (site, date)"
    assert site.query_rows(sql) == fetch_rows([directory / "output"], sql) == [("Höfe_1.x", DAY, 1)]


def test_site_file_selects_one_site_and_directory_selects_all(tmp_path):
    north, south = (TableFixture(tmp_path, name) for name in ("north", "north-2"))
    west = TableFixture(tmp_path / "elsewhere", "west")
    for site in (north, south, west):
        site.publish(pen_days=[build_pen_day_row("a", 1)])
    sql = "select list(site order by site) from pen_days"
    assert north.query_rows(sql) == [(["north"],)]
    assert fetch_rows([north.site_file, west.site_file], sql) == [(["north", "west"],)]
    assert fetch_rows([north.output.url, north.site_file], sql) == [(["north", "north-2"],)]


def test_timestamps_use_timezone_of_their_site(tmp_path):
    for name, timezone in (("east", "Pacific/Auckland"), ("west", "America/Denver")):
        site = TableFixture(tmp_path, name, timezone).publish(
            events=[{"started_at": to_utc(DAY, 12)}]
        )
    [(started_at, hour)] = site.query_rows("select started_at, hour(started_at) from events")
    assert (str(started_at), hour) == ("2025-03-10 06:00:00-06:00", 6)
    rows_with_site = fetch_rows(
        [site.output.url], "select site, started_at from events order by site"
    )
    assert [str(started_at) for _, started_at in rows_with_site] == [
        "2025-03-11 01:00:00+13:00",
        "2025-03-10 06:00:00-06:00",
    ]
    rows_without_site = fetch_rows([site.output.url], "select min(started_at) from events")
    assert rows_without_site[0][0].utcoffset() == timedelta(0)


def test_tables_from_different_runs_cause_warning(site):
    site.publish(days_ago(1)).publish()
    assert site.query_warnings("from events, pen_days") == []
    site.publish(run_id="second", table_names=["events"])
    for sql in ("from events", "from events, pen_days"):
        [warning] = site.query_warnings(sql)
        assert "tables of farm 2025-03-10 are not from one run" in warning
    assert site.query_warnings(f"from events where date < '{DAY}'") == []


def test_interrupted_first_publication_causes_warning(site, run_query):
    site.publish(table_names=["events"], events=[{"pen": "a"}])
    result = run_query(site.site_file, "select pen from events")
    assert (result.exit_code, result.stdout.split()[2]) == (0, "a")
    assert "farm 2025-03-10 are not from one run" in result.stderr


def test_pen_activity_baseline_is_previous_seven_calendar_days(tmp_path):
    rows_by_age = {
        8: [build_pen_day_row("a", 100), build_pen_day_row("new", 50)],
        7: [
            build_pen_day_row("a", 5),
            build_pen_day_row("calm", 0),
            build_pen_day_row("new", 1, 11),
        ],
        3: [
            build_pen_day_row("a", None, 0),
            build_pen_day_row("dark", 4),
            build_pen_day_row("glimpsed", 4),
        ],
        1: [build_pen_day_row("a", 1, 0.5), build_pen_day_row("other", 0)],
        0: [
            build_pen_day_row("a", 6, 12.25),
            build_pen_day_row("calm", 4),
            build_pen_day_row("dark", None, 0),
            build_pen_day_row("glimpsed", 1, 0.5),
            build_pen_day_row("new", 6),
        ],
    }
    site = TableFixture(tmp_path)
    for age_days, rows in rows_by_age.items():
        site.publish(days_ago(age_days), table_names=["pen_days", "runs"], pen_days=rows)
    TableFixture(tmp_path, "neighbour").publish(days_ago(2), pen_days=[build_pen_day_row("a", 99)])
    columns = "pen, mounts_per_h, recent_watched_h, usual_per_h, times_usual, extra_mounts"
    sql = f"select {columns} from pen_activity where date = '{DAY}' order by pen"
    assert fetch_rows([site.output.url], sql) == [
        pytest.approx(row)
        for row in [
            ("a", 6 / 12.25, 24.5, 6 / 24.5, 2, 3),
            ("calm", 1 / 6, 24, 0, None, 4),
            ("dark", None, 24, 1 / 6, None, None),
            ("glimpsed", None, 24, 1 / 6, None, None),
            ("new", 0.25, 11, None, None, None),
        ]
    ]
