"""Parsing start times and dates from recorders' file names."""

import random
from datetime import UTC, date, datetime, timedelta

import pytest

from penwatch.archive.file_names import parse_file_name, parse_path_dates

START_TIMES = {
    "D01_20240306074318.mp4": "2024-03-06 07:43:18",
    "ch01_20241121000002_20241121015621_0.mp4": "2024-11-21 00:00:02",
    "C_01_20241203141002/C_01_20241203075308_20241203075410_21256616.mp4": "2024-12-03 07:53:08",
    "192.168.1.64_01_20240905185931898.mp4": "2024-09-05 18:59:31.898",
    "SERIAL/2024-05-09/001/dav/21/21.04.49-21.05.14[M][0@0][0].dav": "2024-05-09 21:04:49",
    "2024/06/05/Barn east_00_20240605152917.mp4": "2024-06-05 15:29:17",
    "recordings/2024-04-26/17/barn/06.56.mp4": "2024-04-26 17:06:56Z",
    "2024-04-26.tar/17/barn/06.56.mp4": "2024-04-26 17:06:56Z",
    "Barn/20240307AM/Barn20240307-084321-1709822601.mp4": "2024-03-07 14:43:21Z",
    "20240914_093512_A4D4.mkv": "2024-09-14 09:35:12",
    "barn.20240824_203931Z.mp4": "2024-08-24 20:39:31Z",
    "barn.20240824_203931.mp4": "2024-08-24 20:39:31",
    "barn/2024-04-26_17-06-56-000123.mp4": "2024-04-26 17:06:56.000123",
    "barn/2024-04-26-17-06-56.264": "2024-04-26 17:06:56",
    "A231126_181503_181517.265": "2023-11-26 18:15:03",
    "barn_1709822601.265": "2024-03-07 14:43:21Z",
    "1709822601123.mp4": "2024-03-07 14:43:21.123Z",
    "ch01_20241027023000+0200.mp4": "2024-10-27 02:30:00+02:00",
    "2024-04-26T17-06-56-0500.mp4": "2024-04-26 17:06:56-05:00",
    "2024-04-26_17-06-56-0100.mp4": "2024-04-26 17:06:56",
}


def sample_time(rng):
    return datetime(2015, 1, 1) + timedelta(seconds=rng.randrange(500_000_000))


@pytest.mark.parametrize(("path", "expected"), START_TIMES.items())
def test_parse_file_name_recognizes_built_in_schemes(path, expected):
    parsed = parse_file_name(path)
    assert (parsed.time, parsed.time_kind) == (datetime.fromisoformat(expected), "start")


@pytest.mark.parametrize(
    "path",
    [
        "ch01_00000000363000000.mp4",
        "Camera_01_20241203141002/clip.mp4",
        "ch01_20250230080000.mp4",
        "ch01_2025030108.mp4",
        "DS1709822601X.mp4",
    ],
)
def test_parse_file_name_rejects_digits_that_are_not_start_times(path):
    assert parse_file_name(path) is None


def test_unifi_time_is_end_time_unless_overridden():
    path = "Barn/2024-04-26/2024-04-26T17-06-56 motion.mp4"
    assert parse_file_name(path).time_kind == "end"
    assert parse_file_name(path, time_kind="start").time_kind == "start"


def test_end_time_without_date_rolls_over_midnight():
    parsed = parse_file_name("2024-05-09/23.59.50-00.00.20[R].dav")
    assert parsed.end == datetime(2024, 5, 10, 0, 0, 20)


def test_spans_cover_time_in_each_path_component():
    path = "recordings/2024-04-26/17/barn/06.56.mp4"
    substrings = [path[start:end] for start, end in parse_file_name(path).spans]
    assert substrings == ["2024-04-26", "17", "06.56"]


def test_name_format_disables_built_in_schemes():
    assert parse_file_name("ch01_20240306074318.mp4", "%d.%m.%Y %H") is None


def test_parse_path_dates_uses_deepest_component():
    dates = parse_path_dates("2020-01-01/2025-03-01_2025-03-07.tar")
    assert dates == [date(2025, 3, 1), date(2025, 3, 7)]


@pytest.mark.parametrize(
    "name_format",
    [
        "%d.%m.%Y/*/%Hh%Mm%S",
        "%y%j (a+b) %I%M%S%p",
        "%Y/%b/%d/cam[1] 100%% %H%M%S",
        "%Y-%m/%Y%m%d %H%M%S.%f",
    ],
)
def test_name_format_round_trips_strftime(name_format):
    rng = random.Random(1)
    for _ in range(200):
        time = sample_time(rng)
        path = f"site 7/{time.strftime(name_format).replace('*', 'barn 12')}.mp4"
        assert parse_file_name(path, name_format).time == time, path


def test_built_in_schemes_round_trip():
    rng = random.Random(2)
    for _ in range(300):
        time = sample_time(rng)
        for template in "ch07_%Y%m%d%H%M%S.mp4", "7/%Y-%m-%d-%H-%M-%S.ts", "b.%Y%m%d_%H%M%S.mp4":
            assert parse_file_name(time.strftime(template)).time == time
        utc_time = time.replace(tzinfo=UTC)
        assert parse_file_name(f"cam7-{utc_time.timestamp():.0f}.mp4").time == utc_time


def test_fuzzed_names_never_raise():
    rng = random.Random(3)
    for _ in range(5000):
        characters = list(rng.choice(list(START_TIMES)))
        for _ in range(rng.randint(1, 4)):
            characters[rng.randrange(len(characters))] = rng.choice("0123456789/-_.+TZ٣")
        path = "".join(characters)
        parse_path_dates(path)
        if parsed := parse_file_name(path):
            assert all(0 <= start < end <= len(path) for start, end in parsed.spans)
