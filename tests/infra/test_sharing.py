"""Presigned links, against an S3 server that verifies signatures."""

import html
import os
import re
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from penwatch.errors import StorageError
from penwatch.pipeline.report import report_day
from penwatch.report.sharing import create_shared_link
from penwatch.storage.plans import get_output
from penwatch.storage.signing import KEY_VARIABLES
from tests.infra.services import s3  # noqa: F401
from tests.support.color_detector import Mount
from tests.support.farm import DAY, make_local_time
from tests.support.in_process import CountingExecutor, publish_day


def extract_links(page):
    return {html.unescape(url) for url in re.findall(r'="(http://127\.0\.0\.1[^"]+)"', page)}


def test_shared_link_opens_private_report_and_its_resources(farm, bucket, monkeypatch):
    farm.update_site(site="färm", output=f"s3://{bucket}/out")
    farm.add_recording(make_local_time("08:00"), 8, [Mount(3, 6)])
    report_day(publish_day(farm), CountingExecutor())
    result = farm.run_cli("open", "--link")
    assert result.returncode == 0, result.stderr
    url, secret = result.stdout.strip(), os.environ["AWS_SECRET_ACCESS_KEY"]

    with urlopen(url) as response:
        page = response.read().decode()
        assert response.headers["Content-Type"] == "text/html; charset=utf-8"
        assert "no-cache" in response.headers["Cache-Control"]
    assert secret not in page + url
    assert not re.findall(r'(?:href|src|poster)="(?!http://127|#|data:)[^"]*"', page)
    links_by_type = {urlopen(link).headers.get_content_type(): link for link in extract_links(page)}
    assert links_by_type.keys() == {"text/html", "image/jpeg", "video/mp4"}
    assert (
        urlopen(Request(links_by_type["video/mp4"], headers={"Range": "bytes=4-7"})).read()
        == b"ftyp"
    )
    [report_link] = extract_links(urlopen(links_by_type["text/html"]).read().decode())
    assert urlopen(report_link).read().decode() == page

    for unsigned in url.partition("?")[0], url.replace("shared.html", "index.html"):
        with pytest.raises(HTTPError, match="403"):
            urlopen(unsigned)

    output = get_output(farm.site)
    monkeypatch.setenv(KEY_VARIABLES[0], os.environ["AWS_ACCESS_KEY_ID"])
    monkeypatch.setenv(KEY_VARIABLES[1], secret)
    assert urlopen(create_shared_link(output, DAY)).status == 200
    monkeypatch.setenv(KEY_VARIABLES[1], "mistyped")
    with pytest.raises(StorageError, match="links would not open"):
        create_shared_link(output, DAY)
    [report_link] = extract_links(urlopen(links_by_type["text/html"]).read().decode())
    assert all(
        urlopen(link).status == 200 for link in extract_links(urlopen(report_link).read().decode())
    )
