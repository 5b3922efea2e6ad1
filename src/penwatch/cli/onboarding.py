"""`penwatch init` and `penwatch check`."""

import datetime as dt
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from penwatch.cli import options
from penwatch.cli.options import AsJson, SiteFile, Species, load_site, make_date_option, print_model
from penwatch.errors import PenwatchError, SettingsError


def init_site(
    archive: Annotated[str, Argument(description="Directory or s3:// URL of the recordings.")],
    timezone: Annotated[
        str | None, Option(description="Recorder's IANA time zone. Default: this machine's.")
    ] = None,
    species: Annotated[Species, Option(description="Species in the pens.")] = Species.cattle,
    site: Annotated[str | None, Option(description="Stable ID. Default: the archive name.")] = None,
    output: Annotated[
        str | None, Option(description="Output location. Default: `output` beside the site file.")
    ] = None,
    model: Annotated[str, Option(description=options.MODEL_HELP)] = "models:/mounting@champion",
    out: Annotated[Path, Option(description="The site file to write.")] = Path("site.yaml"),
    whole: Annotated[
        bool,
        Option("--whole", description="List all days of a large archive, not only the latest."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Generate a site file from the contents of an archive."""
    from penwatch.onboarding.init import InitOptions, write_site_file

    settings = InitOptions(archive, timezone, species.value, site, output, model)
    result = write_site_file(out, settings, whole=whole)
    print_model(result, as_json)


def check_site(
    site_file: SiteFile,
    date: Annotated[
        dt.date | None,
        make_date_option("Default: the last finished day, or else each camera's latest."),
    ] = None,
    snapshots: Annotated[
        Path | None, Option(description="Snapshot directory. Default: OUTPUT/checks/SITE.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check settings, access and model; show each camera's format, clock, cost and pens."""
    from penwatch.onboarding import check

    report = check.check_site(load_site(site_file), date, snapshots)
    print_model(report, as_json)
    if kinds := {problem.kind for problem in report.problems}:
        raise Exit((SettingsError if "settings" in kinds else PenwatchError).exit_code)
