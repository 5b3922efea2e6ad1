"""The report server and `penwatch open`."""

import socket
import subprocess
from datetime import date
from urllib.request import Request, urlopen

import pytest

from penwatch.errors import PenwatchError, SettingsError
from penwatch.report.server import create_app, create_http_server, resolve_report_date
from penwatch.storage.layout import Output
from tests.support.farm import DAY

CLIP_BYTES = bytes(range(256)) * 2000
CLIP_PATH = f"/reports/{DAY}/events/0a1b.mp4"


def write_reports(output):
    output.store.write(output.get_report_index_key(), b"every day")
    output.store.write(output.get_report_key(DAY), "Färsen".encode())
    output.store.write(output.get_clip_key(DAY, "0a1b"), CLIP_BYTES)
    return output


@pytest.fixture(params=["local", "s3"])
def output(request, tmp_path):
    url = f"s3://{request.getfixturevalue('bucket')}/x" if request.param == "s3" else str(tmp_path)
    return write_reports(Output(url, "farm"))


@pytest.fixture
def client(output):
    return create_app(output).test_client()


def test_pages_are_utf8_and_revalidated_by_etag(output, client):
    assert client.get("/", follow_redirects=True).text == "every day"
    response = client.get(f"/reports/{DAY}/index.html")
    assert (response.text, response.content_type) == ("Färsen", "text/html; charset=utf-8")
    assert response.cache_control.no_cache
    conditional_headers = {"If-None-Match": response.headers["ETag"]}
    assert client.get(response.request.path, headers=conditional_headers).status_code == 304
    output.store.write(output.get_report_key(DAY), b"newer")
    assert client.get(response.request.path, headers=conditional_headers).text == "newer"


def test_clips_support_range_requests(client):
    for byte_range, expected in [
        ("0-1", CLIP_BYTES[:2]),
        ("300001-400000", CLIP_BYTES[300001:400001]),
        ("500000-", CLIP_BYTES[500000:]),
        ("-10", CLIP_BYTES[-10:]),
    ]:
        response = client.get(CLIP_PATH, headers={"Range": f"bytes={byte_range}"})
        assert (response.status_code, response.content_type, response.data) == (
            206,
            "video/mp4",
            expected,
        )
    assert response.headers["Content-Range"] == "bytes 511990-511999/512000"
    assert client.get(CLIP_PATH, headers={"Range": "bytes=512000-"}).status_code == 416


def test_paths_outside_site_reports_return_404(output, client):
    for key in "reports/other/index.html", "state/index.html", output.get_shared_report_key(DAY):
        output.store.write(key, b"private")
    for path in [
        "/reports/../other/index.html",
        "/reports/%2e%2e/%2e%2e/state/index.html",
        "/reports/..%5cother%5cindex.html",
        "/reports/other/index.html",
        "/state/index.html",
        f"/reports/{DAY}/shared.html",
        f"/reports/{DAY}/events/%00.mp4",
        f"/reports/{DAY}/events/missing.mp4",
    ]:
        assert client.get(path).status_code == 404, path


def test_symlink_outside_reports_returns_404(tmp_path):
    output = write_reports(Output(str(tmp_path), "farm"))
    (tmp_path / "private").write_text("private")
    (tmp_path / output.get_still_key(DAY, "0a1b")).symlink_to(tmp_path / "private")
    assert create_app(output).test_client().get(CLIP_PATH.replace("mp4", "jpg")).status_code == 404


def test_non_loopback_host_header_returns_400(client):
    hosts = "localhost:8000", "127.0.0.1:8000", "farm.invalid", "127.0.0.1.farm.invalid:8000"
    statuses = [client.get(CLIP_PATH, headers={"Host": host}).status_code for host in hosts]
    assert statuses == [200, 200, 400, 400]


def test_find_report_defaults_to_latest_date_with_page(output):
    output.store.write(output.get_report_key(date(2025, 2, 28)), b"older")
    output.store.write(output.get_clip_key(date(2025, 3, 2), "0a1b"), b"clip without a page")
    assert resolve_report_date(output, None) == DAY
    with pytest.raises(PenwatchError, match="no report for 2025-03-02"):
        resolve_report_date(output, date(2025, 3, 2))
    with pytest.raises(PenwatchError, match="other has no reports"):
        resolve_report_date(Output(output.url, "other"), None)


def test_port_in_use_error_names_the_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(SettingsError, match=f"port {port}"):
            create_http_server(create_app(Output(str(tmp_path), "farm")), port)


def test_open_command_prints_url_and_serves_report(farm):
    write_reports(Output(str(farm.output), "farm"))
    command = ["penwatch", "open", farm.site_file, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            assert urlopen(url).read().decode() == "Färsen"
            clip_url = url.replace("index.html", "events/0a1b.mp4")
            assert (
                urlopen(Request(clip_url, headers={"Range": "bytes=5-9"})).read()
                == CLIP_BYTES[5:10]
            )
        finally:
            server.terminate()


def test_open_link_rejects_local_output(farm):
    write_reports(Output(str(farm.output), "farm"))
    result = farm.run_cli("open", "--link")
    assert (result.returncode, result.stdout) == (2, "")
    assert "needs an output on S3" in result.stderr
