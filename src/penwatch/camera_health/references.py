"""Compare a camera's thumbnails with those of the day when its outlines were first used."""

from penwatch.schemas.frame_stats import Alignment, StoredReference, Thumbnail
from penwatch.schemas.plan import Plan
from penwatch.schemas.stored import compute_digest
from penwatch.storage.plans import get_output
from penwatch.storage.store import ConflictError


def compute_alignments(
    plan: Plan, camera_name: str, thumbnails: list[Thumbnail], *, store_reference: bool
) -> list[Alignment]:
    """Align the `thumbnails` in `plan.day` with the camera's scene reference.

    The first stored day stays the reference, and is updated with that day's late recordings.
    Nothing is written unless `store_reference` is set.
    """
    camera = plan.site.get_cameras(plan.date)[camera_name]
    start_us, end_us = plan.day.start_us - camera.offset_us, plan.day.end_us - camera.offset_us
    thumbnails = [thumbnail for thumbnail in thumbnails if start_us <= thumbnail.at_us < end_us]
    if not thumbnails:
        return []
    # OpenCV is slow to import.
    from penwatch.camera_health.alignment import SceneReference, select_reference_thumbnails

    output, camera_digest = get_output(plan.site), compute_digest(camera_name)
    outlines = sorted(pen.outline for pen in camera.pens.values())
    key = output.get_scene_reference_key(camera_digest, compute_digest(outlines, camera.first_date))

    def update_reference() -> tuple[StoredReference, dict[str, bytes]]:
        current = output.load_optional(key, StoredReference)
        if current and current.date != plan.date:
            return current, {}
        entries = output.store.list_objects(output.get_scene_reference_prefix(camera_digest))
        is_redrawn = current.is_redrawn if current else any(entry.key != key for entry in entries)
        # Outlines redrawn after a camera shift match the end of that day, not its start.
        ordered = thumbnails[::-1] if is_redrawn else thumbnails
        selected = select_reference_thumbnails(ordered, camera.ignore)
        updated = StoredReference(
            date=plan.date,
            planned_us=plan.planned_us,
            is_redrawn=is_redrawn,
            ignore=camera.ignore,
            thumbnails=selected,
        )
        if current and (current.thumbnails == selected or current.planned_us > plan.planned_us):
            return updated, {}
        return updated, {key: updated.model_dump_json().encode()} if store_reference else {}

    try:
        reference = output.store.read_modify_write([key], update_reference)
    except ConflictError:  # The day can be published without storing its reference.
        reference, _ = update_reference()
    scene = SceneReference([*reference.ignore, *camera.ignore], reference.thumbnails)
    return scene.align_thumbnails(thumbnails)
