"""The current code reads, reruns and extends an output that commit 339dedb wrote."""

import io
import json
import re
import time
from datetime import date

import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from penwatch.alerts.outbox import StoredOutbox
from penwatch.archive.probes import DirectoryProbes
from penwatch.bootstrap.motion import ChunkMotion
from penwatch.datasets import read_dataset
from penwatch.labeling.frames import StoredFrameIndex
from penwatch.labeling.splits import StoredSplits
from penwatch.report.index import ReportIndex
from penwatch.review.app import create_review_app
from penwatch.schemas.detections import CameraDayResult, ConfirmationResult, ScanResult
from penwatch.schemas.frame_stats import StoredReference
from penwatch.schemas.model_card import ModelCard
from penwatch.schemas.plan import Manifest, Plan
from penwatch.schemas.recordings import ChunkIndex
from penwatch.schemas.verdicts import ReviewQueue, Verdict
from penwatch.storage.layout import Output
from penwatch.storage.plans import StageResult
from penwatch.tables.reading import read_day
from penwatch.video.index import RecordingCatalog
from tests.release.snapshot import (
    assert_json_keys,
    assert_snapshot,
    list_key_paths,
    list_mlflow_names,
    mask_generated_ids,
    run_cli,
)
from tests.release.stored_output import (
    OUTPUT_PREFIX,
    delete_objects,
    get_object,
    get_stored_objects,
    list_etags,
    restore_objects,
)

DATES = date(2025, 3, 1), date(2025, 3, 2)
RUN_ARGUMENTS = "site.yaml", "--date", DATES[0], "--to", DATES[1]
TABLE_NAMES = [
    *("events", "heats", "uncounted", "timeline", "pen_days"),
    *("coverage", "camera_days", "recordings"),
]
MODELS_BY_PATH_PATTERN = {
    r"/state/north-farm/days/": Manifest,
    r"/state/north-farm/indexes/": ChunkIndex,
    r"/state/north-farm/scans/": ScanResult,
    r"/state/north-farm/confirms/": ConfirmationResult,
    r"/state/north-farm/findings/": CameraDayResult,
    r"/state/north-farm/views/": StoredReference,
    r"/state/north-farm/probes/": DirectoryProbes,
    r"/state/north-farm/messages/": StoredOutbox,
    r"/state/north-farm/reports\.json": ReportIndex,
    r"/state/north-farm/review/.*/queues/": ReviewQueue,
    r"/state/north-farm/review/.*/shelves/": RecordingCatalog,
    r"/work/north-farm/plans/.*/plan\.json": Plan,
    r"/work/north-farm/plans/.*/stages/": StageResult,
    r"/work/north-farm/shards/.*\.motion\.json": ChunkMotion,
    r"/verdicts/north-farm/[\d-]+/": Verdict,
    r"/verdicts/north-farm/frames/": StoredFrameIndex,
    r"/verdicts/north-farm/sides\.json": StoredSplits,
    r"/card\.json": ModelCard,
}


@pytest.fixture
def restored(s3, workspace):
    restore_objects(s3, get_stored_objects())


def find_stored_json(pattern):
    objects = get_stored_objects()
    return {
        path: objects[path]
        for path in objects
        if path.endswith(".json") and re.search(pattern, path)
    }


def drop_new_keys(actual, stored):
    """Return the JSON value `actual` without the object keys that `stored` lacks."""
    if isinstance(actual, dict) and isinstance(stored, dict):
        return {key: drop_new_keys(actual[key], stored[key]) for key in actual.keys() & stored}
    if isinstance(actual, list) and isinstance(stored, list) and len(actual) == len(stored):
        return list(map(drop_new_keys, actual, stored, strict=True))
    return actual


def read_stored_table(name, day):
    path = f"{OUTPUT_PREFIX}tables/{name}/site=north-farm/date={day}/{name}.parquet"
    return pq.read_table(io.BytesIO(get_stored_objects()[path]))


def read_published_day(day):
    return read_day(Output("s3://reports/penwatch", "north-farm"), day)


def assert_rows_unchanged(dates=DATES, ignored_columns=("run_id",)):
    for day in dates:
        published = read_published_day(day)
        for name in TABLE_NAMES:
            stored = read_stored_table(name, day)
            columns = [column for column in stored.column_names if column not in ignored_columns]
            actual, expected = published.tables[name].select(columns), stored.select(columns)
            assert actual.schema == expected.schema, (day, name)
            assert actual.to_pylist() == expected.to_pylist(), (day, name)


def list_new_paths(s3):
    return sorted(list_etags(s3).keys() - get_stored_objects().keys())


def assert_nothing_decoded(s3):
    """Decoding writes a shard, an index, a scan, a confirmation or a clip marker."""
    pattern = r"/(shards|indexes|scans|confirms|clips)/"
    assert [path for path in list_new_paths(s3) if re.search(pattern, path)] == []


@pytest.mark.parametrize("pattern", MODELS_BY_PATH_PATTERN)
def test_stored_json_round_trips(pattern):
    objects = find_stored_json(pattern)
    assert objects
    for path, data in objects.items():
        loaded = MODELS_BY_PATH_PATTERN[pattern].model_validate_json(data)
        stored = json.loads(data)
        assert drop_new_keys(json.loads(loaded.model_dump_json()), stored) == stored, path


def test_every_stored_json_object_has_a_model():
    coco_pattern = r"/datasets/.*/annotations/"
    covered = find_stored_json("|".join([*MODELS_BY_PATH_PATTERN, coco_pattern]))
    assert find_stored_json("").keys() == covered.keys()


def test_read_day_and_query_return_stored_rows(restored):
    assert_rows_unchanged(ignored_columns=())
    rows = run_cli("query", "site.yaml", "select event_id, pen, verdict from events order by 1")
    stored = [row for day in DATES for row in read_stored_table("events", day).to_pylist()]
    assert [tuple(row.values()) for row in rows] == sorted(
        (row["event_id"], row["pen"], row["verdict"]) for row in stored
    )
    assert {row["verdict"] for row in rows} == {"confirmed", "rejected", "unsure", None}
    views = [*TABLE_NAMES, "runs", "pen_activity"]
    sql = " union all ".join(
        f"select '{view}.' || column_name || ' ' || column_type as entry from (describe {view})"
        for view in views
    )
    assert_snapshot("query views", [row["entry"] for row in run_cli("query", "site.yaml", sql)])


def test_unchanged_rerun_decodes_nothing_and_keeps_rows(restored, s3):
    assert_json_keys("run", *RUN_ARGUMENTS)
    assert (
        read_published_day(DATES[0]).run_id
        != read_stored_table("runs", DATES[0])["run_id"][0].as_py()
    )
    assert_rows_unchanged()
    etags = list_etags(s3)
    assert [path for path in list_new_paths(s3) if "/state/north-farm/findings/" in path] == []
    assert_nothing_decoded(s3)
    durable_pattern = r"/(verdicts|datasets|clips|events|views|messages)/"
    assert [
        p for p in get_stored_objects() if re.search(durable_pattern, p) and p not in etags
    ] == []


def test_first_day_is_rebuilt_from_stored_detections_and_verdicts(restored, s3, workspace):
    """Only the second day has an expired recording, which could not be rebuilt."""
    derived_pattern = (
        rf"/(tables|findings|days|plans|logged)/.*{DATES[0]}|{DATES[0]}/(logged|queues)/"
    )
    deleted = [
        path for path in get_stored_objects(OUTPUT_PREFIX) if re.search(derived_pattern, path)
    ]
    delete_objects(s3, deleted)
    for stage in "discover", "shard", "detect", "aggregate", "report":
        assert_json_keys(stage, "site.yaml", "--date", DATES[0])
    assert_rows_unchanged()
    assert_nothing_decoded(s3)
    for path, data in find_stored_json(
        rf"/findings/.*{DATES[0]}|{DATES[0]}/queues/nightly"
    ).items():
        stored = json.loads(data)
        assert drop_new_keys(json.loads(get_object(s3, path)), stored) == stored, path

    run_cli("run", "site.yaml", "--date", DATES[0])
    assert_snapshot("mlflow: penwatch-nights", list_mlflow_names(MlflowClient(), "penwatch-nights"))
    assert_snapshot("storage keys", map(mask_generated_ids, list_new_paths(s3)))


def test_days_keep_rows_and_clips_after_recordings_expire(restored, s3):
    videos = get_stored_objects("recordings/north-farm/barn/ch") | get_stored_objects(
        "recordings/north-farm/yard/"
    )
    delete_objects(s3, [*videos, "recordings/north-farm/barn/export.mp4"])
    delete_objects(s3, get_stored_objects(f"{OUTPUT_PREFIX}work/"))
    run_cli("run", *RUN_ARGUMENTS)
    assert_rows_unchanged(ignored_columns=("run_id", "expired"))
    etags = list_etags(s3)
    for day in DATES:
        published = read_published_day(day)
        assert all(
            row["expired"] for row in published.rows("recordings") if row["status"] == "read"
        )
        assert all(OUTPUT_PREFIX + row["clip"] in etags for row in published.rows("events"))


def test_fresh_discover_gives_stored_chunk_keys_digests_and_problems(restored, s3):
    """The videos' probes stay, because their bytes are gone. The invalid files are probed again."""
    objects = get_stored_objects("reports/fresh/")
    video_probes = [
        path for path in objects if "/probes/" in path and b'"gate/' not in objects[path]
    ]
    video_probes = [path for path in video_probes if b"ch03_" not in objects[path]]
    delete_objects(s3, objects.keys() - video_probes)
    stored_plans = [json.loads(data) for data in find_stored_json(r"/fresh/.*/plan\.json").values()]
    assert len(stored_plans) == len(DATES)
    for stored in stored_plans:
        run_id = run_cli("discover", "fresh.yaml", "--date", stored["date"])["run_id"]
        path = f"reports/fresh/work/north-farm/plans/{stored['date']}/{run_id}/plan.json"
        plan = json.loads(get_object(s3, path))
        expected = stored | {"run_id": run_id, "planned_us": plan["planned_us"]}
        assert drop_new_keys(plan, expected) == expected


def test_stored_dataset_reads_and_new_verdict_builds_next_version(restored, s3, workspace):
    stored = assert_json_keys("dataset", "site.yaml")
    assert not stored["is_new"]
    stored_prefix = stored["dataset"].removeprefix("s3://")
    dataset = read_dataset(stored["dataset"])
    example_count = len(dataset.train) + len(dataset.val) + len(dataset.test)
    assert example_count == len(get_stored_objects(f"{stored_prefix}/images/")) > 0

    client = create_review_app(workspace / "site.yaml").test_client()
    items = assert_json_keys("review", "site.yaml", "--list", "--date", DATES[0])
    assert_snapshot("review items", [f"{item['id']} {item['answer']}" for item in items])
    [rejected] = [item for item in items if item["answer"] == "rejected"]
    body = {"case": rejected["case"], "spot": rejected["spot"], "answer": "unsure"}
    assert client.post(f"/review/api/days/{DATES[0]}/verdicts", json=body).status_code == 200
    while (status := client.get("/review/api/status").get_json())["busy"]:
        time.sleep(0.05)
    assert not status["problem"]
    assert "rejected" not in {row["verdict"] for row in read_published_day(DATES[0]).rows("events")}

    built = run_cli("dataset", "site.yaml")
    assert built["is_new"]
    assert built["version"].startswith("0002-")
    prefix = built["dataset"].removeprefix("s3://")
    paths = [path for path in list_new_paths(s3) if path.startswith(prefix)]
    assert_snapshot(
        "dataset files",
        [
            path.removeprefix(prefix)
            for path in paths
            if "/images/" not in path and "/labels/" not in path
        ],
    )
    for path in paths:
        if "/labels/" in path:
            assert get_object(s3, path) == get_stored_objects()[path.replace(prefix, stored_prefix)]
    coco = json.loads(get_object(s3, f"{prefix}/annotations/train.json"))
    assert_snapshot("dataset COCO keys", list_key_paths(coco))


def test_read_only_commands_keep_json_keys(restored, workspace):
    truth = "pen,started_at\nwest,2025-03-01 08:00:04\neast,2025-03-01 08:00:30\n"
    (workspace / "truth.csv").write_text(truth)
    assert_json_keys("score", "site.yaml", "truth.csv")
    assert_json_keys("query", "site.yaml", "from heats", "--out", "heats.csv", variant="--out")
    assert_json_keys("open", "site.yaml", "--link")
    assert_json_keys("models list")
