"""A run over S3 on a two-node Ray cluster."""

import json
import os
import secrets
import subprocess
import sys

import pytest

from tests.support.color_detector import RIGHT_BOX, Mount
from tests.support.farm import DAY, Farm, make_camera, make_local_time

START_CLUSTER_SCRIPT = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False})
cluster.add_node(num_cpus=1)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture
def ray_address(s3, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", START_CLUSTER_SCRIPT], **pipes) as cluster:
        yield cluster.stdout.readline().strip()


def download_prefix(s3, bucket, prefix, directory):
    for item in s3.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]:
        (directory / item["Key"]).parent.mkdir(parents=True, exist_ok=True)
        s3.download_file(bucket, item["Key"], directory / item["Key"])


def test_run_on_s3_with_two_ray_nodes_matches_local_run(farm, tmp_path, s3, bucket, ray_address):
    farm.add_recording(
        make_local_time("08:00"),
        120,
        [Mount(start_s, start_s + 3) for start_s in range(5, 115, 13)],
        container="hikvision",
    )
    farm.add_recording(
        make_local_time("08:00"),
        60,
        [Mount(18.4, 21, RIGHT_BOX), Mount(40, 43)],
        channel=2,
        codec="hevc",
    )
    cameras = {"barn": make_camera(1), "yard": make_camera(2)}
    farm.update_site(cameras=cameras)
    assert farm.run_cli("run", "--date", DAY).returncode == 0

    remote = Farm(tmp_path / "remote")
    for path in farm.archive.iterdir():
        s3.upload_file(path, bucket, f"nvr/{path.name}")
    urls = {"archive": f"s3://{bucket}/nvr", "output": f"s3://{bucket}/output"}
    remote.update_site(cameras=cameras, chunk_mb=0.02, **urls)
    process = remote.run_cli(
        "run", "--date", DAY, "--json", env=os.environ | {"RAY_ADDRESS": ray_address}
    )
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["days"][0]["events"] == 10
    download_prefix(s3, bucket, "output/", remote.directory)
    assert len(list(remote.output.rglob("shards/*/*/*.parquet"))) > 4
    assert remote.read_results() == farm.read_results()
