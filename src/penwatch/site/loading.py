"""Load a site file, and turn YAML and validation errors into actionable messages."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from penwatch.errors import SettingsError
from penwatch.site.settings import Site

MAX_FILE_BYTES = 1 << 20
MAX_EXPANDED_VALUES = 1_000_000
NULL_SCALARS = ("", "~", "null")


def load_site(path: Path) -> Site:
    """Load and validate the site file `path`. Relative paths in it are resolved against it."""
    document = _read_yaml(path)
    if not isinstance(document, dict):
        raise SettingsError(f"{path} is not a site file: expected a mapping with a `site:` key.")
    try:
        site = Site.model_validate(_normalize_document(document))
    except ValidationError as error:
        messages = [_format_validation_error(details) for details in error.errors()[:5]]
        raise SettingsError(f"{path}: {'; '.join(messages)}.") from None
    locations = {
        "archive": _resolve_location(path, "archive", site.archive, "s3://"),
        "output": _resolve_location(path, "output", site.output, "s3://"),
        "model": _resolve_location(path, "model", site.model, "models:/"),
    }
    if locations["output"] == locations["archive"]:
        raise SettingsError(f"{path}: output must differ from archive, which is read-only.")
    return site.model_copy(update=locations)


def _read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SettingsError(f"{path} is not a site file: it is over {MAX_FILE_BYTES >> 20} MB.")
        # The base loader keeps scalars as strings, because a pen may be named `01` or `no`.
        document = YAML(typ="base", pure=True).load(path.read_bytes())
        if _count_expanded_values(document, {}) > MAX_EXPANDED_VALUES:
            raise SettingsError(f"{path}: aliases expand to over {MAX_EXPANDED_VALUES:,} values.")
        return document
    except RecursionError:
        raise SettingsError(f"{path} is not a site file: it is nested too deeply.") from None
    except OSError as error:
        raise SettingsError(f"Cannot read the site file {path}: {error.strerror}.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        if mark is None:
            raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        problem = str(getattr(error, "problem", ""))
        if "alias" in problem or "alias" in str(getattr(error, "context", "")):
            problem += "; put a pattern that starts with * in quotes"
        elif "'%'" in problem:
            problem += "; put a value that starts with % in quotes"
        elif "\xa0".encode() in path.read_bytes():
            problem += "; the file contains non-breaking spaces, which are not YAML whitespace"
        raise SettingsError(f"{path}, line {mark.line + 1}: {problem}.") from None


def _count_expanded_values(value: Any, memo: dict[int, int]) -> int:
    """Count the values that `value` would have with its aliases expanded, in linear time."""
    if not isinstance(value, list | dict):
        return 1
    if id(value) not in memo:
        items = value.values() if isinstance(value, dict) else value
        memo[id(value)] = 1 + sum(_count_expanded_values(item, memo) for item in items)
    return memo[id(value)]


def _normalize_document(document: dict[str, Any]) -> dict[str, Any]:
    """Drop null entries and apply YAML's `<<` merge keys, as the base loader does neither."""
    normalized = _normalize_mapping(document)
    if isinstance(cameras := normalized.get("cameras"), dict):
        normalized["cameras"] = {name: _normalize_camera(value) for name, value in cameras.items()}
    return normalized


def _normalize_camera(camera: Any) -> Any:
    periods = camera if isinstance(camera, list) else [camera]
    return [_normalize_mapping(period) for period in periods]


def _normalize_mapping(mapping: Any) -> Any:
    if not isinstance(mapping, dict):
        return mapping
    entries = {key: value for key, value in mapping.items() if value not in NULL_SCALARS}
    has_merge_key = isinstance(entries.get("<<"), dict)
    return _normalize_mapping(entries.pop("<<")) | entries if has_merge_key else entries


def _format_validation_error(details: ErrorDetails) -> str:
    key_parts = list(details["loc"])
    if key_parts[:1] == ["cameras"] and key_parts[2:3] == [0]:
        del key_parts[2]
    key_path = ".".join(map(str, key_parts))
    if details["type"] == "extra_forbidden":
        return f"{key_path} is not a known key"
    if details["type"] == "missing":
        return f"{key_path} is required"
    message = details["msg"].removeprefix("Value error, ")
    if isinstance(details["input"], str) and details["input"] not in message:
        message += f" (found {details['input'][:60]!r})"
    return f"{key_path}: {message}" if key_path else message


def _resolve_location(site_file: Path, key: str, value: str, scheme: str) -> str:
    if value.startswith(scheme):
        if scheme == "s3://" and "@" in value.split("/")[2]:
            raise SettingsError(f"{site_file}: {key} contains a secret. Use the AWS variables.")
        return value.rstrip("/")
    if "://" in value:
        raise SettingsError(f"{site_file}: {key} must be a path or start with {scheme}.")
    return str((site_file.parent / Path(value).expanduser()).resolve())
