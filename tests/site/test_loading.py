from datetime import date, time

import pytest

from penwatch.clock import HOUR
from penwatch.errors import SettingsError
from penwatch.site import load_site

SITE_YAML = """\
site: north-farm
timezone: Europe/Amsterdam
archive: nvr
output: s3://reports/penwatch/
model: models:/mounting@champion
day_starts_at: 06:00
cameras:
  barn:
    files: "**/ch01_*"
    pens:
      01: [[0, 0], [1, 0], [1, 1]]
      no: {name: Färsen 2, outline: [[0, 0], [1, 1], [0, 1]]}
"""


def load_site_text(tmp_path, text=SITE_YAML, encoding="utf-8"):
    (tmp_path / "site.yaml").write_bytes(text.encode(encoding))
    return load_site(tmp_path / "site.yaml")


def test_load_site_keeps_numeric_and_boolean_names_as_strings(tmp_path):
    site = load_site_text(tmp_path)
    assert site.day_starts_at == time(6)
    assert list(site.cameras["barn"][0].pens) == ["01", "no"]
    assert (site.archive, site.output) == (str(tmp_path / "nvr"), "s3://reports/penwatch")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_site_accepts_bom_and_crlf(tmp_path, encoding):
    assert load_site_text(tmp_path, SITE_YAML.replace("\n", "\r\n"), encoding) == load_site_text(
        tmp_path
    )


def test_species_sets_default_shortest_mount(tmp_path):
    assert load_site_text(tmp_path).shortest_mount_s == 2
    assert load_site_text(tmp_path, SITE_YAML + "species: Sheep").shortest_mount_s == 1


def test_get_day_spans_23_or_25_hours_at_dst_transitions(tmp_path):
    days = map(load_site_text(tmp_path).get_day, [date(2025, 3, 29), date(2025, 10, 25)])
    assert [(day.end_us - day.start_us) / HOUR for day in days] == [23, 25]


def test_get_cameras_selects_period_by_date(tmp_path):
    pens = "pens: {a: [[0, 0], [1, 0], [1, 1]]}"
    yard_yaml = f"  yard:\n    - {{files: old, until: 2025-03-01, {pens}}}\n"
    site = load_site_text(
        tmp_path, f"{SITE_YAML}{yard_yaml}    - {{files: new, from: 2025-03-03, {pens}}}\n"
    )
    cameras = [site.get_cameras(date(2025, 3, day)).get("yard") for day in (1, 2, 3)]
    assert [camera and camera.files for camera in cameras] == ["old", None, "new"]


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("timezone: Europe/Amsterdam\n", "", "timezone is required"),
        ("Europe/Amsterdam", "Mars/Olympus", "Mars/Olympus"),
        ("north-farm", "12", "start with a letter"),
        ("    pens:", "    pen:", "cameras.barn.pen is not a known key"),
        ('"**/ch01_*"', "**/ch01_*", "in quotes"),
        ("[1, 0], [1, 1]]", "[640, 0], [1, 1]]", "less than or equal to 1"),
        ("[1, 0], [1, 1]]", "[1, 1], [1, 0], [0, 1]]", "crosses itself"),
        ("    pens:", "    overlaps: [yard]\n    pens:", "yard, which is not a camera"),
        ("archive: nvr", "archive: s3://key:secret@nvr", "contains a secret"),
        ("archive: nvr", "archive: nvr\narchive: other", "line 4"),
        ("site: north", "site:\xa0north", "non-breaking spaces"),
        ("**/ch01_*", "{date:%Y/%H}/*", "is not a date"),
        ("**/ch01_*", "{date:YYYY-MM-DD}/*", "is not a date"),
        ("**/ch01_*", "{date:%Y-%m-%d/*", "write the date as in"),
        ("**/ch01_*", "%Y-%m-%d/*", "write the date as in"),
        ("**/ch01_*", "{a,b}" * 30, "over 1000 alternatives"),
        ("    pens:", '    name_format: "%H%M%S"\n    pens:', "needs a year, month, day"),
        ("    pens:", '    name_format: "%Y%m%d%H%Q"\n    pens:', "%Q is not one of"),
        ("    pens:", "    name_format: %Y%m%d%H\n    pens:", "in quotes"),
        ("    pens:", "    timezone: CEST\n    pens:", "cameras.barn.timezone"),
    ],
)
def test_load_site_reports_invalid_setting(tmp_path, old_text, new_text, message):
    with pytest.raises(SettingsError, match=message):
        load_site_text(tmp_path, SITE_YAML.replace(old_text, new_text))


def test_load_site_normalizes_unicode_names(tmp_path):
    assert load_site_text(tmp_path, SITE_YAML.replace("ä", "a\u0308")) == load_site_text(tmp_path)


def test_load_site_rejects_cp1252(tmp_path):
    with pytest.raises(SettingsError, match="Save it as UTF-8"):
        load_site_text(tmp_path, encoding="cp1252")


EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{index + 1}: &a{index + 1} [*a{index}, *a{index}]\n" for index in range(40)
)


@pytest.mark.parametrize(
    ("extra_yaml", "message"),
    [
        ("".join(f"      p{index}: x\n" for index in range(199)), "201 pens, and the limit is 200"),
        (
            "".join(f"  c{index}: x\n" for index in range(1000)),
            "1,001 cameras, and the limit is 1,000",
        ),
        (EXPONENTIAL_ALIASES, "aliases expand"),
        ("a: " + "[" * 600 + "]" * 600, "nested too deeply"),
        ("#" * 2**20, "over 1 MB"),
    ],
    ids=["pens", "cameras", "aliases", "depth", "size"],
)
def test_load_site_enforces_size_limits(tmp_path, extra_yaml, message):
    with pytest.raises(SettingsError, match=message):
        load_site_text(tmp_path, SITE_YAML + extra_yaml)
