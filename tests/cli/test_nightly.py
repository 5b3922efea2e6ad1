import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow.parquet as pq
import pytest

from tests.support.color_detector import Mount, write_detector
from tests.support.farm import DAY, make_local_time


def assert_failure(result, exit_code, *fragments):
    assert result.returncode == exit_code, result.stderr
    [message] = result.stderr.splitlines()
    assert message.startswith("penwatch: ")
    assert all(fragment in message for fragment in fragments), message


def test_stage_commands_publish_a_day(farm):
    farm.add_recording(make_local_time("08:00"), 10, [Mount(3, 6)])
    assert_failure(farm.run_cli("shard", "--date", DAY), 1, "penwatch discover")
    assert farm.run_cli("discover", "--date", DAY).returncode == 0
    assert_failure(farm.run_cli("detect", "--date", DAY), 1, "penwatch shard")
    sharded = json.loads(farm.run_cli("shard", "--date", DAY, "--json").stdout)
    assert sharded["counts"] == {"chunks_decoded": 1}
    [shard] = farm.output.rglob("shards/*/*/*.parquet")
    assert pq.read_table(shard)["offset_us"].to_pylist() == list(range(0, 10_000_000, 2_000_000))
    assert_failure(farm.run_cli("aggregate", "--date", DAY), 1, "penwatch detect")
    assert farm.run_cli("detect", "--date", DAY).returncode == 0
    result = farm.run_cli("aggregate", "--date", DAY)
    assert "west: 1 mount in the 10 s watched" in result.stdout
    assert "barn: missing from 00:00:00 for 8 h 00 min (no recording)" in result.stdout
    [run_row] = farm.read_rows("runs")
    assert run_row["complete"] and run_row["shard_s"] > 0 and run_row["detect_s"] > 0

    shutil.rmtree(farm.output / "work")
    assert_failure(farm.run_cli("report", "--date", "2025-03-02"), 1, "no tables for 2025-03-02")
    result = farm.run_cli("report", "--date", DAY)
    page = farm.output / f"reports/farm/{DAY}/index.html"
    assert result.stdout.endswith(f"Report: {page}\n"), result.stderr
    [event] = farm.read_rows("events")
    assert page.exists() and (farm.output / event["clip"]).stat().st_size
    assert farm.read_rows("runs") == [run_row]


def test_run_without_footage_fails_but_publishes_coverage(farm):
    result = farm.run_cli("run", "--date", DAY)
    assert_failure(result, 1, "no readable footage for 2025-03-01")
    assert "west: NOT WATCHED" in result.stdout
    assert result.stdout.endswith(f"Report: {farm.output}/reports/farm/{DAY}/index.html\n")
    assert [row["status"] for row in farm.read_rows("coverage")] == ["missing"]
    assert farm.read_rows("events") == []


@pytest.mark.parametrize(
    ("settings", "arguments", "fragments"),
    [
        ({"timezon": "UTC"}, [], ["timezon is not a known key"]),
        ({"archive": "elsewhere"}, [], ["does not exist", "elsewhere"]),
        ({"model": "lost.onnx"}, [], ["lost.onnx does not exist"]),
        ({"model": "site.yaml"}, [], ["not an .onnx file"]),
        ({"model": "models:/mounting@champion"}, [], ["no model registry"]),
        ({"mount_classes": ["riding"]}, [], ["no class 'riding'", "mounting"]),
        ({}, ["--date", "2999-01-01"], ["current day"]),
        ({}, ["--today", "--date", DAY], ["--today cannot be combined with --date"]),
        ({}, ["--to", DAY], ["--to needs --date"]),
    ],
)
def test_run_rejects_invalid_settings_without_writing_tables(farm, settings, arguments, fragments):
    farm.update_site(**settings)
    assert_failure(farm.run_cli("run", *arguments), 2, *fragments)
    assert not (farm.output / "tables").exists()


def test_run_with_missing_model_keeps_published_tables(farm):
    farm.run_cli("run", "--date", DAY)
    previous_rows = farm.read_rows("runs")
    (farm.directory / "colours.onnx").unlink()
    assert_failure(farm.run_cli("run", "--date", DAY), 2, "does not exist")
    write_detector(farm.directory / "colours.onnx")
    assert farm.read_rows("runs") == previous_rows


@pytest.mark.parametrize("key", ["archive", "output"])
def test_run_reports_missing_bucket(farm, s3, key):
    farm.update_site(**{key: "s3://no-such-bucket/farm"})
    assert_failure(farm.run_cli("run"), 2, "s3://no-such-bucket/farm", "does not exist")


class InvalidKeyHandler(BaseHTTPRequestHandler):
    """moto accepts any key, so this sends S3's response to an invalid one."""

    def do_GET(self):
        self.send_response(403)
        self.end_headers()
        self.wfile.write(b"<Error><Code>InvalidAccessKeyId</Code></Error>")

    def log_message(self, *_):
        pass


def test_run_reports_invalid_or_missing_credentials(farm):
    farm.update_site(archive="s3://nvr/farm")
    with ThreadingHTTPServer(("127.0.0.1", 0), InvalidKeyHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name
        }
        environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.server_port}"
        credentials = {"AWS_ACCESS_KEY_ID": "wrong", "AWS_SECRET_ACCESS_KEY": "wrong"}
        assert_failure(
            farm.run_cli("run", env=environment | credentials),
            1,
            "access was refused",
            "credentials",
        )
        assert_failure(farm.run_cli("run", env=environment), 1, "no AWS credentials")
        server.shutdown()
    assert not (farm.output / "tables").exists()
