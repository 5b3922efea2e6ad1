"""The labelling commands: `bootstrap`, `review` and `dataset`."""

import datetime as dt
import logging
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from penwatch.cli import options
from penwatch.cli.options import AsJson, Date, SiteFile, load_site, make_date_option, print_result
from penwatch.cli.results import serve_app
from penwatch.errors import SettingsError

logger = logging.getLogger(__name__)


def bootstrap_site(
    site_file: SiteFile,
    date: Date,
    examples: Annotated[
        str | None, Option(metavar="DATASET", description="Images with labelled mounts.")
    ] = None,
    classes: Annotated[
        list[str] | None, Option(description="Classes of --examples that denote a mount.")
    ] = None,
    times: Annotated[
        Path | None, Option(metavar="CSV", description="Cameras and times of reported mounts.")
    ] = None,
    clips: Annotated[
        list[Path] | None, Option(description="Short video of a mount, or a directory of them.")
    ] = None,
    camera: Annotated[list[str] | None, Option(description="Camera to rank. Repeatable.")] = None,
    minutes: Annotated[
        float | None, Option(description="Time budget. Default: 4 per camera-hour, at most 30.")
    ] = None,
    top: Annotated[int, Option(ge=1, description="Candidates to list per camera.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Rank a day's likely mounts for review, before any detector exists."""
    from penwatch.bootstrap import job

    settings = job.BootstrapOptions(
        examples, options.split_names(classes), times, clips or [], camera or [], minutes, top
    )
    result = job.run_bootstrap(load_site(site_file), date, settings)
    candidates = [candidate.model_dump(mode="json") for candidate in result.candidates]
    print_result(candidates, str(result), as_json)
    logger.info("%s", "\n".join(result.notes))


def review_site(
    site_file: SiteFile,
    date: Annotated[dt.date | None, make_date_option("Default: the latest queued day.")] = None,
    host: Annotated[
        str, Option(description="Bind address. Needs PENWATCH_REVIEW_TOKEN unless loopback.")
    ] = "127.0.0.1",
    port: options.Port = 0,
    browser: options.OpenBrowser = True,
    list_only: Annotated[bool, Option("--list", description="Print the queue and exit.")] = False,
    as_json: AsJson = False,
) -> None:
    """Serve the review page: pen outlines, verdicts and reports."""
    if list_only:
        return _print_review_items(site_file, date, as_json)
    from penwatch.review.access_control import TOKEN_VARIABLE, check_bind_address
    from penwatch.review.app import create_review_app

    token = os.environ[TOKEN_VARIABLE].strip() if TOKEN_VARIABLE in os.environ else None
    check_bind_address(host, token)
    path = f"/review/?date={date}" if date else "/review/"
    return serve_app(create_review_app(site_file, token), path, host, port, browser, as_json)


def _print_review_items(site_file: Path, date: dt.date | None, as_json: bool) -> None:
    from penwatch.labeling.review_day import ReviewDay
    from penwatch.review.entries import list_entries
    from penwatch.storage.plans import get_output

    site = load_site(site_file)
    output = get_output(site)
    dates = [day for day in output.list_dates(output.get_review_prefix()) if date in (None, day)]
    if not dates:
        raise SettingsError("There is nothing to review. `run` or `bootstrap` queues a day.")
    entries = list_entries(ReviewDay(site, dates[-1]))
    records = [entry.model_dump(mode="json") for entry in entries]
    print_result(records, "\n".join(map(str, entries)), as_json)


def create_dataset(
    site_file: SiteFile,
    out: Annotated[Path | None, Option(description="Also copy it to this directory.")] = None,
    simulated: Annotated[
        bool, Option("--simulated", description="Tag the dataset and its models as simulated.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Build a versioned dataset with YOLO and COCO labels from the site's verdicts."""
    from penwatch.labeling.dataset import build_dataset, copy_dataset

    site = load_site(site_file)
    version = build_dataset(site, simulated=simulated)
    if out:
        copy_dataset(site, version, out)
    options.print_model(version, as_json)
