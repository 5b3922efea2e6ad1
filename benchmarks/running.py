"""Write a site file for simulated footage, and measure `penwatch` on it."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.measure import Measurement, measure_command
from penwatch.simulation import DEMO_DAY, Truth

PENWATCH_PATH = Path(sys.executable).with_name("penwatch")


def write_site(directory: Path, model: Path, truth: Truth, **overrides: Any) -> Path:
    site = {"site": "bench", "timezone": "UTC", "archive": "archive", "output": "output"}
    site |= {"model": str(model.resolve()), "cameras": truth.describe_cameras()}
    (directory / "site.yaml").write_text(json.dumps(site | overrides))
    return directory / "site.yaml"


def run_day(site: Path, *options: str, **variables: str) -> tuple[Measurement, dict[str, Any]]:
    """Run `DEMO_DAY`, and return the measurement and the day's JSON summary."""
    os.sync()
    measurement = measure_command(
        [PENWATCH_PATH, "run", site, "--date", DEMO_DAY, "--json", *options], **variables
    )
    return measurement, json.loads(measurement.stdout)["days"][0]
