"""Alert rules, deduplication, and delivery to a loopback webhook."""

import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import pairwise
from urllib.request import urlopen

import pytest
from hypothesis import given
from hypothesis import strategies as st

from penwatch.alerts.notifier import send_alerts
from penwatch.alerts.outbox import Alert, Outbox, merge_alerts
from penwatch.alerts.rules import find_alerts
from penwatch.clock import HOUR, MINUTE, to_us
from penwatch.schemas.tables import TABLES
from penwatch.storage.plans import get_output
from penwatch.tables.parquet import to_parquet
from tests.cli.conftest import ZONE
from tests.cli.webhook import PASSWORD
from tests.support.color_detector import Mount
from tests.support.farm import DAY, HALF_FRAME_PENS, make_camera, make_local_time

NEXT_DAY = DAY + timedelta(1)
PEN_NAME = "<b>*Färsen*</b> [2](x)"


def to_site_us(local):
    return to_us(local.replace(tzinfo=ZONE))


def test_heat_alert_is_sent_once_per_recipient_with_escaped_pen_name(
    farm, run_nightly, set_clock, webhook, monkeypatch, caplog, capsys
):
    caplog.set_level(logging.DEBUG)
    farm.update_site(
        cameras={
            "barn": make_camera(1, {"west": {"outline": HALF_FRAME_PENS["west"], "name": PEN_NAME}})
        }
    )
    farm.add_recording(make_local_time("08:00"), 22, [Mount(1, 4), Mount(9, 12), Mount(17, 20)])
    names = "plain", "html?format=html", "markdown?format=markdown"
    monkeypatch.setenv("PENWATCH_NOTIFY_URLS", "\n".join([*map(webhook.get_url, names), PASSWORD]))
    webhook.failing_names = {"html"}
    set_clock(make_local_time("09:00"))
    run_nightly("--today")
    plain, markdown = webhook.pop_messages()
    assert plain["title"].startswith("penwatch: 1 new heat")
    window = "inseminate from Sat 1 Mar 12:00 until Sat 1 Mar 20:00. 3 mounts"
    assert f"{PEN_NAME}: {window}" in plain["message"]
    assert r"\<b\>\*Färsen\*\</b\> \[2\]\(x\)" in markdown["message"]

    webhook.failing_names = set()
    farm.add_recording(make_local_time("07:40"), 6, [Mount(1, 4)])
    set_clock(make_local_time("09:30"))
    run_nightly("--today")
    [html] = webhook.pop_messages()
    assert "&lt;b&gt;*Färsen*&lt;/b&gt;" in html["message"] and "4&nbsp;mounts" in html["message"]
    send_alerts(farm.site, "run")
    assert webhook.pop_messages() == []
    stderr = capsys.readouterr().err
    assert "URL 4 of PENWATCH_NOTIFY_URLS: it is not an Apprise URL" in stderr
    stored_files = [path.read_bytes() for path in farm.output.rglob("*") if path.is_file()]
    assert not any(
        PASSWORD.encode() in content for content in [*stored_files, (stderr + caplog.text).encode()]
    )

    monkeypatch.setenv("PENWATCH_NOTIFY_URLS", webhook.get_url("new"))
    set_clock(make_local_time("09:00", day=DAY + timedelta(4)))
    run_nightly("--date", DAY)
    assert webhook.pop_messages() == [], "a backfill must not alert on old heats"


def test_failure_alert_is_sent_once_per_day_or_again_after_success(
    farm, run_nightly, set_clock, webhook
):
    def run_and_list_failures(exit_code, *arguments):
        run_nightly(*arguments, exit_code=exit_code)
        return [
            message["title"] for message in webhook.pop_messages() if "failed" in message["title"]
        ]

    set_clock(make_local_time("02:00"))
    webhook.failing_names = {"hook"}
    assert run_and_list_failures(1) == []
    webhook.failing_names = set()
    assert len(run_and_list_failures(0, "--today")) == 1, "the next run must retry the delivery"
    assert [len(run_and_list_failures(1)), len(run_and_list_failures(1))] == [1, 0]
    set_clock(make_local_time("02:00", day=NEXT_DAY))
    assert len(run_and_list_failures(1)) == 1


@pytest.mark.parametrize("overrides", [{"timezon": "UTC"}, {"output": "colours.onnx/out"}])
def test_failure_alert_is_sent_without_outbox(farm, webhook, overrides):
    farm.update_site(**overrides)
    assert farm.run_cli("run").returncode
    [message] = webhook.pop_messages()
    assert message["type"] == "failure"
    assert "penwatch run failed" in message["message"]


def test_alert_links_to_report_on_s3(farm, run_nightly, set_clock, webhook, bucket):
    farm.update_site(output=f"s3://{bucket}/out")
    set_clock(make_local_time("03:00", day=NEXT_DAY))
    run_nightly(exit_code=1)
    [message] = webhook.pop_messages()
    assert message["title"] == "penwatch: 1 camera fault, 1 failed run"
    link = message["message"].rpartition("Report: ")[2]
    with urlopen(link) as page:
        assert f"/{DAY}/" in link and b"barn" in page.read()


def publish_coverage(farm, listed_at, outages, turned_at=None):
    """Write the tables up to `listed_at`, with coverage observed except during `outages`."""
    output = get_output(farm.site)

    def build_time_columns(prefix, local):
        return {f"{prefix}_at": to_site_us(local), f"{prefix}_local": local}

    for day in (
        DAY + timedelta(day_index) for day_index in range((listed_at.date() - DAY).days + 1)
    ):
        start, end = (
            make_local_time("00:00", day=day),
            min(listed_at, make_local_time("00:00", 86_400, day)),
        )
        outage_bounds = {time for _, *bounds in outages for time in bounds if start < time < end}
        boundaries = sorted({start, end, *outage_bounds})
        rows = {"runs": [{"planned_at": to_site_us(listed_at)}], "coverage": []}
        for row_start, row_end in pairwise(boundaries):
            status = next(
                (kind for kind, since, until in outages if since <= row_start < until), "observed"
            )
            row = {
                "camera": "barn",
                "status": status,
                "duration_s": (row_end - row_start).total_seconds(),
            }
            rows["coverage"].append(
                row
                | build_time_columns("started", row_start)
                | build_time_columns("ended", row_end)
            )
        rows["recordings"] = [
            {"camera": "barn", "path": path.name}
            | build_time_columns("started", make_local_time(path.name[13:17]))
            for path in farm.archive.iterdir()
        ]
        if turned_at and turned_at < end:
            row = {"camera": "barn", "turned_s": 60.0, "still_turned": True}
            rows["camera_days"] = [row | build_time_columns("turned", max(turned_at, start))]
        for name, table in TABLES.items():
            null_row = dict.fromkeys(table.schema.names)
            table_rows = [null_row | row for row in rows.get(name, [])]
            output.store.write(output.get_table_key(name, day), to_parquet(name, table_rows, "run"))


def make_outage(status, start, end):
    return status, make_local_time(start), make_local_time(end)


@pytest.mark.parametrize(
    ("outages", "uploaded_at", "expected"),
    [
        (
            [make_outage("missing", f"0{hour}:00", f"0{hour}:00:20") for hour in range(9)],
            "02:00",
            [],
        ),
        ([make_outage("missing", "05:00", "05:10")], "02:00", []),
        ([make_outage("missing", "05:00", "05:20")], "02:00", ["gap"]),
        (
            [make_outage("missing", "05:00", "05:10"), make_outage("unreadable", "05:20", "05:30")],
            "02:00",
            ["gap"],
        ),
        ([make_outage("blind", "11:30", "12:00")], "02:00", ["blind"]),
        ([make_outage("missing", "10:00", "11:00")], "02:00", []),  # Files may arrive out of order.
        (
            [make_outage("unreadable", "09:30", "10:00"), make_outage("missing", "10:00", "12:00")],
            "02:00",
            [],
        ),
        ([make_outage("missing", "08:30", "12:00")], "02:00", ["gap"]),
        ([make_outage("missing", "08:30", "12:00")], "07:00", []),  # The upload delay is 6 h.
    ],
)
def test_outage_alert_requires_min_duration_and_overdue_upload(
    farm, upload_recording, outages, uploaded_at, expected
):
    upload_recording(make_local_time("01:00"), make_local_time(uploaded_at), 1)
    publish_coverage(farm, make_local_time("12:00"), outages)
    assert [
        alert.kind for alert in find_alerts(farm.site, to_site_us(make_local_time("12:00")))
    ] == expected


def test_multi_day_faults_are_sent_once_by_concurrent_runs(
    farm, upload_recording, set_clock, webhook
):
    upload_recording(make_local_time("01:00"), make_local_time("02:00"), 1)
    outage = "missing", make_local_time("06:00"), make_local_time("06:00", day=DAY + timedelta(30))
    for days in range(0, 10, 3):
        now = make_local_time("12:00", day=DAY + timedelta(days))
        publish_coverage(farm, now, [outage], turned_at=make_local_time("03:00"))
        set_clock(now)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(send_alerts, [farm.site] * 4, ["run"] * 4))
    [message] = webhook.pop_messages()
    assert message["title"] == "penwatch: 2 camera faults"
    assert "barn: no usable footage for 6 h 00 min from Sat 1 Mar 06:00" in message["message"]
    assert "barn: turned away from its pens on Sat 1 Mar 03:00" in message["message"]


def make_heat_alert(start_h, end_h, **overrides):
    interval = {"start_us": round(start_h * HOUR), "end_us": round(end_h * HOUR)}
    return Alert(kind="heat", subject="west", text="", **interval, **overrides)


@pytest.mark.parametrize(
    ("new_alerts", "expected_pending"),
    [
        ([make_heat_alert(9, 20)], []),
        ([make_heat_alert(6, 12)], [(6, True)]),
        ([make_heat_alert(10, 12), make_heat_alert(17, 18)], [(17, False)]),
        ([make_heat_alert(9, 11.5), make_heat_alert(11.6, 14)], [(11.6, False)]),
    ],
)
def test_merge_alerts_resends_heat_only_if_onset_shifts_by_hours(new_alerts, expected_pending):
    merged = merge_alerts([make_heat_alert(10, 12, is_sent=True)], new_alerts, 24 * HOUR)
    assert [
        (alert.start_us / HOUR, alert.is_correction) for alert in merged if not alert.is_sent
    ] == expected_pending


@given(st.lists(st.integers(0, 200), unique=True, max_size=8))
def test_merge_alerts_leaves_nothing_pending_after_all_are_sent(quarters):
    new_alerts = [make_heat_alert(quarter / 4, quarter / 4 + 0.2) for quarter in quarters]
    sent = [
        alert.model_copy(update={"is_sent": True})
        for alert in merge_alerts([], new_alerts, 30 * HOUR)
    ]
    assert len(sent) == len(new_alerts)
    assert merge_alerts(sent, new_alerts, 31 * HOUR) == sent


def test_expired_claim_is_taken_over_by_later_run(farm):
    outbox, new_alerts = Outbox(get_output(farm.site), "address"), [make_heat_alert(0, 1)]
    claimed = [
        outbox.claim_alerts(new_alerts, f"run-{minute}", minute * MINUTE, None)
        for minute in (0, 5, 15)
    ]
    assert list(map(len, claimed)) == [1, 0, 1]
