"""Store and read verdicts: one object each, under `verdicts/`, which no run writes to."""

import datetime as dt
from collections.abc import Iterable

from penwatch.schemas.plan import Plan
from penwatch.schemas.stored import compute_digest
from penwatch.schemas.verdicts import Verdict
from penwatch.site import Site
from penwatch.storage.layout import Output
from penwatch.storage.store import DamagedError

VERDICT_RADIUS_DAYS = 2  # A new clock offset or `day_starts_at` can move a verdict this far.
_verdict_cache: dict[tuple[str, str, str], Verdict] = {}


def save_verdict(output: Output, site: Site, verdict: Verdict) -> None:
    """Store `verdict` after its markers, so that every stored verdict reaches the tables."""
    camera = site.get_cameras(verdict.date).get(verdict.item.camera)
    regions = verdict.region, verdict.item.region
    times_us = [at_us for region in regions for at_us in (region.start_us, region.end_us)]
    for date in {site.get_day_at(at_us + camera.offset_us).date for at_us in times_us if camera}:
        output.get_unapplied_verdict_markers(date).add(verdict.id)
    output.save(output.get_verdict_key(verdict.date, verdict.id), verdict)


def read_verdicts(output: Output, dates: Iterable[dt.date] | None = None) -> list[Verdict]:
    """Return the verdicts on `dates` (default: all), oldest first, including superseded ones."""
    dates = list_reviewed_dates(output) if dates is None else dates
    prefixes = map(output.get_verdicts_prefix, dates)
    listings = output.map_requests(lambda prefix: list(output.store.list_objects(prefix)), prefixes)
    object_keys = {
        (output.url, entry.key, entry.version): entry.key
        for listing in listings
        for entry in listing
        if entry.key.endswith(".json") and "/." not in entry.key
    }
    misses = [cache_key for cache_key in object_keys if cache_key not in _verdict_cache]
    loaded = output.map_requests(lambda miss: _load_verdict(output, object_keys[miss]), misses)
    _verdict_cache.update(zip(misses, loaded, strict=True))
    return sorted((_verdict_cache[key] for key in object_keys), key=lambda verdict: verdict.id)


def _load_verdict(output: Output, key: str) -> Verdict:
    try:
        return output.load(key, Verdict)
    except DamagedError:
        raise DamagedError(
            f"The verdict {output.url}/{key} is damaged, or was written by a newer penwatch. "
            "Upgrade, restore it, or move it away and submit the verdict again."
        ) from None


def list_reviewed_dates(output: Output) -> list[dt.date]:
    """Return the dates that have verdicts, sorted."""
    return output.list_dates(output.get_verdicts_prefix())


def read_nearby_verdicts(output: Output, date: dt.date) -> list[Verdict]:
    """Return the verdicts within `VERDICT_RADIUS_DAYS` of `date`."""
    offsets = range(-VERDICT_RADIUS_DAYS, VERDICT_RADIUS_DAYS + 1)
    return read_verdicts(output, [date + dt.timedelta(offset) for offset in offsets])


def read_plan_verdicts(output: Output, plan: Plan) -> list[Verdict]:
    """Return the verdicts that can affect the day of `plan`."""

    def is_relevant(verdict: Verdict) -> bool:
        if not (camera := plan.cameras.get(verdict.item.camera)):
            return False
        start_us, end_us = camera.window_us
        return verdict.date == plan.date or any(
            region.start_us < end_us and start_us < region.end_us
            for region in (verdict.region, verdict.item.region)
        )

    return list(filter(is_relevant, read_nearby_verdicts(output, plan.date)))


def compute_verdicts_digest(verdicts: list[Verdict]) -> str:
    return compute_digest([verdict.id for verdict in verdicts]) if verdicts else ""
