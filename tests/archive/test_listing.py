"""Listing an archive: skipped files, the probe cache, and DST transitions."""

import os
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from penwatch.archive import listing
from penwatch.archive.start_times import NO_DURATION_REASON, NO_TIME_REASON, REPEATED_HOUR_REASON
from penwatch.clock import to_datetime
from penwatch.errors import SettingsError
from penwatch.simulation.recorder import TICKS_PER_S, write_hikvision
from penwatch.storage import open_store
from penwatch.storage.layout import Output
from tests.archive.spy_store import SpyStore, find_recordings, list_paths
from tests.support.color_detector import encode_frames, write_recording
from tests.support.containers import build_tar, write_file
from tests.support.farm import DAY, make_local_time

DST_START, DST_END = date(2025, 3, 30), date(2025, 10, 26)


def format_utc_starts(result):
    return {file.path: f"{to_datetime(file.start_us):%H:%M}" for file in result.timed}


def get_problems(recordings):
    return {recording.path: recording.problem for recording in recordings}


def write_with_stream_clock(path, clock):
    return write_recording(path, 1, container="hikvision", clock=clock)


def test_listing_lists_only_dates_near_day(tmp_path):
    for age_days in range(365):
        day = DAY - timedelta(age_days)
        write_file(tmp_path / f"{day}/ch01_{day:%Y%m%d}080000.mp4")
    archive = SpyStore(tmp_path)
    result = find_recordings(archive, "{date}/ch01_*")
    assert list_paths(result.timed) == ["2025-03-01/ch01_20250301080000.mp4"]
    assert len(archive.listed_keys) == 2
    assert archive.opened_keys == []


def test_listing_reports_non_videos_and_partial_uploads_of_day_as_skipped(tmp_path):
    stem = "ch01_20250301080000"
    skipped = [f"{stem}.{suffix}" for suffix in ("JPG", "idx", "mp4_", "mp4.part", "mp4.6eF5b5da")]
    skipped += [f".{stem}.mp4.Xy12Zq", "Thumbs.db", "2025-03-01/notes.txt"]
    unlisted = ["ch01_20250302003000.jpg", "2025-03-02/notes.txt", f".snapshot/{stem}.mp4"]
    for path in *skipped, *unlisted, f"{stem}.mp4":
        write_file(tmp_path / path)
    result = find_recordings(SpyStore(tmp_path))
    assert list_paths(result.timed) == [f"{stem}.mp4"]
    assert result.untimed == []
    assert list_paths(result.skipped) == sorted(skipped)
    assert "not finished" in get_problems(result.skipped)[f"{stem}.mp4_"]


def test_listing_reports_reason_for_untimed_files(tmp_path):
    write_recording(tmp_path / "clip.mp4", 1)
    write_file(tmp_path / "2025-03-01T08-00-00 motion.mp4")
    assert get_problems(find_recordings(SpyStore(tmp_path)).untimed) == {
        "clip.mp4": NO_TIME_REASON,
        "2025-03-01T08-00-00 motion.mp4": NO_DURATION_REASON,
    }


def test_probe_cache_opens_each_version_once_and_evicts_deleted_files(tmp_path):
    nvr, output = tmp_path / "nvr", Output(str(tmp_path / "output"), "farm")

    def run_listing():
        archive = SpyStore(nvr)
        result = find_recordings(archive, output=output)
        return format_utc_starts(result), sorted(archive.opened_keys)

    write_with_stream_clock(nvr / "a.mp4", make_local_time("08:00"))
    write_with_stream_clock(nvr / "b.mp4", make_local_time("09:00"))
    write_file(nvr / "c.tar", build_tar({}))
    assert run_listing() == ({"a.mp4": "07:00", "b.mp4": "08:00"}, ["a.mp4", "b.mp4", "c.tar"])
    assert run_listing() == ({"a.mp4": "07:00", "b.mp4": "08:00"}, [])
    (nvr / "b.mp4").unlink()
    (nvr / "c.tar").unlink()
    write_with_stream_clock(nvr / "a.mp4", make_local_time("10:00"))
    assert run_listing() == ({"a.mp4": "09:00"}, ["a.mp4"])
    [cache_file] = (tmp_path / "output/state/farm/probes").iterdir()
    assert "b.mp4" not in cache_file.read_text()


def test_cold_storage_objects_report_reason_and_keep_cached_times(s3, bucket, tmp_path):
    archive, output = open_store(f"s3://{bucket}"), Output(f"s3://{bucket}/output", "farm")
    stream = write_with_stream_clock(tmp_path / "stream", make_local_time("08:00")).read_bytes()
    tar = build_tar({"ch01_20250301090000.mp4": b"x"})
    cached_objects = {"known.mp4": stream, "known.tar": tar}
    for key, data in cached_objects.items():
        archive.write(key, data)
    find_recordings(archive, output=output)
    new_objects = {"new.mp4": stream, "new.tar": tar, "ch01_20250301100000.mp4": b"x"}
    for key, data in (cached_objects | new_objects).items():
        s3.put_object(Bucket=bucket, Key=key, Body=data, StorageClass="GLACIER")
    result = find_recordings(archive, output=output)
    assert list(format_utc_starts(result).values()) == ["07:00", "08:00", "09:00"]
    assert list_paths(result.untimed) == ["new.mp4", "new.tar"]
    assert result.skipped == []
    assert {file.problem for file in result.timed + result.untimed} == {listing.COLD_STORAGE_REASON}


def test_listing_excludes_output_nested_in_archive(tmp_path):
    for directory in "out", "outside":
        write_file(tmp_path / directory / "ch01_20250301080000.mp4")
    result = find_recordings(SpyStore(tmp_path), output=Output(str(tmp_path / "out"), "farm"))
    assert list_paths(result.timed) == ["outside/ch01_20250301080000.mp4"]


def test_listing_over_max_files_raises_before_opening_any(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FILES", 2)
    for stem in "abc":
        write_file(tmp_path / f"{stem}.mp4")
    archive = SpyStore(tmp_path)
    with pytest.raises(SettingsError, match="matches 3 files"):
        find_recordings(archive)
    assert archive.opened_keys == []


def test_time_in_dst_gap_suggests_timezone_setting(tmp_path):
    write_file(tmp_path / "20250330023000.mp4")
    [untimed] = find_recordings(SpyStore(tmp_path), date=DST_START).untimed
    assert "`timezone`" in untimed.problem
    result = find_recordings(SpyStore(tmp_path), date=DST_START, zone=ZoneInfo("Etc/GMT-1"))
    assert format_utc_starts(result) == {"20250330023000.mp4": "01:30"}


def resolve_dst_end_files(directory, minutes_by_name, uploaded_utc=None):
    """Write files on `DST_END`, and return each one's UTC start or problem.

    At 01:00 UTC, local time goes from 03:00 back to 02:00. Each name is prefixed with the date.
    """
    frames = encode_frames(2)
    for name, minutes in minutes_by_name.items():
        path = directory / f"20251026{name}.mp4"
        last_frames = [frame.shift_by((minutes * 60 - 2) * TICKS_PER_S) for frame in frames]
        write_hikvision(path, frames + last_frames, codec="h264", started_at=None)
        if uploaded_utc:
            modified_s = datetime.fromisoformat(f"{DST_END} {uploaded_utc}Z").timestamp()
            os.utime(path, (modified_s, modified_s))
    result = find_recordings(SpyStore(directory), date=DST_END)
    outcomes = format_utc_starts(result) | get_problems(result.untimed)
    return [outcomes[f"20251026{name}.mp4"] for name in minutes_by_name]


@pytest.mark.parametrize(
    ("minutes_by_name", "expected"),
    [
        ({"023000": 10}, [REPEATED_HOUR_REASON]),
        ({"023000+0100": 10, "023000+0200": 10}, ["01:30", "00:30"]),
        ({"025000_20251026021000": 20}, ["00:50"]),
        ({"023000_20251026031000": 40, "022000_20251026031000": 110}, ["01:30", "00:20"]),
        ({"021000_20251026022000": 10}, [REPEATED_HOUR_REASON]),
        (
            {"015000": 25, "021500": 25, "024000": 25, "020500": 25},
            ["23:50", "00:15", "00:40", "01:05"],
        ),
        (
            {"020500": 1, "021000": 25, "023500": 30, "030500": 5},
            [REPEATED_HOUR_REASON, "01:10", "01:35", "02:05"],
        ),
        (
            {"013000": 30, "020000": 30, "023000": 30, "030000": 30},
            ["23:30", REPEATED_HOUR_REASON, REPEATED_HOUR_REASON, "02:00"],
        ),
    ],
    ids=[
        "single",
        "offset",
        "end",
        "duration",
        "both-repeat",
        "forward",
        "backward",
        "overwritten",
    ],
)
def test_repeated_hour_is_resolved_only_with_evidence(tmp_path, minutes_by_name, expected):
    assert resolve_dst_end_files(tmp_path, minutes_by_name) == expected


@pytest.mark.parametrize(
    ("uploaded_utc", "expected"),
    [("00:45", "00:30"), ("01:45", REPEATED_HOUR_REASON), ("00:05", REPEATED_HOUR_REASON)],
)
def test_repeated_hour_excludes_start_after_upload(tmp_path, uploaded_utc, expected):
    assert resolve_dst_end_files(tmp_path, {"023000": 10}, uploaded_utc) == [expected]
