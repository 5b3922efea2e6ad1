"""A test site in a temporary directory: add recordings, run it, and read its tables."""

import json
import subprocess
from datetime import date, datetime, time, timedelta

import duckdb

from penwatch.pipeline.run import run_days
from penwatch.schemas.tables import TABLES
from penwatch.site import load_site
from tests.support import color_detector

DAY = date(2025, 3, 1)
MIDNIGHT = datetime.combine(DAY, time())
FULL_FRAME = [[0, 0], [1, 0], [1, 1], [0, 1]]
HALF_FRAME_PENS = {
    "west": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]],
    "east": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]],
}


def make_local_time(time_text, seconds=0.0, day=DAY):
    return datetime.combine(day, time.fromisoformat(time_text)) + timedelta(seconds=seconds)


def make_camera(channel, pens=None, **settings):
    return {"files": f"**/ch{channel:02}_*", "pens": pens or HALF_FRAME_PENS, **settings}


class Farm:
    def __init__(self, directory):
        self.directory, self.archive, self.output = (
            directory,
            directory / "archive",
            directory / "output",
        )
        self.archive.mkdir(parents=True)
        color_detector.write_detector(directory / "colours.onnx")
        self.site_file = directory / "site.yaml"
        self.settings = {
            "site": "farm",
            "timezone": "Europe/Amsterdam",
            "archive": "archive",
            "output": "output",
            "model": "colours.onnx",
            "cameras": {"barn": make_camera(1)},
        }
        self.update_site()

    def update_site(self, **settings):
        self.settings |= settings
        self.site_file.write_text(json.dumps(self.settings, ensure_ascii=False), encoding="utf-8")

    @property
    def site(self):
        return load_site(self.site_file)

    def add_recording(self, started, duration_s, mounts=(), *, channel=1, **options):
        path = self.archive / color_detector.format_recording_name(channel, started)
        return color_detector.write_recording(path, duration_s, mounts, **options)

    def run(self, *dates, **options):
        return run_days(self.site, list(dates) or [DAY], **options)[-1]

    def run_cli(self, command, *arguments, **options):
        command_line = ["penwatch", command, str(self.site_file), *map(str, arguments)]
        return subprocess.run(
            command_line, capture_output=True, text=True, cwd=self.directory, **options
        )

    def read_rows(self, table, where="true"):
        glob_pattern = f"{self.output}/tables/{table}/*/*/*.parquet"
        with duckdb.connect() as database:
            query = f"select * from read_parquet(?, hive_partitioning = true) where {where}"
            return database.sql(query, params=[glob_pattern]).to_arrow_table().to_pylist()

    def read_results(self):
        """Return the rows that must be identical for identical inputs, by table."""
        return {
            table: [row | {"run_id": None} for row in self.read_rows(table)]
            for table in TABLES
            if table != "runs"
        }

    def read_coverage(self, name="barn", day=DAY):
        rows = self.read_rows("coverage", f"camera = '{name}' and date = '{day}'")
        return [(row["status"], row["started_local"], row["ended_local"]) for row in rows]

    def read_observed(self, name="barn", day=DAY):
        intervals = self.read_coverage(name, day)
        return [(start, end) for status, start, end in intervals if status == "observed"]


def assert_times(events, expected, tolerance_s=0.3):
    """Assert that `events` match `expected`, a list of local (start, end) times."""
    actual = sorted((row["started_local"], row["ended_local"]) for row in events)
    assert len(actual) == len(expected), actual
    for actual_times, expected_times in zip(actual, sorted(expected), strict=True):
        for actual_time, expected_time in zip(actual_times, expected_times, strict=True):
            assert abs((actual_time - expected_time).total_seconds()) <= tolerance_s, (
                actual_times,
                expected_times,
            )
