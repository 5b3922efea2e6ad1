"""Validate and compile a camera's `files` glob and its `name_format` timestamp pattern."""

import datetime as dt
import re
from functools import cache

from wcmatch import glob

DATE_FIELD_PATTERN = re.compile(r"\{date(?::([^{}]*))?\}")
DATE_CODES = "YymdjbBaAGVUWuw"
GLOB_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.FORCEUNIX
MAX_GLOB_ALTERNATIVES = 1000
MAX_WILDCARDS = 4

MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
UTC_OFFSET_PATTERN = r"(?:0\d|1[0-4]):?(?:00|30|45)"
PATTERNS_BY_CODE = {
    "Y": r"20\d\d",
    "y": r"\d\d",
    "m": r"0[1-9]|1[0-2]",
    "b": f"(?i:{'|'.join(MONTHS)})",
    "d": r"0[1-9]|[12]\d|3[01]",
    "j": r"[0-3]\d\d",
    "H": r"[01]\d|2[0-3]",
    "I": r"0[1-9]|1[0-2]",
    "p": r"(?i:am|pm)",
    "M": r"[0-5]\d",
    "S": r"[0-5]\d",
    "f": r"\d{1,6}",
    "z": f"Z|[+-]{UTC_OFFSET_PATTERN}",
    # Unix time from 2014 to 2033. Later values start with 20, and would match dates.
    "s": r"1[4-9]\d{8}(?:\d{3})?",
}
# A tar or zip bundle matches like a directory of the same name.
SEPARATOR_PATTERN = r"(?i:\.tar|\.zip)?/"


def expand_date_fields(files: str, date: dt.date) -> str:
    """Substitute `date` for each `{date:FORMAT}` field in the glob `files`."""
    return DATE_FIELD_PATTERN.sub(lambda field: format(date, field[1] or ""), files)


def check_files_pattern(files: str) -> str:
    if files.startswith(("/", "s3://")) or ".." in files.split("/"):
        raise ValueError("write a pattern relative to `archive`, such as **/ch01_*")
    advice = "write the date as in {date:%Y-%m-%d}"
    for field in DATE_FIELD_PATTERN.finditer(files):
        codes = re.findall(r"%-?(.?)", field[1] or "%Y")
        if not codes or any(not code or code not in DATE_CODES for code in codes):
            raise ValueError(f"{field[0]} is not a date: {advice}, and use * for hours")
    glob_pattern = DATE_FIELD_PATTERN.sub("date", files)
    if re.search(r"(?i)\{\s*date\s*(?:[:%}]|$)|%[Yymd](?![0-9A-Fa-f])", glob_pattern):
        raise ValueError(advice)
    try:
        glob.translate(glob_pattern, flags=GLOB_FLAGS, limit=MAX_GLOB_ALTERNATIVES)
    except Exception:  # wcmatch does not export the class of this error.
        raise ValueError(f"has over {MAX_GLOB_ALTERNATIVES} alternatives; use * instead") from None
    return files.removeprefix("./")


def check_name_format(name_format: str) -> str:
    codes = set(re.findall(r"%(.?)", name_format)) - {"%"}
    if unknown_codes := sorted(codes - PATTERNS_BY_CODE.keys()):
        raise ValueError(f"%{unknown_codes[0]} is not one of %{' %'.join(PATTERNS_BY_CODE)}")
    has_date = codes & {"Y", "y"} and ("j" in codes or ("d" in codes and codes & {"m", "b"}))
    has_hour = "H" in codes or {"I", "p"} <= codes
    if "s" not in codes and not (has_date and has_hour):
        raise ValueError("needs a year, month, day and hour, as in %d.%m.%Y/%H-%M-%S, or %s")
    if name_format.count("*") > MAX_WILDCARDS or "**" in name_format:
        raise ValueError(f"use at most {MAX_WILDCARDS} single *, each within one path component")
    return name_format


@cache
def compile_name_format(name_format: str) -> re.Pattern[str]:
    """Compile `name_format` to match from anywhere in a path into its last component."""
    wildcards = {"*": r"[^/]*?", "/": SEPARATOR_PATTERN}
    tokens = re.findall(r"%.|.", name_format, re.DOTALL)
    parts = [wildcards.get(token, token if token[1:] else re.escape(token)) for token in tokens]
    prefix, suffix = (r"(?<!\d)" if name_format[0] == "%" else ""), r"(?!(?<=\d)\d)"
    return compile_time_pattern(f"{prefix}{''.join(parts)}{suffix}[^/]*$")


def compile_time_pattern(template: str) -> re.Pattern[str]:
    """Compile the regular expression `template`, with a named group for each strftime code.

    A code in a deeper path component overrides the same code above it. Its second occurrence
    within one component becomes the group `end_CODE`.
    """
    group_names: set[str] = set()
    parts = [
        _insert_named_groups(part, group_names)
        for part in reversed(template.split(SEPARATOR_PATTERN))
    ]
    return re.compile(SEPARATOR_PATTERN.join(reversed(parts)), re.ASCII)


def _insert_named_groups(component: str, group_names: set[str]) -> str:
    deeper_group_names = set(group_names)

    def build_group(field: re.Match[str]) -> str:
        code = field[1]
        if code == "%":
            return "%"
        name = f"end_{code}" if code in group_names else code
        if code in deeper_group_names or name in group_names:
            return f"({PATTERNS_BY_CODE[code]})"
        group_names.add(name)
        return f"(?P<{name}>{PATTERNS_BY_CODE[code]})"

    return re.sub(r"%(.)", build_group, component)
