"""Replace a day's tables, so that concurrent runs cannot leave tables from different runs.

A run claims the day's manifest, writes each table, and marks the manifest published. Every write
is conditional. The later plan wins, as it saw more of the archive, and then the later revision.
A marker exists throughout, so that a later run can find an interrupted publication.
"""

import datetime as dt

from penwatch.schemas.plan import Manifest
from penwatch.schemas.tables import TABLES
from penwatch.storage.layout import Output
from penwatch.tables.parquet import TableRows, to_parquet


def read_manifest(output: Output, date: dt.date) -> Manifest | None:
    """Return the manifest of `date`, or None if no run has claimed the day."""
    return output.load_optional(output.get_manifest_key(date), Manifest)


def list_interrupted_dates(output: Output) -> set[dt.date]:
    """Return the dates, of any age, whose publication started and did not finish."""
    return {marker.date for marker in output.get_publishing_markers()}


def publish_day(output: Output, manifest: Manifest, rows: TableRows) -> None:
    """Write the day, with a marker that schedules it again if this is interrupted."""
    markers, rank = output.get_publishing_markers(manifest.plan.date), manifest.rank
    markers.add(rank)
    write_day(output, manifest, rows)
    # A run with a higher rank keeps its marker until it has finished.
    markers.delete_all(marker for marker in markers if marker.name <= rank)


def write_day(output: Output, manifest: Manifest, rows: TableRows) -> bool:
    """Write `manifest` and `rows`. Return False if a run with a higher rank claims the day."""
    date, manifest_key = manifest.plan.date, output.get_manifest_key(manifest.plan.date)
    claim = manifest.model_copy(update={"is_published": False}).model_dump_json().encode()
    commit = manifest.model_copy(update={"is_published": True}).model_dump_json().encode()
    keys = [output.get_table_key(name, date) for name in TABLES]
    files = [to_parquet(name, rows[name], manifest.run_id) for name in TABLES]
    writes = [(manifest_key, claim), *zip(keys, files, strict=True), (manifest_key, commit)]
    return all(_write_if_latest(output, manifest, key, data) for key, data in writes)


def _write_if_latest(output: Output, manifest: Manifest, key: str, data: bytes) -> bool:
    def prepare_write() -> tuple[bool, dict[str, bytes]]:
        current = read_manifest(output, manifest.plan.date)
        return (False, {}) if current and current.rank > manifest.rank else (True, {key: data})

    return output.store.read_modify_write([key], prepare_write)
