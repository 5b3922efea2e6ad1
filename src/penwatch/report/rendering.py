"""Render Jinja templates to self-contained pages, which load only their stills and clips."""

import base64
import datetime as dt
import hashlib
import posixpath
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlsplit
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from penwatch.formatting import format_count

LinkBuilder = Callable[[str], str]
"""Maps a storage key to a URL."""


def make_relative_link_builder(page_key: str) -> LinkBuilder:
    return lambda key: quote(posixpath.relpath(f"/{key}", f"/{posixpath.dirname(page_key)}"))


def render_template(
    name: str, timezone: ZoneInfo, media_urls: Iterable[str] = (), **context: Any
) -> str:
    """Render the template `name`. Its Content Security Policy allows the hosts of `media_urls`."""
    style, script = _read_asset("page.css"), _read_asset("page.js")
    origins = {f"{url.scheme}://{url.netloc}" for url in map(urlsplit, media_urls) if url.netloc}
    sources = " ".join(["'self'", "file:", *sorted(origins)])
    policy = (
        f"default-src 'none'; base-uri 'none'; form-action 'none'; img-src data: {sources}; "
        f"media-src {sources}; style-src {_hash_asset(style)}; script-src {_hash_asset(script)}"
    )
    template = get_environment().get_template(name)
    return template.render(timezone=timezone, policy=policy, style=style, script=script, **context)


@cache
def get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("penwatch.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_duration": _format_duration,
        "format_count": partial(format_count, thousands_separator=","),
        "format_date": _format_date,
        "format_time": _format_time,
        "format_weekday_time": pass_context(partial(_format_time, pattern="%a %H:%M")),
        "format_datetime": _format_datetime,
        "to_epoch_ms": lambda time: round(time.timestamp() * 1000),
    }
    return environment


def _format_duration(seconds: float) -> str:
    """Round down, so that a day with a gap never shows as 24 h."""
    if seconds < 60:
        return "under 1 s" if 0 < seconds < 1 else f"{int(seconds)} s"
    hours, minutes = divmod(int(seconds // 60), 60)
    return " ".join(f"{count} {unit}" for count, unit in ((hours, "h"), (minutes, "min")) if count)


def _format_date(date: dt.date) -> str:
    return f"{date:%a} {date.day} {date:%b}"


@pass_context
def _format_time(context: Context, time: dt.datetime, pattern: str = "%H:%M") -> str:
    """Format `time` in the page's time zone. Append the zone if DST makes it ambiguous."""
    local_time = time.astimezone(context["timezone"])
    is_ambiguous = local_time.replace(fold=0).utcoffset() != local_time.replace(fold=1).utcoffset()
    return local_time.strftime(f"{pattern} %Z" if is_ambiguous else pattern)


@pass_context
def _format_datetime(context: Context, time: dt.datetime) -> str:
    return f"{_format_date(time.astimezone(context['timezone']))}, {_format_time(context, time)}"


@cache
def _read_asset(name: str) -> Markup:
    return Markup(files("penwatch.report").joinpath("templates", name).read_text("utf-8"))


def _hash_asset(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
