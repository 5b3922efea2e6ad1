"""List the members of a bundle (a tar or zip file) and their byte ranges."""

import posixpath
import re
import tarfile
import zipfile
from typing import IO, NamedTuple

from penwatch.archive.file_names import get_skip_reason
from penwatch.schemas.recordings import BundleMember, Recording
from penwatch.storage import Store
from penwatch.video.source import open_recording

BUNDLE_SUFFIX = re.compile(r"(?i)\.(?:tar|zip|tar\.(?:gz|bz2|xz|zst|lz4)|tgz|tbz2|txz|7z|rar)$")
COMPRESSION_MAGIC = b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"
MAX_MEMBERS = 500_000
MAX_DEFLATED_BYTES = 16 << 30
REPACK_ADVICE = "upload a plain tar, or a zip made with `zip -0`"
COMPRESSED_REASON = f"it is compressed as a whole, so it cannot be read in place: {REPACK_ADVICE}"
TRUNCATED_REASON = "the bundle is cut off or damaged: upload it again"


class BundleEntry(NamedTuple):
    name: str
    size: int
    first_byte: int
    """The offset of the data in a tar, or of the local header in a zip."""
    stored_size: int
    is_deflated: bool = False
    problem: str | None = None

    def to_recording(self, bundle: Recording) -> Recording:
        member = BundleMember(bundle.path, self.first_byte, self.stored_size, self.is_deflated)
        problem = bundle.problem or self.problem or (None if self.size else "the file is empty")
        path = f"{bundle.path}/{self.name}"
        return Recording(path, self.size, bundle.version, None, None, problem, member)


class BundleContents(NamedTuple):
    members: list[BundleEntry]
    problem: str | None = None
    """The reason why `members` may be incomplete."""


def is_bundle(path: str) -> bool:
    """Return whether `path` names a completely uploaded archive file, readable or not."""
    return bool(BUNDLE_SUFFIX.search(path[-8:])) and not get_skip_reason(path)


def strip_bundle_suffix(path: str) -> str:
    """Return the directory name that the bundle at `path` stands for."""
    return BUNDLE_SUFFIX.sub("", path)


def read_bundle_contents(archive: Store, bundle: Recording) -> BundleContents:
    read_members = {".tar": _read_tar, ".zip": _read_zip}.get(bundle.path[-4:].lower())
    if read_members is None:
        return BundleContents([], COMPRESSED_REASON)
    with open_recording(archive, bundle) as file:
        members, problem = read_members(file, bundle.size)
    if len(members) > MAX_MEMBERS:
        members, problem = [], f"it holds over {MAX_MEMBERS:,} files: pack each camera by itself"
    # As in extraction, the last member with a given name wins.
    return BundleContents(list({member.name: member for member in members}.values()), problem)


def _read_tar(file: IO[bytes], bundle_size: int) -> BundleContents:
    members: list[BundleEntry] = []
    try:
        with tarfile.TarFile(fileobj=file, encoding="utf-8", errors="backslashreplace") as tar:
            while len(members) <= MAX_MEMBERS and (info := tar.next()):
                if info.size < 0:
                    return BundleContents(members, TRUNCATED_REASON)
                if info.isreg():
                    members.append(_convert_tar_info(info, bundle_size))
            # tarfile treats a missing or corrupt header as the end of the archive.
            file.seek(tar.offset)
            is_complete = file.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
            return BundleContents(members, None if is_complete else TRUNCATED_REASON)
    except tarfile.TarError, ValueError, IndexError:
        file.seek(0)
        is_compressed = not members and file.read(8).startswith(COMPRESSION_MAGIC)
        return BundleContents(members, COMPRESSED_REASON if is_compressed else TRUNCATED_REASON)


def _convert_tar_info(info: tarfile.TarInfo, bundle_size: int) -> BundleEntry:
    problem = TRUNCATED_REASON if info.offset_data + info.size > bundle_size else None
    if info.issparse():
        problem = "it is stored as a sparse file: run tar without --sparse"
    name = _normalize_name(info.name)
    return BundleEntry(name, info.size, info.offset_data, info.size, problem=problem)


def _read_zip(file: IO[bytes], bundle_size: int) -> BundleContents:
    try:
        with zipfile.ZipFile(file) as zip_file:
            infos = [info for info in zip_file.infolist() if info.filename[-1:] not in "/\\"]
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        return BundleContents([], TRUNCATED_REASON)
    return BundleContents([_convert_zip_info(info, bundle_size) for info in infos])


def _convert_zip_info(info: zipfile.ZipInfo, bundle_size: int) -> BundleEntry:
    is_deflated = info.compress_type == zipfile.ZIP_DEFLATED
    problem = None
    if info.flag_bits & 1:
        problem = "it is encrypted: upload the zip without a password"
    elif not is_deflated and info.compress_type != zipfile.ZIP_STORED:
        problem = f"it is compressed by a method other than deflate: {REPACK_ADVICE}"
    elif is_deflated and info.file_size > MAX_DEFLATED_BYTES:
        problem = f"it is compressed and over {MAX_DEFLATED_BYTES >> 30} GB: {REPACK_ADVICE}"
    elif not 0 <= info.header_offset <= bundle_size - info.compress_size:
        problem = TRUNCATED_REASON
    size = info.file_size if is_deflated else info.compress_size
    name = _normalize_name(info.filename.replace("\\", "/"))
    return BundleEntry(name, size, info.header_offset, info.compress_size, is_deflated, problem)


def _normalize_name(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")
