"""Arguments, options and result printing that several commands share."""

import datetime as dt
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from penwatch.errors import SettingsError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from penwatch.site import Site

MODEL_HELP = "models:/NAME@champion, a model directory or an .onnx file."
AsJson = Annotated[bool, Option("--json", description="Print the result as JSON.")]
Negatives = Annotated[
    Path | None,
    Option(
        metavar="DIRECTORY_OR_SITE",
        description="Unlabelled frames, or a site file for its shards, to mine for the verifier.",
    ),
]


class Species(StrEnum):
    cattle = "cattle"
    sheep = "sheep"


def _parse_date(text: str) -> dt.date:
    from penwatch.clock import parse_date

    try:
        return parse_date(text)
    except SettingsError as error:
        raise BadParameter(str(error)) from None


def make_date_option(description: str) -> object:
    return Option(description=description, parser=_parse_date, metavar="YYYY-MM-DD")


Date = Annotated[dt.date, make_date_option("The day, in the site's time zone.")]
FirstDate = Annotated[dt.date | None, make_date_option("First labelled day. Default: the CSV's.")]
LastDate = Annotated[dt.date | None, make_date_option("Last labelled day.")]
SiteFile = Annotated[Path, Argument(description="The site file.", metavar="SITE")]
DatasetUrl = Annotated[str, Argument(description="Labelled images: a directory or an s3:// URL.")]
ModelName = Annotated[str, Option(description="Registered model to add a version to.")]
TargetSpecies = Annotated[Species | None, Option(description="Species that the model detects.")]
Port = Annotated[int, Option(description="TCP port. Default: any free port.", ge=0, le=65535)]
OpenBrowser = Annotated[bool, Option(description="Open the page in a browser.")]
Classes = Annotated[list[str] | None, Option(description="Classes to select, comma-separated.")]
ArchitectureOptions = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", description="Architecture option, as in size=n.")
]


def load_site(site_file: Path) -> Site:
    from penwatch import site

    return site.load_site(site_file)


def split_names(values: list[str] | None) -> list[str] | None:
    """Flatten the `values` of a repeatable, comma-separated option."""
    return [name.strip() for value in values for name in value.split(",")] if values else None


def expand_date_range(
    first_date: dt.date | None, last_date: dt.date | None
) -> list[dt.date] | None:
    if first_date is None:
        if last_date:
            raise SettingsError("--to needs --date, the first day.")
        return None
    from penwatch.clock import list_dates

    return list_dates(first_date, last_date or first_date)


def require_extra(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise SettingsError(f"This command needs the {extra} extra. Install penwatch[{extra}].")


@contextmanager
def prepare_output_file(path: Path) -> Iterator[None]:
    """Create the directory of `path`, and report a failed write as a `SettingsError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise SettingsError(f"{path} cannot be written: {error.strerror}.") from None


def print_result(result: Any, text: str, as_json: bool) -> None:
    output = json.dumps(result, indent=2, default=str) if as_json else text
    # Under a scheduler the locale may be ASCII, while pen names may contain any character.
    print(output.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def print_model(result: BaseModel, as_json: bool) -> None:
    print_result(result.model_dump(mode="json"), str(result), as_json)
