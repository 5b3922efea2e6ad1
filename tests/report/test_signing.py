"""Credentials and presigned URLs for shared report links."""

from urllib.parse import parse_qs, urlsplit

import pytest

from penwatch.errors import SettingsError
from penwatch.report.sharing import create_shared_link
from penwatch.storage.layout import Output
from penwatch.storage.s3 import S3Store
from penwatch.storage.signing import AccessKeys, UrlSigner, load_long_term_keys
from tests.support.farm import DAY

LONG_TERM_ENV = {"AWS_ACCESS_KEY_ID": "AKIAUSER", "AWS_SECRET_ACCESS_KEY": "user"}
TEMPORARY_ENV = LONG_TERM_ENV | {"AWS_SESSION_TOKEN": "session-token"}
SIGNER_ENV = {
    "PENWATCH_SIGNER_ACCESS_KEY_ID": "AKIASIGNER",
    "PENWATCH_SIGNER_SECRET_ACCESS_KEY": "s",
}


@pytest.fixture
def set_credentials(monkeypatch):
    def set_variables(variables):
        for name in TEMPORARY_ENV | SIGNER_ENV:
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        (LONG_TERM_ENV, ("AKIAUSER", "user")),
        (TEMPORARY_ENV, None),
        (LONG_TERM_ENV | {"AWS_CREDENTIAL_EXPIRATION": "2099-01-01T00:00:00Z"}, None),
        (TEMPORARY_ENV | SIGNER_ENV, ("AKIASIGNER", "s")),
        (LONG_TERM_ENV | SIGNER_ENV, ("AKIASIGNER", "s")),
    ],
)
def test_load_long_term_keys_ignores_temporary_credentials(set_credentials, variables, expected):
    set_credentials(variables)
    assert load_long_term_keys() == expected


@pytest.mark.parametrize(
    ("access_key_id", "expected_error"), [("", "Set both"), ("ASIAROLE", "temporary")]
)
def test_load_long_term_keys_rejects_invalid_signer_settings(
    set_credentials, access_key_id, expected_error
):
    set_credentials(LONG_TERM_ENV | SIGNER_ENV | {"PENWATCH_SIGNER_ACCESS_KEY_ID": access_key_id})
    with pytest.raises(SettingsError, match=expected_error):
        load_long_term_keys()


def test_shared_link_is_none_for_temporary_credentials_or_local_output(set_credentials, tmp_path):
    set_credentials(TEMPORARY_ENV)
    assert create_shared_link(Output("s3://bucket", "farm"), DAY) is None
    set_credentials(SIGNER_ENV)
    assert create_shared_link(Output(str(tmp_path), "farm"), DAY) is None


@pytest.mark.parametrize(
    ("endpoint", "expected_prefix"),
    [
        ("", "https://bucket.s3.eu-south-1.amazonaws.com/root/a%20b.mp4?"),
        ("https://farm.invalid", "https://farm.invalid/bucket/root/a%20b.mp4?"),
    ],
)
def test_presigned_url_expires_in_seven_days_and_uses_signer_endpoint(
    set_credentials, monkeypatch, endpoint, expected_prefix
):
    set_credentials(TEMPORARY_ENV | {"PENWATCH_SIGNER_ENDPOINT_URL": endpoint})
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # Signing makes no request.
    signer = UrlSigner(S3Store("s3://bucket/root"), AccessKeys("AKIASIGNER", "s"), "eu-south-1")
    url = signer.presign_url("a b.mp4")
    query = parse_qs(urlsplit(url).query)
    assert url.startswith(expected_prefix)
    assert query["X-Amz-Expires"] == ["604800"]
    key_id, _date, region, _service, terminator = query["X-Amz-Credential"][0].split("/")
    assert (key_id, region, terminator) == ("AKIASIGNER", "eu-south-1", "aws4_request")
    assert "X-Amz-Security-Token" not in query
