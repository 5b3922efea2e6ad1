import json
import os
import sys
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from penwatch.cli import main
from penwatch.clock import to_us
from tests.cli.webhook import serve_webhook

ZONE = ZoneInfo("Europe/Amsterdam")


@pytest.fixture
def webhook(monkeypatch):
    with serve_webhook() as server:
        monkeypatch.setenv("PENWATCH_NOTIFY_URLS", server.get_url())
        yield server


@pytest.fixture
def set_clock(monkeypatch):
    """Set the site's local time. It advances 1 us per read, so that runs stay ordered."""

    def set_local_time(local_time):
        times_us = count(to_us(local_time.replace(tzinfo=ZONE)))
        for module in "pipeline.discover", "pipeline.run", "alerts.notifier":
            monkeypatch.setattr(f"penwatch.{module}.get_current_time_us", times_us.__next__)

    return set_local_time


@pytest.fixture
def upload_recording(farm):
    """Add a recording whose modification time is `uploaded_at`."""

    def upload_recording(started_at, uploaded_at, *arguments, **options):
        path = farm.add_recording(started_at, *arguments, **options)
        os.utime(path, (uploaded_at.replace(tzinfo=ZONE).timestamp(),) * 2)

    return upload_recording


@pytest.fixture
def run_nightly(farm, monkeypatch, capsys):
    """Call `penwatch run` in this process. Return its days, or stderr given an `exit_code`."""

    def run_command(*arguments, exit_code=0):
        argv = ["penwatch", "run", farm.site_file, "--json", *arguments]
        monkeypatch.setattr(sys, "argv", list(map(str, argv)))
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        assert exit_info.value.code == exit_code, captured.err
        return captured.err if exit_code else json.loads(captured.out)["days"]

    return run_command
