"""`refresh_reports` rewrites the stale pages and the index, on local and S3 storage."""

import re
from datetime import timedelta

import pytest

from penwatch.report import index
from penwatch.report.page import render_day
from penwatch.storage.store import DamagedError
from tests.support.published import DAY, PublishedSite


@pytest.fixture(params=["local", "s3"])
def farm(request, tmp_path):
    url = f"s3://{request.getfixturevalue('bucket')}" if request.param == "s3" else tmp_path
    return PublishedSite(url, ["a"])


def days_ago(days):
    return DAY - timedelta(days)


def refresh_pages(farm, day=DAY):
    return index.refresh_reports(farm.output, farm.site, day)


def read_page_text(farm, day=None):
    """Return the text of the page of `day`, or of the index if `day` is None."""
    key = farm.output.get_report_key(day) if day else farm.output.get_report_index_key()
    body = farm.output.store.read(key).decode().partition("<body>")[2]
    return " ".join(re.sub("<[^>]*>", " ", body).split())


def test_republishing_a_day_refreshes_dependent_pages(farm):
    for day in days_ago(1), DAY:
        farm.publish(day)
    assert refresh_pages(farm) == 1
    assert "Tue 11 Mar" not in read_page_text(farm)
    assert refresh_pages(farm, days_ago(1)) == 1

    farm.publish(days_ago(1))
    assert refresh_pages(farm, days_ago(1)) == 1

    heat = farm.make_heat("a", f"{days_ago(1)} 22:00", f"{days_ago(1)} 23:00", 3)
    farm.publish(days_ago(1), mounts={"a": ["22:00", "22:30", "23:00"]}, heats=[heat])
    assert refresh_pages(farm, days_ago(1)) == 2
    assert "Wed 02:00 to Wed 10:00" in read_page_text(farm, DAY)

    farm.publish(days_ago(1))
    refresh_pages(farm, DAY)
    assert "run-0005" in read_page_text(farm, days_ago(1))
    assert "Insemination window" not in read_page_text(farm, DAY)


@pytest.mark.parametrize("function_name", ["render_day", "render_index"])
def test_slower_concurrent_refresh_does_not_leave_stale_page(farm, monkeypatch, function_name):
    original_render = getattr(index, function_name)

    def render_then_republish(*arguments):
        html = original_render(*arguments)
        monkeypatch.setattr(index, function_name, original_render)
        farm.publish(mounts={"a": ["10:00", "18:00"]})
        refresh_pages(farm)
        return html

    farm.publish()
    monkeypatch.setattr(index, function_name, render_then_republish)
    refresh_pages(farm)

    assert "run-0002" in read_page_text(farm, DAY)
    assert "2 mounts" in read_page_text(farm)


def test_index_lists_unwatched_days_without_rereading_old_tables(tmp_path, monkeypatch):
    farm = PublishedSite(tmp_path, ["a", "b"])
    farm.publish(days_ago(40), outages={"a": "all"})
    refresh_pages(farm, days_ago(40))
    farm.publish(until="06:00", mounts={"a": ["01:00"]}, outages={"b": ("02:00", "03:00")})
    refresh_pages(farm)
    store, read_keys = farm.output.store, []
    original_read = store.read
    monkeypatch.setattr(store, "read", lambda key: read_keys.append(key) or original_read(key))

    assert refresh_pages(farm) == 1

    assert read_keys and not [key for key in read_keys if str(days_ago(40)) in key]
    assert (
        "Wed 12 Mar 2025, so far 1 mount 1 pen partly watched "
        "Sat 1 Feb to Tue 11 Mar No report "
        "Fri 31 Jan 2025 1 pen not watched 1 pen quiet"
    ) in read_page_text(farm)


def test_corrupt_table_fails_only_dependent_pages(tmp_path):
    farm = PublishedSite(tmp_path, ["a"])
    for day in days_ago(40), days_ago(39), DAY:
        farm.publish(day)
        refresh_pages(farm, day)
    farm.output.store.write(farm.output.get_table_key("heats", days_ago(40)), b"not Parquet")

    assert refresh_pages(farm) == 1
    with pytest.raises(DamagedError, match="--date 2025-01-31"):
        refresh_pages(farm, days_ago(39))


def test_content_security_policy_allows_presigned_url_host(tmp_path):
    farm = PublishedSite(tmp_path, ["a"])
    [event] = farm.publish(mounts={"a": ["10:00"]})["events"]
    key = farm.output.get_clip_key(DAY, event["event_id"])
    farm.output.store.write(key, b"")

    html = render_day(farm.output, DAY, lambda key: f"https://bucket.example/{key}?a=1&b=2")

    assert f'href="https://bucket.example/{key}?a=1&amp;b=2"' in html
    assert "file: https://bucket.example; style-src" in html
