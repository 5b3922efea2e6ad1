"""Upload the pipelines, and maintain each site's recurring runs of `nightly`."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel

from penwatch.errors import SettingsError
from penwatch.kube.kubeflow_api import KubeflowClient
from penwatch.kube.packages import PIPELINES, load_package
from penwatch.site import Site

DAY_MINUTES = 24 * 60
UPLOAD_DELAY_MINUTES = 120
"""The default time allowed for the recorder to upload a day's last files."""
INTRADAY_PERIOD_MINUTES = 180
SERVICE_ACCOUNT = "penwatch-pipeline"
Change = Literal["created", "updated", "unchanged", "removed"]
RunKind = Literal["nightly", "today"]


def to_utc_cron(site: Site, cron: str | None, today: dt.date) -> str:
    """Convert the site-local `cron` to Kubeflow's six UTC fields, seconds first.

    Daylight saving time can only delay a run. In Amsterdam, `30 2 * * *` is `0 30 1 * * *`.
    """
    day_start = 60 * site.day_starts_at.hour + site.day_starts_at.minute
    local_minutes = _parse_cron(cron) if cron is not None else [day_start + UPLOAD_DELAY_MINUTES]
    offset = _get_min_utc_offset_minutes(site, today)
    times = sorted({(minute - offset) % DAY_MINUTES for minute in local_minutes})
    return f"0 {times[0] % 60} {','.join(str(minute // 60) for minute in times)} * * *"


def build_intraday_cron(site: Site) -> str:
    """Return a local cron aligned to the site's day start, which avoids the default nightly run."""
    start = 60 * site.day_starts_at.hour + site.day_starts_at.minute
    minutes = range(start % INTRADAY_PERIOD_MINUTES, DAY_MINUTES, INTRADAY_PERIOD_MINUTES)
    return f"{start % 60} {','.join(str(minute // 60) for minute in minutes)} * * *"


def _parse_cron(cron: str) -> list[int]:
    """Return the times of `cron` in minutes after midnight."""
    pattern = r"(\d\d?) (?:(\d\d?(?:,\d\d?)*)|\*(?:/([1-9]\d?))?) \* \* \*"
    if match := re.fullmatch(pattern, " ".join(cron.split())):
        minute, hour_list, step = int(match[1]), match[2], int(match[3] or 1)
        hours = list(map(int, hour_list.split(",")) if hour_list else range(0, 24, step))
        if minute < 60 and max(hours) < 24:
            return [60 * hour + minute for hour in hours]
    raise SettingsError(
        f"{cron!r} is not a daily time. Write 'MINUTE HOUR * * *', "
        "such as '30 2 * * *', '0 2,14 * * *' or '0 */3 * * *'."
    )


def _get_min_utc_offset_minutes(site: Site, today: dt.date) -> int:
    days = (today + dt.timedelta(offset_days) for offset_days in range(366))
    offsets = (dt.datetime.combine(day, dt.time(12), site.timezone).utcoffset() for day in days)
    return min((offset or dt.timedelta()) // dt.timedelta(minutes=1) for offset in offsets)


class ScheduledRun(BaseModel):
    site: str
    kind: RunKind
    change: Change
    cron_utc: str
    paused: bool

    def __str__(self) -> str:
        label = f"{self.site}, {self.kind}: {self.change}"
        if self.change == "removed":
            return label
        _, minute, hours, *_ = self.cron_utc.split()
        times = ", ".join(f"{hour:0>2}:{minute:0>2}" for hour in hours.split(","))
        return f"{label}, daily at {times} UTC{' (paused)' if self.paused else ''}"


class Deployment(BaseModel):
    uploaded: list[str]
    """The pipeline versions that this call uploaded."""
    sites: list[ScheduledRun]

    def __str__(self) -> str:
        uploads = [f"Uploaded {name}." for name in self.uploaded] or ["The pipelines are current."]
        return "\n".join([*uploads, *map(str, self.sites)])


def schedule_sites(
    sites: Sequence[Site],
    host: str,
    image: str,
    gpu_image: str | None,
    cron: str | None,
    parameters: Mapping[str, Any],
    *,
    today: bool = False,
    today_cron: str | None = None,
) -> Deployment:
    """Sync the recurring runs of `sites` only, passing `parameters` to `nightly`."""
    _check_sites(sites)
    crons: dict[tuple[str, RunKind], str] = {}
    for site in sites:
        crons[site.site, "nightly"] = to_utc_cron(site, cron, dt.date.today())
        if today:
            local_cron = build_intraday_cron(site) if today_cron is None else today_cron
            crons[site.site, "today"] = to_utc_cron(site, local_cron, dt.date.today())
    packages = {name: load_package(name, image, gpu_image) for name in PIPELINES}
    kubeflow, references, uploaded = KubeflowClient(host), {}, []
    for name, package in packages.items():
        references[name], is_new = kubeflow.upload_pipeline(package)
        if is_new:
            uploaded.append(package.version)
    scheduled = [
        _sync_recurring_run(kubeflow, site, kind, cron_utc, references["nightly"], parameters)
        for (site, kind), cron_utc in crons.items()
    ]
    if not today:
        scheduled += filter(None, (_remove_intraday_runs(kubeflow, site.site) for site in sites))
    return Deployment(uploaded=uploaded, sites=scheduled)


def _check_sites(sites: Sequence[Site]) -> None:
    for name, count in Counter(site.site for site in sites).items():
        if count > 1:
            raise SettingsError(f"{count} of the site files are for {name}. Give each site once.")
    for site in sites:
        for key, url in ("archive", site.archive), ("output", site.output):
            if not url.startswith("s3://"):
                raise SettingsError(f"{site.site}: on a cluster, {key} must be an s3:// URL.")
        if not site.model.startswith("models:/"):
            raise SettingsError(f"{site.site}: on a cluster, model must start with models:/.")


def _sync_recurring_run(
    kubeflow: KubeflowClient,
    site: str,
    kind: RunKind,
    cron_utc: str,
    version: dict[str, str],
    parameters: Mapping[str, Any],
) -> ScheduledRun:
    """Replace a changed run, as Kubeflow cannot edit one. Create first, so a failure leaves one."""
    parameters = {**parameters, "today": kind == "today"}
    name = _format_run_name(site, kind)
    expected = _build_run_fields(site, cron_utc, version, parameters)
    existing = kubeflow.list_recurring_runs(name)
    paused = bool(existing) and all(run["status"] == "DISABLED" for run in existing)
    matching = next((run for run in existing if _has_expected_fields(run, expected)), None)
    if matching is None:
        experiment_id = kubeflow.get_or_create_experiment(f"penwatch-{site}")
        mode = "DISABLE" if paused else "ENABLE"
        kubeflow.create_recurring_run(
            expected | {"display_name": name, "experiment_id": experiment_id, "mode": mode}
        )
    stale_runs = [run for run in existing if run is not matching]
    for run in stale_runs:
        kubeflow.delete_recurring_run(run["recurring_run_id"])
    change: Change = "updated" if stale_runs else "unchanged" if matching else "created"
    return ScheduledRun(site=site, kind=kind, change=change, cron_utc=cron_utc, paused=paused)


def _remove_intraday_runs(kubeflow: KubeflowClient, site: str) -> ScheduledRun | None:
    """Delete the site's intraday runs, which would otherwise keep using the old image."""
    existing = kubeflow.list_recurring_runs(_format_run_name(site, "today"))
    for run in existing:
        kubeflow.delete_recurring_run(run["recurring_run_id"])
    removed = ScheduledRun(site=site, kind="today", change="removed", cron_utc="", paused=False)
    return removed if existing else None


def _format_run_name(site: str, kind: RunKind) -> str:
    return f"penwatch-{kind}-{site}"


def _build_run_fields(
    site: str, cron_utc: str, version: dict[str, str], parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a recurring run's fields. Catch-up is off: the next run processes missed days."""
    site_parameters = {"site": site, "scheduled_time": "[[ScheduledTime]]"}
    return {
        "pipeline_version_reference": version,
        "runtime_config": {"parameters": {**parameters, **site_parameters}},
        "trigger": {"cron_schedule": {"cron": cron_utc}},
        "service_account": SERVICE_ACCOUNT,
        "max_concurrency": "1",
        "no_catchup": True,
    }


def _has_expected_fields(actual: Any, expected: Any) -> bool:
    """Compare recursively, ignoring the keys that Kubeflow adds to `actual`."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(_has_expected_fields(actual.get(key), value) for key, value in expected.items())
    return actual == expected
