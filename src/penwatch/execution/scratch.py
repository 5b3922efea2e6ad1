"""Temporary directories for Ray. One that a killed process leaves is removed by the next."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

DIRECTORY_PREFIX = "penwatch-ray-"
MAX_PARENT_PATH_BYTES = 16
"""Ray's socket paths add 65 bytes to the directory's, and a socket path is limited to 103."""


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a new directory. After an exception it is kept, for its logs, until the next call."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    parent = parent if len(os.fsencode(parent)) <= MAX_PARENT_PATH_BYTES else "/tmp"
    Path(parent).mkdir(parents=True, exist_ok=True)
    _remove_stale_directories(Path(parent))
    directory = Path(tempfile.mkdtemp(prefix=DIRECTORY_PREFIX, dir=parent))
    with FileLock(directory / "lock"):
        (directory / "locked").touch()
        yield directory
    shutil.rmtree(directory, ignore_errors=True)


def _remove_stale_directories(parent: Path) -> None:
    for directory in parent.glob(f"{DIRECTORY_PREFIX}*"):
        with suppress(OSError):  # It is locked, or belongs to another user.
            if directory.lstat().st_uid == os.getuid() and (directory / "locked").exists():
                with FileLock(directory / "lock", timeout=0):
                    shutil.rmtree(directory)
