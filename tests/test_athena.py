import json

import pyarrow as pa
import pytest

from penwatch.schemas.tables import TABLES
from terraform import update_athena

COMMITTED_JSON = update_athena.TABLES_PATH.read_text(encoding="utf-8")


def test_committed_tables_json_matches_schemas():
    assert update_athena.render_tables_json() == COMMITTED_JSON, (
        "Run python terraform/update_athena.py"
    )


@pytest.mark.parametrize(
    ("column_name", "expected_type", "is_utc"),
    [
        ("started_at", "timestamp", True),
        ("started_local", "timestamp", False),
        ("box", "array<double>", False),
        ("cameras", "array<string>", False),
    ],
)
def test_column_type_and_utc_comment(column_name, expected_type, is_utc):
    (actual,) = (
        column
        for column in json.loads(COMMITTED_JSON)["events"]["columns"]
        if column["name"] == column_name
    )
    assert (actual["type"], actual["comment"].startswith("UTC")) == (expected_type, is_utc)


def test_columns_do_not_shadow_partition_keys():
    assert [
        name for name, table in TABLES.items() if {"site", "date"} & {*table.schema.names}
    ] == []


def test_to_athena_type_rejects_unknown_type():
    with pytest.raises(ValueError, match="No Athena type is known for uint8"):
        update_athena.to_athena_type(pa.list_(pa.uint8()))
