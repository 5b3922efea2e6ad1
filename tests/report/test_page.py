"""Render the report page in Chromium, from synthetic tables and real video clips."""

from datetime import date, timedelta
from pathlib import Path

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from penwatch.report.index import refresh_reports
from penwatch.simulation.recorder import encode, write_mp4
from tests.support.browser import DESKTOP_WIDTH_PX, PHONE_WIDTH_PX, launch_chromium, open_page
from tests.support.color_detector import Mount
from tests.support.farm import Farm, make_local_time
from tests.support.published import DAY, PublishedSite

PREVIOUS_DAY = DAY - timedelta(1)
JPEG = cv2.imencode(".jpg", np.full((36, 64, 3), 99, np.uint8))[1].tobytes()


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


def write_page(farm, day=DAY):
    refresh_reports(farm.output, farm.site, day)
    return Path(farm.output.url, farm.output.get_report_key(day))


def get_visible_texts(page, selector):
    inner_texts = page.locator(selector).filter(visible=True).all_inner_texts()
    return [" ".join(text.split()) for text in inner_texts]


def get_shape_extents(page, selector):
    """Return each match's CSS class, and its left and right edges in percent of the chart."""
    return page.locator(selector).evaluate_all(
        """shapes => shapes.map(shape => {
            const [bounds, chart] = [shape, shape.closest(".timeline, .history")]
                .map(element => element.getBoundingClientRect());
            const toPercent = x => Math.round(100 * (x - chart.left) / chart.width);
            return [shape.classList[0], toPercent(bounds.left), toPercent(bounds.right)];
        })"""
    )


def measure_pixel_std(locator):
    """Return the standard deviation of a screenshot's gray levels, without its border."""
    image = cv2.imdecode(np.frombuffer(locator.screenshot(), np.uint8), cv2.IMREAD_GRAYSCALE)
    return image[4:-4, 4:-4].std()


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    pens = {"a": "Heifers", "b": "Fresh", "c": "Dry", "d": "Calving", "e": "Young"}
    farm = PublishedSite(tmp_path_factory.mktemp("farm"), pens)
    rows = farm.publish(
        mounts={"a": ["20:00", "20:30", "21:00"], "b": ["23:00"]},
        heats=[farm.make_heat("a", "20:00", "21:00", 3, onset_uncertain=True)],
        outages={"d": "all", "e": ("06:00", "12:00")},
        simulated=True,
    )
    latest_event_id = rows["events"][2]["event_id"]
    frames = encode(
        (np.full((36, 64, 3), index * 8, np.uint8) for index in range(30)), fps=10, key_every=9
    )
    clip_path = Path(farm.output.url, farm.output.get_clip_key(DAY, latest_event_id))
    write_mp4(clip_path, frames, codec="h264", width=64, height=36)
    farm.output.store.write(farm.output.get_still_key(DAY, latest_event_id), JPEG)
    farm.page_path = write_page(farm)
    return farm


@pytest.mark.parametrize("width", [PHONE_WIDTH_PX, DESKTOP_WIDTH_PX])
def test_page_lists_heats_first_and_plays_clips(browser, farm, width):
    with open_page(
        browser, farm.page_path, width=width, now=farm.parse_time("2025-03-13 06:00")
    ) as page:
        assert get_visible_texts(page, ".card h3") == ["Heifers", "Fresh"]
        heat_card = page.locator(".card").first
        expect(heat_card.locator(".state").first).to_be_in_viewport()
        assert "Onset uncertain" in heat_card.inner_text()
        assert get_visible_texts(heat_card, "figure") == [
            "Wed 21:00",
            "No clip Wed 20:30",
            "No clip Wed 20:00",
        ]
        expect(heat_card.locator("img")).to_have_js_property("naturalWidth", 64)
        heat_card.locator(".clip").click()
        expect(heat_card.locator("video")).to_have_js_property("ended", True, timeout=60_000)
        expect(heat_card.locator("video")).to_have_js_property("videoWidth", 64)
        assert "trained on simulated footage" in get_visible_texts(page, "#simulated")[0]
        assert "mounting/7" in get_visible_texts(page, "footer")[0]


@pytest.mark.parametrize("width", [PHONE_WIDTH_PX, DESKTOP_WIDTH_PX])
def test_unwatched_and_quiet_pens_differ_in_text_and_fill(browser, farm, width):
    with open_page(browser, farm.page_path, width=width) as page:
        assert get_visible_texts(page, "#unwatched dd") == ["Calving"]
        assert get_visible_texts(page, "#partly dd") == ["Young (gaps: 6 h)"]
        assert get_visible_texts(page, "#quiet dd") == ["Dry"]
        expect(page.locator("#partly dd")).to_be_in_viewport()
        pens = {name: page.locator(".pen", has_text=name) for name in ("Calving", "Young", "Dry")}
        assert [get_visible_texts(pen, ".tag") for pen in pens.values()] == [
            ["Not watched"],
            ["Partly watched"],
            ["Quiet"],
        ]
        assert get_shape_extents(pens["Young"], ".timeline rect") == [
            ["watched", 0, 25],
            ["unwatched", 25, 50],
            ["watched", 50, 100],
        ]
        assert measure_pixel_std(pens["Calving"].locator(".timeline rect")) > 30
        assert measure_pixel_std(pens["Dry"].locator(".timeline rect")) < 1


def test_window_state_updates_without_reload(browser, farm):
    with open_page(browser, farm.page_path, now=farm.parse_time("23:30")) as page:
        heat_card = page.locator(".card").first
        assert get_visible_texts(heat_card, ".hours") == ["Thu 00:00 to Thu 08:00"]
        assert get_visible_texts(heat_card, ".state") == ["Upcoming: opens in 30 min"]
        page.clock.set_fixed_time(farm.parse_time("2025-03-13 00:00"))
        expect(heat_card.locator(".state").first).to_have_text("Open now: 8 h left", timeout=60_000)
        assert get_visible_texts(page, "#stale") == []

    # The last mount, at 21:00, may be the onset of another animal's heat_card.
    with open_page(browser, farm.page_path, now=farm.parse_time("2025-03-13 08:15")) as page:
        states = get_visible_texts(page.locator(".card").first, ".state")
        assert states == ["Passed 15 min ago", "Open now: 45 min left"]

    with open_page(browser, farm.page_path, now=farm.parse_time("2025-03-16 08:00")) as page:
        assert get_visible_texts(page, "#stale strong") == ["This report is 3 days old."]


def test_page_without_javascript_shows_window_times_but_no_state(browser, farm):
    with open_page(browser, farm.page_path, enable_scripts=False) as page:
        assert get_visible_texts(page, ".hours")[0] == "Thu 00:00 to Thu 08:00"
        assert "".join(get_visible_texts(page, ".state")) == ""
        assert (farm.page_path.parent / page.locator(".clip").first.get_attribute("href")).is_file()


def test_day_in_progress_shows_previous_heat_and_marks_future_time(browser, tmp_path):
    farm = PublishedSite(tmp_path, ["a", "b", "c", "d"])
    previous_heat_date = DAY - timedelta(21)
    heats = [
        farm.make_heat("b", f"{previous_heat_date} {time}", f"{previous_heat_date} {time}", 3)
        for time in ("02:00", "10:00")
    ]
    farm.publish(previous_heat_date, mounts={"b": ["10:00"]}, heats=heats)
    farm.publish(
        PREVIOUS_DAY,
        mounts={"a": ["21:00", "22:00", "23:00"], "b": ["05:00"], "c": ["07:00"]},
        heats=[
            farm.make_heat(
                "a", f"{PREVIOUS_DAY} 21:00", f"{PREVIOUS_DAY} 23:00", 3, several_animals=True
            )
        ],
        outages={"d": "all"},
    )
    farm.publish(until="06:00")
    with open_page(browser, write_page(farm), now=farm.parse_time("06:30")) as page:
        assert get_visible_texts(page, ".card h3") == ["a", "c"]
        assert get_visible_texts(page, ".has-heat .state") == ["Open now: 2 h 30 min left"]
        assert "Several animals" in get_visible_texts(page, ".has-heat")[0]
        assert get_visible_texts(page, "#quiet dd") == [
            "b, d (since 00:00; not watched the day before)"
        ]
        assert get_visible_texts(page, "#unwatched dd, #partly dd") == []
        assert get_visible_texts(page, "#returns strong") == ["b", "Wed 12 Mar"]
        pen = page.locator(".pen").nth(1)
        assert get_shape_extents(pen, ".timeline rect") == [["future", 25, 100], ["watched", 0, 25]]
        coverage_levels = [
            css_class for css_class, *_ in get_shape_extents(pen, ".history rect:not(.bar)")
        ]
        assert coverage_levels == ["watched", *["unwatched"] * 19, "watched", "watched"]
        assert (
            get_visible_texts(pen, ".charts p")[1] == "Mounts per watched hour: 0, usually 0.04"
        )  # 2 / 48 h


@pytest.mark.parametrize(
    ("day", "starts_at", "day_length_h", "outage_offset_h"),
    [(date(2025, 3, 30), "00:00", 23, 11), (date(2025, 10, 26), "01:00", 25, 12)],
)
def test_timeline_handles_dst_change(
    browser, tmp_path, day, starts_at, day_length_h, outage_offset_h
):
    farm = PublishedSite(tmp_path, ["a", "b"], day_starts_at=starts_at)
    farm.publish(day, outages={"a": ("12:00", "16:00")})
    with open_page(browser, write_page(farm, day)) as page:
        edges = [round(100 * (outage_offset_h + elapsed_h) / day_length_h) for elapsed_h in (0, 4)]
        assert get_shape_extents(page, ".timeline .unwatched") == [["unwatched", *edges]]
        noon_position = page.locator(".timeline text", has_text="12:00").first.get_attribute("x")
        assert round(float(noon_position.rstrip("%"))) == edges[0]
        assert f"Watched throughout, for {day_length_h} h" in get_visible_texts(page, ".pen")[1]
        assert "Not every pen was watched" in get_visible_texts(page, "#check")[0]


def test_ambiguous_local_time_includes_timezone(browser, tmp_path):
    farm, day = PublishedSite(tmp_path, ["a"]), date(2025, 10, 26)
    farm.publish(day, mounts={"a": ["02:30+02:00", "02:30+01:00"]})
    with open_page(browser, write_page(farm, day)) as page:
        assert get_visible_texts(page, ".card figcaption") == ["Sun 02:30 CET", "Sun 02:30 CEST"]


def test_page_escapes_names_and_lists_camera_faults(browser, tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", "a/b", "Färsen 2", '"{{ 7*7 }}" &amp;', "W" * 60]
    farm = PublishedSite(tmp_path, names, site="Färsen-hof")
    camera = {"camera": f"cam-{names[0]}"}
    interval = {
        "started_at": farm.parse_time("03:00"),
        "ended_at": farm.parse_time("04:00"),
        "duration_s": 3600,
    }
    fault_durations = {"missing_s": 0, "unreadable_s": 0, "blind_s": 3600, "turned_s": 60}
    farm.publish(
        mounts={name: ["10:00"] for name in names},
        coverage=[camera | interval | {"status": "blind", "reason": "the picture is black"}],
        camera_days=[
            camera | fault_durations | {"turned_at": farm.parse_time("23:59"), "still_turned": True}
        ],
        recordings=[camera | {"path": "<img src=x>.mp4", "status": "untimed"}],
        uncounted=[camera | interval | {"reason": "too_long"}],
    )
    with open_page(browser, write_page(farm)) as page:
        assert (
            sorted(get_visible_texts(page, ".card h3"))
            == sorted(get_visible_texts(page, ".pen h3"))
            == sorted(names)
        )
        assert get_visible_texts(page, "#cameras h3") == [camera["camera"]]
        assert get_visible_texts(page, "#cameras li") == [
            "Turned from Wed 23:59, so mounts may be missed or put in the wrong pen. "
            "Turn it back, or have its pens redrawn.",
            "Wed 03:00 to Wed 04:00 (1 h): blind, the picture is black",
            "File with no known time, not watched: <img src=x>.mp4",
            "Not counted, Wed 03:00: looked like a mount, but lasted too long (1 h)",
        ]
        page.get_by_role("link", name="All days").click()
        page.get_by_role("link", name="Wed 12 Mar 2025").click()
        assert get_visible_texts(page, "h1") == ["Färsen-hof"]


def test_page_with_1000_events_loads_stills_lazily(browser, tmp_path):
    farm = PublishedSite(tmp_path, ["a", "b"])
    times = [f"{minute // 60:02}:{minute % 60:02}" for minute in range(500)]
    events = farm.publish(mounts={"a": times, "b": times})["events"]
    Path(tmp_path, farm.output.get_clips_prefix(DAY)).mkdir(parents=True)
    for event in events:
        Path(tmp_path, farm.output.get_still_key(DAY, event["event_id"])).write_bytes(JPEG)
        Path(tmp_path, farm.output.get_clip_key(DAY, event["event_id"])).touch()
    path = write_page(farm)
    assert path.stat().st_size < 500_000
    with open_page(browser, path) as page:
        assert page.locator("#events .clip").count() == 1000
        assert len(page.requested) <= 1 + 6
        page.locator("summary").first.click()
        expect(page.locator("#events img").nth(5)).to_have_js_property("naturalWidth", 64)
        assert len(page.requested) < 200
        assert not any(url.endswith(".mp4") for url in page.requested)


def test_run_over_video_produces_page_with_playable_clip(browser, tmp_path):
    farm = Farm(tmp_path)
    farm.add_recording(
        make_local_time("08:00"), 24, [Mount(2, 5), Mount(9, 12), Mount(16, 19)], codec="hevc"
    )
    farm.run()
    with open_page(browser, farm.output / "reports/farm/2025-03-01/index.html") as page:
        assert get_visible_texts(page, "#heat dd") == ["west"]
        assert get_visible_texts(page, ".hours")[0] == "Sat 12:00 to Sat 20:00"
        assert page.locator("#partly a").all_inner_texts() == ["west", "east"]
        assert get_visible_texts(page, "#quiet") == []
        page.locator(".card .clip").first.click()
        expect(page.locator("video")).to_have_js_property("ended", True, timeout=60_000)
