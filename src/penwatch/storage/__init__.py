"""Local directories and S3 buckets behind one interface, and the layout of the output."""

from functools import cache
from pathlib import Path

from penwatch.storage.local import LocalStore
from penwatch.storage.store import ObjectInfo, Store

__all__ = ["ObjectInfo", "Store", "open_store"]


@cache
def open_store(url: str) -> Store:
    """Return the cached store for `url`, which is `s3://bucket/prefix` or a directory path."""
    if url.startswith("s3://"):
        from penwatch.storage.s3 import S3Store

        return S3Store(url)
    return LocalStore(Path(url))
