"""Write Athena's columns from the table schemas: python terraform/update_athena.py"""

import json
from pathlib import Path

import pyarrow as pa

from penwatch.schemas.tables import TABLES, UTC, Column

TABLES_PATH = Path(__file__).parent / "modules/athena/tables.json"
MAX_COMMENT_LENGTH = 255  # Glue's limit.
ATHENA_TYPES = {
    pa.string(): "string",
    pa.int64(): "bigint",
    pa.float64(): "double",
    pa.bool_(): "boolean",
    pa.date32(): "date",
}


def to_athena_type(arrow_type: pa.DataType) -> str:
    if pa.types.is_list(arrow_type):
        return f"array<{to_athena_type(arrow_type.value_type)}>"
    # Athena columns have no time zone, so the column comment distinguishes UTC from local time.
    if pa.types.is_timestamp(arrow_type):
        return "timestamp"
    if arrow_type not in ATHENA_TYPES:
        raise ValueError(
            f"No Athena type is known for {arrow_type}. Add one to ATHENA_TYPES in {__file__}."
        )
    return ATHENA_TYPES[arrow_type]


def describe_column(column: Column) -> dict[str, str]:
    comment = f"UTC. {column.description}" if column.type == UTC else column.description
    return {
        "name": column.name,
        "type": to_athena_type(column.type),
        "comment": comment[:MAX_COMMENT_LENGTH],
    }


def render_tables_json() -> str:
    tables = {
        name: {
            "description": f"One row per {table.one_row_per}.",
            "columns": [describe_column(column) for column in table.columns],
        }
        for name, table in TABLES.items()
    }
    return json.dumps(tables, indent=2) + "\n"


if __name__ == "__main__":
    TABLES_PATH.write_text(render_tables_json(), encoding="utf-8")
