"""Cache what only opening a file reveals: its stream clock, duration or bundle contents."""

from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime

from pydantic import BaseModel

from penwatch.archive.bundles import BundleContents, is_bundle, read_bundle_contents
from penwatch.archive.stream_clocks import read_stream_clock
from penwatch.execution.isolation import CrashError, call_isolated
from penwatch.schemas.recordings import Recording
from penwatch.schemas.stored import compute_digest
from penwatch.storage import Store, open_store
from penwatch.storage.layout import Output
from penwatch.video.source import open_recording


class FileProbe(BaseModel):
    """One file's probe results. An unset field was never probed; None means no result."""

    version: str
    clock: datetime | None = None
    length_us: int | None = None


class DirectoryProbes(BaseModel):
    """A directory's probe results. Each bundle has its own, which keeps its parent's small."""

    files: dict[str, FileProbe] = {}
    version: str | None = None
    contents: BundleContents | None = None


class ProbeCache:
    """Probes each version of a file in `archive` once. `save` stores the results in `output`.

    A file with a `problem`, such as cold storage, is not opened and keeps its cached results.
    """

    def __init__(self, archive: Store, output: Output | None) -> None:
        self.archive, self.output = archive, output
        self._directories: dict[str, DirectoryProbes] = {}
        self._dirty_directories: set[str] = set()

    def get_stream_clocks(self, files: list[Recording]) -> dict[str, datetime | None]:
        """Return the start time embedded in each of `files`, by path."""
        unprobed = [file for file in files if self._needs_probe(file, "clock")]
        map_requests = self.output.map_requests if self.output else map
        for file, clock in zip(unprobed, map_requests(self._read_clock, unprobed), strict=True):
            self._get_probe(file).clock = clock
            self._dirty_directories.add(_get_parent_path(file))
        return {file.path: self._get_probe(file).clock for file in files}

    def get_duration_us(self, file: Recording) -> int | None:
        """Return the duration of `file`, or None if it is unreadable."""
        if self._needs_probe(file, "length_us"):
            duration_us = None
            with suppress(CrashError):
                duration_us = call_isolated(_measure_duration_us, self.archive.url, file)
            self._get_probe(file).length_us = duration_us
            self._dirty_directories.add(_get_parent_path(file))
        return self._get_probe(file).length_us

    def get_bundle_contents(self, bundle: Recording) -> BundleContents:
        """Return the members of `bundle`, and the reason if the list is incomplete."""
        cached = self._load_directory(bundle.path)
        if cached.version == bundle.version and cached.contents:
            return cached.contents
        if bundle.problem:
            return BundleContents([], bundle.problem)
        contents = read_bundle_contents(self.archive, bundle)
        self._directories[bundle.path] = DirectoryProbes(version=bundle.version, contents=contents)
        self._get_probe(bundle)  # The entry in its parent lets `save` detect its deletion.
        self._dirty_directories |= {bundle.path, _get_parent_path(bundle)}
        return contents

    def save(self, is_deleted: Callable[[str], bool]) -> None:
        """Store the changed directories, and evict their files for which `is_deleted` is true."""
        dirty_paths, self._dirty_directories = sorted(self._dirty_directories), set()
        if not (output := self.output):
            return
        for directory_path in dirty_paths:
            directory = self._directories[directory_path]
            deleted = set() if directory.contents else set(filter(is_deleted, directory.files))
            files = directory.files.items()
            directory.files = {path: probe for path, probe in files if path not in deleted}
            output.store.delete(_get_key(output, path) for path in deleted if is_bundle(path))
            data = directory.model_dump_json(exclude_unset=True).encode()
            output.store.write(_get_key(output, directory_path), data)

    def _read_clock(self, recording: Recording) -> datetime | None:
        with open_recording(self.archive, recording) as file:
            return read_stream_clock(file)

    def _needs_probe(self, file: Recording, field: str) -> bool:
        return not file.problem and field not in self._get_probe(file).model_fields_set

    def _get_probe(self, file: Recording) -> FileProbe:
        probes = self._load_directory(_get_parent_path(file)).files
        if file.path not in probes or probes[file.path].version != file.version:
            probes[file.path] = FileProbe(version=file.version)
        return probes[file.path]

    def _load_directory(self, path: str) -> DirectoryProbes:
        if path not in self._directories:
            stored = self.output and self.output.load_optional(
                _get_key(self.output, path), DirectoryProbes
            )
            self._directories[path] = stored or DirectoryProbes()
        return self._directories[path]


def _measure_duration_us(archive_url: str, file: Recording) -> int | None:
    """Demux every packet of `file` without decoding any."""
    from penwatch.video.demuxer import Demuxer, UnreadableError

    with suppress(UnreadableError), closing(Demuxer(open_store(archive_url), file)) as demuxer:
        return max((gop.end_us for gop in demuxer.iter_gops()), default=None)
    return None


def _get_parent_path(file: Recording) -> str:
    return file.member.bundle if file.member else file.path.rpartition("/")[0]


def _get_key(output: Output, directory_path: str) -> str:
    return output.get_probe_key(compute_digest(directory_path))
