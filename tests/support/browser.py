"""Open pages in headless Chromium, and check them for errors and external requests."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

PHONE_WIDTH_PX, DESKTOP_WIDTH_PX = 360, 1280


@contextmanager
def launch_chromium():
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable_path:
        pytest.skip("Neither chromium nor google-chrome is on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@contextmanager
def open_page(browser, path, *, width=PHONE_WIDTH_PX, now=None, enable_scripts=True):
    """Yield the page at `path`. Fail on an error, a non-file request or horizontal overflow.

    The browser's time zone differs from every site's. `page.requested` lists the loaded URLs.
    """
    with browser.new_context(
        viewport={"width": width, "height": 740},
        timezone_id="Pacific/Auckland",
        java_script_enabled=enable_scripts,
    ) as context:
        page, errors = context.new_page(), []
        page.requested = []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("request", lambda request: page.requested.append(request.url))
        if now:
            page.clock.set_fixed_time(now)
        page.goto(path.as_uri())
        yield page
        assert errors == []
        assert [url for url in page.requested if not url.startswith(("file:", "data:"))] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
