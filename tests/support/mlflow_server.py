"""A real `mlflow server` with its artifacts on moto's S3. Import `mlflow_server` to use it."""

import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from typing import NamedTuple
from urllib.request import urlopen

import pytest

from tests.support.fixtures import find_free_port, wait_for_port


class MlflowServer(NamedTuple):
    uri: str
    bucket: str


@pytest.fixture(scope="module")
def mlflow_server(s3, tmp_path_factory):
    """A server that MLFLOW_TRACKING_URI points to for the duration of the module."""
    directory, port = tmp_path_factory.mktemp("mlflow"), find_free_port()
    server = MlflowServer(f"http://127.0.0.1:{port}", f"mlflow-{uuid.uuid4().hex}")
    s3.create_bucket(Bucket=server.bucket)
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"),
        "--workers=1",
        f"--backend-store-uri=sqlite:///{directory}/mlflow.db",
        f"--artifacts-destination=s3://{server.bucket}",
    ]
    with (directory / "server.log").open("wb") as log:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        wait_for_port(port, process, timeout_s=180)
        urlopen(f"{server.uri}/health", timeout=120).close()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", server.uri)
            yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
