"""`penwatch query` and `penwatch open`."""

import datetime as dt
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from penwatch.cli import options
from penwatch.cli.options import AsJson, SiteFile, load_site, make_date_option, print_result
from penwatch.errors import SettingsError
from penwatch.formatting import format_count

if TYPE_CHECKING:
    from flask import Flask

    from penwatch.storage.layout import Output

logger = logging.getLogger(__name__)


def run_query(
    sites: Annotated[
        list[str],
        Argument(
            description="Site files, or an output directory or URL (all its sites).",
            metavar="SITE...",
        ),
    ],
    sql: Annotated[
        str, Argument(description='A DuckDB query. "show tables" lists the views.', metavar="SQL")
    ],
    out: Annotated[
        Path | None, Option(description="Export to this .csv or .xlsx file.", metavar="FILE")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a SQL query on the published tables."""
    from penwatch.query import formats
    from penwatch.query.asking import ask

    if out:
        formats.check_export_path(out)
    with ask(sites, sql) as answer:
        if out:
            row_count = formats.export_result(answer, out)
            text = f"Wrote {format_count(row_count, 'row', thousands_separator=',')} to {out}."
            print_result({"out": str(out), "rows": row_count}, text, as_json)
        elif as_json:
            print_result(formats.to_records(answer), "", as_json)
        else:
            print_result(None, formats.format_table(answer), as_json)
    for warning in answer.warnings:
        print(f"penwatch: {warning}", file=sys.stderr)


def open_report(
    site_file: SiteFile,
    date: Annotated[dt.date | None, make_date_option("Default: the latest report.")] = None,
    link: Annotated[
        bool, Option("--link", description="Print a presigned URL, valid for 7 days, and exit.")
    ] = False,
    port: options.Port = 0,
    browser: options.OpenBrowser = True,
    as_json: AsJson = False,
) -> None:
    """Serve a site's reports from a directory or a private bucket, and open a browser."""
    from penwatch.report.server import (
        LOOPBACK_ADDRESS,
        create_app,
        get_url_path,
        resolve_report_date,
    )
    from penwatch.storage.plans import get_output

    output = get_output(load_site(site_file))
    date = resolve_report_date(output, date)
    if link:
        url = _create_link(output, date)
        print_result({"date": date, "url": url}, url, as_json)
    else:
        path = get_url_path(output, output.get_report_key(date))
        serve_app(create_app(output), path, LOOPBACK_ADDRESS, port, browser, as_json, date=date)


def _create_link(output: Output, date: dt.date) -> str:
    from penwatch.report.sharing import create_shared_link
    from penwatch.storage.signing import KEY_VARIABLES

    if not output.url.startswith("s3://"):
        raise SettingsError(f"--link needs an output on S3, and {output.url} is a local directory.")
    if url := create_shared_link(output, date):
        return url
    raise SettingsError(
        "These AWS credentials are temporary, and a link would expire with them. "
        f"Set {' and '.join(KEY_VARIABLES)} to keys that may read the reports."
    )


def serve_app(
    app: Flask, path: str, host: str, port: int, browser: bool, as_json: bool, **fields: object
) -> None:
    """Serve `app` until interrupted. Print the URL of `path`, with `fields` in the JSON output."""
    import threading
    import webbrowser

    from penwatch.report.server import create_http_server

    server = create_http_server(app, port, host)
    url = f"http://{host}:{server.effective_port}{path}"
    print_result(fields | {"url": url}, url, as_json)
    sys.stdout.flush()
    logger.info("Press Ctrl+C to stop.")
    if browser:  # webbrowser.open blocks for a text-mode browser.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    server.run()
