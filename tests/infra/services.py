"""Real servers on loopback: SeaweedFS, and a Ray cluster of two nodes. Import the fixtures."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import boto3
import pytest
from tenacity import retry, stop_after_delay, wait_fixed

from penwatch.storage import open_store
from tests.support.fixtures import find_free_port, wait_for_port

TWO_NODE_CLUSTER_SCRIPT = """
import sys
from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "object_store_memory": 200 << 20}
dashboard = {"include_dashboard": True, "dashboard_port": int(sys.argv[1])}
cluster = Cluster(True, head_node_args=node | dashboard | {"dashboard_agent_listen_port": 0})
cluster.add_node(**node, dashboard_agent_listen_port=0)
print("ready", flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def find_free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@contextmanager
def run_process_group(command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def s3(infra, tmp_path_factory):
    """Yield a SeaweedFS client. Overrides moto's `s3` for the `bucket` and MLflow fixtures."""
    with serve_seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as client:
        yield client


@contextmanager
def serve_seaweedfs(directory):
    services = "master", "volume", "filer", "s3"
    names = [f"{service}.port{suffix}" for service in services for suffix in ("", ".grpc")]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-s3.port.iceberg=0"),
        *("-volume.max=100", "-volume.minFreeSpace=100MiB", "-volume.preStopSeconds=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with pytest.MonkeyPatch.context() as patch, (directory / "server.log").open("wb") as log:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", "penwatch")
        patch.setenv("AWS_SECRET_ACCESS_KEY", secrets.token_hex(16))
        open_store.cache_clear()
        with run_process_group(command, cwd=directory, stdout=log, stderr=log) as server:
            wait_for_port(ports["s3.port"], server)
            client = boto3.Session().client("s3")
            retry(stop=stop_after_delay(60), wait=wait_fixed(0.5))(client.list_buckets)()
            yield client
    open_store.cache_clear()


@pytest.fixture(scope="module")
def ray_address(s3):
    """Yield the Jobs API's address. The nodes can reach S3, but not MLflow."""
    port = find_free_port()
    # Pytest's directories exceed the path length limit of Ray's sockets.
    with pytest.MonkeyPatch.context() as patch, TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Avoids metadata requests.
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))
        env = os.environ | {"HOME": home, "MLFLOW_TRACKING_URI": "http://127.0.0.1:9"}
        env["RAY_TMPDIR"] = home  # Otherwise a job joins this host's most recent cluster.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with run_process_group(
            [sys.executable, "-c", TWO_NODE_CLUSTER_SCRIPT, str(port)], env=env, **pipes
        ) as cluster:
            assert "ready\n" in cluster.stdout, "Ray did not start"
            wait_for_port(port, cluster)
            yield f"http://127.0.0.1:{port}"
            cluster.stdin.close()
            cluster.wait(60)
