"""Serialization and content digests of stored objects."""

import hashlib
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json


class StoredModel(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """A model whose JSON keys are released. A renamed field keeps its key as an alias."""


def compute_digest(*values: Any) -> str:
    """Return a truncated SHA-256 digest of `values`, serialized as JSON."""
    return hashlib.sha256(to_json(values)).hexdigest()[:24]
