"""Find the heats and camera faults in a site's most recent published days."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import itemgetter

from penwatch.alerts.outbox import MERGE_GAP_US, Alert, AlertKind
from penwatch.clock import HOUR, MINUTE, SECOND, from_seconds, list_dates, to_us
from penwatch.formatting import format_count, format_duration
from penwatch.report.data import group_rows
from penwatch.site import Site
from penwatch.storage import open_store
from penwatch.storage.plans import get_output
from penwatch.tables.bursts import Burst, describe_burst, list_bursts
from penwatch.tables.parquet import Row
from penwatch.tables.reading import MixedTablesError, NotPublishedError, read_day
from penwatch.timeline.bursts import BURST_COVERAGE_REASON

LOOKBACK_DAYS = 5
INPUT_TABLES = "heats", "uncounted", "pen_days", "coverage", "camera_days", "recordings", "runs"
KIND_BY_STATUS: dict[str, AlertKind] = {"missing": "gap", "unreadable": "gap", "blind": "blind"}
MIN_INTERVAL_S = 60
MIN_FAULT_S = 15 * 60
UPLOAD_TOLERANCE_US = 2 * HOUR
DAILY_UPLOAD_PERIOD_US = 24 * HOUR
MAX_UPLOAD_DELAY_US = 48 * HOUR
MAX_UPLOAD_SAMPLES = 48


def find_alerts(site: Site, at_us: int) -> list[Alert]:
    """Return the alerts at `at_us`. They depend on the tables, not on the run that wrote them."""
    tables = _read_recent_tables(site, site.get_day_at(at_us).date)
    pen_names = {row["pen"]: row["pen_name"] for row in tables["pen_days"]}
    alerts = [_build_heat_alert(row, pen_names.get(row["pen"])) for row in tables["heats"]]
    alerts += _find_shift_alerts(site, tables["camera_days"])
    alerts += map(_build_burst_alert, list_bursts(tables["uncounted"]))
    for row in tables["coverage"]:
        if row["reason"] == BURST_COVERAGE_REASON:
            row["status"] = "observed"  # A burst has its own alert, and is not an outage.
    recordings = _group_by_camera(tables["recordings"])
    for camera, coverage in _group_by_camera(tables["coverage"]).items():
        alerts += _find_outage_alerts(site, coverage, recordings[camera])
    return alerts


def _read_recent_tables(site: Site, today: dt.date) -> dict[str, list[Row]]:
    tables: dict[str, list[Row]] = defaultdict(list)
    for date in list_dates(today - dt.timedelta(LOOKBACK_DAYS - 1), today):
        with suppress(NotPublishedError, MixedTablesError):
            day = read_day(get_output(site), date, INPUT_TABLES)
            day_columns = {"date": date, "listed_us": to_us(day.rows("runs")[0]["planned_at"])}
            for table in INPUT_TABLES:
                tables[table] += [row | day_columns for row in day.rows(table)]
    return tables


def _group_by_camera(rows: Iterable[Row]) -> dict[str, list[Row]]:
    get_start = itemgetter("started_at")
    return group_rows(sorted(filter(get_start, rows), key=get_start), "camera")


def _build_heat_alert(heat: Row, pen_name: str | None) -> Alert:
    text = (
        f"{pen_name or heat['pen']}: inseminate from {_format_time(heat['inseminate_from_local'])} "
        f"until {_format_time(heat['inseminate_until_local'])}. "
        f"{format_count(heat['mounts'], 'mount')} since {_format_time(heat['onset_local'])}."
    )
    if heat["onset_uncertain"]:
        text += " The pen was not fully watched before that, so the window may be earlier."
    if heat["several_animals"]:
        text += " Probably several animals."
    return Alert(
        kind="heat",
        subject=heat["pen"],
        start_us=to_us(heat["onset_at"]),
        end_us=to_us(heat["last_mount_at"]),
        window_ends_us=to_us(heat["inseminate_until"]),
        text=text,
        date=heat["date"],
    )


def _build_burst_alert(burst: Burst) -> Alert:
    started = _format_time(burst.rows[0]["started_local"])
    description = describe_burst(len(burst.rows), burst.duration_s)
    return Alert(
        kind="burst",
        subject=burst.camera,
        start_us=burst.start_us,
        end_us=burst.end_us,
        text=f"{burst.camera}: check this camera, from {started}. {description}",
        date=burst.rows[-1]["date"],
    )


def _find_shift_alerts(site: Site, camera_days: list[Row]) -> list[Alert]:
    """Return one alert per camera shift. A shift that spans several days has a row in each."""
    alerts: list[Alert] = []
    for row in camera_days:
        if row["turned_at"] and (row["still_turned"] or row["turned_s"] >= MIN_FAULT_S):
            alert = _build_shift_alert(site, row)
            if previous_alert := next(filter(alert.is_same_incident, alerts), None):
                previous_alert.end_us = alert.end_us
            else:
                alerts.append(alert)
    return alerts


def _build_shift_alert(site: Site, camera_day: Row) -> Alert:
    camera, date, start_us = (
        camera_day["camera"],
        camera_day["date"],
        to_us(camera_day["turned_at"]),
    )
    text = f"{camera}: turned away from its pens on {_format_time(camera_day['turned_local'])}"
    if camera_day["still_turned"]:
        end_us = site.get_day(date).end_us
        text += ". Turn it back, or redraw its pens."
    else:
        end_us = start_us + from_seconds(camera_day["turned_s"])
        text += f" for {format_duration(camera_day['turned_s'])}."
    return Alert(
        kind="turned", subject=camera, start_us=start_us, end_us=end_us, text=text, date=date
    )


def _find_outage_alerts(site: Site, coverage: list[Row], recordings: list[Row]) -> Iterator[Alert]:
    """Yield alerts for one camera. `coverage` and `recordings` are sorted by start time."""
    uploaded = [row for row in coverage if KIND_BY_STATUS.get(row["status"]) != "gap"]
    for kind in dict.fromkeys(KIND_BY_STATUS.values()):
        for outage in _group_outages(coverage, kind):
            lost_s = sum(row["duration_s"] for row in outage)
            has_resumed = bool(uploaded) and uploaded[-1]["started_at"] >= outage[-1]["ended_at"]
            if lost_s >= MIN_FAULT_S and (
                kind == "blind" or _is_overdue(site, outage, has_resumed, recordings)
            ):
                yield _build_outage_alert(kind, outage, lost_s, has_resumed)


def _group_outages(coverage: list[Row], kind: AlertKind) -> list[list[Row]]:
    """Group nearby intervals of `kind`, so that an intermittent fault is a single outage."""
    outages: list[list[Row]] = []
    for row in coverage:
        if KIND_BY_STATUS.get(row["status"]) != kind or row["duration_s"] < MIN_INTERVAL_S:
            continue
        if (
            outages
            and to_us(row["started_at"]) - to_us(outages[-1][-1]["ended_at"]) <= MERGE_GAP_US
        ):
            outages[-1].append(row)
        else:
            outages.append([row])
    return outages


def _is_overdue(site: Site, outage: list[Row], has_resumed: bool, recordings: list[Row]) -> bool:
    """Return whether the footage of `outage` was due when the archive was listed."""
    deadline_us = outage[-1]["listed_us"] - UPLOAD_TOLERANCE_US
    if has_resumed and to_us(outage[-1]["ended_at"]) <= deadline_us:
        return True
    overdue_us = deadline_us - to_us(outage[0]["started_at"])
    return overdue_us >= 0 and overdue_us >= _estimate_upload_delay_us(site, recordings)


def _estimate_upload_delay_us(site: Site, recordings: list[Row]) -> int:
    """Return the maximum delay from start to upload in a sample of the last day's `recordings`."""
    starts_us = {row["path"]: to_us(row["started_at"]) for row in recordings}
    since_us = max(starts_us.values(), default=0) - DAILY_UPLOAD_PERIOD_US - 30 * MINUTE
    paths = [path for path, start_us in starts_us.items() if start_us >= since_us]
    archive = open_store(site.archive)
    delays_us = [
        round(entry.modified_s * SECOND) - starts_us[path]
        for path in paths[:: len(paths) // MAX_UPLOAD_SAMPLES + 1]
        for entry in archive.list_objects(path)
        if entry.key == path
    ]
    return min(max(delays_us, default=DAILY_UPLOAD_PERIOD_US), MAX_UPLOAD_DELAY_US)


def _build_outage_alert(
    kind: AlertKind, rows: list[Row], lost_s: float, has_resumed: bool
) -> Alert:
    first_row, last_row = rows[0], rows[-1]
    state = "blind" if kind == "blind" else "no usable footage"
    reason = max(rows, key=itemgetter("duration_s"))["reason"]
    until = f"until {_format_time(last_row['ended_local'])}" if has_resumed else "and not back yet"
    return Alert(
        kind=kind,
        subject=first_row["camera"],
        start_us=to_us(first_row["started_at"]),
        end_us=to_us(last_row["ended_at"]),
        text=f"{first_row['camera']}: {state} for {format_duration(lost_s)} "
        f"from {_format_time(first_row['started_local'])} {until} ({reason}).",
        date=last_row["date"],
    )


def _format_time(local_time: dt.datetime) -> str:
    return f"{local_time:%a} {local_time.day} {local_time:%b %H:%M}"
