"""Storage keys and JSON keys are released, so renaming an identifier must not change them."""

from datetime import date

import pytest

from penwatch.alerts.outbox import Alert, StoredOutbox
from penwatch.archive.probes import DirectoryProbes, FileProbe
from penwatch.labeling.splits import StoredSplits
from penwatch.report.index import IndexEntry, ReportIndex
from penwatch.storage.layout import Output

DATE = date(2025, 3, 1)


def test_state_keys_are_stable(tmp_path):
    output = Output(str(tmp_path), "a")
    for key, expected in [
        (output.get_publishing_markers(DATE).prefix, "state/a/publishing/2025-03-01/"),
        (output.get_unreconciled_markers(DATE).prefix, "state/a/unsettled/2025-03-01/"),
        (output.get_unapplied_verdict_markers(DATE).prefix, "state/a/unapplied/2025-03-01/"),
        (output.get_report_markers(DATE).prefix, "state/a/reported/2025-03-01/"),
        (output.get_logged_metrics_markers(DATE).prefix, "state/a/review/2025-03-01/logged/"),
        (output.get_clip_markers(DATE).prefix, "state/a/clips/2025-03-01/"),
        (output.get_cleanup_markers().prefix, "work/a/tidied"),
        (output.get_report_index_state_key(), "state/a/reports.json"),
        (output.get_outbox_key("x"), "state/a/messages/x.json"),
        (output.get_day_start_key(), "state/a/day_starts_at"),
        (output.get_probe_key("x"), "state/a/probes/x.json"),
        (output.get_scene_reference_key("x", "y"), "state/a/views/x/y.json"),
        (output.get_verdict_key(DATE, "x"), "verdicts/a/2025-03-01/x.json"),
        (output.get_splits_key(), "verdicts/a/sides.json"),
    ]:
        assert key == expected


@pytest.mark.parametrize(
    ("model_type", "expected_keys"),
    [
        (FileProbe, "version clock length_us"),
        (DirectoryProbes, "files version contents"),
        (StoredSplits, "format_version days"),
        (ReportIndex, "days"),
        (
            IndexEntry,
            "versions shared page_basis complete until mounts heats quiet unwatched partly",
        ),
        (StoredOutbox, "news"),
        (
            Alert,
            "kind subject start_us end_us text date window_ends_us is_correction claim claimed_us "
            "is_sent",
        ),
    ],
)
def test_stored_json_keys_are_stable(model_type, expected_keys):
    keys = [field.alias or name for name, field in model_type.model_fields.items()]
    assert keys == expected_keys.split()
