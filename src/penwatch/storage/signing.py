"""Presign URLs of a private bucket, with credentials that outlive the URLs."""

import os
from typing import Any, NamedTuple

import boto3
from botocore.config import Config
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import BotoCoreError, ClientError

from penwatch.errors import SettingsError, StorageError
from penwatch.storage.s3 import S3Store

URL_LIFETIME_DAYS = 7
"""The maximum that SigV4 allows."""
KEY_VARIABLES = "PENWATCH_SIGNER_ACCESS_KEY_ID", "PENWATCH_SIGNER_SECRET_ACCESS_KEY"
ENDPOINT_VARIABLE = "PENWATCH_SIGNER_ENDPOINT_URL"
TEMPORARY_KEY_PREFIX = "ASIA"
"""Of the access key ids that AWS issues to roles and sessions."""


class AccessKeys(NamedTuple):
    aws_access_key_id: str
    aws_secret_access_key: str


def load_long_term_keys() -> AccessKeys | None:
    """Return the keys in `KEY_VARIABLES`, or else the default credentials unless they expire."""
    signer_keys = AccessKeys(*(os.environ.get(name, "").strip() for name in KEY_VARIABLES))
    if not any(signer_keys):
        return _load_default_keys()
    if not all(signer_keys):
        raise SettingsError(f"Set both {' and '.join(KEY_VARIABLES)}, or neither.")
    if signer_keys.aws_access_key_id.startswith(TEMPORARY_KEY_PREFIX):
        raise SettingsError(f"{KEY_VARIABLES[0]} is a temporary key. Use an IAM user's key.")
    return signer_keys


def _load_default_keys() -> AccessKeys | None:
    try:
        credentials = boto3.Session().get_credentials()
    except BotoCoreError as error:
        raise StorageError(f"Cannot get AWS credentials: {error}") from None
    if not credentials or isinstance(credentials, RefreshableCredentials) or credentials.token:
        return None
    keys = AccessKeys(credentials.access_key, credentials.secret_key)
    return None if credentials.access_key.startswith(TEMPORARY_KEY_PREFIX) else keys


class UrlSigner:
    def __init__(self, store: S3Store, keys: AccessKeys, region: str | None) -> None:
        self._store, self._keys = store, keys
        self._session = boto3.Session(
            keys.aws_access_key_id, keys.aws_secret_access_key, region_name=region
        )
        try:
            self._public_client = self._create_client(os.environ.get(ENDPOINT_VARIABLE) or None)
        except ValueError:
            raise SettingsError(f"{ENDPOINT_VARIABLE} must start with https://.") from None

    def _create_client(self, endpoint: str | None) -> Any:
        # By default a URL has AWS's global host name, which does not serve newer regions.
        is_aws = not endpoint and self._store.client.meta.endpoint_url.endswith(".amazonaws.com")
        s3_options = {"addressing_style": "virtual"} if is_aws else None
        config = Config(signature_version="s3v4", s3=s3_options)
        return self._session.client("s3", endpoint_url=endpoint, config=config)

    def presign_url(self, key: str) -> str:
        """Return a GET URL for `key`, without making a request."""
        return self._public_client.generate_presigned_url(
            "get_object", self._store.get_object_params(key), ExpiresIn=URL_LIFETIME_DAYS * 86_400
        )

    def check_read_access(self, key: str) -> None:
        """Raise unless the keys can read `key`. Presigning succeeds even with invalid keys."""
        try:
            self._create_client(None).get_object(**self._store.get_object_params(key))[
                "Body"
            ].close()
        except (BotoCoreError, ClientError) as error:
            raise StorageError(
                f"The signing key {self._keys.aws_access_key_id} cannot read "
                f"{self._store.url}/{key}, so its links would not open: {error}"
            ) from None
