"""A `Store` on a local or network file system."""

import errno
import io
import os
import shutil
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from filelock import FileLock

from penwatch.errors import SettingsError, StorageError
from penwatch.storage.retry import call_with_retry
from penwatch.storage.store import PAGE_SIZE, ChangedError, NotFoundError, ObjectInfo, Page, Store

STAGING_PREFIX = "work/staging"
TRANSIENT_ERRNOS = {
    errno.EAGAIN,
    errno.ECONNRESET,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EIO,
    errno.ENETUNREACH,
    errno.ETIMEDOUT,
}
"""The errors of a network file system whose server is unavailable."""
ERROR_TYPES_BY_ERRNO = {errno.ENOENT: NotFoundError, errno.ESTALE: ChangedError}


@contextmanager
def _translate_errors(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error_type = ERROR_TYPES_BY_ERRNO.get(error.errno or 0, StorageError)
        raise error_type(f"Cannot {action} {error.filename or path}: {error.strerror}.") from None


def _run_request[Result](action: str, path: Path, request: Callable[[], Result]) -> Result:
    with _translate_errors(action, path):
        try:
            return request()  # Fast path: setting up retries costs more than most requests.
        except OSError as error:
            if not _is_transient(error):
                raise
        return call_with_retry(request, _is_transient)


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in TRANSIENT_ERRNOS


def _format_version(stat_result: os.stat_result) -> str:
    return f"{stat_result.st_size}-{stat_result.st_mtime_ns}"


def _stat_object(key: str, file: Path | os.DirEntry[str]) -> ObjectInfo | None:
    try:
        stat_result = file.stat()
    except FileNotFoundError:  # Renamed or deleted since the listing, or a broken symlink.
        return None
    return ObjectInfo(key, stat_result.st_size, _format_version(stat_result), stat_result.st_mtime)


class _Pager:
    """Lists and sorts each directory once, because `os.scandir` has no order."""

    def __init__(self, root: Path, size: int) -> None:
        self._root, self._size = root, size
        self._keys_by_prefix: dict[str, list[str]] = {}
        self._visited_paths: set[Path] = set()

    def __call__(self, prefix: str, start_after: str) -> Page:
        request = partial(self._list_page, prefix, start_after)
        return _run_request("list", self._root / prefix, request)

    def _list_page(self, prefix: str, start_after: str) -> Page:
        if prefix not in self._keys_by_prefix:
            self._keys_by_prefix[prefix] = self._list_keys(prefix)
        keys = self._keys_by_prefix[prefix]
        start_index = bisect_right(keys, start_after)
        page_keys = keys[start_index : start_index + self._size]
        files = (_stat_object(key, self._root / key) for key in page_keys if not key.endswith("/"))
        prefixes = [key for key in page_keys if key.endswith("/")]
        last_key = page_keys[-1] if start_index + self._size < len(keys) else None
        return Page(prefixes, [info for info in files if info], last_key)

    def _list_keys(self, prefix: str) -> list[str]:
        path = (self._root / prefix).resolve()
        # Symlinks may form a cycle.
        if path in self._visited_paths or path.name == "lost+found" or not path.is_dir():
            return []
        names = [entry.name + ("/" if entry.is_dir() else "") for entry in os.scandir(path)]
        self._visited_paths.add(path)
        return sorted(prefix + name for name in names)


class _RetryingFile(io.FileIO):
    """Raises `StorageError` for a failed read, so that it is not mistaken for corrupt video."""

    def read(self, size: int | None = -1) -> bytes:
        start, read = self.tell(), super().read

        def request() -> bytes:
            self.seek(start)
            return read(size)

        return _run_request("read", Path(str(self.name)), request)

    def matches_version(self, version: str) -> bool:
        """Accept a file that has grown too, because a recorder may still be appending to it."""
        stat_result, listed_size = os.fstat(self.fileno()), int(version.partition("-")[0])
        return _format_version(stat_result) == version or stat_result.st_size > listed_size


class LocalStore(Store):
    def __init__(self, root: Path) -> None:
        self.root, self.url = root, str(root)

    def check_access(self, *, create: bool = False) -> None:
        if create:
            with _translate_errors("create", self.root):
                self.root.mkdir(parents=True, exist_ok=True)
        if not self.root.is_dir():
            raise SettingsError(f"The directory {self.root} does not exist.")

    def list_objects(self, prefix: str = "") -> Iterator[ObjectInfo]:
        directory, slash, name_prefix = prefix.rpartition("/")
        walk = partial(self._walk_directory, directory + slash, name_prefix, frozenset())
        yield from _run_request("list", self.root / directory, lambda: list(walk()))

    def _walk_directory(
        self, prefix: str, name_prefix: str, ancestors: frozenset[Path]
    ) -> Iterator[ObjectInfo]:
        path = (self.root / prefix).resolve()
        if path in ancestors:  # Symlinks may form a cycle.
            return
        try:
            entries = list(os.scandir(path))
        except FileNotFoundError, NotADirectoryError:
            return
        for entry in entries:
            if not entry.name.startswith(name_prefix) or entry.name == "lost+found":
                continue
            if entry.is_dir():
                yield from self._walk_directory(f"{prefix}{entry.name}/", "", ancestors | {path})
            elif entry.is_file() and (info := _stat_object(prefix + entry.name, entry)):
                yield info

    def create_pager(self, size: int = PAGE_SIZE) -> _Pager:
        return _Pager(self.root, size)

    def get_version(self, key: str) -> str | None:
        try:
            stat_result = _run_request("read", self.root / key, (self.root / key).stat)
        except NotFoundError:
            return None
        # The inode distinguishes two writes within the resolution of the modification time.
        return f"{_format_version(stat_result)}-{stat_result.st_ino}"

    def read(self, key: str) -> bytes:
        return _run_request("read", self.root / key, (self.root / key).read_bytes)

    def open(self, key: str, version: str | None = None) -> IO[bytes]:
        path = self.root / key
        file = _run_request("read", path, partial(_RetryingFile, path))
        if version and not _run_request("read", path, partial(file.matches_version, version)):
            file.close()
            raise ChangedError(f"Cannot read {path}: it was replaced after listing. Run again.")
        return file

    def write(self, key: str, data: bytes | IO[bytes]) -> None:
        path, body = self.root / key, io.BytesIO(data) if isinstance(data, bytes) else data
        _run_request("write", path, partial(self._write_atomically, path, body, body.tell()))

    def _write_atomically(self, path: Path, body: IO[bytes], start: int) -> None:
        staged_path = self.root / STAGING_PREFIX / uuid.uuid4().hex
        staged_path.parent.mkdir(parents=True, exist_ok=True)
        body.seek(start)
        try:
            with staged_path.open("wb") as file:
                shutil.copyfileobj(body, file)
                file.flush()
                os.fsync(file.fileno())
            call_with_retry(partial(_move_file, staged_path, path), _is_parent_missing, timeout_s=0)
        finally:
            staged_path.unlink(missing_ok=True)

    def put_if_match(self, key: str, data: bytes, expected: str | None) -> bool:
        with _translate_errors("write", self.root / key), FileLock(self.root / "state/swap.lock"):
            if self.get_version(key) != expected:
                return False
            self.write(key, data)
        return True

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            path = self.root / key
            _run_request("delete", path, partial(path.unlink, missing_ok=True))
            self._remove_empty_directories(Path(key).parent)

    def _remove_empty_directories(self, directory: Path) -> None:
        """Remove `directory` and its ancestors below the root, up to the first non-empty one."""
        if directory != Path(STAGING_PREFIX):
            with suppress(OSError):
                for path in [directory, *directory.parents][:-1]:
                    (self.root / path).rmdir()


def _move_file(staged_path: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    staged_path.replace(path)


def _is_parent_missing(error: BaseException) -> bool:
    """Another run may remove a new, empty directory before the file is moved into it."""
    return isinstance(error, FileNotFoundError)
