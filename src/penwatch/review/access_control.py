"""Restrict the review app to same-origin requests, from loopback or with the access token."""

import hashlib
import hmac
from urllib.parse import urlsplit

from flask import Flask, abort, redirect, render_template, request
from werkzeug.wrappers import Response

from penwatch.errors import SettingsError
from penwatch.report.server import LOOPBACK_HOSTS

TOKEN_VARIABLE = "PENWATCH_REVIEW_TOKEN"
MIN_TOKEN_LENGTH = 16
COOKIE_NAME = "penwatch-review"
COOKIE_AGE_S = 30 * 86_400
PUBLIC_ENDPOINTS = "health", "sign_in", "review.static"


def check_bind_address(host: str, token: str | None) -> None:
    """Raise `SettingsError` if `token` is too short, or is None and `host` is not loopback."""
    advice = f"Set {TOKEN_VARIABLE} to a secret, such as the output of `openssl rand -hex 24`."
    if token is None and host not in LOOPBACK_HOSTS:
        raise SettingsError(f"Listening on {host} needs a token. {advice}")
    if token is not None and len(token) < MIN_TOKEN_LENGTH:
        raise SettingsError(f"The token has under {MIN_TOKEN_LENGTH} characters. {advice}")


def install_access_control(app: Flask, token: str | None) -> None:
    app.before_request(_reject_cross_origin_request)
    app.add_url_rule("/health", "health", lambda: "ok")
    if token:
        app.config["TRUSTED_HOSTS"] = None  # A DNS rebinding request does not have the cookie.
        _require_token(app, token)


def _reject_cross_origin_request() -> None:
    """Allow other origins only to navigate to a page. A different port is a different origin."""
    fetch_site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if fetch_site:
        is_same_origin = fetch_site in ("same-origin", "none")
    else:  # Browsers omit Sec-Fetch-Site over plain HTTP, except on loopback.
        is_same_origin = origin is None or urlsplit(origin).netloc == request.host
    is_navigation = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    if not is_same_origin and not is_navigation:
        abort(403, "Requests from other sites are refused.")


def _require_token(app: Flask, token: str) -> None:
    """Add the sign-in. The cookie is derived from `token`, so a new token ends every session."""
    cookie = hmac.new(token.encode(), COOKIE_NAME.encode(), hashlib.sha256).hexdigest()

    @app.before_request
    def authenticate_request() -> tuple[str, int] | None:
        bearer_token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        has_cookie = _compare_secret(request.cookies.get(COOKIE_NAME, ""), cookie)
        if (
            has_cookie
            or _compare_secret(bearer_token, token)
            or request.endpoint in PUBLIC_ENDPOINTS
        ):
            return None
        return render_template("sign_in.html", target=request.full_path.rstrip("?")), 401

    @app.post("/sign-in")
    def sign_in() -> Response | tuple[str, int]:
        target = request.form.get("target", "")
        target = target if target.startswith(("/review/", "/reports/")) else "/"
        if not _compare_secret(request.form.get("token", "").strip(), token):
            return render_template("sign_in.html", target=target, is_token_invalid=True), 401
        response = redirect("".join(target.splitlines()), 303)
        is_https = request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(
            COOKIE_NAME, cookie, COOKIE_AGE_S, secure=is_https, httponly=True, samesite="Lax"
        )
        return response


def _compare_secret(actual: str, expected: str) -> bool:
    return hmac.compare_digest(actual.encode(), expected.encode())
