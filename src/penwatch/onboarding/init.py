"""`penwatch init`: write an initial site file from an archive's contents."""

import json
import logging
import math
import os
import re
import unicodedata
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import tzlocal
from pydantic import BaseModel

from penwatch.errors import PenwatchError, SettingsError
from penwatch.formatting import format_count
from penwatch.onboarding.archive_walk import DEFAULT_FILE_BUDGET, classify_files, walk_archive
from penwatch.onboarding.cameras import DiscoveredCamera, find_cameras
from penwatch.onboarding.check_report import FileGroup, format_row, group_by_reason, wrap_text
from penwatch.site import Site, load_site
from penwatch.site.settings import MAX_CAMERAS
from penwatch.storage import open_store

HEADER_TEMPLATE = """\
# Written by `penwatch init`. Draw the pens in `penwatch review`, then try `penwatch check`.
site: {site}
timezone: {timezone}  # The zone that the recorder's clock is set to.{warning}
species: {species}  # cattle or sheep

# Paths are relative to this file.
archive: {archive}  # Only ever read.
output: {output}
model: {model}  # Or a model directory, or an .onnx file.
# mount_classes: [mounting]  # Required where the model has several classes.
# day_starts_at: "06:00"

# Each camera starts with one pen that fills its frame. An outline lists its corners in order,
# as [x, y] fractions of the frame from the top left; the snapshots of `penwatch check` mark
# the tenths. The keys of cameras and pens go into the tables, so rename them before the first run.
# Cameras that watch the same pen use the same key for it. A camera may also have:
#   ignore: [[[0, 0], [1, 0], [1, 0.1], [0, 0.1]]]  # Areas to paint grey before detection.
#   clock_offset_s: 90  # For a clock that is 90 s slow.
cameras:
"""
CAMERA_TEMPLATE = """\
  {name}:
    # Such as {example}
    files: {files}
    pens:
      {name}: [[0, 0], [1, 0], [1, 1], [0, 1]]
"""
YAML_KEYWORDS = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}  # In YAML 1.1.
logger = logging.getLogger(__name__)


class InitOptions(NamedTuple):
    """The arguments of `penwatch init`. None selects a default."""

    archive: str
    timezone: str | None = None
    species: str = "cattle"
    site: str | None = None
    output: str | None = None
    model: str = "models:/mounting@champion"


class InitResult(BaseModel):
    site_file: Path
    timezone: str
    timezone_assumed: bool
    cameras: list[DiscoveredCamera]
    unplaced: list[FileGroup]
    complete: bool  # Whether the whole archive was listed.
    unlisted: list[str]  # The newest prefixes that were not listed completely.

    def __str__(self) -> str:
        parts = [f"Wrote {self.site_file} with {format_count(len(self.cameras), 'camera')}."]
        parts += map(_format_camera, self.cameras)
        if lines := [wrap_text("  - ", str(group)) for group in self.unplaced]:
            parts.append("\n".join(["Not placed", *lines]))
        if not self.complete:
            parts.append(
                "The archive is large, so the listing took the newest days and stopped early.\n"
                f"It left out files in {self.unlisted[0] or 'its root directory'} and elsewhere.\n"
                "A camera that has files only there is missing. --whole lists everything."
            )
        if self.timezone_assumed:
            parts.append(
                f"The time zone is this machine's, {self.timezone}, NOT read from the recorder.\n"
                "If the recorder's clock is set to another, correct `timezone` in the file."
            )
        return "\n\n".join([*parts, f"Next: penwatch check {self.site_file}"])


def write_site_file(path: Path, options: InitOptions, *, whole: bool = False) -> InitResult:
    """Discover the cameras in `options.archive`, and write a new site file at `path`.

    The listing stops after `DEFAULT_FILE_BUDGET` files, newest days first, unless `whole` is set.
    """
    if os.path.lexists(path):
        raise SettingsError(f"{path} exists and is not overwritten. Give another path with --out.")
    zone = _resolve_timezone(options.timezone)
    header = _render_header(path, options, zone)
    placeholder = _render_camera(DiscoveredCamera(name="a", files="a"))
    archive = open_store(_validate_site_text(path, header + placeholder).archive)
    archive.check_access()
    logger.info("Listing %s ...", archive.url)
    recordings, unlisted = walk_archive(archive, math.inf if whole else DEFAULT_FILE_BUDGET)
    parsed_names, skip_reasons = classify_files(archive, recordings)
    cameras, skipped = find_cameras(parsed_names, zone), group_by_reason(skip_reasons)
    if not cameras:
        message = f"{archive.url} has no recording with a known time, so nothing was written."
        raise PenwatchError("\n  ".join([message, *map(str, skipped)]))
    if len(cameras) > MAX_CAMERAS:
        raise PenwatchError(
            f"The paths in {archive.url} suggest {len(cameras)} cameras, and the limit is "
            f"{MAX_CAMERAS}. Give one farm's directory, or write the site file by hand."
        )
    text = header + "".join(map(_render_camera, cameras))
    _validate_site_text(path, text)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    return InitResult(
        site_file=path,
        timezone=zone.key,
        timezone_assumed=options.timezone is None,
        cameras=cameras,
        unplaced=skipped,
        complete=not unlisted,
        unlisted=list(dict.fromkeys(key_range.prefix for key_range in unlisted))[:20],
    )


def _resolve_timezone(name: str | None) -> ZoneInfo:
    advice = "Give the recorder's zone, as in --timezone Europe/Amsterdam."
    if name is None:
        try:
            name = tzlocal.get_localzone_name() or "UTC"
        except LookupError, ValueError:
            raise SettingsError(f"This machine's time zone is unknown. {advice}") from None
    zone_keys = {key.casefold(): key for key in available_timezones()}
    if name.casefold() not in zone_keys:
        raise SettingsError(f"{name} is not a time zone. {advice}")
    return ZoneInfo(zone_keys[name.casefold()])


def _render_header(path: Path, options: InitOptions, zone: ZoneInfo) -> str:
    if not options.output and path.resolve().is_relative_to(Path(options.archive).resolve()):
        raise SettingsError(
            f"{path} and its output directory would be inside the archive, which penwatch never "
            "writes to. Give a path outside it with --out."
        )
    return HEADER_TEMPLATE.format(
        site=_format_scalar(options.site or _derive_site_name(options.archive)),
        timezone=_format_scalar(zone.key),
        warning=" CHECK: taken from this machine." if options.timezone is None else "",
        species=_format_scalar(options.species),
        archive=_format_scalar(_shorten_path(options.archive, path)),
        output=_format_scalar(_shorten_path(options.output, path)) if options.output else "output",
        model=_format_scalar(_shorten_path(options.model, path)),
    )


def _render_camera(camera: DiscoveredCamera) -> str:
    example, files = _quote_scalar(camera.example), _quote_scalar(camera.files)
    return CAMERA_TEMPLATE.format(name=_format_scalar(camera.name), example=example, files=files)


def _format_scalar(text: str) -> str:
    is_plain = re.fullmatch(r"(?:[^\W\d]|\.*/)[\w./@-]*(?::/[\w./@-]+)?", text)
    return text if is_plain and text.casefold() not in YAML_KEYWORDS else _quote_scalar(text)


def _quote_scalar(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)


def _derive_site_name(archive: str) -> str:
    name = Path(archive if "://" in archive else Path(archive).resolve()).name
    name = "-".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name))).lower()
    return (name if name[:1].isalpha() else f"farm-{name}")[:64].strip("-")


def _shorten_path(location: str, site_file: Path) -> str:
    """Make `location` relative if it is under the directory of `site_file`, so both can move."""
    if re.match(r"\w{2,}:/", location):
        return location
    path, base = Path(location).expanduser().resolve(), site_file.parent.resolve()
    if not path.is_relative_to(base):
        return str(path)
    relative = str(path.relative_to(base))
    return f"./{relative}" if relative == "null" or relative.startswith("~") else relative


def _validate_site_text(path: Path, text: str) -> Site:
    """Load `text` as a run would load it from `path`, without creating `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=".site") as draft:
            draft.write(text)
            draft.flush()
            return load_site(Path(draft.name))
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}.") from None
    except SettingsError as error:
        raise SettingsError(str(error).replace(draft.name, f"{path} was not written")) from None


def _format_camera(camera: DiscoveredCamera) -> str:
    first, last = camera.first_date, camera.last_date
    dates = "" if not first else f" on {first}" if first == last else f" from {first} to {last}"
    rows = {"Seen": f"{format_count(camera.recordings, 'recording')}{dates}"}
    if not re.match(r"[^*?\[{\\]*\{date", camera.files):
        rows["Note"] = "No date narrows its listing, so each run lists all its days."
    if conflicts := ", ".join(camera.also_matches):
        rows["Problem"] = f"This also matches files of {conflicts}. Narrow it by hand."
    header = f"Camera {camera.name}\n  {'Files':<10}{camera.files}"  # The glob is never wrapped.
    return "\n".join([header, *(format_row(title, text) for title, text in rows.items())])
