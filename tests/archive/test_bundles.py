"""Listing and reading recordings inside tar and zip files."""

import os
import random
import zipfile

import pytest

from penwatch.archive import bundles
from penwatch.archive.chunks import split_recording
from penwatch.errors import StorageError
from penwatch.storage import open_store
from penwatch.storage.layout import Output
from penwatch.video.source import open_recording
from tests.archive.spy_store import SpyStore, find_recordings, list_paths
from tests.support.containers import build_deflated_zip, build_tar, build_zip, write_file

CH1_0800 = "ch01_20250301080000.mp4"
CH1_0900 = "ch01_20250301090000.mp4"
CH2_0800 = "ch02_20250301080000.mp4"
MEMBERS = {name: random.Random(name).randbytes(700_000) for name in (CH1_0800, CH1_0900, CH2_0800)}
SMALL_MEMBERS = {CH1_0800: b"x"}
BUNDLE_FORMATS = [("tar", build_tar), ("zip", build_zip), ("ZIP", build_deflated_zip)]


def list_base_names(recordings):
    return [path.rpartition("/")[2] for path in list_paths(recordings)]


def set_encrypted_flag(zip_data):
    offset = zip_data.index(b"PK\x01\x02") + 8
    return zip_data[:offset] + b"\x01" + zip_data[offset + 1 :]


@pytest.mark.parametrize("member_prefix", ["", "./", "2025-03-01/"])
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("**/ch01_*", [CH1_0800, CH1_0900]),
        ("nvr/{date:%Y-%m-%d}/ch01_*", [CH1_0800, CH1_0900]),
        ("nvr/{date}.tar/ch01_*", [CH1_0800, CH1_0900]),
        ("nvr/*/ch0{2,3}_*", [CH2_0800]),
        ("nvr/{date}.tar", [CH1_0800, CH2_0800, CH1_0900]),
        ("nvr/ch01_*", []),
    ],
)
def test_pattern_matches_bundle_as_directory(tmp_path, member_prefix, files, expected):
    members = {member_prefix + name: b"x" for name in MEMBERS}
    write_file(tmp_path / "nvr/2025-03-01.tar", build_tar(members))
    assert list_base_names(find_recordings(SpyStore(tmp_path), files).timed) == expected


@pytest.mark.parametrize(("suffix", "build_bundle"), BUNDLE_FORMATS)
@pytest.mark.parametrize("backend", ["local", "s3"])
def test_open_recording_reads_any_member_range(request, tmp_path, backend, suffix, build_bundle):
    url = f"s3://{request.getfixturevalue('bucket')}/nvr" if backend == "s3" else str(tmp_path)
    archive, rng = open_store(url), random.Random(1)
    archive.write(f"2025-03-01.{suffix}", build_bundle(MEMBERS))
    _, recording = find_recordings(archive, "{date}/ch01_*").timed
    with open_recording(archive, recording) as file:
        assert file.seek(0, os.SEEK_END) == 700_000
        for _ in range(20):
            offset, size = rng.randrange(720_000), rng.randrange(300_000)
            file.seek(offset)
            assert file.read(size) == MEMBERS[CH1_0900][offset : offset + size]


def test_deflated_member_is_inflated_once_and_not_split(tmp_path):
    write_file(tmp_path / "day.zip", build_deflated_zip(MEMBERS))
    archive = SpyStore(tmp_path)
    [recording] = find_recordings(archive, "**/ch02_*").timed
    archive.opened_keys.clear()
    for _ in range(3):
        with open_recording(archive, recording) as file:
            assert file.read() == MEMBERS[CH2_0800]
    assert len(archive.opened_keys) == 1
    assert len(split_recording(recording, chunk_mb=0.01)) == 1


def test_open_recording_limits_growing_file_to_listed_size(tmp_path):
    write_file(tmp_path / CH1_0800, b"first")
    [recording] = find_recordings(SpyStore(tmp_path)).timed
    write_file(tmp_path / CH1_0800, b"first and more")
    with open_recording(SpyStore(tmp_path), recording) as file:
        assert file.read() == b"first"
        assert file.seek(0, os.SEEK_END) == 5


def test_listing_opens_only_bundles_near_day_and_caches_them(tmp_path):
    for date in "2024-03-01", "2025-02-20", "2025-03-02", "2025-03-10":
        write_file(tmp_path / f"nvr/{date}.tar", build_tar(SMALL_MEMBERS))
    output = Output(str(tmp_path / "output"), "farm")
    first_run, second_run = SpyStore(tmp_path / "nvr"), SpyStore(tmp_path / "nvr")
    assert find_recordings(first_run, output=output) == find_recordings(second_run, output=output)
    assert first_run.opened_keys == ["2025-03-02.tar"]
    assert second_run.opened_keys == []


@pytest.mark.parametrize(
    ("size", "expected"), [(1_000_000, [CH1_0800]), (512 + 700_416, [CH1_0800]), (100, [])]
)
def test_truncated_tar_yields_complete_members_and_reason(tmp_path, size, expected):
    write_file(tmp_path / "day.tar", build_tar(MEMBERS)[:size])
    result = find_recordings(SpyStore(tmp_path))
    assert list_base_names(file for file in result.timed if not file.problem) == expected
    [bundle] = result.untimed
    assert (bundle.path, bundle.problem) == ("day.tar", bundles.TRUNCATED_REASON)


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("2025-03-01.zip", build_zip(SMALL_MEMBERS)[:-30], "cut off"),
        ("2025-03-01.tar.gz", build_tar(SMALL_MEMBERS, "w:gz"), "compressed as a whole"),
        ("2025-03-01.tar", build_tar(SMALL_MEMBERS, "w:gz"), "compressed as a whole"),
        ("2025-03-01.zip", set_encrypted_flag(build_zip(SMALL_MEMBERS)), "encrypted"),
        ("2025-03-01.zip", build_zip(SMALL_MEMBERS, zipfile.ZIP_LZMA), "other than deflate"),
    ],
    ids=["truncated", "tar.gz", "misnamed", "encrypted", "lzma"],
)
def test_unsupported_bundle_reports_reason(tmp_path, name, data, reason):
    write_file(tmp_path / name, data)
    result = find_recordings(SpyStore(tmp_path), "{date}/ch01_*")
    [recording] = result.timed + result.untimed
    assert reason in recording.problem


def test_bundle_over_max_members_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_MEMBERS", 2)
    write_file(tmp_path / "day.tar", build_tar(MEMBERS))
    assert "over 2 files" in find_recordings(SpyStore(tmp_path)).untimed[0].problem


def test_listing_skips_macos_metadata_members(tmp_path):
    write_file(tmp_path / "day.zip", build_zip({CH1_0800: b"x", f"__MACOSX/._{CH1_0800}": b"x"}))
    result = find_recordings(SpyStore(tmp_path), "**/ch01_*")
    assert list_base_names(result.timed) == [CH1_0800]
    assert list_base_names(result.skipped) == [f"._{CH1_0800}"]


@pytest.mark.parametrize(("suffix", "build_bundle"), BUNDLE_FORMATS)
def test_listing_propagates_storage_error_from_bundle(tmp_path, suffix, build_bundle):
    class FailingStore(SpyStore):
        def open(self, key, version=None):
            file = super().open(key)
            file.read = lambda size: self.read("missing-key")
            return file

    write_file(tmp_path / f"day.{suffix}", build_bundle(MEMBERS))
    with pytest.raises(StorageError):
        find_recordings(FailingStore(tmp_path))


@pytest.mark.parametrize(("suffix", "build_bundle"), BUNDLE_FORMATS)
def test_fuzzed_bundles_never_raise(tmp_path, suffix, build_bundle):
    original = build_bundle({CH1_0800: b"ab" * 50, "ä" * 60 + CH1_0900: b"cd" * 50})
    rng = random.Random(2)
    for _ in range(300):
        data = bytearray(original)
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(min(len(data), 2600))] = rng.randrange(256)
        write_file(tmp_path / f"day.{suffix}", data)
        archive = SpyStore(tmp_path)
        for recording in find_recordings(archive).timed:
            if not recording.problem:
                assert len(open_recording(archive, recording).read()) <= recording.size
