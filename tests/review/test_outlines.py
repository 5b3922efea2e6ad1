"""Saving pen outlines to the site file through the review API."""

import codecs
import json

import pytest

from penwatch.review import app
from penwatch.site import load_site

SITE_YAML = """\
# North farm
site: farm
timezone: Europe/Amsterdam   # the recorder's
archive: archive
output: output
model: colours.onnx
day_starts_at: 06:00

cameras:
  01:   # by the door
    files: "**/ch01_*"
    pens: &both
      # The young ones
      007: [[0, 0], [0.5, 0], [0.5, 1]]  # drawn in May
      no:
        name: Färsen
        outline:
          - [0.5, 0]   # the trough
          - [1, 0]
          - [1, 1]
    # Nothing is ignored yet
  twin:
    files: "**/ch02_*"
    pens: *both
  moved:
    - files: "**/ch03_*"
      until: 2025-01-31
      pens: {old: [[0, 0], [1, 0], [1, 1]]}
    - files: "**/ch03_*"
      from: 2025-02-01
      pens: {new: [[0, 0], [1, 0], [1, 1]]}
# The end
"""
SQUARE = [[0.1, 0.1], [0.9, 0.1], [0.9, 0.9], [0.1, 0.9]]
ENCODED_SITE_FILES = {
    "utf-8": SITE_YAML.encode(),
    "windows": codecs.BOM_UTF8 + SITE_YAML.replace("\n", "\r\n").encode(),
    "utf-16": SITE_YAML.encode("utf-16"),
}


@pytest.fixture
def save_outlines(farm):
    farm.site_file.write_text(SITE_YAML, "utf-8")
    client = app.create_review_app(farm.site_file).test_client()
    loaded_cameras = {
        entry["camera"]: entry for entry in client.get("/review/api/outlines").get_json()
    }

    def put_outlines(camera, pens=None, ignore=()):
        outlines = {
            "pens": pens or loaded_cameras[camera]["outlines"]["pens"],
            "ignore": list(ignore),
        }
        return client.put(
            "/review/api/outlines", json=loaded_cameras[camera] | {"outlines": outlines}
        )

    return put_outlines


@pytest.mark.parametrize("encoding", ENCODED_SITE_FILES)
def test_save_changes_one_camera_and_preserves_comments(farm, save_outlines, encoding):
    farm.site_file.write_bytes(ENCODED_SITE_FILES[encoding])
    original_site = farm.site
    special_key = "a: #b"
    pens = {"007": SQUARE, special_key: {"name": "null", "outline": SQUARE}}
    assert save_outlines("01", pens, [SQUARE]).status_code == 200
    [camera], saved_text = farm.site.cameras["01"], farm.site_file.read_text("utf-8-sig")
    assert (list(camera.pens), camera.pens[special_key].name) == (["007", special_key], "null")
    assert camera.ignore == [camera.pens["007"].outline] == [list(map(tuple, SQUARE))]
    restored_cameras = farm.site.cameras | {"01": original_site.cameras["01"]}
    assert farm.site.model_copy(update={"cameras": restored_cameras}) == original_site
    assert all(line.partition("#")[2] in saved_text for line in SITE_YAML.splitlines())
    assert (b"\r\n" in farm.site_file.read_bytes()) == (encoding == "windows")


def test_save_preserves_unedited_lines(farm, save_outlines):
    assert save_outlines("moved", {"new": SQUARE}).status_code == 200
    expected_text = SITE_YAML.replace(
        "{new: [[0, 0], [1, 0], [1, 1]]}", f"{{new: {json.dumps(SQUARE)}}}"
    )
    assert farm.site_file.read_text("utf-8") == expected_text


def test_save_with_stale_version_returns_409(farm, save_outlines):
    assert save_outlines("01", ignore=[SQUARE]).status_code == 200
    assert save_outlines("01", {"other": SQUARE}).status_code == 409
    assert save_outlines("moved", ignore=[SQUARE]).status_code == 200
    assert farm.site.cameras["01"][0].ignore == farm.site.cameras["moved"][1].ignore != []


def test_save_rejects_self_intersecting_outline(farm, save_outlines):
    response = save_outlines("01", {"bow": [[0, 0], [1, 1], [1, 0], [0, 1]]})
    assert response.status_code == 400 and "bow" in response.text and "crosses" in response.text
    assert farm.site_file.read_text("utf-8") == SITE_YAML


def test_save_for_unknown_camera_returns_404(farm):
    client = app.create_review_app(farm.site_file).test_client()
    body = {"camera": "yard", "outlines": {"pens": {"a": SQUARE}, "ignore": []}, "version": ""}
    response = client.put("/review/api/outlines", json=body)
    assert (response.status_code, response.text) == (404, "There is no camera yard.")


def test_read_only_site_file_is_returned_for_download(farm, save_outlines, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError

    monkeypatch.setattr(app, "replace_file", raise_permission_error)
    download_path = farm.directory / "copy.yaml"
    download_path.write_text(save_outlines("01", {"new": SQUARE}).get_json()["unsaved"], "utf-8")
    assert list(load_site(download_path).cameras["01"][0].pens) == ["new"]
