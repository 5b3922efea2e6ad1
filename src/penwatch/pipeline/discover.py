"""The `discover` stage: list the archive, and write the plan that the later stages read."""

import datetime as dt
import logging
import time
from functools import cache, cached_property
from typing import NamedTuple

from penwatch.archive.chunks import (
    CHUNK_BUCKET_US,
    drop_parts_after_day,
    plan_chunks,
    select_overlapping_recordings,
)
from penwatch.archive.listing import MAX_RECORDING_DURATION_US, ArchiveListing, ListingResult
from penwatch.archive.start_times import REPEATED_HOUR_REASON, ClockSettings
from penwatch.clock import from_seconds, get_current_time_us
from penwatch.errors import PenwatchError, SettingsError
from penwatch.pipeline.preflight import (
    check_day_start_consistency,
    resolve_model,
    resolve_mount_classes,
)
from penwatch.schemas.detections import CameraDayResult
from penwatch.schemas.plan import CameraPlan, Plan, ResolvedModel, generate_run_id
from penwatch.schemas.recordings import Chunk, Recording, Sampling, get_start_us
from penwatch.schemas.stored import compute_digest
from penwatch.site import Camera, Site
from penwatch.storage import open_store
from penwatch.storage.plans import (
    find_plan,
    get_camera_result_key,
    get_output,
    save_plan,
    time_stage,
)
from penwatch.tables.publishing import read_manifest
from penwatch.tables.reading import NotPublishedError
from penwatch.tracking.triggers import TriggerConfig

logger = logging.getLogger(__name__)
DEFAULT_FRAME_WIDTH_PX = 640


class _Inventory(NamedTuple):
    """One camera's recordings for one day, compared with the published day."""

    camera: Camera
    window_us: tuple[int, int]
    day_end_us: int
    listed: list[Recording]
    required: list[Recording]
    untimed: list[Recording]
    skipped: list[Recording]
    expired: list[Recording]
    was_observed: bool


_Inventories = dict[str, _Inventory]


class Planner:
    """Plans a site's days. It lists the archive and resolves the model once for all of them."""

    def __init__(self, site: Site, tracking_uri: str | None = None) -> None:
        self.site, self.tracking_uri = site, tracking_uri
        self.output, self.archive = get_output(site), open_store(site.archive)
        self.stores = [self.archive, self.output.store]
        self.archive.check_access()
        self.output.store.check_access(create=True)
        self._listing = ArchiveListing(self.archive, site.timezone, self.output)
        self._listed_us = get_current_time_us()

    @cached_property
    def model(self) -> ResolvedModel:
        return resolve_model(self.site, self.tracking_uri)

    def discover_day(self, date: dt.date, *, reprocess: bool = False) -> Plan:
        """Build and store the plan of `date`. Only `reprocess` changes a published day's model."""
        started_s = time.monotonic()
        self._check_date(date)
        manifest = read_manifest(self.output, date)
        published = manifest.plan if manifest else None
        inventories = self._list_inventories(date, published)
        model = self._select_model(inventories, published, reprocess)
        plan = self._build_plan(date, inventories, model, published)
        with time_stage(plan, "discover", started_s) as result:
            save_plan(plan)
            result.counts = {
                "recordings": sum(len(inventory.required) for inventory in inventories.values()),
                "chunks": sum(len(camera.chunks) for camera in plan.cameras.values()),
            }
        return plan

    def build_trial_plan(self, date: dt.date) -> Plan:
        """Build a plan that ignores the published day. It is not stored, so no stage loads it."""
        self._check_date(date)
        return self._build_plan(date, self._list_inventories(date), self.model, None)

    def rebuild_plan(self, published: Plan) -> Plan:
        """Rebuild `published` with the chunks that its manifest omits, without storing it."""
        inventories = self._list_inventories(published.date, published)
        return self._build_plan(published.date, inventories, published.model, published)

    def list_chunks(self, date: dt.date) -> dict[str, list[Chunk]]:
        """Return each camera's chunks without resolving a model. Later runs reuse their shards."""
        self._check_date(date)
        return {
            name: self._plan_chunks(name, inventory, build_sampling(self.site, inventory.camera, 0))
            for name, inventory in self._list_inventories(date).items()
        }

    def has_changed(self, date: dt.date) -> bool:
        """Return whether the archive holds recordings that the tables of `date` do not reflect."""
        manifest = read_manifest(self.output, date)
        if manifest and not (manifest.is_published and manifest.plan.is_complete):
            return True
        inventories = self._list_inventories(date, manifest.plan if manifest else None)
        if manifest:
            return manifest.plan.recordings_digest != _compute_recordings_digest(inventories)
        _, start_us, end_us = self.site.get_day(date)
        recordings = (item for inventory in inventories.values() for item in inventory.required)
        return any(start_us <= (recording.start_us or 0) < end_us for recording in recordings)

    def check_day_start(self, dates: list[dt.date]) -> None:
        """Run `check_day_start_consistency`. Call this before planning any of `dates`."""

        @cache
        def create_planner(day_starts_at: dt.time) -> Planner:
            return Planner(self.site.model_copy(update={"day_starts_at": day_starts_at}))

        def has_expired(plan: Plan) -> bool:
            inventories = create_planner(plan.site.day_starts_at)._list_inventories(plan.date, plan)
            return any(inventory.expired for inventory in inventories.values())

        check_day_start_consistency(self.site, dates, has_expired)

    def _check_date(self, date: dt.date) -> None:
        today = self.site.get_day_at(self._listed_us).date
        if not dt.date(2000, 1, 1) <= date <= today:
            raise SettingsError(f"{date} is not between 2000-01-01 and the current day, {today}.")
        if not self.site.get_cameras(date):
            raise SettingsError(f"No camera has settings for {date}. Check `from` and `until`.")

    def _list_inventories(self, date: dt.date, published: Plan | None = None) -> _Inventories:
        return {
            name: self._build_inventory(name, camera, date, published)
            for name, camera in self.site.get_cameras(date).items()
        }

    def _build_inventory(
        self, name: str, camera: Camera, date: dt.date, published: Plan | None
    ) -> _Inventory:
        day = self.site.get_day(date)
        day_start_us, day_end_us = day.start_us - camera.offset_us, day.end_us - camera.offset_us
        margin_us = self.site.search_radius_us + from_seconds(self.site.clock_skew_s)
        start_us, end_us = day_start_us - margin_us, day_end_us + margin_us
        earliest_us = start_us - MAX_RECORDING_DURATION_US
        clock = ClockSettings.from_camera(camera, self.site.timezone)
        listing = self._listing.find_recordings(
            camera.files, (earliest_us, end_us + CHUNK_BUCKET_US), clock, (day_start_us, day_end_us)
        )
        observed: list[Recording] = []
        expired: set[Recording] = set()
        if published and name in published.cameras:
            result = self.output.load(get_camera_result_key(published, name), CameraDayResult)
            observed = [coverage.recording for coverage in result.recordings if coverage.intervals]
            in_range = [item for item in observed if earliest_us <= get_start_us(item) < end_us]
            previous_pattern = _get_file_pattern(published.site, name, date)
            is_same_pattern = previous_pattern == _get_file_pattern(self.site, name, date)
            expired = self._find_expired(in_range, listing, is_same_pattern)
        expired_paths = {recording.path for recording in expired}
        listed = [recording for recording in listing.timed if recording.path not in expired_paths]
        # Without the expired files, their predecessor would appear to extend into the day.
        required = select_overlapping_recordings([*listed, *expired], start_us, end_us)
        return _Inventory(
            camera=camera,
            window_us=(start_us, end_us),
            day_end_us=day_end_us,
            listed=listed,
            required=sorted(required - expired),
            untimed=[item for item in listing.untimed if item.path not in expired_paths],
            skipped=listing.skipped,
            expired=sorted(required & expired),
            was_observed=bool(observed),
        )

    def _find_expired(
        self, observed: list[Recording], listing: ListingResult, is_same_pattern: bool
    ) -> set[Recording]:
        """Return the `observed` recordings that `listing` no longer has in readable form.

        A file has not expired if a corrected pattern excludes it, or if it was overwritten during
        the repeated hour of a daylight saving change and lost its start time.
        """
        readable_paths = {recording.path for recording in listing.timed if not recording.problem}
        ambiguous = (item for item in listing.untimed if item.problem == REPEATED_HOUR_REASON)
        ambiguous_versions = {recording.path: recording.version for recording in ambiguous}
        return {
            recording
            for recording in observed
            if recording.path not in readable_paths
            and ambiguous_versions.get(recording.path, recording.version) == recording.version
            and (is_same_pattern or self.archive.get_version(_get_object_key(recording)) is None)
        }

    def _select_model(
        self, inventories: _Inventories, published: Plan | None, reprocess: bool
    ) -> ResolvedModel:
        if not published or not any(inventory.was_observed for inventory in inventories.values()):
            return self.model
        previous = published.model
        if reprocess:
            expired = [item for inventory in inventories.values() for item in inventory.expired]
            if expired and self.model.key != previous.key:
                raise SettingsError(
                    f"{published.date} cannot be reprocessed: {len(expired)} of its recordings, "
                    f"such as {expired[0].path}, have left the archive. Its tables are unchanged."
                )
            return self.model
        if self.site.model == previous.reference:
            classes = resolve_mount_classes(self.site, previous.card)
            return previous.model_copy(update={"classes": classes})
        if self.model.key != previous.key:
            versions = previous.version, self.model.version
            logger.warning("%s keeps %s. --reprocess uses %s.", published.date, *versions)
        return previous

    def _build_plan(
        self, date: dt.date, inventories: _Inventories, model: ResolvedModel, published: Plan | None
    ) -> Plan:
        return Plan(
            run_id=generate_run_id(),
            planned_us=self._listed_us,
            site=self.site,
            date=date,
            model=model,
            cameras={
                name: self._plan_camera(name, inventory, model, published)
                for name, inventory in inventories.items()
            },
            recordings_digest=_compute_recordings_digest(inventories),
        )

    def _plan_camera(
        self, name: str, inventory: _Inventory, model: ResolvedModel, published: Plan | None
    ) -> CameraPlan:
        sampling = build_sampling(self.site, inventory.camera, model.card.input_width)
        config = TriggerConfig.from_site(self.site, inventory.camera, model.card, sampling)
        chunks, expired = self._plan_chunks(name, inventory, sampling), inventory.expired
        chunk_keys, window_us = [chunk.key for chunk in chunks], inventory.window_us
        previous_digest = published.cameras[name].result_digest if published and expired else None
        return CameraPlan(
            sampling=sampling,
            window_us=window_us,
            chunks=chunks,
            untimed=inventory.untimed,
            skipped=inventory.skipped,
            result_digest=compute_digest(chunk_keys, window_us, model.key, config, expired),
            expired=[recording.path for recording in expired],
            previous_result_digest=previous_digest,
        )

    def _plan_chunks(self, name: str, inventory: _Inventory, sampling: Sampling) -> list[Chunk]:
        required = set(inventory.required)
        chunks = plan_chunks(name, inventory.listed, required, sampling, self.site.chunk_mb)
        return drop_parts_after_day(chunks, inventory.day_end_us)


def build_sampling(site: Site, camera: Camera, model_width_px: int) -> Sampling:
    """Return the scan settings of `camera`. `model_width_px` is 0 if there is no model."""
    width = site.frame_width or max(DEFAULT_FRAME_WIDTH_PX, model_width_px)
    return Sampling(from_seconds(site.scan_every_s or site.shortest_mount_s), width, camera.ignore)


def load_current_plan(site: Site, date: dt.date, run_id: str | None = None) -> Plan:
    """Load the plan `run_id`, or else the latest plan, which is rebuilt if `site` has changed."""
    planner = Planner(site)
    if (plan := find_plan(planner.output, date, run_id)) is None:
        raise PenwatchError(f"There is no plan for {date}. Run `penwatch discover` first.")
    if run_id or plan.site == site:
        return plan
    logger.info("The site file has changed, so %s is planned again.", date)
    planner.check_day_start([date])
    return planner.discover_day(date)


def build_report_plan(site: Site, date: dt.date) -> Plan:
    """Return the published plan of `date`, with the current URLs and masks of `site`."""
    output = get_output(site)
    output.store.check_access()
    if not (manifest := read_manifest(output, date)):
        command = f"`penwatch run` with --date {date}"
        raise NotPublishedError(f"{site.site} has no tables for {date}. {command} creates them.")
    try:
        plan = find_plan(output, date, manifest.plan.run_id) or manifest.plan
    except SettingsError:  # The plan has expired with the rest of `work/`.
        urls = {"archive": site.archive, "output": site.output}
        plan = Planner(manifest.plan.site.model_copy(update=urls)).rebuild_plan(manifest.plan)
    changes = {"site": site, "run_id": generate_run_id(), "planned_us": get_current_time_us()}
    return plan.model_copy(update=changes)


def _get_file_pattern(site: Site, camera_name: str, date: dt.date) -> tuple[object, ...]:
    camera = site.get_cameras(date)[camera_name]
    return camera.files, camera.name_format, camera.name_holds, camera.timezone or site.timezone


def _get_object_key(recording: Recording) -> str:
    return recording.member.bundle if recording.member else recording.path


def _compute_recordings_digest(inventories: _Inventories) -> str:
    """Digest the recordings, including expired ones so that expiry does not count as a change."""
    recordings = {
        name: sorted(
            (recording.path, recording.size, recording.version, recording.problem or "")
            for recording in {*inventory.required, *inventory.expired}
        )
        for name, inventory in inventories.items()
    }
    return compute_digest(recordings)
