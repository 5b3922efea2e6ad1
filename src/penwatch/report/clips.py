"""Keep a clip and a still in storage for each of a day's published events.

A marker records the inputs of each successful or failed encoding. One listing of the markers and
one of the files therefore show the pending work.
"""

import datetime as dt
import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from penwatch.execution.executor import Executor
from penwatch.report import clip_specs
from penwatch.report.clip_specs import ClipMedia, ClipSpec
from penwatch.schemas.plan import Plan
from penwatch.schemas.recordings import Recording
from penwatch.schemas.stored import compute_digest
from penwatch.storage.layout import Output
from penwatch.storage.plans import find_plan, get_output
from penwatch.storage.store import NotFoundError
from penwatch.tables.publishing import read_manifest
from penwatch.tables.reading import read_day
from penwatch.video.index import RecordingCatalog, VideoSegment, load_camera_index

logger = logging.getLogger(__name__)


class _EventClip(NamedTuple):
    spec: ClipSpec
    recordings: list[Recording]
    """The recordings that may contain the event."""
    keys: tuple[str, str]
    success_marker: str
    failure_marker: str
    """Its digest includes `recordings`, so that a new upload causes a retry."""


class _ClipListing(NamedTuple):
    keys: set[str]
    markers: set[str]

    def is_pending(self, clip: _EventClip) -> bool:
        is_encoded = clip.success_marker in self.markers and self.keys.issuperset(clip.keys)
        return not is_encoded and clip.failure_marker not in self.markers


class _ClipCopy(NamedTuple):
    clip: _EventClip
    source_keys: tuple[str, str]
    has_current_mask: bool


class _EncodingJob(NamedTuple):
    segments: list[VideoSegment]
    clips: list[_EventClip]


def update_clips(plan: Plan, executor: Executor) -> int:
    """Encode missing and stale clips, and delete unreferenced ones. Return the encoded count."""
    output, date = get_output(plan.site), plan.date
    listing, published_plan, clips = _load_clips(output, plan)
    markers = output.get_clip_markers(date)
    output.map_requests(
        partial(_copy_clip, output, date), _plan_copies(output, date, clips, listing)
    )
    required_keys = {key for clip in clips for key in clip.keys}
    required_markers = {
        name for clip in clips for name in (clip.success_marker, clip.failure_marker)
    }
    output.map_requests(lambda key: output.store.delete([key]), listing.keys - required_keys)
    output.map_requests(markers.discard, listing.markers - required_markers)
    if not (pending_clips := list(filter(listing.is_pending, clips))):
        return 0
    jobs = list(_plan_jobs(output, published_plan, pending_clips))
    run_job = partial(_run_encoding_job, plan.site.archive, output, date)
    executor.run_tasks(f"Encoding clips of {date}", run_job, jobs)
    marker_names = {marker.name for marker in markers}
    if failed_count := len([clip for clip in pending_clips if clip.failure_marker in marker_names]):
        logger.warning(
            "%s: %d clips failed: their footage is missing or corrupt.", date, failed_count
        )
    return len(pending_clips) - failed_count


def list_pending_clips(plan: Plan) -> list[_EventClip]:
    """Return the clips that `update_clips` would have to encode for `plan`. Write nothing."""
    output = get_output(plan.site)
    listing, _, clips = _load_clips(output, plan)
    _plan_copies(output, plan.date, clips, listing)
    return list(filter(listing.is_pending, clips))


def _load_clips(output: Output, plan: Plan) -> tuple[_ClipListing, Plan, list[_EventClip]]:
    """Return the day's stored files and markers, its published plan, and each event's clip."""
    # List before reading the events, so that a later run's files are not treated as garbage.
    marker_names = {marker.name for marker in output.get_clip_markers(plan.date)}
    keys = {entry.key for entry in output.store.list_objects(output.get_clips_prefix(plan.date))}
    published_plan = _find_published_plan(output, plan)
    latest_plan = max(plan, published_plan, key=lambda candidate: candidate.planned_us)
    clips = list(_iter_event_clips(output, published_plan, latest_plan, keys))
    return _ClipListing(keys, marker_names), published_plan, clips


def _find_published_plan(output: Output, plan: Plan) -> Plan:
    """Return the plan that produced the tables. Its clock offsets map events to recordings."""
    manifest = read_manifest(output, plan.date)
    if not manifest or manifest.plan.run_id == plan.run_id:
        return plan
    if any(output.store.list_objects(output.get_plans_prefix(plan.date, manifest.plan.run_id))):
        return find_plan(output, plan.date, manifest.plan.run_id) or manifest.plan
    return manifest.plan.model_copy(update={"cameras": manifest.plan.cameras | plan.cameras})


def _iter_event_clips(
    output: Output, plan: Plan, latest_plan: Plan, stored_keys: set[str]
) -> Iterator[_EventClip]:
    """Yield a clip for each event of the published `plan`, with the masks of `latest_plan`.

    Past the clip budget, only clips in `stored_keys` remain: their recordings may have expired.
    """
    date, cameras = plan.date, plan.site.get_cameras(plan.date)
    latest_cameras = cameras | latest_plan.site.get_cameras(date)
    catalogs = {name: RecordingCatalog(chunks=plan.cameras[name].chunks) for name in cameras}
    for event in read_day(output, date, ["events"]).rows("events"):
        name, event_id = event["camera"], event["event_id"]
        keys = output.get_clip_key(date, event_id), output.get_still_key(date, event_id)
        if not event["clip"] and not stored_keys.issuperset(keys):
            continue
        spec = clip_specs.build_clip_spec(
            event, cameras[name].offset_us, latest_cameras[name].ignore
        )
        recordings = catalogs[name].find_recordings(spec.start_us, spec.end_us, event["recording"])
        success_marker = f"{event_id}.{_compute_scene_digest(spec)}.{compute_digest(spec.mask)}"
        failure_marker = f"{event_id}.uncut.{compute_digest(spec, recordings)}"
        yield _EventClip(spec, recordings, keys, success_marker, failure_marker)


def _compute_scene_digest(spec: ClipSpec) -> str:
    return compute_digest(spec._replace(mask=[]))


def _plan_copies(
    output: Output, date: dt.date, clips: list[_EventClip], listing: _ClipListing
) -> list[_ClipCopy]:
    """Find the `clips` that are stored under another event id, and add their copies to `listing`.

    A corrected clock offset changes an event's id, and its recording may have expired by then.
    """
    copies, marker_fields = [], (name.split(".") for name in listing.markers)
    sources = {scene: (event_id, mask_digest) for event_id, scene, mask_digest in marker_fields}
    for clip in clips:
        event_id, mask_digest = sources.get(_compute_scene_digest(clip.spec), ("", ""))
        keys = output.get_clip_key(date, event_id), output.get_still_key(date, event_id)
        if listing.keys.issuperset(keys) and not listing.keys.issuperset(clip.keys):
            copies.append(_ClipCopy(clip, keys, mask_digest == compute_digest(clip.spec.mask)))
    listing.keys.update(key for copy in copies for key in copy.clip.keys)
    listing.markers.update(copy.clip.success_marker for copy in copies if copy.has_current_mask)
    return copies


def _copy_clip(output: Output, date: dt.date, copy: _ClipCopy) -> None:
    _write_media(output, copy.clip, ClipMedia(*map(output.store.read, copy.source_keys)))
    if copy.has_current_mask:
        output.get_clip_markers(date).add(copy.clip.success_marker)


def _plan_jobs(output: Output, plan: Plan, clips: list[_EventClip]) -> Iterator[_EncodingJob]:
    clips_by_camera: dict[str, dict[str, _EventClip]] = defaultdict(dict)
    for clip in clips:
        clips_by_camera[clip.spec.camera][clip.success_marker] = clip
    for camera, camera_clips in clips_by_camera.items():
        recordings = {recording for clip in camera_clips.values() for recording in clip.recordings}
        chunks = RecordingCatalog(chunks=plan.cameras[camera].chunks).find_chunks(recordings)
        try:
            camera_index = load_camera_index(output, chunks)
        except NotFoundError:
            advice = f"Run `penwatch run` with --date {plan.date}."
            raise NotFoundError(f"Camera {camera} is not fully decoded. {advice}") from None
        specs = {marker: clip.spec for marker, clip in camera_clips.items()}
        for group in clip_specs.group_overlapping_clips(specs):
            segments = camera_index.get_segments(*clip_specs.get_time_range(group.values()))
            yield _EncodingJob(segments, [camera_clips[marker] for marker in group])


def _run_encoding_job(archive_url: str, output: Output, date: dt.date, job: _EncodingJob) -> None:
    from penwatch.report.clip_encoder import encode_clips  # Keeps av and cv2 out of the driver.

    results = encode_clips(archive_url, job.segments, [clip.spec for clip in job.clips])
    for clip, media in zip(job.clips, results, strict=True):
        if media := media or _recover_stored_media(output, clip):
            _write_media(output, clip, media)
        else:
            output.store.delete(clip.keys)
        output.get_clip_markers(date).add(clip.success_marker if media else clip.failure_marker)


def _recover_stored_media(output: Output, clip: _EventClip) -> ClipMedia | None:
    """Return the stored media of `clip`, the only copy of its footage, with the current mask."""
    from penwatch.report.clip_encoder import remask_clip

    try:
        media = ClipMedia(*map(output.store.read, clip.keys))
    except NotFoundError:
        return None
    return remask_clip(media, clip.spec.mask) if clip.spec.mask else media


def _write_media(output: Output, clip: _EventClip, media: ClipMedia) -> None:
    for key, data in zip(clip.keys, media, strict=True):
        output.store.write(key, data)
