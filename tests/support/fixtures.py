import socket
import subprocess
import sys
import time
import uuid

import boto3
import pytest

from penwatch.execution import executor, isolation
from penwatch.storage import open_store
from tests.support.farm import Farm


@pytest.fixture(scope="session", autouse=True)
def run_jobs_locally():
    """Runs in this process use `LocalExecutor`, unless the test requests `embedded_ray`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executor, "MAX_LOCAL_JOBS", sys.maxsize)
        yield


@pytest.fixture(scope="module")
def embedded_ray():
    """A Ray instance that all runs in the module share, so that it starts only once."""
    with executor.RayExecutor("local") as ray_executor:
        ray_executor.start_ray()
        yield ray_executor


@pytest.fixture
def farm(tmp_path):
    return Farm(tmp_path / "farm")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for_port(port, process, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError(f"{process.args} did not start")


@pytest.fixture(scope="module")
def s3():
    """A client of a moto server, which the AWS environment variables also point to."""
    port = find_free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for_port(port, server)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            patch.setenv("AWS_ACCESS_KEY_ID", "test")
            patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
            open_store.cache_clear()
            isolation.restart_child()
            yield boto3.Session().client("s3")
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def bucket(s3):
    name = f"test-{uuid.uuid4().hex}"
    s3.create_bucket(Bucket=name)
    return name
