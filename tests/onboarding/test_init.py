import tarfile
import zipfile
from datetime import datetime, timedelta
from itertools import chain, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penwatch.errors import PenwatchError, SettingsError
from penwatch.onboarding import archive_walk
from penwatch.onboarding.archive_walk import walk_archive
from penwatch.onboarding.init import InitOptions, write_site_file
from penwatch.onboarding.recording_finder import RecordingFinder
from penwatch.site import load_site
from penwatch.storage import open_store
from tests.support import color_detector
from tests.support.farm import DAY, make_local_time

TIMEZONE = "Europe/Amsterdam"
START_TIMES = [
    datetime(2025, 1, 1, 1, 6, 56),
    datetime(2025, 1, 14, 10),
    datetime(2025, 11, 2, 17, 1, 9),
]


def create_files(directory, paths):
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(b"x")


def run_init(directory, archive_url=None):
    options = InitOptions(archive_url or str(directory / "archive"), TIMEZONE)
    return write_site_file(directory / "site.yaml", options), load_site(directory / "site.yaml")


def list_matched_paths(site, dates):
    """Return, per camera, the paths that runs on `dates` would read."""
    finder, camera_paths = RecordingFinder(site), []
    for [camera] in site.cameras.values():
        days = [finder.find_day(camera, date) for date in dates]
        camera_paths.append(
            sorted(file.path for day in days for file in day.recordings + day.untimed)
        )
    return sorted(camera_paths)


# Template fields: camera, start time, end time, upload time, sequence number, Unix seconds.
@pytest.mark.parametrize(
    ("template", "cameras", "expected_glob"),
    [
        ("ch{c}_{t:%Y%m%d%H%M%S}.mp4", ["1", "10", "1_2"], "ch1_{date:%Y%m%d}*"),
        ("D{c}_{t:%Y%m%d%H%M%S}_{e:%Y%m%d%H%M%S}_{n}.mp4", ["01", "02"], "D01_{date:%Y%m%d}*"),
        (
            "Camera_{c}_H_H_20251102180000/Camera_{c}_H_H_{t:%Y%m%d%H%M%S}_{e:%Y%m%d%H%M%S}_2125{n}.mp4",
            ["01", "02"],
            "Camera_01_H_H_20??????*/Camera_01_H_H_{date:%Y%m%d}*",
        ),
        ("10.0.0.5_{c}_{t:%Y%m%d%H%M%S}89{n}.mp4", ["01", "02"], "10.0.0.5_01_{date:%Y%m%d}*"),
        (
            "NVR_ch{c}_main_{t:%Y%m%d%H%M%S}_{e:%Y%m%d%H%M%S}.dav",
            ["1", "10"],
            "NVR_ch1_main_{date:%Y%m%d}*",
        ),
        (
            "5J0123456PAG/{t:%Y-%m-%d}/{c}/dav/{t:%H}/{t:%H.%M.%S}-{e:%H.%M.%S}[M][0@{n}][0].dav",
            ["001", "002"],
            "5J0123456PAG/{date:%Y-%m-%d}/001/dav/*/*",
        ),
        (
            "{t:%Y/%m/%d}/Barn east_{c}_{t:%Y%m%d%H%M%S}.mp4",
            ["00", "01"],
            "{date:%Y/%m/%d}/Barn east_00_20??????*",
        ),
        (
            "recordings/{t:%Y-%m-%d/%H}/{c}/{t:%M.%S}.mp4",
            ["barn", "barn2"],
            "recordings/{date:%Y-%m-%d}/*/barn/*",
        ),
        (
            "{c}/{t:%Y-%m-%d}/{t:%Y-%m-%dT%H-%M-%S} motion.mp4",
            ["Barn", "Yard"],
            "Barn/{date:%Y-%m-%d}/20??-??-??*",
        ),
        (
            "{c}/{t:%Y%m%d%p}/{c}{t:%Y%m%d-%H%M%S}-{s}.mp4",
            ["Barn", "Barn2"],
            "Barn/{date:%Y%m%d}*/Barn20??????*",
        ),
        ("{c}/{t:%Y%m%d_%H%M%S}_A4D{n}.mkv", ["a", "b"], "a/{date:%Y%m%d}*"),
        ("{c}.{t:%Y%m%d_%H%M%S}Z.mp4", ["barn", "barn.2"], "barn.{date:%Y%m%d}*"),
        ("{c}/{t:%Y-%m-%d_%H-%M-%S}-00012{n}.mp4", ["a", "b"], "a/{date:%Y-%m-%d}*"),
        ("{t:%Y%m%d%H%M%S}_{c}.mp4", ["barn", "old_barn"], "{date:%Y%m%d}??????_barn.*"),
        ("{t:%Y-%m-%d}/{c}/{t:%Y%m%d%H%M%S}.mp4", ["01", "10"], "{date:%Y-%m-%d}/01/20??????*"),
        ("{t:%Y-%m-%d/%H}/{c}_{t:%Y%m%d%H%M%S}.mp4", ["a", "b"], "{date:%Y-%m-%d}/*/a_20??????*"),
        ("{t:%Y/%m}/{c}/{t:%Y%m%d%H%M%S}.mp4", ["01", "02"], "{date:%Y/%m}/01/{date:%Y%m%d}*"),
        ("{t:%d-%m-%Y}/{c}_{t:%Y%m%d%H%M%S}.mp4", ["a", "b"], "{date:%d-%m-%Y}/a_20??????*"),
        # Directories named after the upload date, which is a day later.
        ("{u:%Y-%m-%d}/{c}_{t:%Y%m%d%H%M%S}.mp4", ["a", "b"], "20??-??-??/a_{date:%Y%m%d}*"),
    ],
)
def test_init_glob_matches_only_its_camera(tmp_path, template, cameras, expected_glob):
    def format_path(camera, index, start):
        end, upload = start + timedelta(minutes=1), start + timedelta(days=1)
        unix_s = int((start - datetime(1970, 1, 1, 1)).total_seconds())
        return template.format(c=camera, t=start, e=end, u=upload, n=index, s=unix_s)

    camera_paths = sorted(
        sorted(format_path(camera, index, start) for index, start in enumerate(START_TIMES))
        for camera in cameras
    )
    create_files(tmp_path / "archive", chain(*camera_paths))
    result, site = run_init(tmp_path)
    assert list_matched_paths(site, [start.date() for start in START_TIMES]) == camera_paths
    assert result.cameras[0].files == expected_glob
    assert result.complete and not result.unplaced


@settings(max_examples=30)
@given(
    st.sets(
        st.sampled_from(
            [*"*?,#%'\"\\!&", "[1]", "{a,b}", "{date}", "%d", ": ", "é", "牛", "a", "A", "01", "no"]
        ).flatmap(lambda part: st.sampled_from([part, f"a{part}", f"{part} x"])),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(["{}/20250301080000.mp4", "{}_20250301080000.mp4"]),
)
def test_init_escapes_special_characters_in_camera_names(tmp_path_factory, names, template):
    directory = tmp_path_factory.mktemp("site")
    create_files(directory / "archive", map(template.format, names))
    _, site = run_init(directory)
    assert list_matched_paths(site, [DAY]) == sorted([template.format(name)] for name in names)


def test_init_treats_tar_and_zip_files_as_directories(tmp_path):
    create_files(tmp_path, ["x"])
    (tmp_path / "archive").mkdir()
    with tarfile.open(tmp_path / "archive/2025-03-01.tar", "w") as tar_file:
        for channel in 1, 2:
            tar_file.add(tmp_path / "x", f"2025-03-01/ch0{channel}_20250301080000.mp4")
    with zipfile.ZipFile(tmp_path / "archive/2025-03-02.zip", "w") as zip_file:
        zip_file.write(tmp_path / "x", "ch01_20250302080000.mp4")
    result, site = run_init(tmp_path)
    assert result.cameras[0].files == "{date:%Y-%m-%d}/ch01_20??????*"
    assert list(map(len, list_matched_paths(site, [DAY, DAY + timedelta(1)]))) == [2, 1]


def test_init_reports_skipped_files_with_reasons(tmp_path):
    archive = tmp_path / "archive"
    create_files(archive, ["notes.txt", "clip.mp4", "old.tar.gz", "ch01_20250301080000.mp4_"])
    for number in 363, 364:
        path = archive / f"ch02_00000000{number}000000.mp4"
        color_detector.write_recording(
            path, 1, container="ps", clock=make_local_time("08:00", number)
        )
    result, site = run_init(tmp_path)
    assert [(camera.name, camera.files) for camera in result.cameras] == [("ch02", "ch02_*")]
    reasons = {group.examples[0]: group.reason for group in result.unplaced}
    assert "not a video" in reasons["notes.txt"] and "name_format" in reasons["clip.mp4"]
    assert "compressed" in reasons["old.tar.gz"] and len(reasons) == 4
    assert len(RecordingFinder(site).find_day(site.cameras["ch02"][0], DAY).recordings) == 2


def test_init_reports_bundle_in_cold_storage_without_opening_it(tmp_path, s3, bucket):
    s3.put_object(Bucket=bucket, Key="2025-01-01.tar", Body=b"x", StorageClass="GLACIER")
    s3.put_object(Bucket=bucket, Key="ch01_20250301080000.mp4", Body=b"x")
    result, site = run_init(tmp_path, f"s3://{bucket}")
    assert list(site.cameras) == ["ch01"] and "cold storage" in result.unplaced[0].reason


@pytest.fixture(params=["local", "s3"])
def create_archive(request, tmp_path):
    """Return a function that creates an archive with `paths` and returns its URL."""

    def create_local_archive(paths):
        create_files(tmp_path / "archive", paths)
        return str(tmp_path / "archive")

    def create_s3_archive(paths):
        s3, bucket = request.getfixturevalue("s3"), request.getfixturevalue("bucket")
        for path in paths:
            s3.put_object(Bucket=bucket, Key=f"farm/{path}", Body=b"x")
        return f"s3://{bucket}/farm"

    return create_local_archive if request.param == "local" else create_s3_archive


@pytest.mark.parametrize(
    "template", ["ch{0}_202503{1:02}080000.mp4", "ch{0}/2025-03-{1:02}/202503{1:02}080000.mp4"]
)
def test_walk_archive_finds_every_camera_within_budget(create_archive, template, monkeypatch):
    monkeypatch.setattr(archive_walk, "PAGE_SIZE", 4)
    paths = [template.format(channel, day) for channel, day in product((1, 2, 3), range(1, 15))]
    archive = open_store(create_archive(paths))
    recordings, unlisted = walk_archive(archive, file_budget=100)
    assert {recording.path[:3] for recording in recordings} == {"ch1", "ch2", "ch3"}
    assert unlisted and len(recordings) < len(paths) * 2 / 3
    recordings, unlisted = walk_archive(archive)
    assert (sorted(recording.path for recording in recordings), unlisted) == (sorted(paths), [])


def test_init_finds_retired_camera_only_with_whole_listing(tmp_path, monkeypatch):
    monkeypatch.setattr("penwatch.onboarding.init.DEFAULT_FILE_BUDGET", 50)
    recent_paths = [f"2025-03-0{day}/new_2025030{day}080000.mp4" for day in range(1, 9)]
    create_files(tmp_path / "archive", [*recent_paths, "2024-01-01/old_20240101080000.mp4"])
    result, site = run_init(tmp_path)
    assert list(site.cameras) == ["new"] and "stopped early" in str(result)
    options = InitOptions(str(tmp_path / "archive"), TIMEZONE)
    result = write_site_file(tmp_path / "whole.yaml", options, whole=True)
    assert [camera.name for camera in result.cameras] == ["new", "old"] and result.complete


@pytest.mark.parametrize(
    ("overrides", "error_type", "message"),
    [
        ({"timezone": "Mars/Base"}, SettingsError, "not a time zone"),
        ({"site": "1st"}, SettingsError, "site.yaml was not written: site: start with a letter"),
        ({"archive": "/no/such/directory"}, SettingsError, "does not exist"),
        ({"archive": "/"}, SettingsError, "would be inside the archive"),
        ({}, PenwatchError, "(?s)no recording with a known time.*notes.txt"),
    ],
)
def test_init_rejects_invalid_input_without_writing(tmp_path, overrides, error_type, message):
    create_files(tmp_path / "archive", ["notes.txt"])
    options = InitOptions(str(tmp_path / "archive"), TIMEZONE)._replace(**overrides)
    with pytest.raises(error_type, match=message):
        write_site_file(tmp_path / "site.yaml", options)
    assert [path.name for path in tmp_path.iterdir()] == ["archive"]
