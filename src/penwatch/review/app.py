"""The Flask routes of the review app, which extends the report server."""

import io
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from flask import Blueprint, Flask, Response, abort, redirect, render_template, request, send_file
from pydantic import BaseModel, Field, ValidationError
from werkzeug.exceptions import HTTPException

from penwatch.clock import SECOND, get_current_time_us, parse_date
from penwatch.errors import SettingsError
from penwatch.labeling import verdicts
from penwatch.labeling.review_day import ReviewDay
from penwatch.report.clip_specs import LEAD_IN_US
from penwatch.report.server import create_app, get_url_path, make_text_response
from penwatch.review.access_control import install_access_control
from penwatch.review.entries import build_entry, list_entries
from penwatch.review.media import ClipCache, capture_snapshot
from penwatch.review.outlines import CameraOutlines, render_updated_site_file, replace_file
from penwatch.schemas.verdicts import Region, VerdictInput
from penwatch.site import Site, load_site
from penwatch.storage.plans import get_output

SECURITY_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'"
REVIEW_LINK_PLACEHOLDER = b'<span id="review"></span>'


class ClipRequest(BaseModel):
    camera: str
    region: Region = Field(alias="spot")
    margin_s: int = Field(ge=0, le=120)


class MissedMountRequest(BaseModel):
    camera: str
    local_time: str = Field(alias="clock")


class OutlinesUpdate(BaseModel):
    camera: str
    outlines: CameraOutlines
    version: str
    """The version that the client loaded, for optimistic locking."""


def create_review_app(site_file: Path, token: str | None = None) -> Flask:
    """Create the app. With a `token`, it requires that token instead of a loopback host name.

    Edits to `site_file` apply without a restart, except for `site` and `output`.
    """
    load_site_cached = lru_cache(1)(lambda _content: load_site(site_file))
    output = get_output(initial_site := load_site(site_file))
    output.store.check_access(create=True)

    def get_site() -> Site:
        fixed_settings = {"site": initial_site.site, "output": initial_site.output}
        return load_site_cached(site_file.read_bytes()).model_copy(update=fixed_settings)

    app = create_app(output)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    install_access_control(app, token)
    app.after_request(_add_security_policy)
    app.register_error_handler(SettingsError, lambda error: make_text_response(str(error), 400))
    app.register_error_handler(
        HTTPException, lambda error: make_text_response(error.description, error.code)
    )
    routes = Blueprint("review", __name__, "static", template_folder="templates")
    routes.add_url_rule("/", "page", lambda: render_template("review.html", site=get_site().site))
    _add_verdict_routes(routes, get_site)
    _add_outline_routes(routes, get_site, site_file)
    app.register_blueprint(routes, url_prefix="/review")
    app.view_functions["home"] = lambda: redirect("/review/")

    @app.get("/reports/<date>/index.html")
    def get_report(date: str) -> Response:
        report_date = parse_date(date)
        link = f'<a id="review" class="screen" href="/review/?date={report_date}">Review</a>'
        html = output.store.read(output.get_report_key(report_date))
        return Response(
            html.replace(REVIEW_LINK_PLACEHOLDER, link.encode(), 1), mimetype="text/html"
        )

    return app


def _add_verdict_routes(routes: Blueprint, get_site: Callable[[], Site]) -> None:
    clip_cache, worker = ClipCache(), verdicts.VerdictWorker(get_site)

    def load_day(date: str) -> ReviewDay:
        return ReviewDay(get_site(), parse_date(date))

    @routes.get("/api/status")
    def get_status() -> dict[str, Any]:
        return {"busy": worker.is_busy, "problem": worker.error_message}

    @routes.get("/api/days")
    def list_days() -> list[str]:
        output = get_output(get_site())
        return [str(date) for date in reversed(output.list_dates(output.get_review_prefix()))]

    @routes.get("/api/days/<date>")
    def get_day(date: str) -> dict[str, Any]:
        day = load_day(date)
        key = day.output.get_report_key(day.date)
        report_path = get_url_path(day.output, key) if day.output.store.get_version(key) else None
        entries = [entry.model_dump(mode="json") for entry in list_entries(day)]
        return {"cameras": list(day.cameras), "report": report_path, "items": entries}

    @routes.post("/api/days/<date>/verdicts")
    def create_verdict(date: str) -> dict[str, Any]:
        day = load_day(date)
        verdict = verdicts.submit_verdict(day, _parse_body(VerdictInput))
        worker.enqueue_date(day.date)
        entry = build_entry(day, verdict.item, verdict).model_dump(mode="json")
        return entry | {"outside_pens": verdicts.is_outside_pens(day, verdict)}

    @routes.post("/api/days/<date>/missed")
    def create_missed_mount(date: str) -> dict[str, Any]:
        day, body = load_day(date), _parse_body(MissedMountRequest)
        item = verdicts.create_missed_mount_item(day, body.camera, body.local_time)
        return build_entry(day, item).model_dump(mode="json")

    @routes.post("/api/days/<date>/clips")
    def create_clip(date: str) -> dict[str, Any]:
        day, body = load_day(date), _parse_body(ClipRequest)
        region, margin_us = body.region, body.margin_s * SECOND
        start_us, end_us = region.start_us - margin_us, region.end_us + margin_us
        if clip := clip_cache.get_or_encode(day, body.camera, start_us, end_us):
            return {"url": f"/review/clips/{clip.digest}.mp4", "start_us": clip.start_us}
        # Without the recording, fall back to the event's published clip.
        items = (item for item in day.events if (item.camera, item.region) == (body.camera, region))
        key = next((day.events[item].get("clip") for item in items), None)
        if key and day.output.store.get_version(key):
            return {"url": get_url_path(day.output, key), "start_us": region.start_us - LEAD_IN_US}
        return abort(404, "The recording has left the archive, or cannot be read here.")

    @routes.get("/clips/<digest>.mp4")
    def get_clip(digest: str) -> Response:
        return send_file(io.BytesIO(clip_cache.clips.get(digest) or abort(404)), "video/mp4")


def _add_outline_routes(routes: Blueprint, get_site: Callable[[], Site], site_file: Path) -> None:
    write_lock = threading.Lock()

    def find_entry_index(camera: str) -> int:
        """Return the index of the latest entry of `camera` in the site file that has started."""
        entries = get_site().cameras.get(camera) or abort(404, f"There is no camera {camera}.")
        today = get_site().get_day_at(get_current_time_us()).date
        priorities = [(entry.first_date <= today, entry.first_date) for entry in entries]
        return priorities.index(max(priorities))

    def get_outlines(camera: str) -> dict[str, Any]:
        entry_index = find_entry_index(camera)
        entry = get_site().cameras[camera][entry_index]
        outlines = CameraOutlines(pens=entry.pens, ignore=entry.ignore)
        return {"camera": camera, "outlines": outlines.model_dump(), "version": outlines.version}

    @routes.get("/api/outlines")
    def list_outlines() -> list[dict[str, Any]]:
        return list(map(get_outlines, get_site().cameras))

    @routes.put("/api/outlines")
    def update_outlines() -> dict[str, Any]:
        body = _parse_body(OutlinesUpdate)
        with write_lock:
            if get_outlines(body.camera)["version"] != body.version:
                abort(409, "These outlines were changed elsewhere meanwhile. Reload to see them.")
            entry_index = find_entry_index(body.camera)
            content = render_updated_site_file(site_file, body.camera, entry_index, body.outlines)
            try:
                replace_file(site_file, content)
            except OSError:  # The file is read-only, as in a ConfigMap.
                return {"unsaved": content.decode(), "file": site_file.name}
            return get_outlines(body.camera)

    @routes.get("/snapshot.jpg")
    def get_snapshot() -> Response:
        camera = request.args.get("camera", "")
        entry_index = find_entry_index(camera)
        jpeg = capture_snapshot(get_site(), get_site().cameras[camera][entry_index])
        return Response(jpeg or abort(404, "No recording can be read."), mimetype="image/jpeg")


def _parse_body[Body: BaseModel](model_type: type[Body]) -> Body:
    """Validate the request's body. It must be JSON, which a cross-site form cannot send."""
    try:
        return model_type.model_validate(request.get_json())
    except ValidationError as error:
        first_error = error.errors()[0]
    message = first_error["msg"].removeprefix("Value error, ")
    raise SettingsError(
        f"Not saved: {message} ({'.'.join(map(str, first_error['loc'])) or 'case'})."
    )


def _add_security_policy(response: Response) -> Response:
    """Set the Content Security Policy, except on reports, which embed their own."""
    if not request.path.startswith("/reports/") or response.status_code == 401:
        response.headers["Content-Security-Policy"] = SECURITY_POLICY
    return response
