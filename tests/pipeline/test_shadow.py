"""Shadow runs, which compare a model with the published day."""

import json

from penwatch.architectures.graphs import import_graph
from penwatch.pipeline.discover import load_current_plan
from penwatch.pipeline.shadow import run_shadow
from tests.support.color_detector import Mount
from tests.support.farm import DAY, make_local_time


def read_parquet_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.parquet")}


def test_shadow_run_reuses_shards_and_writes_only_shadow_tables(farm):
    farm.add_recording(make_local_time("08:00"), 20, [Mount(3, 6), Mount(12, 15, score=0.6)])
    expired_recording = farm.add_recording(make_local_time("09:00"), 10, [Mount(3, 6)])
    model_directory = farm.directory / "strict"
    card = import_graph(farm.directory / "colours.onnx", model_directory)
    card.model_copy(update={"threshold": 0.75}).write(model_directory)
    published = farm.run()
    expired_recording.unlink()
    before = read_parquet_files(farm.output)

    [day] = run_shadow(farm.site, str(model_directory), [DAY])
    assert (day.agreed, day.only_challenger) == (1, [])
    assert [event.started_local for event in day.only_model] == [make_local_time("08:00:12")]
    after = read_parquet_files(farm.output)
    assert before.items() <= after.items()
    assert {path.relative_to(farm.output).parts[0] for path in after.keys() - before} == {"shadow"}
    assert load_current_plan(farm.site, DAY).run_id == published.run_id

    process = farm.run_cli("run", "--date", DAY, "--shadow", "strict", "--json")
    assert json.loads(process.stdout)["days"] == [day.model_dump(mode="json")]


def test_full_pass_finds_mount_between_scan_frames(farm):
    farm.add_recording(make_local_time("08:00"), 20, [Mount(3, 6), Mount(12.3, 13.8)])
    farm.run()
    [day] = run_shadow(farm.site, farm.site.model, [DAY], full_pass=True)
    assert (day.agreed, day.only_model) == (1, [])
    assert [event.started_local for event in day.only_challenger] == [
        make_local_time("08:00", 12.4)
    ]
    assert len(farm.read_rows("events")) == 1
