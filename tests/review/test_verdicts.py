"""The effect of verdicts on the published tables, and their persistence across reruns."""

import io
import shutil
from datetime import timedelta

import av
import numpy as np
import pytest
from mlflow import MlflowClient

from penwatch.clock import SECOND
from penwatch.labeling.review_day import ReviewDay
from penwatch.labeling.verdicts import submit_verdict
from penwatch.pipeline import aggregate
from penwatch.pipeline.monitoring import compute_camera_metrics
from penwatch.registry import import_model, set_champion
from penwatch.schemas.verdicts import VerdictInput
from tests.support.color_detector import LEFT_BOX, RIGHT_BOX, Mount
from tests.support.farm import DAY, FULL_FRAME, assert_times, make_camera, make_local_time
from tests.support.review_client import ReviewClient, run_nightly_stages

MOUNTS = [Mount(4, 7), Mount(14, 18), Mount(24, 27)]
LOW_SCORE_MOUNT = Mount(33, 37, RIGHT_BOX, score=0.4)


@pytest.fixture
def reviewer(farm):
    farm.add_recording(make_local_time("08:00"), 60, [*MOUNTS, LOW_SCORE_MOUNT])
    run_nightly_stages(farm)
    return ReviewClient(farm)


def read_event_verdicts(farm):
    return [row["verdict"] for row in farm.read_rows("events")]


def count_mounts(farm, pen="west"):
    return sum(row["mounts"] for row in farm.read_rows("pen_days", f"pen = '{pen}'"))


def test_rejected_event_stays_listed_but_is_excluded_from_counts_and_heats(farm, reviewer):
    assert (count_mounts(farm), len(farm.read_rows("heats"))) == (3, 1)
    event_ids = [row["event_id"] for row in farm.read_rows("events")]
    first, second, third = reviewer.list_entries("event")
    reviewer.submit_verdict(first, "confirmed")
    reviewer.submit_verdict(second, "rejected")
    reviewer.submit_verdict(third, "unsure")
    assert read_event_verdicts(farm) == ["confirmed", "rejected", "unsure"]
    assert [row["event_id"] for row in farm.read_rows("events")] == event_ids
    assert count_mounts(farm) == farm.read_rows("runs")[0]["events"] == 2
    assert farm.read_rows("heats") == []
    mounting_s = sum(row["mounting_s"] or 0 for row in farm.read_rows("timeline"))
    assert mounting_s == pytest.approx(6, abs=0.5)
    report = reviewer.client.get(f"/reports/{DAY}/index.html").text
    assert "2 mounts, and 1 rejected" in report and "Rejected: not counted" in report
    assert "Insemination window" not in report and f'href="/review/?date={DAY}"' in report

    reviewer.submit_verdict(reviewer.list_entries("event")[1], "confirmed")
    assert (count_mounts(farm), len(farm.read_rows("heats"))) == (3, 1)
    assert len(list(farm.output.glob(f"verdicts/farm/{DAY}/*.json"))) == 4


@pytest.mark.parametrize(("answer", "expected_mounts"), [("confirmed", 1), ("rejected", 0)])
def test_verdict_on_single_frame_hit_restores_coverage(farm, answer, expected_mounts):
    farm.add_recording(make_local_time("08:00"), 20, [Mount(4, 4.5)], fps=1)
    run_nightly_stages(farm)
    assert len(farm.read_rows("coverage", "status = 'unreadable'")) == 1
    reviewer = ReviewClient(farm)
    [entry] = reviewer.list_entries("uncertain")
    reviewer.submit_verdict(entry, answer)
    assert farm.read_rows("coverage", "status = 'unreadable'") == []
    assert count_mounts(farm) == expected_mounts
    assert len(farm.read_rows("uncounted")) == 1 - expected_mounts


def test_verdicts_survive_full_rerun_and_clock_correction(farm, reviewer):
    reviewer.submit_verdict(reviewer.list_entries("event")[1], "rejected")
    for directory in "state", "work", "tables", "reports":
        shutil.rmtree(farm.output / directory)
    farm.update_site(cameras={"barn": make_camera(1, clock_offset_s=90, timezone="UTC")})
    run_nightly_stages(farm)
    assert read_event_verdicts(farm) == [None, "rejected", None]
    assert farm.read_rows("events")[1]["started_local"] == make_local_time("09:01:44")
    assert [entry["answer"] for entry in reviewer.list_entries("event")] == [None, "rejected", None]


def test_confirmed_mount_remains_when_no_longer_detected(farm, reviewer):
    reviewer.submit_verdict(reviewer.list_entries("event")[0], "confirmed")
    reviewer.submit_verdict(reviewer.list_entries("event")[1], "rejected")
    farm.update_site(threshold=0.99)
    run_nightly_stages(farm)
    [event] = farm.read_rows("events")
    assert (event["verdict"], event["confidence"], event["pen"]) == ("confirmed", None, "west")
    assert_times([event], [(make_local_time("08:00:04"), make_local_time("08:00:07"))])


def test_confirmed_near_miss_counts_once_when_later_detected(farm, reviewer):
    [near_miss] = reviewer.list_entries("uncertain")
    reviewer.submit_verdict(near_miss, "confirmed")
    assert count_mounts(farm, "east") == 1
    farm.update_site(threshold=0.3)
    run_nightly_stages(farm)
    [event] = farm.read_rows("events", "pen = 'east'")
    assert (event["verdict"], event["confidence"]) == ("confirmed", pytest.approx(0.4, abs=0.05))


def test_corrected_interval_and_box_update_event(farm, reviewer):
    entry = reviewer.list_entries("event")[0]
    region = {"end_us": entry["spot"]["end_us"] + 2 * SECOND, "box": RIGHT_BOX}
    reviewer.submit_verdict(entry, "confirmed", region, ends_set=[False, True], box_accepted=True)
    [event] = farm.read_rows("events", "pen = 'east'")
    assert_times([event], [(make_local_time("08:00:04"), make_local_time("08:00:09"))])
    assert (count_mounts(farm), event["box"]) == (2, list(RIGHT_BOX))
    assert (farm.output / event["clip"]).stat().st_size


def test_missed_mount_is_added_by_start_time(farm, reviewer):
    entry = reviewer.post("missed", {"camera": "barn", "clock": "08:00:50"}).get_json()
    response = reviewer.post(
        "verdicts", {"case": entry["case"], "spot": entry["spot"], "answer": "confirmed"}
    )
    assert response.status_code == 400
    assert "draw a box" in response.text
    reviewer.submit_verdict(entry, "confirmed", {"box": LEFT_BOX}, box_accepted=True)
    assert (count_mounts(farm), farm.read_rows("heats")[0]["mounts"]) == (4, 4)
    assert "added in review" in reviewer.client.get(f"/reports/{DAY}/index.html").text
    (farm.directory / "truth.csv").write_text("pen,started_at\nwest,2025-03-01 08:00:51\n")
    assert '"recall": 0.0' in farm.run_cli("score", "truth.csv", "--json").stdout


@pytest.mark.parametrize(
    ("camera", "start_time", "expected_error"),
    [
        ("barn", "09:00:00", "No footage"),
        ("yard", "08:00:10", "no camera yard"),
        ("barn", "8h", "8h"),
    ],
)
def test_missed_mount_requires_valid_camera_time_and_footage(
    reviewer, camera, start_time, expected_error
):
    response = reviewer.post("missed", {"camera": camera, "clock": start_time})
    assert response.status_code == 400
    assert expected_error in response.text


def test_verdict_applies_to_event_merged_from_two_cameras(farm):
    farm.update_site(
        cameras={
            "one": make_camera(1, {"pen": FULL_FRAME}),
            "two": make_camera(2, {"pen": FULL_FRAME}),
        }
    )
    farm.add_recording(make_local_time("08:00"), 12, [Mount(4, 8)])
    farm.add_recording(make_local_time("08:00"), 12, [Mount(4, 7, RIGHT_BOX)], channel=2)
    run_nightly_stages(farm)
    reviewer = ReviewClient(farm)
    reviewer.submit_verdict(reviewer.list_entries("event")[0], "rejected")
    assert (read_event_verdicts(farm), count_mounts(farm, "pen")) == (["rejected"], 0)


@pytest.mark.parametrize("camera", ["barn", "renamed"])
def test_clip_masks_ignored_areas_after_camera_rename(farm, camera):
    ignored_areas = [[[0.5, 0], [1, 0], [1, 1], [0.5, 1]]]
    farm.update_site(cameras={"barn": make_camera(1, ignore=ignored_areas)})
    farm.add_recording(make_local_time("08:00"), 12, [Mount(4, 8), Mount(0, 12, RIGHT_BOX)])
    run_nightly_stages(farm)
    farm.update_site(cameras={camera: make_camera(1, ignore=ignored_areas)})
    reviewer = ReviewClient(farm)
    body = {"camera": "barn", "spot": reviewer.list_entries("event")[0]["spot"], "margin_s": 9}
    clip = reviewer.client.get(reviewer.post("clips", body).get_json()["url"]).data
    with av.open(io.BytesIO(clip)) as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    assert len(frames) == 120 and np.abs(frames[:, :, 96:].astype(int) - 128).max() < 8


def store_rejection(farm, entry):
    submit_verdict(ReviewDay(farm.site, DAY), VerdictInput(**entry | {"answer": "rejected"}))


def test_run_of_any_day_applies_unapplied_verdict(farm, reviewer):
    store_rejection(farm, reviewer.wait_until_idle().list_entries("event")[0])
    assert read_event_verdicts(farm) == [None] * 3
    run_nightly_stages(farm, DAY + timedelta(30))
    assert read_event_verdicts(farm) == ["rejected", None, None]
    assert "1 rejected" in reviewer.client.get(f"/reports/{DAY}/index.html").text


def test_verdict_submitted_during_publication_is_not_overwritten(farm, reviewer, monkeypatch):
    original_publish = aggregate.publish_day

    def reject_then_publish(*arguments):
        reviewer.submit_verdict(reviewer.list_entries("event")[0], "rejected")
        original_publish(*arguments)

    monkeypatch.setattr(aggregate, "publish_day", reject_then_publish)
    run_nightly_stages(farm)
    assert read_event_verdicts(farm) == ["rejected", None, None]


def test_queue_lists_least_certain_first_and_quiet_sample_last(farm):
    farm.add_recording(
        make_local_time("08:00"), 80, [Mount(4, 7), Mount(14, 18, score=0.6), LOW_SCORE_MOUNT]
    )
    run_nightly_stages(farm)
    *scored_entries, quiet_entry = ReviewClient(farm).list_entries()
    scores = [entry["case"]["score"] for entry in scored_entries]
    assert scores == pytest.approx([0.6, 0.4, 0.9], abs=0.06)
    start_s = quiet_entry["spot"]["start_us"] / SECOND % 3600
    assert quiet_entry["case"]["kind"] == "quiet" and (18 <= start_s <= 23 or 36.8 <= start_s <= 70)
    assert len(farm.run_cli("review", "--list").stdout.splitlines()) == 4


def test_precision_and_drift_are_logged_per_camera(farm):
    tracking_uri = f"sqlite:///{farm.directory}/mlflow.db"
    version = import_model(farm.directory / "colours.onnx", "mounting", tracking_uri=tracking_uri)
    set_champion("mounting", version.version, tracking_uri=tracking_uri)
    farm.update_site(model="models:/mounting@champion", cameras={"stal/1": make_camera(1)})
    next_day = DAY + timedelta(1)
    farm.add_recording(make_local_time("08:00"), 30, MOUNTS)
    farm.add_recording(make_local_time("08:00", day=next_day), 10, [Mount(4, 7, score=0.6)])
    run_nightly_stages(farm, DAY, tracking_uri)
    reviewer = ReviewClient(farm)
    for entry, answer in zip(
        reviewer.list_entries("event"), ["confirmed", "rejected", "unsure"], strict=True
    ):
        reviewer.submit_verdict(entry, answer)
    [camera_metrics] = compute_camera_metrics(
        run_nightly_stages(farm, next_day, tracking_uri), tracking_uri
    )
    assert (camera_metrics.reviewed, camera_metrics.confirmed_precision) == (2, 0.5)
    assert camera_metrics.score_drift == pytest.approx(-0.3, abs=0.05)
    client = MlflowClient(tracking_uri)
    [run] = client.search_runs([client.get_experiment_by_name("penwatch-nights").experiment_id])
    logged_metrics = {key.partition("/")[0]: value for key, value in run.data.metrics.items()}
    assert logged_metrics == camera_metrics.model_dump(exclude={"camera"})
