"""The `Store` interface, with its errors and listing types."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from penwatch.errors import StorageError

PAGE_SIZE = 1000
MAX_WRITE_ATTEMPTS = 50
CONTENT_TYPES = {"html": "text/html; charset=utf-8", "jpg": "image/jpeg", "mp4": "video/mp4"}
"""By file extension, for the objects that are served to browsers."""


def get_content_type(key: str) -> str | None:
    return CONTENT_TYPES.get(key.rpartition(".")[2])


class NotFoundError(StorageError):
    """No object has this key."""


class ChangedError(StorageError):
    """The object no longer has the requested version."""


class DamagedError(StorageError):
    """The object's content is invalid for its key."""


class ConflictError(StorageError):
    """A conditional write failed `MAX_WRITE_ATTEMPTS` times."""


class ObjectInfo(NamedTuple):
    key: str
    size: int
    version: str
    """Changes whenever the object is replaced."""
    modified_s: float
    is_archived: bool = False
    """Whether it must be restored from cold storage before it can be read."""


class Page(NamedTuple):
    """One page of a non-recursive listing, sorted by key."""

    prefixes: list[str]
    """Keys that end in `/`."""
    files: list[ObjectInfo]
    last_key: str | None
    """The key to continue after. None on the last page."""


Pager = Callable[[str, str], Page]
"""Takes a prefix that ends in `/`, and the key to start after."""


class Seekable(io.RawIOBase):
    """Base class of a file with a known `size`. Subclasses read from `position`."""

    size: int
    position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position


class Store(ABC):
    """Objects under one root, addressed by `/`-separated keys."""

    url: str

    @abstractmethod
    def check_access(self, *, create: bool = False) -> None:
        """Raise unless the root is accessible. `create` creates a missing local directory."""

    @abstractmethod
    def list_objects(self, prefix: str = "") -> Iterator[ObjectInfo]:
        """Yield every object whose key starts with `prefix`, recursively."""

    @abstractmethod
    def create_pager(self, size: int = PAGE_SIZE) -> Pager:
        """Return a pager with `size` keys per page. It may cache, so create one per traversal."""

    def list_prefixes(self, parent_prefix: str) -> Iterator[str]:
        """Yield the prefixes directly under `parent_prefix`."""
        pager = self.create_pager()
        page = Page([], [], "")
        while page.last_key is not None:
            page = pager(parent_prefix, page.last_key)
            yield from page.prefixes

    @abstractmethod
    def get_version(self, key: str) -> str | None:
        """Return the object's current version, or None if `key` does not exist."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def open(self, key: str, version: str | None = None) -> IO[bytes]:
        """Return a seekable file that fetches on demand.

        Raise `ChangedError` if `version`, taken from a listing, is no longer current.
        """

    @abstractmethod
    def write(self, key: str, data: bytes | IO[bytes]) -> None:
        """Create or replace the object atomically."""

    @abstractmethod
    def put_if_match(self, key: str, data: bytes, expected: str | None) -> bool:
        """Write if the version is `expected` (None: absent). Return whether it was written."""

    def read_modify_write[Result](
        self, keys: list[str], modify: Callable[[], tuple[Result, dict[str, bytes]]]
    ) -> Result:
        """Update `keys` with optimistic concurrency, and return the last result of `modify`.

        `modify` reads its inputs and returns a result and the data to write by key, if any. Each
        write is conditional on the key's version from before that call, and a conflict repeats
        the call. Keys are written in order, not atomically.
        """
        for _ in range(MAX_WRITE_ATTEMPTS):
            versions = {key: self.get_version(key) for key in keys}
            result, updates = modify()
            if all(self.put_if_match(key, data, versions[key]) for key, data in updates.items()):
                return result
        raise ConflictError(
            f"Cannot write {self.url}/{keys[0]}: {MAX_WRITE_ATTEMPTS} conditional writes failed. "
            "The store must support If-Match and If-None-Match."
        )

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None: ...
