"""Tokenize recording paths, and derive a glob from paths that differ only in their time."""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby, takewhile
from typing import Literal, NamedTuple

from penwatch.archive.file_names import ParsedName

YEAR_FIRST = r"20\d\d(?P<a>[-_.]?)(?:0[1-9]|1[0-2])(?P=a)[0-3]\d"
YEAR_LAST = r"[0-3]\d(?P<b>[-_.])[0-3]\d(?P=b)20\d\d"
DATE_PATTERN = re.compile(rf"{YEAR_FIRST}|{YEAR_LAST}")
TIMESTAMP_PATTERN = re.compile(
    rf"(?<!\d)(?P<date>{YEAR_FIRST}|{YEAR_LAST})"
    r"(?:(?P<time>[-_T ]?\d\d(?:[-_.:]?\d\d){2}(?:\d{3}|_[0-9A-F]{4}(?![^_]))?)|(?P<am_pm>[AP]M))?"
    r"(?!\d)"
)
YEAR_OR_MONTH = re.compile(r"20\d\d(?:[-_.]?(?:0[1-9]|1[0-2]))?")
DATE_FORMATS = tuple(
    separator.join(order)
    for separator in ("", "-", "_", ".")
    for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"), ("%m", "%d", "%Y"), ("%Y", "%m"), ("%Y",))
)
NEXT_FIELD = {"Y": "m", "m": "d", "d": "H"}
# What recorders append to the time: counters, flags, ids and the event type.
VARIABLE_SUFFIX = re.compile(r"(?i)(?:\[[^]]*\]|[\W_]|[0-9a-f]{8,}|\d+|motion|alarm|event)*+")
MIN_FILES_FOR_COUNTER = 5
MIN_TIME_MATCH_FRACTION = 0.9

TokenKind = Literal["text", "date", "any", "field", "number"]
Strictness = Literal["loose", "open-ended", "exact"]
"""Which variable tokens have a fixed length in the glob: none, all but the last, or all."""
Times = tuple[dt.datetime, ...]
"""A recording's start in each time zone in which its path may be written."""
Span = tuple[int, int]


class PathToken(NamedTuple):
    """A `field` may be a month, day or hour, and a `number` a counter. Either may be a channel."""

    kind: TokenKind
    text: str
    formats: tuple[str, ...] = ()  # The strftime formats that give `text` for the start time.


class TokenizedPath(NamedTuple):
    path: str
    tokens: list[PathToken]


class PathLayout(NamedTuple):
    """One camera's files that have the same sequence of token kinds."""

    files: list[TokenizedPath]

    @property
    def literals(self) -> tuple[str, ...]:
        """The constant parts of the paths, which identify the camera."""
        runs = groupby(self.files[0].tokens, key=lambda token: token.kind == "text")
        text = "/".join("".join(token.text for token in run) for is_text, run in runs if is_text)
        return tuple(filter(None, (part.strip(" -_.") for part in text.split("/"))))

    def build_globs(self, strictness: Strictness) -> set[tuple[str, ...]]:
        """Return the distinct globs of the files, each as one fragment per token."""
        formats = self._infer_date_formats()
        exact_end = {"loose": 0, "open-ended": len(formats) - 1, "exact": len(formats)}[strictness]
        exact = [index < exact_end for index in range(len(formats))]
        files = self.files if exact_end else self.files[:1]
        return {
            tuple(map(_format_token, file.tokens, formats, exact, strict=True)) for file in files
        }

    def _infer_date_formats(self) -> list[str | None]:
        """Return each token's format if it fits every file and no earlier token gives the day."""
        formats: list[str | None] = []
        for column in zip(*(file.tokens for file in self.files), strict=True):
            matches = []
            if column[0].kind == "date" and not any("d" in (code or "") for code in formats):
                common = set.intersection(*map(set, {token.formats for token in column}))
                matches = [code for code in column[0].formats if code in common]
            # 03-03-2025 fits two formats, and only another date can disambiguate them.
            is_unambiguous = len(set(matches)) == 1 or matches in (["%m", "%-m"], ["%d", "%-d"])
            formats.append(matches[0] if is_unambiguous else None)
        return formats


def tokenize_path(path: str, parsed: ParsedName | None, times: Times) -> TokenizedPath:
    """Split `path` into tokens. `parsed` locates its timestamp, if it has one."""
    tokens: list[PathToken] = []
    *directories, name = path.split("/")
    hours = tuple(time.replace(minute=0, second=0, microsecond=0, tzinfo=None) for time in times)
    offset, field = 0, ""
    for directory in directories:
        span = _find_time_span(parsed, offset, len(directory))
        directory_tokens, field = _tokenize_directory(directory, span, field, hours)
        tokens += directory_tokens
        offset += len(directory) + 1
    if parsed and (span := _find_time_span(parsed, offset, len(name))):
        tokens += _tokenize_timed_name(name, span, parsed.scheme, hours)
    else:
        tokens += _tokenize_untimed_name(name, hours)
    return TokenizedPath(path, [token for token in tokens if token.text])


def _find_time_span(parsed: ParsedName | None, offset: int, length: int) -> Span | None:
    """Return the timestamp's span in the path component at `offset`, relative to `offset`."""
    spans = [(start - offset, end - offset) for start, end in parsed.spans] if parsed else []
    return next(((start, end) for start, end in spans if 0 <= start < length), None)


@lru_cache(maxsize=4096)
def _tokenize_directory(
    name: str, span: Span | None, field: str, hours: Times
) -> tuple[list[PathToken], str]:
    """Return the tokens and the next `field`: the strftime code that a numeric name stands for."""
    if span:
        start, end = span
        tokens = [*_tokenize_text(name[:start]), *_tokenize_time(name[start:end], hours)]
        tokens, next_field = tokens + _tokenize_text(name[end:]), ""
    elif YEAR_OR_MONTH.fullmatch(name):
        tokens, next_field = [_make_date_token(name, hours)], "m" if len(name) == 4 else "d"
    elif field and re.fullmatch(r"\d\d?", name):
        formats = _match_formats(name, (f"%{field}", f"%-{field}"), hours)
        tokens, next_field = [PathToken("field", name, formats)], NEXT_FIELD.get(field, "")
    else:
        tokens = _tokenize_dated_text(name, hours)
        next_field = "H" if any(token.kind == "date" for token in tokens) else field
    return [*tokens, PathToken("text", "/")], next_field


def _tokenize_untimed_name(name: str, hours: Times) -> list[PathToken]:
    stem, dot, extension = name.rpartition(".")
    tokens = [
        token._replace(kind="any") if token.kind == "number" else token
        for token in _tokenize_dated_text(stem, hours)
    ]
    separator = dot if tokens[-1].kind == "text" else ""
    return [*tokens, PathToken("text", separator), PathToken("any", extension)]


def _tokenize_timed_name(name: str, span: Span, scheme: str, hours: Times) -> list[PathToken]:
    start, end = span
    before, after = name[:start], name[end:]
    tokens = [*_tokenize_text(before), *_tokenize_time(name[start:end], hours)]
    if scheme == "hichip":  # The letter before the time is the recording type.
        tokens = [*_tokenize_text(before[:-1]), PathToken("any", name[start - 1 : end])]
    suffix, dot, extension = after.rpartition(".")
    is_channel = not before and re.fullmatch(r"[-_ ]\d{1,3}", suffix)
    is_variable = scheme == "unifi" or (scheme != "axis" and VARIABLE_SUFFIX.fullmatch(suffix))
    if not suffix or (is_variable and not is_channel):
        return [*tokens, PathToken("any", after)]
    return [*tokens, *_tokenize_text(suffix + dot), PathToken("any", extension)]


def _tokenize_dated_text(text: str, hours: Times) -> list[PathToken]:
    if not (match := TIMESTAMP_PATTERN.search(text)):
        return _tokenize_text(text)
    # A date with a time of day, such as a download's, does not imply the dates of the files.
    date = _make_date_token(match["date"], () if match["time"] else hours)
    time = PathToken("any", match["time"] or match["am_pm"] or "")
    remainder = _tokenize_dated_text(text[match.end() :], hours)
    return [*_tokenize_text(text[: match.start()]), date, time, *remainder]


def _tokenize_time(text: str, hours: Times) -> list[PathToken]:
    if not (match := DATE_PATTERN.match(text)):
        return [PathToken("any", text)]
    return [_make_date_token(match[0], hours), PathToken("any", text[match.end() :])]


def _tokenize_text(text: str) -> list[PathToken]:
    parts = enumerate(re.split(r"(\d{5,})", text))
    tokens = [PathToken("number" if index % 2 else "text", part) for index, part in parts if part]
    return tokens or [PathToken("text", "")]


def _make_date_token(text: str, hours: Times) -> PathToken:
    return PathToken("date", text, _match_formats(text, DATE_FORMATS, hours))


@lru_cache(maxsize=4096)
def _match_formats(text: str, formats: tuple[str, ...], hours: Times) -> tuple[str, ...]:
    return tuple(code for code in formats if any(format(hour, code) == text for hour in hours))


def find_layouts(files: Iterable[TokenizedPath]) -> list[PathLayout]:
    """Group `files` by layout, after resolving their `field` and `number` tokens in place."""
    resolved_files = []
    for group in _group_by_signature(files):
        for index, token in enumerate(group[0].tokens):
            if token.kind in ("field", "number"):
                kind = _infer_token_kind([file.tokens[index] for file in group])
                for file in group:
                    file.tokens[index] = file.tokens[index]._replace(kind=kind)
        resolved_files += group
    return [PathLayout(group) for group in _group_by_signature(resolved_files)]


def _group_by_signature(files: Iterable[TokenizedPath]) -> Iterable[list[TokenizedPath]]:
    groups = defaultdict(list)
    for file in files:
        groups[tuple(map(_get_signature, file.tokens))].append(file)
    return groups.values()


@lru_cache(maxsize=4096)
def _get_signature(token: PathToken) -> str:
    if token.kind == "text":
        return token.text
    return f"\0{token.kind}{_format_token(token, None, False) if token.kind == 'date' else ''}"


def _infer_token_kind(column: list[PathToken]) -> TokenKind:
    """Classify a number as a time, a counter or a channel, from its values in many files."""
    if column[0].kind == "number":
        is_counter = len({token.text for token in column}) == len(column) >= MIN_FILES_FOR_COUNTER
        return "any" if is_counter else "text"
    formats = [token.formats[0] for token in column if token.formats]
    if len(formats) < MIN_TIME_MATCH_FRACTION * len(column):
        return "text"
    return "any" if "H" in formats[0] else "date"


def build_glob(layouts: list[PathLayout], strictness: Strictness) -> str:
    """Build one glob for `layouts`, with the longest common prefix, which narrows listings."""
    globs = sorted({glob for layout in layouts for glob in layout.build_globs(strictness)})
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*globs, strict=False))
    prefix = [column[0] for column in columns]
    suffixes = sorted({_join_fragments(glob[len(prefix) :]) for glob in globs})
    if len(suffixes) == 1:
        return _join_fragments(globs[0])
    alternatives = ",".join(suffix.replace(",", "\\,") for suffix in suffixes)
    return f"{_join_fragments(prefix)}{{{alternatives}}}"


def _format_token(token: PathToken, date_format: str | None, is_exact: bool) -> str:
    if date_format:
        return f"{{date:{date_format}}}"
    if token.kind == "text":
        return re.sub(r"[*?\[\\{}]|%(?=[Yymd])", _escape_match, token.text)
    if token.kind == "date" and len(token.text) > 2:
        century = "20" if re.match(r"20\d\d", token.text) else ""
        return century + re.sub(r"\d", "?", token.text.removeprefix(century))
    return re.sub(r"[^_.-]", "?", token.text) if is_exact else "*"


def _escape_match(match: re.Match[str]) -> str:
    return f"\\{match[0]}" if match[0] in "\\{}" else f"[{match[0]}]"


def _join_fragments(fragments: Iterable[str]) -> str:
    text = re.sub(r"\*+", "*", "".join(fragments))  # `**` would match across directories.
    return re.sub(r"(%-?[Ym])\}/\{date:", r"\1/", text)
