"""Write published tables from literal rows, and query them."""

import json
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from penwatch.query.asking import ask
from penwatch.schemas.tables import TABLES
from penwatch.storage.layout import Output
from penwatch.tables.parquet import to_parquet
from tests.support.farm import make_camera

DAY = date(2025, 3, 10)
SPECIAL_NAMES = [
    "<script>",
    "=1+1",
    "a/b",
    "01",
    "[red]",
    "Färsen 2",
    "it's",
    '"a",b',
    "<r>x</r>",
    "1-2",
]


def days_ago(days):
    return DAY - timedelta(days)


def to_utc(day, hour, minute=0):
    return datetime(day.year, day.month, day.day, hour, minute, tzinfo=UTC)


def build_pen_day_row(pen, mounts, observed_h=24):
    observed_columns = {"observed_s": observed_h * 3600, "fully_observed_s": observed_h * 3600}
    return {"pen": pen, "mounts": mounts, "day_s": 86400, **observed_columns}


class TableFixture:
    def __init__(self, directory, site="farm", timezone="Europe/Amsterdam", output=None):
        directory.mkdir(parents=True, exist_ok=True)
        self.timezone, self.output = timezone, Output(str(output or directory / "output"), site)
        self.site_file = directory / f"{site}.yaml"
        settings = {"site": site, "timezone": timezone, "archive": "archive", "model": "model.onnx"}
        settings |= {"output": self.output.url, "cameras": {"barn": make_camera(1)}}
        self.site_file.write_text(json.dumps(settings, ensure_ascii=False), encoding="utf-8")

    def publish(self, day=DAY, run_id="first", table_names=TABLES, **rows):
        rows.setdefault("runs", [{"settings": json.dumps({"timezone": self.timezone})}])
        for table in table_names:
            data = to_parquet(table, rows.get(table, []), run_id)
            self.output.store.write(self.output.get_table_key(table, day), data)
        return self

    def query_rows(self, sql):
        return fetch_rows([self.site_file], sql)

    def query_warnings(self, sql):
        with ask([str(self.site_file)], sql) as result:
            return result.warnings


def fetch_rows(locations, sql):
    with ask(map(str, locations), sql) as result:
        return [tuple(row) for row in result.rows]


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str
