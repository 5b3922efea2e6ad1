"""Read a recording's bytes, from a plain file or from a bundle."""

import os
import struct
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import IO, cast

from penwatch.errors import StorageError
from penwatch.execution.isolation import pause_watchdog
from penwatch.schemas.recordings import Recording
from penwatch.storage import Store
from penwatch.storage.store import Seekable

ZIP_LOCAL_HEADER = struct.Struct("<26xHH")
BLOCK_BYTES = 256 << 10


def open_recording(archive: Store, recording: Recording) -> IO[bytes]:
    """Open `recording` at its listed size, so that a growing file reads the same all run."""
    if recording.member and recording.member.is_deflated:
        inflater = _get_inflater(archive, recording, os.getpid())
        return cast(IO[bytes], _RangeReader(inflater.read_at, recording.size))
    return _open_stored_bytes(archive, recording)


def _open_stored_bytes(archive: Store, recording: Recording) -> IO[bytes]:
    member = recording.member
    file = archive.open(member.bundle if member else recording.path, recording.version)
    first_byte, size = (member.first_byte, member.stored_size) if member else (0, recording.size)

    def read_at(position: int, count: int) -> bytes:
        file.seek(first_byte + position)
        return file.read(count)

    if member and member.bundle.lower().endswith(".zip"):
        # A zip's central directory points to the member's local header, whose length varies.
        header = read_at(0, ZIP_LOCAL_HEADER.size).ljust(ZIP_LOCAL_HEADER.size, b"\0")
        first_byte += ZIP_LOCAL_HEADER.size + sum(ZIP_LOCAL_HEADER.unpack(header))
    return cast(IO[bytes], _RangeReader(read_at, size, file.close))


class _RangeReader(Seekable):
    def __init__(
        self,
        read_at: Callable[[int, int], bytes],
        size: int,
        on_close: Callable[[], None] = lambda: None,
    ) -> None:
        self._read_at, self.size, self._on_close = read_at, size, on_close

    def read(self, size: int | None = -1) -> bytes:
        remaining = self.size - self.position
        count = remaining if size is None or size < 0 else min(size, remaining)
        data = self._read_at(self.position, count) if count > 0 else b""
        self.position += len(data)
        return data

    def close(self) -> None:
        self._on_close()
        super().close()


class _Inflater:
    """Inflates `deflated` lazily into a temporary file. Corrupt data ends the recording."""

    def __init__(self, deflated: IO[bytes]) -> None:
        self._deflated, self._decompressor = deflated, zlib.decompressobj(-zlib.MAX_WBITS)
        self._size, self._is_at_eof = 0, False
        self._lock = threading.Lock()

    def read_at(self, position: int, count: int) -> bytes:
        with self._lock:
            try:
                self._file.seek(self._size)
                while self._size < position + count and not self._is_at_eof:
                    self._size += self._file.write(self._inflate_block())
                self._file.seek(position)
                return self._file.read(count)
            except OSError as error:
                _get_inflater.cache_clear()
                directory = tempfile.gettempdir()
                raise StorageError(f"Cannot unzip into {directory}: {error.strerror}.") from None

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _inflate_block(self) -> bytes:
        compressed = self._decompressor.unconsumed_tail or self._deflated.read(BLOCK_BYTES)
        try:
            block = self._decompressor.decompress(compressed, BLOCK_BYTES)
        except zlib.error:
            compressed = block = b""
        self._is_at_eof = self._decompressor.eof or not (compressed or block)
        return block


@lru_cache(maxsize=2)
def _get_inflater(archive: Store, recording: Recording, pid: int) -> _Inflater:
    """Cache the inflater, as each mount reopens `recording`. `pid` separates forked processes."""
    return _Inflater(_open_stored_bytes(archive, recording))


class ByteSource:
    """A file object that defers storage errors, which FFmpeg would treat as corruption or EOF."""

    def __init__(self, archive: Store, recording: Recording) -> None:
        with pause_watchdog():
            self._file = open_recording(archive, recording)
        self.close = self._file.close
        self.origin = 0
        """The byte offset that FFmpeg sees as 0."""
        self._error: StorageError | None = None

    def tell(self) -> int:
        return self._file.tell() - self.origin

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset if whence else self.origin + offset, whence) - self.origin
        except OSError, OverflowError, ValueError:  # A corrupt index can hold any offset.
            return -1

    def read(self, size: int) -> bytes:
        try:
            with pause_watchdog():
                return b"" if self._error else self._file.read(size)
        except StorageError as error:
            self._error = error
            return b""

    def peek(self, position: int, size: int) -> bytes:
        """Read `size` bytes at `position` without moving the file position."""
        previous_position = self.tell()
        self.seek(position)
        data = self.read(size)
        self.seek(previous_position)
        return data

    def find(self, marker: bytes, first_byte: int) -> int | None:
        """Return the offset in the recording of the first `marker` from `first_byte` on."""
        while block := self.peek(first_byte - self.origin, BLOCK_BYTES + len(marker) - 1):
            if marker in block:
                return first_byte + block.index(marker)
            first_byte += BLOCK_BYTES
        self.raise_storage_error()
        return None

    def raise_storage_error(self) -> None:
        if self._error:
            raise self._error
