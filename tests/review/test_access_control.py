"""Origin checks and token authentication of the review app."""

import os

import pytest

from penwatch.review.app import create_review_app
from tests.support.farm import DAY

TOKEN = "a-token-of-some-length"
VERDICTS_PATH = f"/review/api/days/{DAY}/verdicts"


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "http://localhost:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Host": "elsewhere.example"}, 400),
    ],
)
def test_cross_origin_requests_are_rejected_except_navigation(farm, headers, expected_status):
    client = create_review_app(farm.site_file).test_client()
    assert client.get("/review/api/days", headers=headers).status_code == expected_status


def test_form_post_cannot_submit_verdict(farm):
    client = create_review_app(farm.site_file).test_client()
    cross_site_headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert client.post(VERDICTS_PATH, json={}, headers=cross_site_headers).status_code == 403
    assert client.post(VERDICTS_PATH, data="{}", content_type="text/plain").status_code == 415


def test_token_is_required_except_on_public_endpoints(farm):
    app = create_review_app(farm.site_file, TOKEN)
    client, url_adapter = app.test_client(), app.url_map.bind("")
    public_endpoints = {
        rule.endpoint
        for rule in app.url_map.iter_rules()
        for method in rule.methods - {"OPTIONS"}
        for path in [url_adapter.build(rule.endpoint, dict.fromkeys(rule.arguments, "x"), method)]
        if client.open(path, method=method).status_code != 401
    }
    assert public_endpoints == {"health", "review.static"}
    for token, expected_status in (TOKEN, 200), (TOKEN[:-1], 401), ("é", 401):
        headers = {"Authorization": f"Bearer {token}", "Host": "review.example"}
        assert client.get("/review/api/days", headers=headers).status_code == expected_status


@pytest.mark.parametrize(
    ("target", "expected_location"),
    [("/review/?date=x", "/review/?date=x"), ("//elsewhere.example", "/")],
)
def test_sign_in_sets_cookie_that_does_not_contain_token(farm, target, expected_location):
    client = create_review_app(farm.site_file, TOKEN).test_client()
    response = client.post("/sign-in", data={"token": f" {TOKEN}\n", "target": target})
    cookie = response.headers["Set-Cookie"]
    assert response.location == expected_location
    assert TOKEN not in cookie
    assert "HttpOnly" in cookie
    assert client.get("/review/").status_code == 200


@pytest.mark.parametrize(
    ("variables", "expected_error"),
    [({}, "needs a token"), ({"PENWATCH_REVIEW_TOKEN": ""}, "under 16")],
)
def test_non_loopback_host_requires_valid_token(farm, variables, expected_error):
    result = farm.run_cli("review", "--host", "0.0.0.0", env=os.environ | variables, timeout=60)
    assert result.returncode == 2
    assert expected_error in result.stderr
