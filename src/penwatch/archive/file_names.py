"""Classify a file by its name: its start time, or the reason why it is not a recording."""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal, NamedTuple

from penwatch.clock import EPOCH
from penwatch.site.patterns import (
    MONTHS,
    SEPARATOR_PATTERN,
    UTC_OFFSET_PATTERN,
    compile_name_format,
    compile_time_pattern,
)

NameTimeKind = Literal["start", "end"]
NON_VIDEO_SUFFIXES = frozenset(
    "aac bak bif bmp cfg conf csv db db-journal db-shm db-wal dll doc docx exe gif heic "  # noqa: SIM905
    "htm html idx index ini jpeg jpg json lnk lock log m3u m3u8 m4a md md5 mp3 nfo parquet pdf png "
    "sha1 sha256 sqlite srt thm tif tiff txt vtt wav webp xls xlsx xml yaml yml".split()
)
PARTIAL_UPLOAD_SUFFIX = re.compile(
    r"\.(?:part|partial|filepart|tmp|temp|crdownload|download|uploading|incomplete|\w{3}_"
    r"|(?:mp4|mkv|dav|avi|tar|zip)\.(?:[0-9a-f]{8}|\w{6}))$"
)
SYSTEM_DIRECTORIES = "__macosx/", "@eadir/", "#recycle/", "$recycle.bin/"

DIGITS = "%Y%m%d%H%M%S"
START, END = r"(?<!\d)", r"(?!\d)"
# A bare -0100 may be a sequence number, so it is a UTC offset only in an ISO 8601 time.
ZONE = rf"(?P<z>Z(?![A-Za-z])|\+{UTC_OFFSET_PATTERN}|-(?(iso)|(?=\d\d:)){UTC_OFFSET_PATTERN})?{END}"
FRACTION = r"(?!\d+$)%f"  # The suffixes .264 and .265 are not fractions of a second.
SEPARATED = r"%Y[-_.]?%m[-_.]?%d(?:(?P<iso>T)|[-_. ])%H[-_.:]?%M[-_.:]?%S"
UNIFI_EVENTS = "motion|smart|ring|line|person|vehicle|animal|package|fingerprint|nfc"
SCHEME_TEMPLATES = {
    "frigate": rf"{START}%Y-%m-%d{SEPARATOR_PATTERN}%H{SEPARATOR_PATTERN}[^/]+/%M\.%S\.",
    "dahua-ftp": rf"{START}%Y-%m-%d{SEPARATOR_PATTERN}(?:[^/]+/)*?(?:(\d\d)/)?"
    r"%H\.%M\.%S-%H\.%M\.%S",
    "unifi": rf"(?<![^/])%Y-%m-%dT%H-%M-%S (?:{UNIFI_EVENTS})",
    "synology": rf"%Y%m%d-%H%M%S-%s{END}",
    "axis": rf"{START}%Y%m%d_%H%M%S_([0-9A-F]{{4}})(?:_\w+)?\.mkv",
    "hichip": r"(?<![^/_])[AP]%y%m%d_%H%M%S_(?:%H%M%S|(999999))\.",
    "start-and-end": rf"{START}{DIGITS}[-_]{DIGITS}{END}",
    "digits": rf"{START}%Y%m%d(?P<iso>T)?%H%M%S(?P<f>\d{{3}})?(?!\.\d+[Z+.-]){ZONE}",
    "date-and-time": rf"{START}{SEPARATED}(?:(?:\.|[-_](?=\d{{6}})){FRACTION})?{ZONE}",
    "epoch": rf"(?<![\dA-Za-z])%s(?:\.{FRACTION})?(?![\dA-Za-z])",
}
# A match must end in the base name, as Hikvision's client names directories by download time.
SCHEMES = {name: compile_time_pattern(f"{text}[^/]*$") for name, text in SCHEME_TEMPLATES.items()}
UTC_SCHEMES, END_TIME_SCHEMES = {"frigate"}, {"unifi"}
DATE_PATTERN = compile_time_pattern(
    rf"{START}%Y(?P<gap>[-_./]?)%m(?P=gap)%d(?=\D|$|\d\d(?:\d\d){{0,2}}(?:\d{{3}})?\D)"
)


class ParsedName(NamedTuple):
    """The time that a path contains, and the naming scheme that matched it."""

    scheme: str
    time: datetime
    """Aware if the name determines the time zone, otherwise naive, in the recorder's zone."""
    spans: tuple[tuple[int, int], ...]
    """The time's character ranges in the path: one per path component that has any."""
    time_kind: NameTimeKind = "start"
    end: datetime | None = None
    """Set if the name has an end time after its start time."""


def parse_file_name(
    path: str, name_format: str | None = None, time_kind: NameTimeKind | None = None
) -> ParsedName | None:
    """Parse `path` with `name_format` if given, otherwise with the first matching scheme.

    `time_kind` overrides whether a single time is the recording's start or end.

    >>> parse_file_name("barn/ch01_20240306074318.mp4").time
    datetime.datetime(2024, 3, 6, 7, 43, 18)
    """
    schemes = {"name_format": compile_name_format(name_format)} if name_format else SCHEMES
    for scheme, pattern in schemes.items():
        if match := pattern.search(path):
            fields = {key: value for key, value in match.groupdict().items() if value}
            zone = UTC if scheme in UTC_SCHEMES else None
            try:
                time = _parse_time(fields, zone)
                end = _parse_end_time(fields, time, zone)
            except ValueError:
                return None
            time_kind = time_kind or ("end" if scheme in END_TIME_SCHEMES else "start")
            return ParsedName(scheme, time, _merge_spans(match), "start" if end else time_kind, end)
    return None


def parse_path_dates(path: str) -> list[date]:
    """Return the sorted dates in the deepest component of `path` that has any."""
    matches = list(DATE_PATTERN.finditer(path))
    deepest = [match for match in matches if "/" not in path[match.end() : matches[-1].end()]]
    try:
        return sorted(date(int(match["Y"]), int(match["m"]), int(match["d"])) for match in deepest)
    except ValueError:
        return []


def _parse_time(fields: dict[str, str], zone: tzinfo | None) -> datetime:
    """Build a datetime from `fields`, whose keys are `strptime` directives."""
    microsecond = int(fields.get("f", "").ljust(6, "0"))
    if "s" in fields:
        return EPOCH + timedelta(microseconds=int(fields["s"].ljust(16, "0")) + microsecond)
    if "z" in fields:
        zone = datetime.strptime(fields["z"], "%z").tzinfo
    if "H" in fields:
        hour = int(fields["H"])
    else:
        hour = int(fields["I"]) % 12 + (12 if fields["p"].lower() == "pm" else 0)
    minute, second = int(fields.get("M", 0)), int(fields.get("S", 0))
    return datetime(*_parse_date(fields), hour, minute, second, microsecond, zone)


def _parse_date(fields: dict[str, str]) -> tuple[int, int, int]:
    year = int(fields.get("Y") or f"20{fields['y']}")
    if "j" in fields:
        day = date(year, 1, 1) + timedelta(int(fields["j"]) - 1)
        if day.year != year:
            raise ValueError(f"day of year {fields['j']} is out of range for {year}")
        return year, day.month, day.day
    month = int(fields["m"]) if "m" in fields else MONTHS.index(fields["b"].lower()) + 1
    return year, month, int(fields["d"])


def _parse_end_time(
    fields: dict[str, str], start: datetime, zone: tzinfo | None
) -> datetime | None:
    if "end_H" not in fields:
        return None
    end_fields = {key.removeprefix("end_"): fields[key] for key in fields if key.startswith("end_")}
    end = _parse_time(fields | end_fields, zone)
    # The end of DST moves the clock back one hour. A larger step back crosses midnight.
    is_next_day = "d" not in end_fields and start - end > timedelta(hours=1)
    return end + timedelta(days=1) if is_next_day else end


def _merge_spans(match: re.Match[str]) -> tuple[tuple[int, int], ...]:
    """Merge the spans of the groups of `match` that lie in the same path component."""
    spans: list[tuple[int, int]] = []
    for start, end in match.regs[1:]:
        if start < 0:
            continue
        if spans and "/" not in match.string[spans[-1][1] : start]:
            start, _ = spans.pop()
        spans.append((start, end))
    return tuple(spans)


def get_skip_reason(path: str) -> str | None:
    """Return why `path` is not a recording, or None. Recorders use nonstandard video suffixes."""
    path = path.lower()
    name = path.rpartition("/")[2]
    if name.startswith(("._", ".ds_store")) or any(part in path for part in SYSTEM_DIRECTORIES):
        return "it belongs to the operating system"
    if name.rpartition(".")[2] in NON_VIDEO_SUFFIXES:
        return "it is not a video file"
    if PARTIAL_UPLOAD_SUFFIX.search(name):
        return "its upload has not finished"
    return "it is a hidden file, such as an unfinished upload" if name.startswith(".") else None


def strip_hidden_prefix(path: str) -> str:
    """Remove the prefix of rsync's `.NAME.x1Y2z3` or macOS's `._NAME` from the base name."""
    directory, separator, name = path.rpartition("/")
    return directory + separator + name.removeprefix("._").removeprefix(".")
