"""Write `output.tar.xz` with the penwatch on PYTHONPATH, which must be commit 339dedb.

It uses only the CLI, the review HTTP API and documented Python names. See README.md.
"""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import Request, urlopen

import boto3
import numpy as np
import pyarrow.parquet as pq
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

from penwatch.simulation.recorder import encode, write_hikvision, write_mp4

TARBALL = Path(__file__).resolve().with_name("output.tar.xz")
DATES = "2025-03-01", "2025-03-02"
WIDTH, HEIGHT, FPS = 160, 96, 10
WEST_BOX, EAST_BOX = (0.1, 0.3, 0.35, 0.7), (0.6, 0.3, 0.85, 0.7)
EXPIRED_KEY = "north-farm/barn/ch01_20250302150000.mp4"
WEST, EAST = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
SITE = {
    "site": "north-farm",
    "timezone": "Europe/Amsterdam",
    "archive": "s3://recordings/north-farm",
    "output": "s3://reports/penwatch",
    "model": "models:/mounting@champion",
    "longest_mount_s": 10,
    "chunk_mb": 0.05,
    "cameras": {
        "barn": {
            "files": "barn/**",
            "pens": {"west": {"outline": WEST, "name": "Heifers"}, "east": EAST},
            "ignore": [[[0, 0], [0.3, 0], [0.3, 0.15], [0, 0.15]]],
        },
        "yard": {
            "files": "yard/**",
            "pens": {"west": WEST},
            "clock_offset_s": 1,
            "overlaps": "barn",
            "from": "2025-01-01",
        },
        # This camera has only invalid files, which are stored verbatim.
        "gate": {"files": "gate/**", "pens": {"lane": WEST}},
    },
}
# Alerts need recent events, and a later run's ID must sort after the stored ones on any machine.
CLOCK_OFFSET_S = time.time() - datetime(2025, 3, 3, 1, tzinfo=UTC).timestamp()
LAUNCHER = f"""
import time
real_time_ns = time.time_ns
time.time_ns = lambda: real_time_ns() - {int(CLOCK_OFFSET_S * 1e9)}
from penwatch.cli import main
main()
"""


def run_cli(*arguments, exit_code=0):
    command = [sys.executable, "-c", LAUNCHER, *arguments]
    assert subprocess.run(command).returncode == exit_code, arguments


def encode_video(duration_s, mounts=(), *, black_from_s=None, shift_px=0, started_at=None):
    """Return an MP4 file, or with `started_at` a Hikvision program stream.

    Each of `mounts` is (start_s, end_s, box, score), drawn as a red rectangle.
    """
    tiles = np.random.default_rng(0).integers(80, 150, (12, 20), np.uint8)
    background = np.roll(np.dstack([tiles.repeat(8, 0).repeat(8, 1)] * 3), shift_px, axis=1)

    def draw_frame(time_s):
        frame = background.copy()
        x = int((time_s * 0.07) % 0.9 * WIDTH)
        frame[HEIGHT * 8 // 10 :, x : x + WIDTH // 10] = 30
        for start_s, end_s, box, score in mounts:
            if start_s <= time_s < end_s:
                left, top, right, bottom = np.rint(np.multiply(box, (WIDTH, HEIGHT) * 2)).astype(
                    int
                )
                frame[top:bottom, left:right] = 10 + 255 * score, 10, 10
        return frame * 0 if black_from_s is not None and time_s >= black_from_s else frame

    images = (draw_frame(index / FPS) for index in range(duration_s * FPS))
    frames = encode(images, fps=FPS, key_every=2 * FPS, crf=18)
    path = Path("video.tmp")
    if started_at:
        write_hikvision(path, frames, codec="h264", started_at=started_at)
    else:
        write_mp4(path, frames, codec="h264", width=WIDTH, height=HEIGHT)
    return path.read_bytes()


def build_tar(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, data in sorted(files.items()):
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def build_zip(name, data, compression):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as bundle:
        bundle.writestr(zipfile.ZipInfo(name), data, compression)
    return buffer.getvalue()


def build_videos():
    heat = [(start_s, start_s + 4, WEST_BOX, 0.9) for start_s in (4, 16, 28, 40)]
    mount = [(4, 8, WEST_BOX, 0.9)]
    return {
        "barn/ch01_20250301080000.mp4": encode_video(60, [*heat, (50, 54, EAST_BOX, 0.8)]),
        # A static false positive, then a detection below the threshold.
        "barn/ch01_20250301100000.mp4": encode_video(
            150, [(4, 110, EAST_BOX, 0.7), (120, 124, WEST_BOX, 0.35)]
        ),
        "barn/ch01_20250301120000.mp4": encode_video(40, black_from_s=20),
        "barn/ch01_20250301230000.mp4": encode_video(12, mount),
        "barn/export.mp4": encode_video(12, mount, started_at=datetime(2025, 3, 2, 0, 30)),
        "barn/ch01_20250302010000.mp4": encode_video(12, mount),
        "barn/ch01_20250302150000.mp4": encode_video(12, [(4, 8, EAST_BOX, 0.9)]),
        "barn/untimed.mp4": encode_video(2),
        # The first mount of the heat from a second camera, then a mount outside every pen.
        "yard/ch02_20250301075959.mp4": encode_video(30, [*mount, (20, 24, EAST_BOX, 0.9)]),
        "yard/2025-03-02.tar": build_tar({"ch02_20250302090000.mp4": encode_video(30)}),
        "yard/2025-03-02.zip": build_zip(
            "ch02_20250302110000.mp4", encode_video(400, shift_px=32), zipfile.ZIP_DEFLATED
        ),
    }


def build_invalid_files():
    junk = b"not a video\n" * 100
    encrypted = bytearray(build_zip("ch03_20250301050000.mp4", junk, zipfile.ZIP_STORED))
    encrypted[encrypted.rindex(b"PK\x01\x02") + 8] |= 1  # The central directory's flag bits.
    return {
        "gate/ch03_20250301010000.mp4": b"",
        "gate/ch03_20250301020000.mp4": junk,
        "gate/ch03_20250301030000.mp4.part": junk,
        "gate/ch03_20250301030000.txt": junk,
        "gate/._ch03_20250301030000.mp4": junk,
        "gate/.ch03_20250301030000.mp4": junk,
        "gate/untimed.mp4": junk,
        "gate/compressed.tar.gz": junk,
        "gate/truncated.tar": build_tar({"ch03_20250301040000.mp4": junk})[:1000],
        "gate/encrypted.zip": bytes(encrypted),
        "gate/bzip2.zip": build_zip("ch03_20250301060000.mp4", junk, zipfile.ZIP_BZIP2),
    }


def upload_archive(s3):
    """Give each video the ETag of as many zero bytes, which replace it in the tests."""
    for name, data in build_invalid_files().items():
        s3.put_object(Bucket="recordings", Key=f"north-farm/{name}", Body=data)
    backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
    for name, data in build_videos().items():
        key = f"north-farm/{name}"
        s3.put_object(Bucket="recordings", Key=key, Body=data)
        backend.get_object("recordings", key)._etag = hashlib.md5(bytes(len(data))).hexdigest()


def submit_verdicts():
    command = [sys.executable, "-c", LAUNCHER, "review", "site.yaml", "--no-browser"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    api_url = server.stdout.readline().strip() + "api"

    def call_api(path, body=None):
        data = body and json.dumps(body).encode()
        request = Request(f"{api_url}/{path}", data, {"Content-Type": "application/json"})
        with urlopen(request) as response:
            return json.load(response)

    def list_events(date):
        items = call_api(f"days/{date}")["items"]
        events = [item for item in items if item["case"]["kind"] == "event"]
        return sorted(events, key=lambda item: item["spot"]["start_us"])

    def submit_verdict(date, item, answer, **fields):
        body = {"case": item["case"], "spot": item["spot"], "answer": answer}
        call_api(f"days/{date}/verdicts", body | fields)
        while (status := call_api("status"))["busy"]:
            time.sleep(0.2)
        assert not status["problem"], status

    try:
        events = list_events(DATES[0])
        submit_verdict(DATES[0], events[0], "confirmed", box_accepted=True, ends_set=[True, False])
        submit_verdict(DATES[0], events[1], "confirmed")
        submit_verdict(DATES[0], events[2], "unsure")
        submit_verdict(DATES[0], events[4], "rejected")
        missed = call_api(f"days/{DATES[0]}/missed", {"camera": "barn", "clock": "12:00:05"})
        spot = missed["spot"] | {"box": EAST_BOX}
        submit_verdict(DATES[0], missed, "confirmed", spot=spot, box_accepted=True)
        submit_verdict(DATES[1], list_events(DATES[1])[0], "confirmed")
    finally:
        server.terminate()
        server.wait()


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()


def write_output(s3, marker_graph):
    """Run the commands, and return the registered model's metadata."""
    from mlflow import MlflowClient

    client = MlflowClient()
    client.create_experiment("penwatch-mounting", "s3://mlflow/mounting")
    run_cli("models", "import", str(marker_graph), "--species", "cattle")
    run_cli("models", "promote", "mounting")

    Path("site.yaml").write_text(json.dumps(SITE, indent=1))
    Path("fresh.yaml").write_text(json.dumps(SITE | {"output": "s3://reports/fresh"}, indent=1))
    Path("times.csv").write_text("camera,at\nbarn,2025-03-01 08:00:17\n")
    run_days = "run", "site.yaml", "--date", DATES[0], "--to", DATES[1]
    run_cli(*run_days)
    run_cli("bootstrap", "site.yaml", "--date", DATES[0], "--times", "times.csv")
    submit_verdicts()
    run_cli("dataset", "site.yaml")
    s3.delete_object(Bucket="recordings", Key=EXPIRED_KEY)
    run_cli(*run_days)
    for date in DATES:
        run_cli("discover", "fresh.yaml", "--date", date)

    version = client.get_model_version("mounting", "1")
    model_tags = client.get_registered_model("mounting").tags
    return {"source": version.source, "version_tags": version.tags, "model_tags": model_tags}


def download_objects(s3):
    """Return the files of the tarball. Video and stills are kept as sizes only."""
    files, sizes = {}, {}
    for bucket in "recordings", "reports", "mlflow":
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket):
            for entry in page["Contents"]:
                key, path = entry["Key"], f"{bucket}/{entry['Key']}"
                # Shards hold frames, and shared pages hold signed URLs of this S3 server.
                if re.search(r"/shards/.*\.parquet$|/shared[\w-]*\.html$", key):
                    continue
                is_video = bucket == "recordings" and "/gate/" not in key
                if is_video or ("/events/" in key and key.endswith((".mp4", ".jpg"))):
                    sizes[path] = entry["Size"]
                else:
                    files[f"s3/{path}"] = s3.get_object(Bucket=bucket, Key=key)["Body"].read()
    return files | {"sizes.json": json.dumps(sizes, indent=1).encode()}


def check_no_local_paths(files):
    forbidden = [f"{Path.cwd()}/", f"{Path.home()}/", sys.prefix, "/tmp/", "file:/", "127.0.0.1"]
    forbidden += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    for name, data in files.items():
        if name.endswith(".parquet"):
            table = pq.read_table(io.BytesIO(data))
            data = repr((table.schema.metadata, table.to_pylist())).encode()
        assert not [text for text in forbidden if text.encode() in data], name


def main():
    marker_graph = Path(sys.argv[1]).resolve()
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    webhook = HTTPServer(("127.0.0.1", 0), WebhookHandler)
    threading.Thread(target=webhook.serve_forever, daemon=True).start()
    with TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ |= {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{moto.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "MLFLOW_TRACKING_URI": f"sqlite:///{directory}/mlflow.db",
            "PENWATCH_NOTIFY_URLS": f"json://127.0.0.1:{webhook.server_port}/hook",
            "RAY_ADDRESS": "local",
        }
        s3 = boto3.client("s3")
        for bucket in "recordings", "reports", "mlflow":
            s3.create_bucket(Bucket=bucket)
        upload_archive(s3)
        registry = write_output(s3, marker_graph)
        files = download_objects(s3) | {"registry.json": json.dumps(registry, indent=1).encode()}
        files |= {name: Path(name).read_bytes() for name in ("site.yaml", "fresh.yaml")}
        check_no_local_paths(files)
    TARBALL.write_bytes(build_tar(files, "w:xz"))


if __name__ == "__main__":
    main()
