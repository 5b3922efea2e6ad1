"""End-to-end tests of `penwatch review` in Chromium."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
import requests
from playwright.sync_api import expect

from penwatch.storage.plans import get_output
from penwatch.tables.verdict_store import read_verdicts
from tests.support.browser import PHONE_WIDTH_PX, launch_chromium
from tests.support.color_detector import Mount
from tests.support.farm import DAY, assert_times, make_camera, make_local_time
from tests.support.review_client import ReviewClient, run_nightly_stages

expect.set_options(timeout=30_000)
CAMERA = "<b>barn</b>"


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture(autouse=True)
def publish_day(farm):
    farm.update_site(cameras={CAMERA: make_camera(1)})
    scores = 0.6, 0.7, 0.8, 0.9
    mounts = [
        Mount(4 + 10 * index, 8 + 10 * index, score=score) for index, score in enumerate(scores)
    ]
    farm.add_recording(make_local_time("08:00"), 44, mounts)
    run_nightly_stages(farm)


@contextmanager
def serve_review(farm, *options, **variables):
    command = ["penwatch", "review", farm.site_file, "--no-browser", *options]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | variables
    ) as server:
        try:
            server.url = server.stdout.readline().strip()
            yield server
        finally:
            server.kill()


@contextmanager
def open_tab(browser, url, width=1280):
    """Yield a page. Fail on a script error, a CSP violation, an external request or overflow."""
    with browser.new_context(viewport={"width": width, "height": 800}) as context:
        page, errors, console_messages, hosts = context.new_page(), [], [], set()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: console_messages.append(message.text))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.goto(url)
        yield page
        assert errors == []
        assert [message for message in console_messages if "Content Security" in message] == []
        assert hosts <= {None, "127.0.0.1"}
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def wait_for_item(page, start_time):
    expect(page.locator("#heading")).to_have_text(f"{CAMERA}, {start_time}")
    expect(page.locator("#interval")).to_be_visible()
    return page


def to_page_position(page, selector, x, y):
    box = page.locator(selector).bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def read_answers(farm):
    return [verdict.answer for verdict in read_verdicts(get_output(farm.site))]


def test_outline_and_verdicts_persist_after_reload(farm, browser):
    farm.site_file.write_text(f"# Ask before changing\n{farm.site_file.read_text()}")
    corners = [(0.2, 0.2), (0.8, 0.25), (0.5, 0.9)]
    with serve_review(farm) as server, open_tab(browser, server.url) as page:
        page.get_by_role("link", name="Pens").click()
        expect(page.locator("#snapshot")).to_be_visible()
        page.get_by_role("button", name="New pen").click()
        for corner in [*corners, corners[0]]:
            page.mouse.click(*to_page_position(page, "#outline-editor", *corner))
        page.get_by_label("Key").last.fill("calves")
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#status")).to_contain_text("Saved")

        page.get_by_role("link", name="Verdicts").click()
        wait_for_item(page, "08:00:04").keyboard.press("n")
        wait_for_item(page, "08:00:14").keyboard.press("b")
        wait_for_item(page, "08:00:24").locator("#time").fill("8")
        page.keyboard.press("e")
        page.locator("#time").fill("5")
        page.mouse.move(*to_page_position(page, "#clip-viewport", 0.6, 0.3))
        page.mouse.down()
        page.mouse.move(*to_page_position(page, "#clip-viewport", 0.9, 0.7))
        page.mouse.up()
        page.keyboard.press("m")
        wait_for_item(page, "08:00:34")

        page.reload()
        wait_for_item(page, "08:00:34")
        assert page.evaluate("document.querySelector('video').loop")
        assert page.locator("#items b").all_inner_texts()[-3:] == ["Mount", "Mount", "Not a mount"]
        page.get_by_role("link", name="Pens").click()
        expect(page.get_by_label("Key").last).to_have_value("calves")
    saved_outline = farm.site.cameras[CAMERA][0].pens["calves"].outline
    assert sum(saved_outline, ()) == pytest.approx(sum(corners, ()), abs=0.005)
    assert farm.site_file.read_text().startswith("# Ask before changing\n")
    ReviewClient(farm).wait_until_idle()
    events = farm.read_rows("events")
    assert [row["verdict"] for row in events] == ["rejected", "confirmed", "confirmed", None]
    assert events[2]["pen"] == "east"
    assert events[2]["box"] == pytest.approx([0.6, 0.3, 0.9, 0.7], abs=0.005)
    assert_times([events[2]], [(make_local_time("08:00:24"), make_local_time("08:00:29"))])


def test_pen_controls_ignore_clicks_until_outlines_load(farm, browser):
    with serve_review(farm) as server, open_tab(browser, server.url) as page:
        pending_routes = []
        page.route("**/outlines", lambda route: pending_routes.append(route))
        with page.expect_request("**/outlines"):
            page.get_by_role("link", name="Pens").click()
        page.mouse.click(*to_page_position(page, "#new-pen", 0.5, 0.5))
        pending_routes[0].continue_()

        expect(page.locator("#snapshot")).to_be_visible()
        expect(page.get_by_label("Key")).to_have_count(len(farm.site.cameras[CAMERA][0].pens))


def test_concurrent_tabs_keep_all_verdicts_and_failed_save_shows_error(farm, browser):
    with (
        serve_review(farm) as server,
        open_tab(browser, server.url) as first_tab,
        open_tab(browser, server.url) as second_tab,
    ):
        wait_for_item(second_tab, "08:00:04").keyboard.press("ArrowRight")
        wait_for_item(first_tab, "08:00:04").keyboard.press("m")
        wait_for_item(second_tab, "08:00:14").keyboard.press("n")
        wait_for_item(second_tab, "08:00:24")
        heading = first_tab.locator("#heading").filter(has_not_text="08:00:04").inner_text()
        wait_for_item(first_tab, heading.removeprefix(f"{CAMERA}, "))
        server.kill()
        second_tab.keyboard.press("u")
        expect(second_tab.locator("#error")).to_contain_text("Nothing was saved")
        wait_for_item(second_tab, "08:00:24")
    assert sorted(read_answers(farm)) == ["confirmed", "rejected"]


def test_killing_server_loses_no_acknowledged_verdict(farm):
    entry, acknowledged_ends_us = ReviewClient(farm).wait_until_idle().list_entries("event")[0], []
    with serve_review(farm) as server:

        def submit_rejection(offset_us):
            region = entry["spot"] | {"end_us": entry["spot"]["end_us"] + offset_us}
            body = entry | {"answer": "rejected", "spot": region}
            with suppress(requests.RequestException):
                requests.post(f"{server.url}api/days/{DAY}/verdicts", json=body).raise_for_status()
                acknowledged_ends_us.append(region["end_us"])
            if len(acknowledged_ends_us) >= 25:
                server.kill()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(submit_rejection, range(60)))
    stored_ends_us = {verdict.region.end_us for verdict in read_verdicts(get_output(farm.site))}
    assert 25 <= len(acknowledged_ends_us) < 60 and stored_ends_us >= set(acknowledged_ends_us)
    ReviewClient(farm).wait_until_idle()
    assert farm.read_rows("events")[0]["verdict"] == "rejected"


def test_sign_in_on_phone_leads_from_report_to_verdict(farm, browser):
    token = "0123456789abcdef"
    with serve_review(farm, PENWATCH_REVIEW_TOKEN=token) as server:
        report_url = server.url.replace("/review/", f"/reports/{DAY}/index.html")
        with open_tab(browser, report_url, PHONE_WIDTH_PX) as page:
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            page.get_by_role("link", name="Review").click()
            wait_for_item(page, "08:00:04").get_by_role("button", name="Not a mount").click()
            wait_for_item(page, "08:00:14")
    assert read_answers(farm) == ["rejected"]
