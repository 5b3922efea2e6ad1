from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from penwatch.clock import SECOND, to_us
from penwatch.errors import SettingsError
from penwatch.evaluation.events import score_events
from penwatch.evaluation.matching import Span
from penwatch.evaluation.truth import read_truth
from tests.support.farm import DAY, FULL_FRAME, Farm, make_camera

PENS = {
    "01": FULL_FRAME,
    "no": FULL_FRAME,
    "génisses": {"outline": FULL_FRAME, "name": "Young stock"},
}
START_US = to_us(datetime(2025, 3, 14, 7, 15, 4, tzinfo=UTC))
HEADERS = ["pen,started_at,ended_at", "Pen,Start,End", "PEN,Start time,End time"]
TIME_TEMPLATES = [
    "2025-03-14 08:15:0{}",
    "2025-03-14T07:15:0{}Z",
    "2025-03-14T08:15:0{}.000+01:00",
    "2025-03-14 08:15:0{} CET",
    "2025-03-14 08:15:0{} UTC+1",
    "14.03.2025 08:15:0{}",
    "14/03/25 8:15:0{}",
    '"3/14/2025 8:15:0{} AM"',
    "14 Mar 2025 08:15:0{}",
]
PEN_KEYS_BY_ALIAS = {
    "01": "01",
    "1": "01",
    "No": "no",
    "ge\u0301nisses": "génisses",
    "young stock": "génisses",
}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("barn"))
    farm.update_site(cameras={"a": make_camera(1, PENS), "b": make_camera(2, {"yard": FULL_FRAME})})
    return farm


def parse_truth(farm, text, encoding="utf-8"):
    (farm.directory / "truth.csv").write_bytes(text.encode(encoding))
    return read_truth(farm.directory / "truth.csv", farm.site)


def make_row(hour, duration_s, **columns):
    started_at = datetime(2025, 3, 1, hour, tzinfo=UTC)
    ended_at = started_at + timedelta(seconds=duration_s)
    return {"started_at": started_at, "ended_at": ended_at, "duration_s": duration_s, **columns}


@given(
    delimiter=st.sampled_from([",", ";", "\t", ", "]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    header=st.sampled_from(HEADERS),
    time_template=st.sampled_from(TIME_TEMPLATES),
    pen_alias=st.sampled_from(list(PEN_KEYS_BY_ALIAS)),
    preamble=st.sampled_from([[], ["Mounts seen in March", ""]]),
)
def test_read_truth_is_independent_of_csv_dialect(
    farm, delimiter, newline, encoding, header, time_template, pen_alias, preamble
):
    row = delimiter.join([pen_alias, time_template.format(4), time_template.format(7)])
    text = newline.join([*preamble, header.replace(",", delimiter), row, delimiter * 2, ""])
    expected = Span(START_US, START_US + 3 * SECOND, PEN_KEYS_BY_ALIAS[pen_alias])
    assert parse_truth(farm, text, encoding) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "date;pen;start;end\n2025-03-14;no;08:15:04;08:15:07,5",
        "pen;started_at;Duration (s)\nno;2025-03-14 08:15:04;3,5",
    ],
)
def test_read_truth_accepts_date_and_duration_columns(farm, text):
    assert parse_truth(farm, text) == [Span(START_US, START_US + 3_500_000, "no")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("no,01/03/2025 08:00:00,", "line 2.*day-first or month-first"),
        ("no,2025-10-26 02:30:00,", "line 2.*is ambiguous"),
        ("no,2025-03-30 02:30:00,", "line 2.*does not exist"),
        ("no,08:00:00,", "line 2.*not a date and time"),
        ("no,2025-03-01,", "line 2.*not a date and time"),
        ("no,2025-03-01 08:00:00 EST,", "line 2.*not a date and time"),
        ("no,2025-03-01 08:00,2025-03-01 08:00", "no seconds"),
        ("no,2025-03-01 08:00:09,2025-03-01 08:00:01", "line 2.*end after"),
        ("bulls,2025-03-01 08:00:00,", "line 2.*The pens are 01, génisses, no, yard"),
    ],
)
def test_read_truth_rejects_invalid_or_ambiguous_row(farm, row, message):
    with pytest.raises(SettingsError, match=message):
        parse_truth(farm, f"pen,started_at,ended_at\n{row}")


def test_read_truth_rejects_windows_code_page(farm):
    with pytest.raises(SettingsError, match="Save it as UTF-8"):
        parse_truth(farm, "pen;start\r\ngénisses;2025-03-14 08:15:04", "cp1252")


def test_score_events_does_not_count_unobserved_mount_as_miss(farm):
    coverage = [
        make_row(0, 6 * 3600, camera="a", status="observed"),
        make_row(0, 12 * 3600, camera="b", status="blind"),
    ]
    events = [make_row(1, 3, pen="no"), make_row(1, 4, pen="no"), make_row(2, 3, pen="01")]
    events = [row | {"camera": "a", "cameras": ["a"]} for row in events]
    lines = [
        "pen,start",
        "no,2025-03-01 02:00:01",
        "no,2025-03-01 03:00:00",
        "yard,2025-03-01 03:00:00",
        "no,2025-03-01 09:00:00",
    ]
    truth = parse_truth(farm, "\n".join(lines))
    score = score_events(farm.site, truth, {DAY: {"events": events, "coverage": coverage}})
    assert (score.recall, score.precision, score.false_alarms_per_camera_day) == (1 / 2, 1 / 3, 8)
    assert list(map(str, score.missed)) == ["no at 2025-03-01 03:00:00"]
    assert [mount.pen for mount in score.unwatched] == ["yard", "no"]


def test_score_command_fails_on_unpublished_dates(farm):
    parse_truth(farm, "pen,start\nno,2025-03-01 02:00:01")
    result = farm.run_cli("score", "truth.csv")
    assert result.returncode == 2
    assert "Nothing was watched" in result.stderr
