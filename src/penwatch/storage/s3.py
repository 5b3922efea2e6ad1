"""A `Store` on an S3 prefix. The standard AWS variables give its endpoint and credentials."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import IO, Any

import boto3
import botocore.exceptions as boto_errors
from botocore.config import Config
from botocore.parsers import ResponseParserError

from penwatch.errors import SettingsError, StorageError
from penwatch.storage.retry import call_with_retry
from penwatch.storage.store import (
    PAGE_SIZE,
    ChangedError,
    NotFoundError,
    ObjectInfo,
    Page,
    Seekable,
    Store,
    get_content_type,
)

MIN_READAHEAD_BYTES = 256 << 10
MAX_READAHEAD_BYTES = 16 << 20
MAX_SEQUENTIAL_GAP_BYTES = 4 << 20
"""A scan seeks between key frames. Downloading such a gap is faster than another request."""
COLD_STORAGE_CLASSES = {"GLACIER", "DEEP_ARCHIVE"}
AUTH_CODES = {"403", "AccessDenied", "ExpiredToken", "InvalidAccessKeyId", "SignatureDoesNotMatch"}
TRANSIENT_CODES = {"BadDigest", "ConditionalRequestConflict", "IncompleteBody", "RequestTimeout"}
TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
TRANSPORT_ERRORS = (
    boto_errors.ConnectionError,
    boto_errors.FlexibleChecksumError,
    boto_errors.HTTPClientError,
    boto_errors.IncompleteReadError,
    ResponseParserError,
)
UNREACHABLE_TIMEOUT_S = 5
MAX_CODE_POINT = "\U0010ffff"


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, boto_errors.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        code = error.response.get("Error", {}).get("Code")
        return status in TRANSIENT_STATUSES or code in TRANSIENT_CODES
    return isinstance(error, TRANSPORT_ERRORS)


def _is_transient_response(error: BaseException) -> bool:
    return _is_transient(error) and not _is_unreachable(error)


def _is_unreachable(error: BaseException) -> bool:
    return isinstance(error, boto_errors.ConnectionError)


@contextmanager
def _translate_errors(action: str, url: str) -> Iterator[None]:
    context = f"Cannot {action} {url}"
    try:
        yield
    except boto_errors.ClientError as error:
        code = error.response["Error"].get("Code")
        if code == "NoSuchBucket":
            raise SettingsError(f"{context}: the bucket does not exist.") from None
        if code in {"404", "NoSuchKey"}:
            raise NotFoundError(f"{context}: the object does not exist.") from None
        if code in {"PreconditionFailed", "InvalidRange"}:
            raise ChangedError(f"{context}: it was replaced. Run again.") from None
        if code == "InvalidObjectState":
            raise StorageError(f"{context}: it is in cold storage. Restore it.") from None
        if code in AUTH_CODES:
            advice = "Check the AWS credentials and their permissions."
            raise StorageError(f"{context}: access was refused ({code}). {advice}") from None
        raise StorageError(f"{context}: {error}") from None
    except boto_errors.NoCredentialsError:
        advice = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        raise StorageError(f"{context}: no AWS credentials were found. {advice}") from None
    except (boto_errors.BotoCoreError, ResponseParserError) as error:
        raise StorageError(f"{context}: {error}") from None


class S3Store(Store):
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        self.root = f"{prefix}/" if prefix else ""

    @cached_property
    def client(self) -> Any:
        # boto3's retries give up within seconds, and do not cover a truncated response body.
        retries = {"mode": "standard", "total_max_attempts": 1}
        config = Config(retries=retries, connect_timeout=10, max_pool_connections=32)
        return boto3.Session().client("s3", config=config)

    def get_object_params(self, key: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.root + key}

    def _run_request[Result](self, action: str, key: str, request: Callable[[], Result]) -> Result:
        with _translate_errors(action, f"{self.url}/{key}"):
            return call_with_retry(request, _is_transient)

    def check_access(self, *, create: bool = False) -> None:
        """Retry an unreachable endpoint only briefly, as it is probably misconfigured."""
        query = {"Bucket": self.bucket, "Prefix": self.root, "MaxKeys": 1}
        request = partial(self.client.list_objects_v2, **query)
        with _translate_errors("list", self.url):
            retrying_request = partial(call_with_retry, request, _is_transient_response)
            call_with_retry(retrying_request, _is_unreachable, UNREACHABLE_TIMEOUT_S)

    def get_region(self) -> str | None:
        """Return the bucket's region, not the client's. S3 reports it even if access is denied."""

        def request() -> dict[str, Any]:
            try:
                return self.client.head_bucket(Bucket=self.bucket)
            except boto_errors.ClientError as error:
                if _is_transient(error):
                    raise
                return error.response

        headers = self._run_request("find", "", request)["ResponseMetadata"]["HTTPHeaders"]
        return headers.get("x-amz-bucket-region") or self.client.meta.region_name

    def list_objects(self, prefix: str = "") -> Iterator[ObjectInfo]:
        for page in self._iter_pages(prefix):
            yield from map(self._to_object_info, page.get("Contents", []))

    def _to_object_info(self, item: dict[str, Any]) -> ObjectInfo:
        is_restored = "RestoreExpiryDate" in item.get("RestoreStatus", {})
        return ObjectInfo(
            item["Key"].removeprefix(self.root),
            item["Size"],
            item["ETag"],
            item["LastModified"].timestamp(),
            is_archived=item.get("StorageClass") in COLD_STORAGE_CLASSES and not is_restored,
        )

    def create_pager(self, size: int = PAGE_SIZE) -> partial[Page]:
        return partial(self._list_page, size)

    def _list_page(self, size: int, prefix: str, start_after: str) -> Page:
        if start_after.endswith("/"):
            start_after += MAX_CODE_POINT  # Also skip the keys under that prefix.
        query = {"StartAfter": self.root + start_after} if start_after else {}
        page = next(self._iter_pages(prefix, Delimiter="/", MaxKeys=size, **query))
        keys = [item["Prefix"].removeprefix(self.root) for item in page.get("CommonPrefixes", [])]
        files = [self._to_object_info(item) for item in page.get("Contents", [])]
        last_key = max([*keys, *(file.key for file in files)]) if page["IsTruncated"] else None
        return Page(keys, [file for file in files if file.key != prefix], last_key)

    def _iter_pages(self, prefix: str, **query: Any) -> Iterator[dict[str, Any]]:
        """Yield listing responses. boto3's paginator cannot retry a failed page."""
        query |= {"Prefix": self.root + prefix, "OptionalObjectAttributes": ["RestoreStatus"]}
        while True:
            list_request = partial(self.client.list_objects_v2, Bucket=self.bucket, **query)
            yield (page := self._run_request("list", prefix, list_request))
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def get_version(self, key: str) -> str | None:
        request = partial(self.client.head_object, **self.get_object_params(key))
        with suppress(NotFoundError):
            return self._run_request("read", key, request)["ETag"]
        return None

    def get_object(self, key: str, **conditions: str) -> tuple[bytes, dict[str, Any]]:
        def request() -> tuple[bytes, dict[str, Any]]:
            response = self.client.get_object(**self.get_object_params(key), **conditions)
            return response["Body"].read(), response

        return self._run_request("read", key, request)

    def read(self, key: str) -> bytes:
        return self.get_object(key)[0]

    def open(self, key: str, version: str | None = None) -> IO[bytes]:
        return _RangedFile(self, key, version)  # type: ignore[return-value]

    def write(self, key: str, data: bytes | IO[bytes], **conditions: str) -> None:
        body = io.BytesIO(data) if isinstance(data, bytes) else data
        start, params = body.tell(), self.get_object_params(key) | conditions
        if content_type := get_content_type(key):
            # A rerun replaces pages and clips under their keys, so browsers must revalidate.
            params |= {"ContentType": content_type, "CacheControl": "private, no-cache"}

        def request() -> None:
            body.seek(start)
            self.client.put_object(**params, Body=body)

        self._run_request("write", key, request)

    def put_if_match(self, key: str, data: bytes, expected: str | None) -> bool:
        try:
            self.write(key, data, **({"IfMatch": expected} if expected else {"IfNoneMatch": "*"}))
        except ChangedError, NotFoundError:
            # If an earlier attempt's response was lost, the retry conflicts with that attempt.
            with suppress(NotFoundError):
                return self.read(key) == data
            return False
        return True

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            request = partial(self.client.delete_object, **self.get_object_params(key))
            self._run_request("delete", key, request)


class _RangedFile(Seekable):
    """Reads by range requests. Readahead doubles on sequential reads and resets after a seek."""

    def __init__(self, store: S3Store, key: str, version: str | None) -> None:
        self.store, self.key = store, key
        condition = {"IfMatch": version} if version else {}
        byte_range = f"bytes=0-{MIN_READAHEAD_BYTES - 1}"
        self.buffer, response = store.get_object(key, Range=byte_range, **condition)
        self.size = int(response["ContentRange"].rpartition("/")[2])
        self.etag = response["ETag"]
        self.buffer_start = 0

    def read(self, size: int | None = -1) -> bytes:
        end = self.size if size is None or size < 0 else min(self.size, self.position + size)
        blocks = []
        while self.position < end:
            if not 0 <= self.position - self.buffer_start < len(self.buffer):
                self._fill_buffer(end - self.position)
            blocks.append(self.buffer[self.position - self.buffer_start : end - self.buffer_start])
            self.position += len(blocks[-1])
        return b"".join(blocks)

    def _fill_buffer(self, min_size: int) -> None:
        readahead = MIN_READAHEAD_BYTES
        if 0 <= self.position - self.buffer_start - len(self.buffer) < MAX_SEQUENTIAL_GAP_BYTES:
            readahead = min(2 * len(self.buffer), MAX_READAHEAD_BYTES)
        byte_range = f"bytes={self.position}-{self.position + max(min_size, readahead) - 1}"
        self.buffer, _ = self.store.get_object(self.key, Range=byte_range, IfMatch=self.etag)
        self.buffer_start = self.position
