"""The storage keys under a site's `output`.

`tables/`, `reports/` and `datasets/` are published, `verdicts/` is user data, `state/` is
persistent, and `work/` may be deleted between runs.
"""

import datetime as dt
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from penwatch.storage import Store, open_store
from penwatch.storage.markers import MarkerSet
from penwatch.storage.store import DamagedError, NotFoundError

MAX_CONCURRENT_REQUESTS = 16


class Output:
    """One site's keys in the output store. It is cheap to pickle for workers."""

    def __init__(self, url: str, site: str) -> None:
        self.url, self.site = url, site
        self.state_prefix, self.work_prefix = f"state/{site}", f"work/{site}"

    @property
    def store(self) -> Store:
        return open_store(self.url)

    def get_table_prefix(self, name: str) -> str:
        """Return the prefix of the table's keys, up to the date."""
        return f"tables/{name}/site={self.site}/date="

    def get_table_key(self, name: str, date: dt.date) -> str:
        return f"{self.get_table_prefix(name)}{date}/{name}.parquet"

    def get_shadow_table_key(self, model: str, name: str, date: dt.date) -> str:
        relative_key = self.get_table_key(name, date).removeprefix("tables/")
        return f"shadow/{quote(model, safe='')}/{relative_key}"

    def get_reports_prefix(self) -> str:
        return f"reports/{self.site}/"

    def get_report_index_key(self) -> str:
        return f"{self.get_reports_prefix()}index.html"

    def get_report_key(self, date: dt.date) -> str:
        return f"{self.get_reports_prefix()}{date}/index.html"

    def get_shared_report_key(self, date: dt.date) -> str:
        """Return the key of the page's copy with presigned links, which expire after a week."""
        return f"{self.get_reports_prefix()}{date}/shared.html"

    def get_shared_notice_key(self, date: dt.date) -> str:
        """Return the key of the notice that the shared page links to in place of other days."""
        return f"{self.get_reports_prefix()}{date}/shared-other-days.html"

    def get_clips_prefix(self, date: dt.date) -> str:
        return f"{self.get_reports_prefix()}{date}/events/"

    def get_clip_key(self, date: dt.date, event_id: str) -> str:
        return f"{self.get_clips_prefix(date)}{event_id}.mp4"

    def get_still_key(self, date: dt.date, event_id: str) -> str:
        return f"{self.get_clips_prefix(date)}{event_id}.jpg"

    def get_report_index_state_key(self) -> str:
        return f"{self.state_prefix}/reports.json"

    def get_outbox_key(self, fingerprint: str) -> str:
        return f"{self.state_prefix}/messages/{fingerprint}.json"

    def get_manifest_prefix(self) -> str:
        return f"{self.state_prefix}/days/"

    def get_manifest_key(self, date: dt.date) -> str:
        return f"{self.get_manifest_prefix()}{date}.json"

    def get_day_start_key(self) -> str:
        """Return the key that caches the `day_starts_at` on which all manifests agree."""
        return f"{self.state_prefix}/day_starts_at"

    def get_probe_key(self, directory_digest: str) -> str:
        return f"{self.state_prefix}/probes/{directory_digest}.json"

    def get_scene_reference_prefix(self, camera_digest: str) -> str:
        return f"{self.state_prefix}/views/{camera_digest}/"

    def get_scene_reference_key(self, camera_digest: str, outlines_digest: str) -> str:
        return f"{self.get_scene_reference_prefix(camera_digest)}{outlines_digest}.json"

    def get_plans_prefix(self, date: dt.date, run_id: str | None = None) -> str:
        return f"{self.work_prefix}/plans/{date}/" + (f"{run_id}/" if run_id else "")

    def get_model_key(self, content_digest: str, file: str) -> str:
        return f"{self.state_prefix}/models/{content_digest}/{file}"

    def get_result_key(self, kind: str, camera: str, date: dt.date, digest: str) -> str:
        """Return the key of a result, where `digest` addresses it by its inputs."""
        return f"{self.state_prefix}/{kind}/{_format_partition(camera, date)}/{digest}.json"

    def get_shard_key(self, camera: str, date: dt.date, digest: str) -> str:
        return f"{self.work_prefix}/shards/{_format_partition(camera, date)}/{digest}.parquet"

    def get_verdicts_prefix(self, date: dt.date | None = None) -> str:
        return f"verdicts/{self.site}/" + (f"{date}/" if date else "")

    def get_verdict_key(self, date: dt.date, verdict_id: str) -> str:
        return f"{self.get_verdicts_prefix(date)}{verdict_id}.json"

    def get_splits_key(self) -> str:
        return f"{self.get_verdicts_prefix()}sides.json"

    def get_unapplied_verdicts_prefix(self) -> str:
        return f"{self.state_prefix}/unapplied/"

    def get_review_prefix(self, date: dt.date | None = None) -> str:
        return f"{self.state_prefix}/review/" + (f"{date}/" if date else "")

    def get_queue_key(self, date: dt.date, source: str) -> str:
        return f"{self.get_review_prefix(date)}queues/{source}.json"

    def get_catalog_key(self, date: dt.date, camera: str) -> str:
        return f"{self.get_review_prefix(date)}shelves/{quote(camera, safe='')}.json"

    def get_candidates_key(self, date: dt.date, camera: str | None = None) -> str:
        """Return the key of the bootstrap candidates of `camera`, or all cameras' prefix."""
        name = "" if camera is None else f"{quote(camera, safe='')}.npz"
        return f"{self.get_review_prefix(date)}places/{name}"

    def get_search_results_prefix(self, run_id: str) -> str:
        return f"{self.work_prefix}/places/{run_id}/"

    def get_verdict_frames_prefix(self, date: dt.date, name: str) -> str:
        return f"{self.get_verdicts_prefix()}frames/{date}/{name}/"

    def get_imported_clip_key(self, digest: str) -> str:
        return f"{self.get_verdicts_prefix()}clips/{digest}"

    def get_access_probe_key(self, token: str) -> str:
        return f"{self.work_prefix}/check-{token}"

    def get_snapshot_key(self, stem: str) -> str:
        return f"checks/{self.site}/{stem}.jpg"

    def get_datasets_prefix(self) -> str:
        return f"datasets/{self.site}/"

    def get_publishing_markers(self, date: dt.date | None = None) -> MarkerSet:
        """Return a marker per publication that has not finished, named by `Manifest.rank`."""
        return self._get_markers(f"{self.state_prefix}/publishing/", date)

    def get_unreconciled_markers(self, date: dt.date | None = None) -> MarkerSet:
        """Return a marker per change that adjacent days' heats may lack, by `Manifest.rank`."""
        return self._get_markers(f"{self.state_prefix}/unsettled/", date)

    def get_unapplied_verdict_markers(self, date: dt.date | None = None) -> MarkerSet:
        """Return a marker per verdict that its day's tables may lack, named by `Verdict.id`."""
        return self._get_markers(self.get_unapplied_verdicts_prefix(), date)

    def get_report_markers(self, date: dt.date) -> MarkerSet:
        """Return a marker per run whose page and clips are complete, named by `Plan.run_id`."""
        return self._get_markers(f"{self.state_prefix}/reported/", date)

    def get_logged_metrics_markers(self, date: dt.date) -> MarkerSet:
        """Return a marker per set of metrics that was logged to MLflow, named by its digest."""
        return self._get_markers(f"{self.get_review_prefix(date)}logged/")

    def get_clip_markers(self, date: dt.date) -> MarkerSet:
        """Return a marker per cut, `EVENT.SCENE.MASK`, or per failed cut, `EVENT.uncut.INPUTS`."""
        return self._get_markers(f"{self.state_prefix}/clips/", date)

    def get_cleanup_markers(self) -> MarkerSet:
        """Return the marker of the last garbage collection, if any. Its name is empty."""
        return self._get_markers(f"{self.work_prefix}/tidied")

    def _get_markers(self, prefix: str, date: dt.date | None = None) -> MarkerSet:
        return MarkerSet(self.store, f"{prefix}{date}/" if date else prefix)

    def list_dates(self, prefix: str) -> list[dt.date]:
        """Return the sorted dates of the `DATE/` prefixes directly under `prefix`."""
        dates = []
        for child_prefix in self.store.list_prefixes(prefix):
            with suppress(ValueError):  # Not every prefix is a date.
                dates.append(dt.date.fromisoformat(child_prefix.split("/")[-2]))
        return sorted(dates)

    def filter_existing(self, keys: Iterable[str]) -> set[str]:
        """Return the subset of `keys` that exist, with one listing per parent prefix."""
        requested_keys = set(keys)
        prefixes = {key.rpartition("/")[0] + "/" for key in requested_keys}
        listings = self.map_requests(lambda prefix: list(self.store.list_objects(prefix)), prefixes)
        return requested_keys & {entry.key for listing in listings for entry in listing}

    def load[Model: BaseModel](self, key: str, model_type: type[Model]) -> Model:
        """Parse the JSON at `key` as `model_type`. Raise `DamagedError` if it is invalid."""
        try:
            return model_type.model_validate_json(self.store.read(key))
        except ValidationError:
            raise DamagedError(
                f"{self.url}/{key} is damaged, or was written by a newer penwatch. "
                "Upgrade, or delete it to have it recomputed."
            ) from None

    def load_optional[Model: BaseModel](self, key: str, model_type: type[Model]) -> Model | None:
        """Like `load`, but return None if `key` does not exist."""
        with suppress(NotFoundError):
            return self.load(key, model_type)
        return None

    def save(self, key: str, value: BaseModel) -> None:
        self.store.write(key, value.model_dump_json().encode())

    def map_requests[Item, Result](
        self, request: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Call `request` on each of `items`, concurrently if the store is S3."""
        if not self.url.startswith("s3://"):
            return list(map(request, items))
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
            return list(pool.map(request, items))


def _format_partition(camera: str, date: dt.date) -> str:
    return f"camera={quote(camera, safe='')}/date={date}"
