"""Serve a site's reports over HTTP on loopback, reading each object from storage on request."""

import datetime as dt
import io
import logging
import re
import socket
from typing import Any

from flask import Flask, Response, abort, redirect, request
from waitress import create_server
from werkzeug.wsgi import wrap_file

from penwatch.errors import PenwatchError, SettingsError
from penwatch.schemas.stored import compute_digest
from penwatch.storage.layout import Output
from penwatch.storage.local import LocalStore
from penwatch.storage.store import NotFoundError, get_content_type

LOOPBACK_ADDRESS = "127.0.0.1"
LOOPBACK_HOSTS = LOOPBACK_ADDRESS, "localhost"
THREAD_COUNT = 16
MAX_BODY_BYTES = 1 << 20
REPORT_PATH = re.compile(r"(\d{4}-\d\d-\d\d/)?(index\.html|events/[\w-]{1,64}\.(jpg|mp4))", re.A)
RESPONSE_HEADERS = {
    "Cache-Control": "private, no-cache",
    "Cross-Origin-Resource-Policy": "same-origin",  # Other origins cannot embed a still or a clip.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def create_app(output: Output) -> Flask:
    """Create an app for the reports in `output`. Its host check and headers cover added routes."""
    app = Flask(__name__, static_folder=None)
    app.config["TRUSTED_HOSTS"] = list(LOOPBACK_HOSTS)  # Prevents DNS rebinding.
    app.register_error_handler(NotFoundError, lambda _: make_text_response("No such file.", 404))
    app.register_error_handler(PenwatchError, lambda error: make_text_response(str(error), 502))
    index_path = get_url_path(output, output.get_report_index_key())
    app.add_url_rule("/", "home", lambda: redirect(index_path))

    @app.get("/reports/<path:path>")
    def get_report_file(path: str) -> Response:
        if not REPORT_PATH.fullmatch(path) or _is_outside_reports(output, path):
            abort(404)
        return _send_object(output, output.get_reports_prefix() + path)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(RESPONSE_HEADERS)
        return response

    return app


def create_http_server(app: Flask, port: int = 0, host: str = LOOPBACK_ADDRESS) -> Any:
    """Return a bound server; call its `run`. With `port` 0, `effective_port` is a free port."""
    logging.getLogger("waitress").setLevel(logging.ERROR)
    try:
        sockets = [socket.create_server((host, port))]
    except OSError as error:
        raise SettingsError(f"Cannot listen on port {port} of {host}: {error.strerror}.") from None
    return create_server(
        app, sockets=sockets, threads=THREAD_COUNT, max_request_body_size=MAX_BODY_BYTES
    )


def get_url_path(output: Output, key: str) -> str:
    """Return the URL path at which the app serves the report file `key`."""
    return f"/reports/{key.removeprefix(output.get_reports_prefix())}"


def resolve_report_date(output: Output, date: dt.date | None) -> dt.date:
    """Return `date` if it has a report. If `date` is None, return the latest date that has one."""
    for candidate in [date] if date else reversed(output.list_dates(output.get_reports_prefix())):
        if any(output.store.list_objects(output.get_report_key(candidate))):
            return candidate
    missing = f"no report for {date}" if date else "no reports"
    raise PenwatchError(f"{output.site} has {missing} in {output.url}. Run `penwatch run` first.")


def make_text_response(text: str, status: int) -> Response:
    return Response(text, status, mimetype="text/plain")


def _is_outside_reports(output: Output, path: str) -> bool:
    """Return whether `path` resolves, through symlinks, to a file outside the site's reports."""
    if not isinstance(output.store, LocalStore):
        return False
    directory = (output.store.root / output.get_reports_prefix()).resolve()
    return not (directory / path).resolve().is_relative_to(directory)


def _send_object(output: Output, key: str) -> Response:
    etag = compute_digest(output.store.get_version(key) or abort(404))
    if etag in request.if_none_match:
        return Response(status=304)
    file = output.store.open(key)
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    response = Response(wrap_file(request.environ, file), content_type=get_content_type(key))
    response.content_length = size
    response.set_etag(etag)
    response.make_conditional(request, accept_ranges=True, complete_length=size)
    return response
