"""A short day of recordings on S3, and a concurrent reader that checks its tables."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property

import boto3

from penwatch.schemas.tables import TABLES
from penwatch.storage.layout import Output
from penwatch.storage.s3 import S3Store
from penwatch.storage.store import NotFoundError
from penwatch.tables.parquet import read_table
from penwatch.tables.reading import MixedTablesError, NotPublishedError, read_day
from tests.support.color_detector import RIGHT_BOX, Mount
from tests.support.farm import DAY, make_camera, make_local_time

CAMERAS = {"barn": make_camera(1), "yard": make_camera(2)}
EXPECTED_MOUNTS = [
    (make_local_time("08:00:03"), make_local_time("08:00:06")),
    (make_local_time("08:00:08.5"), make_local_time("08:00:12")),
    (make_local_time("12:00:03"), make_local_time("12:00:06")),
]
POLL_INTERVAL_S = 0.25


def record_day(farm):
    farm.add_recording(make_local_time("08:00"), 10, [Mount(3, 6), Mount(8.5, 10, RIGHT_BOX)])
    farm.add_recording(make_local_time("08:00:10"), 6, [Mount(0, 2, RIGHT_BOX)])
    farm.add_recording(make_local_time("12:00"), 10, [Mount(3, 6)], channel=2)


def get_deterministic_rows(table):
    """Return the rows of `table` without the columns that differ between identical runs."""
    varying_columns = {"run_id", "planned_at", "finished_at", "settings"}
    varying_columns |= {f"{stage}_s" for stage in ("discover", "shard", "detect", "aggregate")}
    return table.drop_columns(list(varying_columns & set(table.column_names))).to_pylist()


class _DirectOutput(Output):
    """An `Output` that bypasses the proxy."""

    def __init__(self, url, endpoint):
        super().__init__(url, "farm")
        self.endpoint = endpoint

    @cached_property
    def store(self):
        store = S3Store(self.url)
        store.client = boto3.Session().client("s3", endpoint_url=self.endpoint)
        return store


class Scenario:
    """The day in a new bucket, which penwatch accesses through the proxy."""

    def __init__(self, farm, recordings, s3, proxy):
        self.farm, self.s3, self.proxy = farm, s3, proxy
        self.bucket = f"scenario-{uuid.uuid4().hex}"
        s3.create_bucket(Bucket=self.bucket)
        for path in recordings:
            self.upload_recording(path)
        root = f"s3://{self.bucket}"
        farm.update_site(archive=f"{root}/nvr", output=f"{root}/output", cameras=CAMERAS)
        self.output = _DirectOutput(f"{root}/output", s3.meta.endpoint_url)
        self.output.store.check_access()

    def upload_recording(self, path):
        self.s3.put_object(Bucket=self.bucket, Key=f"nvr/{path.name}", Body=path.read_bytes())

    def read_rows(self):
        day = read_day(self.output, DAY, wait_s=0)
        return {name: get_deterministic_rows(table) for name, table in day.tables.items()}

    def has_report(self):
        output, events = self.output, self.read_rows()["events"]
        expected_keys = {output.get_report_key(DAY), output.get_report_index_key()}
        expected_keys |= {
            get_key(DAY, event["event_id"])
            for event in events
            for get_key in (output.get_clip_key, output.get_still_key)
        }
        return {info.key for info in output.store.list_objects("reports/")} == expected_keys

    @contextmanager
    def monitor_tables(self, *allowed_results):
        """Assert that a reader sees only `allowed_results`, and that the archive is not written."""
        stop_event = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            reader = pool.submit(self._poll_tables, allowed_results, stop_event)
            try:
                yield
            finally:
                stop_event.set()
        reader.result()
        written_paths = {request.path for request in self.proxy.requests if request.is_write}
        bucket_paths = {path for path in written_paths if path.startswith(f"/{self.bucket}")}
        assert {path.split("/")[2] for path in bucket_paths} == {"output"}

    def _poll_tables(self, allowed_results, stop_event):
        while not stop_event.wait(POLL_INTERVAL_S):
            self.check_tables(allowed_results)

    def check_tables(self, allowed_results):
        try:
            assert self.read_rows() in allowed_results
        except NotPublishedError:
            pass
        except MixedTablesError:  # The mix was reported. Each table must still be complete.
            for name in TABLES:
                with suppress(NotFoundError):
                    rows = get_deterministic_rows(read_table(self.output, name, DAY))
                    assert rows in [result[name] for result in allowed_results]
