"""Compare the current interface with `interface.json`. Entries may be added, but not removed."""

import json
import os
import re
from pathlib import Path

from typer.testing import CliRunner

from penwatch.cli import app

SNAPSHOT_PATH = Path(__file__).with_name("interface.json")


def read_snapshot():
    return json.loads(SNAPSHOT_PATH.read_text("utf-8"))


def assert_snapshot(section, entries):
    """Fail if an entry of the snapshot's `section` is not in `entries`.

    With RECORD_INTERFACE=1, a section that does not exist yet is written first.
    """
    snapshot, entries = read_snapshot(), set(entries)
    if section not in snapshot and os.environ.get("RECORD_INTERFACE"):
        assert entries, f"{section} has no entries"
        snapshot[section] = sorted(entries)
        SNAPSHOT_PATH.write_text(json.dumps(snapshot, indent=1, sort_keys=True) + "\n", "utf-8")
    missing = sorted(set(snapshot[section]) - entries)
    assert not missing, f"Released entries of {section!r} were removed or changed: {missing}"


def list_key_paths(value, prefix=""):
    """List the keys of a JSON value: `{"a": [{"b": 1}]}` gives `a` and `a[].b`."""
    if isinstance(value, list):
        for item in value:
            yield from list_key_paths(item, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            path = f"{prefix}.{mask_generated_ids(key)}".removeprefix(".")
            yield path
            yield from list_key_paths(item, path)


def mask_generated_ids(text):
    """Replace timestamps in tag names, run IDs and digests with `*`."""
    return re.sub(r"\d{8}T[\d.]+(Z|-[0-9a-f]{6})|\b[0-9a-f]{24,}\b", "*", text)


def run_cli(*arguments):
    """Run a command in this process with `--json`, and return its parsed output."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def assert_json_keys(command, *arguments, variant=""):
    """Run `command`, compare its `--json` keys with the snapshot, and return its output."""
    output = run_cli(*command.split(), *arguments)
    assert_snapshot(f"json output: {command} {variant}".strip(), list_key_paths(output))
    return output


def list_mlflow_names(client, experiment_name):
    """List the metric, param, tag and artifact names of an experiment's runs."""

    def list_artifacts(run_id, path=None):
        for artifact in client.list_artifacts(run_id, path):
            yield from list_artifacts(run_id, artifact.path) if artifact.is_dir else [artifact.path]

    experiment = client.get_experiment_by_name(experiment_name)
    for run in client.search_runs([experiment.experiment_id]):
        yield from (f"metric {name}" for name in run.data.metrics)
        yield from (f"param {name}" for name in run.data.params)
        # The commit tags exist only in a git checkout.
        tags = run.data.tags.keys() - {"mlflow.source.git.commit", "penwatch.modified"}
        yield from (f"tag {name}" for name in tags)
        yield from (f"artifact {path}" for path in list_artifacts(run.info.run_id))
