from datetime import date

from penwatch.storage.markers import MarkerSet


def test_marker_is_an_empty_object_until_discarded(store):
    markers = MarkerSet(store, "pending/")
    markers.add("run")
    assert store.read("pending/run") == b""
    assert "run" in markers
    assert "ru" not in markers
    markers.discard("run")
    markers.discard("missing")
    assert "run" not in markers


def test_listed_marker_has_date_name_and_age(store):
    MarkerSet(store, "pending/2025-03-01/").add("run")
    MarkerSet(store, "other/2025-03-01/").add("run")
    [marker] = MarkerSet(store, "pending/")
    assert (marker.date, marker.name) == (date(2025, 3, 1), "run")
    assert 0 <= marker.age_s < 60


def test_delete_all_keeps_markers_added_after_the_listing(store):
    markers = MarkerSet(store, "pending/")
    markers.add("earlier")
    listed_markers = list(markers)
    markers.add("later")
    markers.delete_all(listed_markers)
    assert [marker.name for marker in markers] == ["later"]
