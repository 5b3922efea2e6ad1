"""These tests need programs that `make test-infra` installs."""

import os
from pathlib import Path

import pytest


def get_directory_or_skip(variable, description):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name {description}; `make test-infra` sets it")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def infra():
    prefix = get_directory_or_skip("PENWATCH_INFRA", "the directory of infrastructure programs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}")
        yield prefix


@pytest.fixture(scope="session")
def crds():
    return get_directory_or_skip("PENWATCH_CRDS", "the KubeRay and Kubeflow Pipelines definitions")
