"""Check the examples in docs/queries.md against manually computed results."""

import re
from datetime import date, datetime

import pandas as pd
import pytest

from benchmarks import queries
from tests.query.table_fixture import DAY, TableFixture, build_pen_day_row, days_ago, to_utc

QUERIES = queries.read_documented_queries()
FEBRUARY, MARCH = date(2025, 2, 1), date(2025, 3, 1)
EXPECTED_ROWS = {
    "Which pens are due for insemination?": [
        ("farm", "busy", 8, to_utc(DAY, 1), to_utc(DAY, 9), True)
    ],
    "Which mounts were there since yesterday, and where are their clips?": [
        ("farm", "busy", to_utc(days_ago(1), 21), 3.5, "b.mp4")
    ],
    "Which pens were busier than usual yesterday?": [("farm", "busy", 8, 12, 0.25, 5)],
    "In which pens should a heat return in the coming week?": [
        ("farm", "calm", to_utc(days_ago(20), 5), days_ago(2), days_ago(-1), days_ago(-4))
    ],
    "Which pens were not fully watched yesterday?": [
        ("farm", "dark", None, 24, 24),
        ("farm", "busy", 8, 12, 12),
    ],
    "Which cameras lost time in the last 30 days, and why?": [
        ("farm", "yard", "blind", "black", 48),
        ("farm", "barn", "missing", None, 12),
    ],
    "How much mounting did each pen show, month by month?": [
        ("farm", "busy", MARCH, 14, 36, pytest.approx(28 / 3)),
        ("farm", "calm", FEBRUARY, 3, 24, 3),
        ("farm", "calm", MARCH, 0, 48, 0),
        ("farm", "dark", MARCH, None, 0, None),
    ],
    "At what time of day do the animals mount?": [(3, None, None), (4, 0, 0), (22, 3, 6)],
    "Which pens have had no heat for 24 days, and were they watched?": [("farm", "dark", 0)],
}


def make_heat_row(pen, day, hour, inseminate_until, **extra_columns):
    return_days = {"return_from": 18, "return_expected_on": 21, "return_until": 24}
    dates = {name: days_ago((DAY - day).days - days) for name, days in return_days.items()}
    return (
        {"pen": pen, "onset_at": to_utc(day, hour), "inseminate_until": inseminate_until}
        | dates
        | extra_columns
    )


def make_timeline_row(pen, hour, mounts, observed_s):
    local = datetime(2025, 3, 9, hour, 15)
    return {"pen": pen, "starts_local": local, "mounts": mounts, "observed_s": observed_s}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    blind_interval = {"camera": "yard", "status": "blind", "reason": "black", "duration_s": 86400}
    other_pen_days = [build_pen_day_row("calm", 0), build_pen_day_row("dark", None, 0)]
    site = TableFixture(tmp_path_factory.mktemp("site"))
    site.publish(
        days_ago(40),
        coverage=[blind_interval],
        heats=[make_heat_row("dark", days_ago(40), 5, to_utc(days_ago(40), 17))],
    )
    site.publish(
        days_ago(20),
        pen_days=[build_pen_day_row("calm", 3)],
        heats=[make_heat_row("calm", days_ago(20), 5, to_utc(days_ago(20), 17))],
    )
    site.publish(
        days_ago(2),
        pen_days=[build_pen_day_row("busy", 6), *other_pen_days],
        coverage=[blind_interval],
        events=[{"pen": "busy", "started_at": to_utc(days_ago(2), 5), "clip": "a.mp4"}],
        heats=[make_heat_row("busy", days_ago(2), 5, to_utc(days_ago(2), 17))],
    )
    due_columns = {"mounts": 8, "inseminate_from": to_utc(DAY, 1), "onset_uncertain": True}
    return site.publish(
        days_ago(1),
        pen_days=[build_pen_day_row("busy", 8, 12), *other_pen_days],
        coverage=[
            blind_interval,
            {"camera": "barn", "status": "missing", "duration_s": 43200},
            {"camera": "barn", "status": "observed", "duration_s": 43200},
        ],
        events=[
            {
                "pen": "busy",
                "started_at": to_utc(days_ago(1), 21),
                "duration_s": 3.5,
                "clip": "b.mp4",
            }
        ],
        heats=[make_heat_row("busy", days_ago(1), 21, to_utc(DAY, 9), **due_columns)],
        timeline=[
            make_timeline_row("dark", 3, None, 0),
            make_timeline_row("calm", 4, 0, 900),
            make_timeline_row("busy", 22, 3, 900),
            make_timeline_row("calm", 22, 0, 900),
            make_timeline_row("dark", 22, None, 0),
        ],
    )


def test_every_documented_query_has_expected_rows():
    assert list(QUERIES) == list(EXPECTED_ROWS)
    assert queries.QUERIES_PAGE.read_text("utf-8").count("```sql") == len(EXPECTED_ROWS)


@pytest.mark.parametrize("question", EXPECTED_ROWS)
def test_documented_query_returns_expected_rows(site, question):
    sql = QUERIES[question].replace("current_date", f"date '{DAY}'")
    assert (
        site.query_rows(sql.replace("now()", f"timestamptz '{DAY} 07:00'"))
        == EXPECTED_ROWS[question]
    )


def test_pandas_examples_return_expected_rows(site):
    namespace = {}
    for code in re.findall(r"```python\n(.*?)```", queries.QUERIES_PAGE.read_text("utf-8"), re.S):
        exec(code.replace("OUTPUT", site.output.url), namespace)

    def extract_rows(data_frame):
        return [
            tuple(None if pd.isna(value) else value for value in row)
            for row in data_frame.itertuples(index=False)
        ]

    months = namespace["months"].reset_index()
    months["month"] = months["month"].dt.start_time.dt.date
    assert (
        extract_rows(months)
        == EXPECTED_ROWS["How much mounting did each pen show, month by month?"]
    )
    hours = namespace["hours"].reset_index()
    assert extract_rows(hours) == EXPECTED_ROWS["At what time of day do the animals mount?"]
    assert extract_rows(
        namespace["activity"].query("extra_mounts > 0")[["pen", "extra_mounts"]]
    ) == [("busy", 5)]


def test_documented_queries_run_on_benchmark_tables(tmp_path, run_query):
    site_file = queries.write_site(tmp_path, days=3, pen_count=4)
    for sql in QUERIES.values():
        result = run_query(site_file, sql)
        assert (result.exit_code, result.stderr) == (0, "")
