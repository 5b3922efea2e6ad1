"""Time each query of docs/queries.md through the command line, on a synthetic year of 100 pens.

python -m benchmarks.queries [--days 365] [--pens 100] [--repeats 3] [--keep DIRECTORY]
"""

import argparse
import datetime as dt
import json
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from penwatch.schemas.tables import LOCAL, TABLES, UTC
from penwatch.storage.layout import Output
from penwatch.tables.parquet import to_parquet

QUERIES_PAGE = Path(__file__).parent.parent / "docs/queries.md"
ZONE = ZoneInfo("Europe/Amsterdam")
TARGET_S = 2
SLOT_S = 900
HOUR_US = 3_600_000_000
MOUNTS_PER_PEN_DAY = 10


def read_documented_queries() -> dict[str, str]:
    return dict(
        re.findall(r"### ([^\n]+)\n\n```sql\n(.*?)```", QUERIES_PAGE.read_text("utf-8"), re.S)
    )


def generate_day(date: dt.date, pen_count: int) -> dict[str, dict[str, Any]]:
    """Return columns by table. Each pen has one camera; 5% are offline until a random time."""
    rng = np.random.default_rng(date.toordinal())
    start, end = (
        dt.datetime.combine(date + dt.timedelta(offset), dt.time(), ZONE) for offset in (0, 1)
    )
    start_us = int(start.timestamp() * 1e6)
    slot_count = int(end.timestamp() - start.timestamp()) // SLOT_S
    pens = np.array([f"pen-{index:03}" for index in range(pen_count)])
    missing_slots = rng.integers(1, slot_count + 1, pen_count) * (rng.random(pen_count) < 0.05)
    is_observed = np.arange(slot_count) >= missing_slots[:, None]
    mounts = rng.poisson(MOUNTS_PER_PEN_DAY / slot_count, is_observed.shape) * is_observed
    slot_us = np.tile(start_us + np.arange(slot_count) * SLOT_S * 10**6, pen_count)
    recovered_us, end_us = (
        start_us + missing_slots * SLOT_S * 10**6,
        start_us + slot_count * SLOT_S * 10**6,
    )
    return {
        "timeline": {"pen": pens.repeat(slot_count), "starts_at": slot_us}
        | _build_count_columns(mounts.ravel(), is_observed.ravel() * SLOT_S),
        "pen_days": {
            "pen": pens,
            "pen_name": pens,
            "day_s": np.full(pen_count, slot_count * SLOT_S),
        }
        | _build_count_columns(mounts.sum(1), is_observed.sum(1) * SLOT_S),
        "events": _generate_events(
            pens.repeat(mounts.sum(1)), slot_us.repeat(mounts.ravel()), date, rng
        ),
        "heats": _generate_heats(pens[rng.random(pen_count) < 0.3], start_us, date, rng),
        "coverage": {
            "camera": [*pens, *pens[missing_slots > 0]],
            "started_at": [*recovered_us, *[start_us] * np.count_nonzero(missing_slots)],
            "ended_at": [*[end_us] * pen_count, *recovered_us[missing_slots > 0]],
            "duration_s": np.concatenate(
                [slot_count - missing_slots, missing_slots[missing_slots > 0]]
            )
            * SLOT_S,
            "status": ["observed"] * pen_count + ["missing"] * np.count_nonzero(missing_slots),
        },
        "camera_days": {"camera": pens, "observed_s": (slot_count - missing_slots) * SLOT_S},
        "runs": {"settings": [json.dumps({"timezone": ZONE.key})]},
    }


def _build_count_columns(mounts: np.ndarray, observed_s: np.ndarray) -> dict[str, Any]:
    is_unobserved = observed_s == 0
    return {
        "mounts": pa.array(mounts, mask=is_unobserved),
        "mounting_s": pa.array(mounts * 3.2, mask=is_unobserved),
        "observed_s": observed_s,
        "fully_observed_s": observed_s,
        "status": np.select([is_unobserved, mounts > 0], ["unwatched", "mounting"], "quiet"),
    }


def _generate_events(
    pens: np.ndarray, slot_us: np.ndarray, date: dt.date, rng: np.random.Generator
) -> dict[str, Any]:
    ids = [rng.bytes(8).hex() for _ in pens]
    started_us = slot_us + rng.integers(0, SLOT_S * 10**6, len(pens))
    duration_us = rng.integers(2 * 10**6, 6 * 10**6, len(pens))
    return {
        "event_id": ids,
        "pen": pens,
        "started_at": started_us,
        "ended_at": started_us + duration_us,
        "duration_s": duration_us / 1e6,
        "confidence": rng.uniform(0.5, 1, len(pens)),
        "camera": pens,
        "cameras": pens[:, None].tolist(),
        "box": rng.random((len(pens), 4)).tolist(),
        "clip": [Output("", "farm").get_clip_key(date, event_id) for event_id in ids],
    }


def _generate_heats(
    pens: np.ndarray, start_us: int, date: dt.date, rng: np.random.Generator
) -> dict[str, Any]:
    onset_us = start_us + rng.integers(0, 23 * HOUR_US, len(pens))
    returns = {"return_from": 18, "return_expected_on": 21, "return_until": 24}
    return {
        "heat_id": [rng.bytes(8).hex() for _ in pens],
        "pen": pens,
        "onset_at": onset_us,
        "mounts": rng.integers(3, 12, len(pens)),
        "inseminate_from": onset_us + 4 * HOUR_US,
        "inseminate_until": onset_us + 12 * HOUR_US,
        "onset_uncertain": rng.random(len(pens)) < 0.05,
    } | {name: [date + dt.timedelta(days)] * len(pens) for name, days in returns.items()}


def write_day(output: Output, date: dt.date, pen_count: int) -> None:
    """Write every table for `date`. Columns that no documented query reads are null."""
    day, run_id = generate_day(date, pen_count), f"run-{date}"
    for name in TABLES:
        schema = pq.read_schema(pa.BufferReader(to_parquet(name, [], run_id)))
        arrays = {key: pa.array(values) for key, values in day.get(name, {}).items()}
        row_count = max(map(len, arrays.values()), default=0)
        arrays["run_id"] = pa.repeat(run_id, row_count)
        for field in schema:
            if field.type == LOCAL and (utc_name := field.name.replace("_local", "_at")) in arrays:
                zoned = arrays[utc_name].cast(UTC).cast(pa.timestamp("us", ZONE.key))
                arrays[field.name] = pc.local_timestamp(zoned)
        columns = [arrays.get(field.name, pa.nulls(row_count)).cast(field.type) for field in schema]
        path = Path(output.url, output.get_table_key(name, date))
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns, schema=schema), path, compression="zstd")


def write_site(directory: Path, days: int, pen_count: int) -> Path:
    today = dt.datetime.now(ZONE).date()
    for days_ago in range(days):
        write_day(
            Output(str(directory / "output"), "farm"), today - dt.timedelta(days_ago), pen_count
        )
    outline = [[0, 0], [1, 0], [1, 1], [0, 1]]
    pens = [f"pen-{index:03}" for index in range(pen_count)]
    settings = {
        "site": "farm",
        "timezone": ZONE.key,
        "archive": "a",
        "output": "output",
        "model": "m",
    }
    cameras = {pen: {"files": f"{pen}/*", "pens": {pen: outline}} for pen in pens}
    (directory / "site.yaml").write_text(json.dumps(settings | {"cameras": cameras}))
    return directory / "site.yaml"


def time_query(site_file: Path, sql: str) -> tuple[float, float, int]:
    """Return the wall time, CPU time and row count. Only `--json` prints every row."""
    command = [Path(sys.executable).with_name("penwatch"), "query", site_file, sql, "--json"]
    cpu_s, started = _get_children_cpu_s(), time.perf_counter()
    stdout = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - started, _get_children_cpu_s() - cpu_s, len(json.loads(stdout))


def _get_children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--pens", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="Write the tables here, or reuse existing ones.")
    args = parser.parse_args()
    slowest_s = 0.0
    with TemporaryDirectory() as temporary_directory:
        site_file = (args.keep or Path(temporary_directory)) / "site.yaml"
        if not site_file.exists():
            write_site(site_file.parent, args.days, args.pens)
        print("| Query | Rows | Median wall s | Median CPU s |\n|---|---|---|---|")
        for title, sql in read_documented_queries().items():
            timings = [time_query(site_file, sql) for _ in range(args.repeats)]
            wall_s, cpu_s, rows = map(statistics.median, zip(*timings, strict=True))
            print(f"| {title} | {rows:,.0f} | {wall_s:.2f} | {cpu_s:.2f} |", flush=True)
            slowest_s = max(slowest_s, wall_s)
    if slowest_s >= TARGET_S:
        sys.exit(f"The slowest took {slowest_s:.2f} s, and the target is under {TARGET_S} s.")


if __name__ == "__main__":
    main()
