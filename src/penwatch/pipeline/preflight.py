"""Checks and lookups that precede planning: the site's model and its `day_starts_at`."""

import datetime as dt
import hashlib
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from penwatch.clock import to_us
from penwatch.errors import SettingsError
from penwatch.registry import fetch_model
from penwatch.schemas.model_card import MODEL_FILES, ModelCard
from penwatch.schemas.plan import Manifest, Plan, ResolvedModel
from penwatch.schemas.stored import compute_digest
from penwatch.site import Site
from penwatch.storage.layout import Output
from penwatch.storage.plans import get_output
from penwatch.storage.store import DamagedError, NotFoundError
from penwatch.tables.parquet import read_rows
from penwatch.tables.publishing import read_manifest


def resolve_model(site: Site, tracking_uri: str | None = None) -> ResolvedModel:
    """Fetch `site.model`, and copy its files to the output store, where workers read them."""
    with TemporaryDirectory() as scratch:
        directory, version = fetch_model(site.model, Path(scratch), tracking_uri=tracking_uri)
        card = ModelCard.read(directory)
        paths = (directory / name for name in MODEL_FILES)
        files = {path.name: path.read_bytes() for path in paths if path.exists()}
    if card.species not in (None, site.species):
        raise SettingsError(f"The model {version} is for {card.species}, not {site.species}.")
    digest = compute_digest([hashlib.sha256(data).hexdigest() for data in files.values()])
    model = ResolvedModel(
        reference=site.model,
        version=version,
        content_digest=digest,
        files=list(files),
        card=card,
        classes=resolve_mount_classes(site, card),
    )
    output = get_output(site)
    objects = {output.get_model_key(digest, name): data for name, data in files.items()}
    for key in sorted(objects.keys() - output.filter_existing(objects)):
        output.store.write(key, objects[key])
    return model


def resolve_mount_classes(site: Site, card: ModelCard) -> list[str]:
    """Return the class names that denote a mount, from `site` or else from `card`."""
    if not (classes := site.mount_classes or card.mount_classes):
        raise SettingsError(
            f"The model has several classes ({', '.join(card.classes)}). "
            "List those that denote a mount under mount_classes in the site file."
        )
    card.get_class_ids(classes)  # Raises for an unknown name.
    return sorted(set(classes))


def check_day_start_consistency(
    site: Site, dates: Collection[dt.date], has_expired: Callable[[Plan], bool]
) -> None:
    """Raise unless all published days will share `site.day_starts_at` after a run of `dates`.

    Between days with different starts, some hours would be in both days or in neither.
    """
    output, encoded_start = get_output(site), site.day_starts_at.isoformat().encode()
    key = output.get_day_start_key()
    with suppress(NotFoundError):
        if output.store.read(key) == encoded_start:
            return
    plans = _list_published_plans(output)
    conflicts = [plan for plan in plans if plan.site.day_starts_at != site.day_starts_at]
    if not conflicts:
        output.store.write(key, encoded_start)
        return
    old_start = f"{conflicts[0].site.day_starts_at:%H:%M}"
    problem = (
        f"day_starts_at is {site.day_starts_at:%H:%M}, but {conflicts[0].date} was published with "
        f"{old_start}, so mounts could be counted twice or not at all. Set it back to {old_start}"
    )
    if expired_plan := next(filter(has_expired, conflicts), None):
        raise SettingsError(
            f"{problem}, or use a new `output`. The days cannot be republished, "
            f"as recordings of {expired_plan.date} have left the archive."
        )
    required_dates = _find_affected_dates(site, {plan.date for plan in conflicts})
    if not required_dates <= set(dates):
        raise SettingsError(
            f"{problem}, or republish the days: `penwatch run` with "
            f"--date {min(required_dates)} --to {max(required_dates)}, once the last has started."
        )
    output.store.delete([key])


def _list_published_plans(output: Output) -> list[Plan]:
    def load_manifest(key: str) -> Manifest | None:
        with suppress(DamagedError):  # The run of that day reports it.
            return read_manifest(output, dt.date.fromisoformat(key.removeprefix(prefix)[:10]))
        return None

    prefix = output.get_manifest_prefix()
    entries = output.store.list_objects(prefix)
    keys = sorted(entry.key for entry in entries if entry.key.endswith(".json"))
    return [manifest.plan for manifest in output.map_requests(load_manifest, keys) if manifest]


def _find_affected_dates(site: Site, dates: set[dt.date]) -> set[dt.date]:
    """Return `dates`, and the adjacent dates that receive some of their observed time."""
    affected = set(dates)
    for date in dates:
        if {date - dt.timedelta(1), date + dt.timedelta(1)} <= dates:
            continue
        with suppress(NotFoundError):
            for row in read_rows(get_output(site), "coverage", date):
                if row["status"] == "observed":
                    bounds_us = to_us(row["started_at"]), to_us(row["ended_at"]) - 1
                    affected.update(site.get_day_at(at_us).date for at_us in bounds_us)
    return affected
