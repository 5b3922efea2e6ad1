import os
import sys
from pathlib import Path

import pytest

# A test must never reach a developer's own bucket, cluster or registry.
for name in list(os.environ):
    if name.startswith(("AWS_", "PENWATCH_NOTIFY_", "PENWATCH_SIGNER_")) or name in (
        "RAY_ADDRESS",
        "MLFLOW_TRACKING_URI",
        "MLFLOW_REGISTRY_URI",
        "MLFLOW_S3_ENDPOINT_URL",
    ):
        del os.environ[name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}
if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core. Further threads would busy-wait on the other workers' cores.
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

SLOW_PACKAGES = "bootstrap", "training", "verification", "faults", "architectures", "pipeline"

pytest_plugins = ["tests.support.fixtures"]


def pytest_configure():
    from hypothesis import settings

    from penwatch.console import configure_logging

    configure_logging()
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Start the slow files first, so that parallel workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in SLOW_PACKAGES)


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("PENWATCH_SAMPLES"):
        pytest.skip("PENWATCH_SAMPLES is not set to the directory of real samples")
    return Path(os.environ["PENWATCH_SAMPLES"])
