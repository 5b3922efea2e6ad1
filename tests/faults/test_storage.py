"""Run against storage that throttles, drops connections, loses responses and changes."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from penwatch.errors import StorageError
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.pipeline.discover import Planner
from penwatch.pipeline.run import MAX_PLAN_ATTEMPTS
from penwatch.schemas.tables import TABLES
from penwatch.storage.retry import MIN_ATTEMPTS
from tests.faults.markers import IS_FULL_SUITE, full_suite_only
from tests.faults.proxy import Fault
from tests.support.color_detector import Mount
from tests.support.farm import DAY, make_local_time

RUN_ID_PATTERN = re.compile(r"(\d+-)?\d{8}T\d{12}-\w{6}")
WORKER_PATH_PATTERN = "/(shards|indexes|scans|confirms|clips)/|/reports/.*/events/"
WRITE_FAULTS = [pytest.param(Fault.INTERNAL_ERROR, marks=full_suite_only), Fault.RESPONSE_LOST]


@pytest.fixture(scope="module", autouse=True)
def start_ray_behind_proxy(proxy, request):
    request.getfixturevalue("embedded_ray")


def test_transient_storage_faults_do_not_change_rows(scenario, expected_rows, rng):
    """The first attempts of every write fail, as do about half of those of the reads."""
    attempt_counts, fault_counts = Counter(), Counter()

    def select_fault(request):
        attempt_counts[request] += 1
        if attempt_counts[request] >= MIN_ATTEMPTS or not (request.is_write or rng.random() < 0.5):
            return None
        fault_counts[fault := rng.choice(list(Fault))] += 1
        return fault

    with scenario.monitor_tables(expected_rows), scenario.proxy.inject_faults(select_fault):
        assert scenario.farm.run().published
    assert scenario.read_rows() == expected_rows
    assert scenario.has_report()
    assert fault_counts.keys() == set(Fault)


class WriteFaultInjector:
    """In each run, fails all attempts of the first write that no earlier run failed on."""

    def __init__(self, fault, path_pattern):
        self.fault, self.path_pattern, self.failed_writes, self.current_write = (
            fault,
            path_pattern,
            [],
            None,
        )

    def start_run(self):
        self.current_write, self.success_counts = None, Counter()

    def __call__(self, request):
        if not request.is_write or not re.search(self.path_pattern, request.path):
            return None
        path = RUN_ID_PATTERN.sub("RUN", request.path)
        write = request.method, path, self.success_counts[request.method, path]
        if self.current_write is None and write not in self.failed_writes:
            self.failed_writes.append(write)
            self.current_write = write
        if write == self.current_write:
            return self.fault
        self.success_counts[request.method, path] += 1
        return None


@pytest.mark.parametrize("fault", WRITE_FAULTS, ids=lambda fault: fault.name)
def test_persistent_write_failure_fails_run_and_next_run_resumes(scenario, expected_rows, fault):
    path_pattern = "" if IS_FULL_SUITE else r"/days/|/tables/(events|runs)/|/reports/farm/index"
    injector = WriteFaultInjector(fault, path_pattern)
    with scenario.monitor_tables(expected_rows), scenario.proxy.inject_faults(injector):
        while True:
            injector.start_run()
            try:
                scenario.farm.run()
            except StorageError as error:
                assert re.match("Cannot (write|delete) s3://", str(error))
                scenario.check_tables([expected_rows])
            else:
                if injector.current_write is None:
                    break
                # A leftover job of the previous run may have sent the write.
                assert re.search(WORKER_PATH_PATTERN, injector.current_write[1]), (
                    "the run hid a failed write"
                )
    assert scenario.read_rows() == expected_rows
    assert len(injector.failed_writes) >= (len(TABLES) + 15 if IS_FULL_SUITE else 5)
    assert scenario.has_report()
    print(f"{len(injector.failed_writes)} writes were failed, one per run.")


@pytest.mark.parametrize("stage", ["shard", pytest.param("confirm", marks=full_suite_only)])
def test_persistent_archive_failure_is_not_recorded_as_unreadable(scenario, expected_rows, stage):
    is_down = stage == "shard"

    def select_fault(request):
        nonlocal is_down
        is_down |= request.is_write and "/scans/" in request.path
        return Fault.TRUNCATED if is_down and "/nvr/" in request.path else None

    with scenario.monitor_tables(expected_rows):
        with (
            scenario.proxy.inject_faults(select_fault),
            pytest.raises(StorageError, match=r"Cannot read .*/nvr/"),
        ):
            scenario.farm.run()
        scenario.farm.run()
    assert scenario.read_rows() == expected_rows


def test_run_succeeds_when_recording_is_deleted_after_planning(scenario, expected_rows):
    recording = scenario.farm.add_recording(make_local_time("15:00"), 2)
    scenario.upload_recording(recording)

    def select_fault(request):
        if request.path.endswith("/plan.json"):
            scenario.s3.delete_object(Bucket=scenario.bucket, Key=f"nvr/{recording.name}")

    with scenario.monitor_tables(expected_rows), scenario.proxy.inject_faults(select_fault):
        scenario.farm.run()
    assert scenario.read_rows() == expected_rows


@full_suite_only
def test_run_fails_after_max_plan_attempts_when_recordings_keep_disappearing(scenario):
    recording, plans = scenario.farm.add_recording(make_local_time("15:00"), 2), []

    def select_fault(request):
        if "prefix=nvr" in request.query:
            scenario.upload_recording(recording)
        elif request.is_write and request.path.endswith("/plan.json"):
            plans.append(request)
            scenario.s3.delete_object(Bucket=scenario.bucket, Key=f"nvr/{recording.name}")

    with (
        scenario.proxy.inject_faults(select_fault),
        pytest.raises(StorageError, match=recording.name),
    ):
        scenario.farm.run()
    assert len(plans) == MAX_PLAN_ATTEMPTS


@full_suite_only
def test_recording_replaced_between_scan_and_confirm_is_decoded_again(
    scenario, expected_rows, reference_farm
):
    stale_recording = scenario.farm.add_recording(
        make_local_time("12:00"), 10, [Mount(5, 8)], channel=2
    )
    scenario.upload_recording(stale_recording)

    def select_fault(request):
        if request.is_write and "/scans/" in request.path:
            scenario.upload_recording(reference_farm.archive / stale_recording.name)

    with scenario.monitor_tables(expected_rows), scenario.proxy.inject_faults(select_fault):
        scenario.farm.run()
    assert scenario.read_rows() == expected_rows


def test_concurrent_aggregations_publish_later_plan(scenario, expected_rows, rng):
    """The plans differ in `threshold`, so that mixed tables would show in the rows."""
    scenario.farm.run()
    default_site = scenario.farm.site
    scenario.farm.update_site(threshold=0.99)
    strict_site = scenario.farm.site
    scenario.farm.run()
    strict_rows = scenario.read_rows()
    assert not strict_rows["events"]
    for _ in range(12 if IS_FULL_SUITE else 2):
        sites_and_rows = rng.sample([(default_site, expected_rows), (strict_site, strict_rows)], 2)
        plans = [Planner(site).discover_day(DAY) for site, _ in sites_and_rows]
        with scenario.monitor_tables(expected_rows, strict_rows), ThreadPoolExecutor(2) as pool:
            list(pool.map(aggregate_day, rng.sample(plans, 2)))
        _, later_rows = sites_and_rows[-1]
        assert scenario.read_rows() == later_rows
