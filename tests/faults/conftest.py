import os
import random
from itertools import count

import pytest

from penwatch.storage import open_store
from penwatch.storage.plans import get_output
from penwatch.storage.retry import RETRY_TIMEOUT_VARIABLE
from penwatch.tables.reading import read_day
from tests.faults.proxy import serve_proxy
from tests.faults.scenario import (
    CAMERAS,
    EXPECTED_MOUNTS,
    Scenario,
    get_deterministic_rows,
    record_day,
)
from tests.support.farm import DAY, Farm, assert_times


@pytest.fixture
def rng(request):
    """A random generator seeded by the test's name and PENWATCH_FAULT_SEED."""
    return random.Random(f"{os.environ.get('PENWATCH_FAULT_SEED', 0)} {request.node.name}")


@pytest.fixture(scope="module")
def proxy(s3):
    """A proxy for all processes started from now on, which try each request three times."""
    with serve_proxy(s3.meta.endpoint_url) as proxy, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", proxy.url)
        patch.setenv(RETRY_TIMEOUT_VARIABLE, "0")
        yield proxy
    open_store.cache_clear()


@pytest.fixture(scope="session")
def reference_farm(tmp_path_factory):
    """A farm whose day was run through the CLI, on local storage and without faults."""
    farm = Farm(tmp_path_factory.mktemp("reference") / "farm")
    record_day(farm)
    farm.update_site(cameras=CAMERAS)
    process = farm.run_cli("run", "--date", DAY)
    assert process.returncode == 0, process.stderr
    assert_times(farm.read_rows("events"), EXPECTED_MOUNTS)
    return farm


@pytest.fixture(scope="session")
def expected_rows(reference_farm):
    day = read_day(get_output(reference_farm.site), DAY)
    return {name: get_deterministic_rows(table) for name, table in day.tables.items()}


@pytest.fixture
def create_scenario(tmp_path, reference_farm, s3, proxy):
    farm_indexes = count()

    def create():
        farm = Farm(tmp_path / f"farm-{next(farm_indexes)}")
        return Scenario(farm, reference_farm.archive.iterdir(), s3, proxy)

    return create


@pytest.fixture
def scenario(create_scenario):
    return create_scenario()
