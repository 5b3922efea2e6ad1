"""Infer an archive's cameras, their names and their globs from its file paths."""

import datetime as dt
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import get_args
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from wcmatch import glob

from penwatch.archive.file_names import ParsedName
from penwatch.onboarding.path_patterns import (
    PathLayout,
    Strictness,
    build_glob,
    find_layouts,
    tokenize_path,
)
from penwatch.site.patterns import DATE_FIELD_PATTERN, GLOB_FLAGS

MAX_NAME_LENGTH = 56
MAX_SAMPLE_PATHS = 20  # Per layout.
STOP_WORDS = {"recordings", "record", "dav", "mp4", "main", "video", "videos"}


class DiscoveredCamera(BaseModel):
    name: str
    files: str
    example: str = ""
    recordings: int = 0  # Counts only the listed part of the archive.
    first_date: dt.date | None = None
    last_date: dt.date | None = None
    also_matches: list[str] = []  # Other cameras whose files even the strictest glob matches.


def find_cameras(paths: dict[str, ParsedName | None], zone: ZoneInfo) -> list[DiscoveredCamera]:
    """Group `paths` by camera, and give each the loosest glob that matches no other camera."""
    files = (tokenize_path(path, paths[path], _get_times(paths[path], zone)) for path in paths)
    groups: dict[tuple[str, ...], list[PathLayout]] = defaultdict(list)
    for layout in find_layouts(files):
        # Each layout without literals is assumed to come from a different recorder.
        groups[layout.literals or ("*" * (len(groups) + 1),)].append(layout)
    layouts = dict(zip(_generate_names(list(groups)), groups.values(), strict=True))
    samples = {name: _sample_paths(group) for name, group in layouts.items()}
    cameras = []
    for name in sorted(layouts, key=_get_natural_sort_key):
        for strictness in get_args(Strictness):
            pattern = build_glob(layouts[name], strictness)
            matches = compile_undated_glob(pattern).match
            conflicts = [key for key in samples if key != name and any(map(matches, samples[key]))]
            if not conflicts:
                break
        camera_paths = sorted(file.path for layout in layouts[name] for file in layout.files)
        dates = [_get_times(paths[path], zone)[-1].date() for path in camera_paths if paths[path]]
        camera = DiscoveredCamera(
            name=name,
            files=pattern,
            example=camera_paths[-1],
            recordings=len(camera_paths),
            first_date=min(dates, default=None),
            last_date=max(dates, default=None),
            also_matches=conflicts,
        )
        cameras.append(camera)
    return cameras


def compile_undated_glob(pattern: str) -> glob.WcMatcher[str]:
    """Compile a camera's `files` glob so that its `{date}` fields match any date."""

    def replace_date_field(field: re.Match[str]) -> str:
        widths, date_format = {"%Y": 4, "%m": 2, "%d": 2}, field[1] or "%Y-%m-%d"
        return re.sub(r"%-?.", lambda code: "[0-9]" * widths.get(code[0], 0) or "?*", date_format)

    return glob.compile(DATE_FIELD_PATTERN.sub(replace_date_field, pattern), flags=GLOB_FLAGS)


def _get_times(parsed: ParsedName | None, zone: ZoneInfo) -> tuple[dt.datetime, ...]:
    """Return the time in `parsed` as written and then, if it has a time zone, in `zone`."""
    if not parsed:
        return ()
    return (parsed.time, parsed.time.astimezone(zone)) if parsed.time.tzinfo else (parsed.time,)


def _sample_paths(layouts: list[PathLayout]) -> list[str]:
    samples = (layout.files[:: len(layout.files) // MAX_SAMPLE_PATHS + 1] for layout in layouts)
    return [file.path for files in samples for file in files]


def _generate_names(camera_literals: list[tuple[str, ...]]) -> Iterator[str]:
    """Name each camera after the literals that not all cameras have, or else its last literal."""
    common = set.intersection(*map(set, camera_literals)) if camera_literals else set()
    name_counts: Counter[str] = Counter()
    for literals in camera_literals:
        distinctive = [literal for literal in literals if literal not in common]
        parts = _drop_stop_words(distinctive) or distinctive or _drop_stop_words(literals)[-1:]
        words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", " ".join(parts)))
        words = _drop_stop_words(dict.fromkeys(words)) or words
        name = "-".join(words).lower()[-MAX_NAME_LENGTH:].strip("-") or "camera"
        name_counts[name] += 1
        yield name if name_counts[name] == 1 else f"{name}.{name_counts[name]}"


def _drop_stop_words(words: Iterable[str]) -> list[str]:
    return [word for word in words if word.casefold() not in STOP_WORDS]


def _get_natural_sort_key(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
