"""Publish a site's tables from synthetic rows, without video."""

from datetime import UTC, date, datetime, timedelta

from penwatch.clock import to_datetime
from penwatch.schemas.tables import TABLES
from penwatch.site import Site
from penwatch.storage.layout import Output
from penwatch.tables.parquet import to_parquet
from tests.support.farm import FULL_FRAME

DAY = date(2025, 3, 12)
BIN_DURATION = timedelta(minutes=15)


class PublishedSite:
    """Each pen has one camera, `cam-PEN`. Times are local, as `2025-03-12 06:00` or `06:00`."""

    def __init__(self, url, pens, **settings):
        self.pens = pens if isinstance(pens, dict) else {pen: pen for pen in pens}
        cameras = {
            f"cam-{pen}": {"files": "*", "pens": {pen: {"name": name, "outline": FULL_FRAME}}}
            for pen, name in self.pens.items()
        }
        defaults = {"site": "farm", "timezone": "Europe/Amsterdam", "archive": "-", "model": "-"}
        defaults |= {"output": str(url), "cameras": cameras}
        self.site = Site.model_validate(defaults | settings)
        self.output = Output(str(url), self.site.site)
        self.output.store.check_access(create=True)
        self.run_count = 0

    def parse_time(self, text, day=DAY):
        local_time = datetime.fromisoformat(text if "-" in text else f"{day} {text}")
        return local_time.replace(tzinfo=local_time.tzinfo or self.site.timezone).astimezone(UTC)

    def make_heat(self, pen, onset, last, mounts, **flags):
        """Return a `heats` row under the default rules for cattle."""
        onset_at = self.parse_time(onset)
        day = onset_at.astimezone(self.site.timezone).date()
        return {
            "heat_id": f"{pen}@{onset}",
            "pen": pen,
            "onset_at": onset_at,
            "onset_local": onset_at.astimezone(self.site.timezone).replace(tzinfo=None),
            "last_mount_at": self.parse_time(last),
            "mounts": mounts,
            "inseminate_from": onset_at + timedelta(hours=4),
            "inseminate_until": onset_at + timedelta(hours=12),
            "return_from": day + timedelta(18),
            "return_expected_on": day + timedelta(21),
            "return_until": day + timedelta(24),
            "onset_uncertain": False,
            "several_animals": False,
        } | flags

    def publish(
        self, day=DAY, *, mounts=None, outages=None, until=None, simulated=False, **extra_rows
    ):
        """Write all tables for `day`, and return their rows.

        `mounts` maps pens to start times. `outages` maps pens to a (start, end) on quarter hours,
        or to `all`. `extra_rows` holds additional rows by table.
        """
        site_day = self.site.get_day(day)
        start, end = to_datetime(site_day.start_us), to_datetime(site_day.end_us)
        planned_end = self.parse_time(until, day) if until else end
        rows = {name: list(extra_rows.get(name, [])) for name in TABLES}
        for pen in self.pens:
            outage = (outages or {}).get(pen)
            outage_interval = (
                (start, planned_end)
                if outage == "all"
                else [self.parse_time(text, day) for text in outage or ()]
            )
            mount_times = [self.parse_time(text, day) for text in (mounts or {}).get(pen, [])]
            self._add_pen_rows(rows, pen, start, planned_end, mount_times, outage_interval)
        rows["runs"] = [
            {
                "planned_at": planned_end if until else end + timedelta(hours=6),
                "complete": not until,
                "penwatch_version": "0",
                "model_version": "mounting/7",
                "model_simulated": simulated,
                "threshold": 0.5,
                "settings": self.site.model_dump_json(exclude_defaults=True),
                "events": len(rows["events"]),
            }
        ]
        self.run_count += 1
        for name, table in rows.items():
            data = to_parquet(name, table, f"run-{self.run_count:04}")
            self.output.store.write(self.output.get_table_key(name, day), data)
        return rows

    def _add_pen_rows(self, rows, pen, start, end, mount_times, outage_interval):
        camera = {"camera": f"cam-{pen}"}
        outage_start, outage_end = outage_interval or (start, start)
        missing_s = (outage_end - outage_start).total_seconds()
        for bin_index in range((end - start) // BIN_DURATION):
            bin_start = start + bin_index * BIN_DURATION
            observed_s = 0 if outage_start <= bin_start < outage_end else 900
            mount_count = sum(bin_start <= time < bin_start + BIN_DURATION for time in mount_times)
            counts = _build_counts(mount_count, observed_s, 900)
            rows["timeline"].append({"pen": pen, "starts_at": bin_start} | counts)
        day_s = (end - start).total_seconds()
        counts = _build_counts(len(mount_times), day_s - missing_s, day_s)
        rows["pen_days"].append({"pen": pen, "pen_name": self.pens[pen], "day_s": day_s} | counts)
        if all(row["camera"] != camera["camera"] for row in rows["camera_days"]):
            durations = {"missing_s": missing_s, "unreadable_s": 0, "blind_s": 0, "turned_s": 0}
            rows["camera_days"].append(camera | durations)
        if outage_interval:
            interval = {"started_at": outage_start, "ended_at": outage_end, "duration_s": missing_s}
            status = {"status": "missing", "reason": "no recording"}
            rows["coverage"].append(camera | interval | status)
        heats = [row for row in rows["heats"] if row["pen"] == pen]
        for start_time in mount_times:
            heat_ids = (
                heat["heat_id"]
                for heat in heats
                if heat["onset_at"] <= start_time <= heat["last_mount_at"]
            )
            event = {
                "event_id": f"{start_time:%d}e{len(rows['events'])}",
                "heat_id": next(heat_ids, None),
                "pen": pen,
                "started_at": start_time,
                "duration_s": 4,
                "confidence": 0.9,
            }
            rows["events"].append(camera | event)


def _build_counts(mounts, observed_s, length_s):
    incomplete_status = "partly_watched" if observed_s else "unwatched"
    idle_status = "quiet" if observed_s == length_s else incomplete_status
    return {
        "mounts": mounts if observed_s else None,
        "observed_s": observed_s,
        "fully_observed_s": observed_s,
        "status": "mounting" if mounts else idle_status,
    }
