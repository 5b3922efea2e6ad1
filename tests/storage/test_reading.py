"""Read a day's tables while a run replaces them."""

import re
import threading
from pathlib import Path

import duckdb
import pytest

from penwatch.schemas.tables import TABLES
from penwatch.storage.layout import Output
from penwatch.tables.parquet import to_parquet
from penwatch.tables.reading import MixedTablesError, NotPublishedError, read_day
from tests.support.farm import DAY


@pytest.fixture
def output(tmp_path):
    return Output(str(tmp_path / "OUTPUT"), "farm")


def write_tables(output, run_id, table_names=TABLES):
    for name in table_names:
        output.store.write(output.get_table_key(name, DAY), to_parquet(name, [], run_id))


def test_read_day_distinguishes_unpublished_from_partially_published(output):
    with pytest.raises(NotPublishedError, match=f"no tables for {DAY}"):
        read_day(output, DAY)
    write_tables(output, "first", ["events"])
    with pytest.raises(MixedTablesError, match="events from first; coverage from no run"):
        read_day(output, DAY, ["events", "coverage"], wait_s=0)


def test_read_day_waits_for_publication_to_finish(output):
    write_tables(output, "first")
    write_tables(output, "second", ["events"])
    threading.Timer(0.2, write_tables, [output, "second"]).start()
    day = read_day(output, DAY, wait_s=60)
    assert (day.run_id, day.tables.keys()) == ("second", TABLES.keys())


def test_documented_query_lists_days_with_mixed_run_ids(output, tmp_path, monkeypatch):
    page_text = (Path(__file__).parents[2] / "docs/running.md").read_text()
    [query] = re.findall(r"```sql\n(.*?)```", page_text, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    mixed_partitions = [(f"site=farm/date={DAY}",)]
    for run_id, table_names, expected in [
        ("first", ["events"], mixed_partitions),
        ("first", TABLES, []),
        ("second", ["events"], mixed_partitions),
    ]:
        write_tables(output, run_id, table_names)
        assert duckdb.sql(query).fetchall() == expected
