"""Write the column reference in tables.md from the schemas: python docs/update_tables.py"""

from pathlib import Path

from penwatch.schemas.tables import TABLES, Table

PAGE = Path(__file__).with_name("tables.md")
MARKER = "<!-- The rest is written by update_tables.py. -->\n"
TYPE_LABELS = {
    "string": "text",
    "int64": "integer",
    "double": "number",
    "timestamp[us, tz=UTC]": "UTC time",
    "timestamp[us]": "local time",
    "date32[day]": "date",
    "list<item: string>": "list of text",
    "list<item: double>": "list of numbers",
}


def render_table(table: Table) -> str:
    rows = "".join(
        f"| `{name}` | {TYPE_LABELS.get(str(arrow_type), arrow_type)} | {description} |\n"
        for name, arrow_type, description in table.columns
    )
    header = "| Column | Type | Meaning |\n|---|---|---|\n"
    return f"\n## `{table.name}`\n\nOne row per {table.one_row_per}.\n\n{header}{rows}"


def render_page() -> str:
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return introduction + MARKER + "".join(map(render_table, TABLES.values()))


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
