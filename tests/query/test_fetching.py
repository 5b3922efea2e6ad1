"""Partition pruning: a query fetches only the files that it scans, with the same result."""

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penwatch.storage import open_store
from tests.query.table_fixture import DAY, TableFixture, build_pen_day_row, days_ago, fetch_rows

PREDICATES = st.recursive(
    st.sampled_from(
        [
            "date = '2025-03-09'",
            "date > date '2025-03-10' - 2",
            "date between '2025-03-07' and '2025-03-08'",
            "date in ('2025-03-07', '2025-03-10')",
            "date < timestamptz '2025-03-08 23:30:00+00'",
            "date >= current_date - interval 50 years",
            "day(date) % 2 = 0",
            "date::text like '%9'",
            "date is null",
            "date = (select max(date) from pen_days)",
            "day(date) > mounts + 7",
            "site = 'north'",
            "site <> pen",
            "pen = 'date'",
            "mounts > 1",
        ]
    ),
    lambda operand: (
        st.builds("({}) {} ({})".format, operand, st.sampled_from(["and", "or"]), operand)
        | st.builds("not ({})".format, operand)
    ),
    max_leaves=3,
)
QUERY_TEMPLATES = st.sampled_from(
    [
        "select site, date, pen from pen_days where {}",
        "select count(*) from pen_days where {}",
        "select site, date from pen_days where {} union all select site, date from pen_days",
        "with d as (from pen_days) select count(*), (select count(*) from d) from d where {}",
        "select n from (select *, count(*) over (order by date) n from pen_days) where {}",
        "select date from (select * replace (date - 1 as date) from pen_days) where {}",
        "select date from (select * replace (pen as site, site as pen) from pen_days) where {}",
        "select date, b.n from (from pen_days where {}) "
        "full join (select date, count(*) n from runs group by date) b using (date)",
        "select date from (from pen_days order by date desc, site, pen limit 5) where {}",
    ]
)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sites")
    for site in ("north", "south"):
        for age_days in range(4):
            rows = [build_pen_day_row("date", age_days), build_pen_day_row("north", None, 0)]
            TableFixture(directory, site).publish(
                days_ago(age_days), table_names=["pen_days", "runs"], pen_days=rows
            )
    return directory / "output"


@settings(max_examples=40)
@given(QUERY_TEMPLATES, PREDICATES)
def test_pruned_query_matches_duckdb_over_all_files(output_directory, template, predicate):
    sql = f"{template.format(predicate)} order by all"
    with duckdb.connect() as reference_database:
        reference_database.execute("set TimeZone = 'Europe/Amsterdam'")
        for table in ("pen_days", "runs"):
            reference_database.execute(
                f"create table {table} as from '{output_directory}/tables/{table}/*/*/*.parquet'"
            )
        assert fetch_rows([output_directory], sql) == reference_database.execute(sql).fetchall()


@pytest.mark.parametrize(
    ("sql", "expected_rows"),
    [
        ("pivot (select site, mounts from pen_days) on site using sum(mounts)", [(6, 6)]),
        ('/* all */ SELECT sum(mounts) FROM "Pen_Days"; -- of them', [(12,)]),
        ("select sum(mounts) from query_table('pen_' || 'days')", [(12,)]),
        ("select min(date), max(date) from pen_days", [(days_ago(3), DAY)]),
    ],
)
def test_table_scans_are_found_in_any_syntax(output_directory, sql, expected_rows):
    assert fetch_rows([output_directory], sql) == expected_rows


def test_s3_query_fetches_only_scanned_tables_and_dates(tmp_path, bucket):
    site = TableFixture(tmp_path, output=f"s3://{bucket}/it's [Färsen]*")
    for age_days in range(3):
        site.publish(
            days_ago(age_days),
            table_names=["events", "pen_days", "runs"],
            pen_days=[build_pen_day_row("a", age_days)],
        )
    fetched_keys = []
    open_store(site.output.url).client.meta.events.register(
        "provide-client-params.s3.GetObject", lambda params, **_: fetched_keys.append(params["Key"])
    )
    sql = f"select mounts from pen_days where date >= date '{DAY}' - 1 and pen = 'a' order by 1"
    sql += " limit 5"
    assert site.query_rows(sql) == [(0,), (1,)]
    assert sorted(fetched_keys) == [
        f"it's [Färsen]*/tables/pen_days/site=farm/date=2025-03-{day}/pen_days.parquet"
        for day in ("09", "10")
    ]
    assert fetch_rows([f"{site.output.url}/"], sql) == [(0,), (1,)]
