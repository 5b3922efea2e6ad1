"""Retry single S3 requests, through a fault-injecting proxy."""

import io

import pytest

from penwatch.errors import SettingsError, StorageError
from penwatch.storage.retry import RETRY_TIMEOUT_VARIABLE, get_retry_timeout_s
from penwatch.storage.s3 import S3Store
from tests.faults.proxy import Fault, serve_proxy


@pytest.fixture
def proxy(s3, monkeypatch):
    with serve_proxy(s3.meta.endpoint_url) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def store(proxy, bucket):
    return S3Store(f"s3://{bucket}")


def fail_first_requests(request_count, fault):
    faults = [fault] * request_count
    return lambda _: faults.pop() if faults else None


@pytest.mark.parametrize("fault", Fault, ids=lambda fault: fault.name)
def test_s3_store_retries_transient_fault_on_every_request_type(proxy, store, fault):
    def call_with_fault(request, *arguments):
        with proxy.inject_faults(fail_first_requests(1, fault)):
            return request(*arguments)

    call_with_fault(store.check_access)
    call_with_fault(store.write, "key", io.BytesIO(b"the first"))
    assert call_with_fault(store.read, "key") == b"the first"
    version = call_with_fault(store.get_version, "key")
    assert call_with_fault(store.put_if_match, "key", b"second", version)
    objects = call_with_fault(lambda: list(store.list_objects()))
    assert [(info.key, info.size) for info in objects] == [("key", 6)]
    call_with_fault(store.delete, ["key"])
    assert store.get_version("key") is None


def test_s3_store_retries_throttling_until_timeout(proxy, store, monkeypatch):
    with proxy.inject_faults(fail_first_requests(5, Fault.THROTTLED)):
        store.write("key", b"")
    monkeypatch.setenv(RETRY_TIMEOUT_VARIABLE, "0")
    with (
        proxy.inject_faults(fail_first_requests(5, Fault.THROTTLED)),
        pytest.raises(StorageError, match="SlowDown"),
    ):
        store.write("key", b"")


def test_get_retry_timeout_rejects_non_integer(monkeypatch):
    monkeypatch.setenv(RETRY_TIMEOUT_VARIABLE, "5m")
    with pytest.raises(SettingsError, match="whole number of seconds"):
        get_retry_timeout_s()
